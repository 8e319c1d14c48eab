"""The work that an action does before its wave is announced, such as copying to an archive.

Holders wait for an open wave, and a wave has a deadline. So anything that takes time in proportion to the
bytes happens before it, and the wave only verifies the result.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from asyncret.collector.model import DeletionUnit, Entries
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import DeleteResult, ObjectInfo


@dataclass(frozen=True, kw_only=True)
class TargetAccess:
    """Access to a target outside a wave."""

    store: ObjectStore  # its keys are relative to the target
    # Returns the existing objects that a manifest or a scope's record names, or None if it has changed.
    list_references: Callable[[ObjectInfo], Awaitable[Sequence[ObjectInfo] | None]]
    # Keeps the archive's objects at these URLs for as long as new copies. Returns False if it cannot.
    hold_copies: Callable[[Collection[str]], Awaitable[bool]]


class Preparation(Protocol):
    """What was prepared for the units of one wave."""

    async def verify(self, units: Sequence[tuple[DeletionUnit, Entries]]) -> DeleteResult:
        """Check, inside the wave, that each of `units` is ready for the removal of the given entries.

        The result has an outcome only for an entry that is not ready, which keeps its whole unit. `FAILED`
        leaves the unit to a resume, `CHANGED` skips it, and `LATE` prepares it again for another wave.
        """


class Preparer(Protocol):
    """Prepares the units of one action with one set of parameters, throughout an attempt."""

    async def prepare(self, units: Sequence[DeletionUnit]) -> Preparation:
        """Prepare `units`, which are not revalidated yet. It may be cancelled, and removes nothing."""
