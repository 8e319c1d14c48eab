"""When a file arrived at its path, for `ObjectInfo.changed`.

`tar x` and `rsync -a` preserve a file's modification time, but nothing can set its change time (ctime). The
ctime also moves when another hard link is added or removed, which is no arrival and must not delay cleanup.
"""

import os
import zlib

from asyncret_backends.local.paths import get_etag

_NANOSECONDS_PER_MILLISECOND = 1_000_000


class DirectoryTimes:
    """The times of a directory that affect its files. `parent_moved` is its parent's `moved`."""

    def __init__(self, directory: os.stat_result, parent_moved: float) -> None:
        self.changed = directory.st_ctime
        # `mv` of a directory leaves its files' ctimes alone. Unlike adding or deleting a file in the
        # directory, it moves the directory's ctime without its modification time.
        was_moved = directory.st_ctime_ns > directory.st_mtime_ns
        self.moved = max(parent_moved, self.changed if was_moved else 0.0)


class ArrivalTimes:
    """Computes arrival times, and remembers the ctimes that this store's own deletes have moved."""

    def __init__(self) -> None:
        self._unlinked_etags: set[str] = set()  # files that lost a hard link, and have at least one left
        self._restored_files: set[tuple[str, str]] = set()  # (key, ETag) of files that a delete renamed back

    def get_times(
        self, key: str, etag: str, file: os.stat_result, directory: DirectoryTimes
    ) -> tuple[float, float]:
        """Return `ObjectInfo.modified` and `ObjectInfo.changed` for `file`."""
        milliseconds, remainder = divmod(file.st_mtime_ns, _NANOSECONDS_PER_MILLISECOND)
        if remainder == _get_checksum(file):  # see `backdate_file`
            return milliseconds / 1000, 0.0
        changed = file.st_ctime
        if file.st_nlink > 1 or etag in self._unlinked_etags:
            # A new link moves both ctimes, and a change to a link elsewhere only the file's.
            changed = min(changed, directory.changed)
        changed = max(changed, directory.moved)
        if changed <= file.st_mtime or (key, etag) in self._restored_files:
            changed = 0.0
        return file.st_mtime, changed

    def record_unlink(self, file: os.stat_result) -> None:
        """Call before `file` is unlinked, so that no listing sees the new ctime first."""
        if file.st_nlink > 1:
            self._unlinked_etags.add(get_etag(file))
        elif self._unlinked_etags:
            self._unlinked_etags.discard(get_etag(file))

    def record_restore(self, key: str, etag: str) -> None:
        """Call when a file that was planned for deletion is renamed back to `key`."""
        self._restored_files.add((key, etag))


def backdate_file(path: str | os.PathLike[str], modified: float) -> None:
    """Make the file at `path` look as if it was written there at `modified`, to the millisecond. For tests.

    A ctime cannot be set back, so the remaining digits of the modification time are set to a checksum of the
    inode number. A copy has another inode, and so counts as a new arrival.
    """
    nanoseconds = round(modified * 1000) * _NANOSECONDS_PER_MILLISECOND + _get_checksum(os.lstat(path))
    os.utime(path, ns=(nanoseconds, nanoseconds), follow_symlinks=False)


def _get_checksum(file: os.stat_result) -> int:
    """Return an odd number, which no copy that rounds times to 100 ns or more can produce."""
    return zlib.crc32(b"%d" % file.st_ino) % _NANOSECONDS_PER_MILLISECOND | 1
