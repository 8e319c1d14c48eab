"""A journal of many runs in one local JSON Lines file."""

import fcntl
import os
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import anyio.to_thread

from asyncret_journal import lines
from asyncret_journal.file_index import FileIndex, Span
from asyncret_journal.log import JournalConflict, JournalEntry, JournalError

Result = TypeVar("Result")


class FileJournal:
    """A `Journal` with one line for each entry and one fsync for each append, shared under `flock`.

    A crash during an append keeps its first few entries, or none, and may leave a torn last line.
    Readers ignore that line, and the next append removes it.

    Args:
        path: The file. The first append creates it and its directories.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._index = FileIndex(str(self.path))
        self._index_lock = threading.Lock()

    async def read(self, run_id: str) -> AsyncIterator[Sequence[JournalEntry]]:
        """Yield the entries of `run_id` in batches of about 1 MB. See `Journal.read`."""
        spans = await self._run_in_thread("read", self._load_spans)
        for span in spans.get(run_id, ()):
            yield await self._run_in_thread("read", self._read_span, run_id, span)

    async def append(self, run_id: str, entries: Sequence[JournalEntry], *, position: int) -> None:
        """Add `entries` if `run_id` has exactly `position` so far. See `Journal.append`."""
        await self._run_in_thread("write", self._append_entries, run_id, entries, position)

    async def runs(self) -> Sequence[str]:
        """Return the sorted run ids. See `Journal.runs`."""
        return sorted(await self._run_in_thread("read", self._load_spans))

    async def _run_in_thread(
        self, action: str, function: Callable[..., Result], *arguments: object
    ) -> Result:
        try:
            return await anyio.to_thread.run_sync(function, *arguments)
        except OSError as error:
            raise JournalError(f"cannot {action} journal {self.path}: {error.strerror or error}") from error

    def _load_spans(self) -> dict[str, list[Span]]:
        with suppress(FileNotFoundError), self._index_lock, self.path.open("rb") as file:
            # Without the lock, the lines of a failed append could be read before they are rolled back.
            fcntl.flock(file, fcntl.LOCK_SH)
            self._index.update(file)
            return {run_id: list(spans) for run_id, spans in self._index.spans.items()}
        return {}

    def _read_span(self, run_id: str, span: Span) -> Sequence[JournalEntry]:
        with self.path.open("rb") as file:
            file.seek(span.start)
            body = file.read(span.end - span.start)
        return lines.decode_entries(run_id, body, location=str(self.path), first_line=span.first_line)

    def _append_entries(self, run_id: str, entries: Sequence[JournalEntry], position: int) -> None:
        body = lines.encode_entries(run_id, entries)
        _make_directory(self.path.parent)
        with self._index_lock, self.path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self._index.update(file)
            if self._index.entry_counts[run_id] != position:
                raise JournalConflict.at(run_id, position)
            if self._index.end_offset == 0:
                _sync_directory(self.path.parent)  # otherwise a power failure could lose the new file
            _replace_tail(file.fileno(), self._index.end_offset, body)


def _replace_tail(descriptor: int, offset: int, body: bytes) -> None:
    """Durably replace everything after `offset` with `body`, in a file that is open for appending."""
    if os.fstat(descriptor).st_size > offset:
        os.ftruncate(descriptor, offset)
    try:
        unwritten = memoryview(body)
        while unwritten:
            unwritten = unwritten[os.write(descriptor, unwritten) :]
        os.fsync(descriptor)
    except OSError:
        os.ftruncate(descriptor, offset)  # lines that may not be durable must not count as journaled
        raise


def _make_directory(directory: Path) -> None:
    if not directory.exists():
        _make_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        _sync_directory(directory.parent)


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
