"""Stores lists in a temporary file, so that memory use does not grow with the size of a plan."""

import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO, Generic, TypeVar

import msgspec

MAX_IN_MEMORY_BYTES = 16 << 20
Item = TypeVar("Item")


class TemporaryFileError(OSError):
    """A spool's temporary file could not be written."""


class SpoolSegment(msgspec.Struct, frozen=True, order=True, gc=False):
    """The byte range of one list in a `Spool`."""

    offset: int
    length: int


class Spool(Generic[Item]):
    """An append-only store of lists. `put` returns the segment that `get` reads back.

    It is thread-safe, because waves read one listing both on the event loop and in `run_cpu_bound`.
    """

    def __init__(self, list_type: type[list[Item]]) -> None:
        self._list_type = list_type
        self._decoder = msgspec.msgpack.Decoder(list_type)
        self._file = SpooledTemporaryFile(MAX_IN_MEMORY_BYTES)  # noqa: SIM115 - closed with this object
        self._lock = threading.Lock()  # guards the file's position and `_end`
        self._end = 0
        weakref.finalize(self, _discard_file, self._file)

    def __getstate__(self) -> tuple[type[list[Item]], bytes]:
        """Pickle the content instead of the file. Segments remain valid for the unpickled spool."""
        return self._list_type, self._read_all()

    def __setstate__(self, state: tuple[type[list[Item]], bytes]) -> None:
        list_type, content = state
        Spool.__init__(self, list_type)
        self._write(content)

    def put(self, items: Sequence[Item]) -> SpoolSegment:
        return self._write(msgspec.msgpack.encode(items))

    def get(self, segment: SpoolSegment) -> list[Item]:
        return self._decoder.decode(self._read(segment))

    def append_spool(self, other: "Spool[Item]") -> int:
        """Copy the content of `other`. Return the offset to add to its segments."""
        return self._write(other._read_all()).offset

    def _read_all(self) -> bytes:
        return self._read(SpoolSegment(0, self._end))

    def _read(self, segment: SpoolSegment) -> bytes:
        with self._lock:
            self._file.seek(segment.offset)
            return self._file.read(segment.length)

    def _write(self, content: bytes) -> SpoolSegment:
        try:
            with self._lock:
                self._file.seek(self._end)
                segment = SpoolSegment(self._end, self._file.write(content))
                self._file.flush()  # so that a write error is raised here, and not by a later read
                self._end += segment.length
        except OSError as error:
            raise TemporaryFileError(
                f"cannot write a file in the temporary directory {gettempdir()}: {error.strerror}; "
                "free space there, or set TMPDIR to another directory"
            ) from error
        return segment


def _discard_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing retries a write that has already failed
        file.close()
