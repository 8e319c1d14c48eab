"""The interface of every journal: one append-only list of JSON entries for each run."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Protocol, Self

from asyncret_backends.errors import AsyncretError

JournalEntry = Mapping[str, Any]


class JournalError(AsyncretError):
    """The journal is damaged, or cannot be read or written."""


class NotAJournal(JournalError):
    """The first line of the file is not a journal entry."""


class UnsafeJournalStore(JournalError):
    """The journal's store has a skewed clock, or does not enforce create-only writes."""


class JournalConflict(JournalError):
    """Another writer has appended to this run."""

    @classmethod
    def at(cls, run_id: str, position: int) -> Self:
        """Build the error for a rejected append.

        Args:
            run_id: The run.
            position: The number of entries that the writer expected the run to have.
        """
        return cls(
            f"the journal of run {run_id} does not end at entry {position}: another process has the run"
        )


class Journal(Protocol):
    """Durable storage for the entries of runs."""

    def read(self, run_id: str) -> AsyncIterator[Sequence[JournalEntry]]:
        """Yield the entries of a run in order, in batches of any size.

        Args:
            run_id: The run. An unknown run has no entries.

        Raises:
            JournalError: The journal is damaged or cannot be read.
        """

    async def append(self, run_id: str, entries: Sequence[JournalEntry], *, position: int) -> None:
        """Add entries durably, on a condition that stops the older of two processes on one run.

        Args:
            run_id: The run.
            entries: Each has this `run_id` and an `op`. If it is empty, only the condition is checked.
            position: The number of entries that the run must have so far.

        Raises:
            JournalConflict: The run does not have exactly `position` entries.
            JournalError: The journal is damaged or cannot be written.
        """

    async def runs(self) -> Sequence[str]:
        """Return the id of every run that has an entry.

        Raises:
            JournalError: The journal is damaged or cannot be read.
        """
