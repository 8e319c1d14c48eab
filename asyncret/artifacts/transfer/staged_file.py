"""A new file in a staging directory. Every function blocks."""

import ctypes
import errno
import os
from collections.abc import Iterator, Sequence

from asyncret_backends.local.files import iter_file_range
from asyncret_backends.types import Chunk

# Not `os.posix_fallocate`: on a file system that lacks the call, glibc emulates it with a write per block.
_fallocate = getattr(ctypes.CDLL(None, use_errno=True), "fallocate64", None)


class StagedFile:
    """The first call of `allocate` or `write` creates the file. Later calls may be concurrent.

    It is open only during a call, so no descriptor outlives a cancelled download. No file object is used:
    each of its extra system calls takes the GIL back from the event loop.
    """

    def __init__(self, path: str, *, is_executable: bool = False) -> None:
        self.path = path
        self._mode = 0o777 if is_executable else 0o666
        self._creation_flags = os.O_CREAT | os.O_EXCL

    def allocate(self, size: int) -> None:
        """Reserve `size` bytes where that is supported. Writes get cheaper, and a full disk fails now."""
        descriptor = self._open_for_writing()
        try:
            has_failed = _fallocate and _fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size))
            if has_failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise OSError(code, os.strerror(code), self.path)
        finally:
            os.close(descriptor)

    def write(self, chunks: Sequence[Chunk], offset: int) -> int:
        """Write `chunks` from `offset`, and return their total size."""
        descriptor = self._open_for_writing()
        size = 0
        try:
            for chunk in chunks:
                remaining = memoryview(chunk)
                while remaining:
                    written_size = os.pwrite(descriptor, remaining, offset + size)
                    remaining = remaining[written_size:]
                    size += written_size
        finally:
            os.close(descriptor)
        return size

    def iter_chunks(self, start: int, stop: int) -> Iterator[bytes]:
        """Yield the bytes from `start` to `stop`, which must have been written."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            if os.fstat(descriptor).st_size < stop:
                raise OSError(errno.EIO, "the file was truncated during the restore", self.path)
            yield from iter_file_range(descriptor, start, stop)
        finally:
            os.close(descriptor)

    def _open_for_writing(self) -> int:
        descriptor = os.open(self.path, os.O_WRONLY | self._creation_flags, self._mode)
        # If the file is deleted, the next call must fail, not recreate it without its first bytes.
        self._creation_flags = 0
        return descriptor
