"""`Copying` for local files, within one file system or between two.

A copy is never a hard link. A link would move the source's ctime, which makes it look newly arrived, and a
trainer that rewrites a file in place would change both. The kernel shares blocks where it can (XFS, Btrfs).
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
from anyio import from_thread
from anyio.to_thread import run_sync

from asyncret_backends.capabilities import Copying, CopySource
from asyncret_backends.errors import AlreadyExists, NotSupported, SourceChanged
from asyncret_backends.local.files import MAX_WRITE_ATTEMPTS
from asyncret_backends.local.paths import (
    generate_temporary_name,
    get_etag,
    open_directory,
    open_file,
    split_key,
    stat_child,
    translate_os_errors,
)
from asyncret_backends.local.rename import rename_no_replace
from asyncret_backends.types import ObjectInfo

COPY_THREAD_COUNT = 8
KERNEL_CHUNK_BYTES = 128 << 20  # between two checks for cancellation
BUFFER_BYTES = 1 << 20


class LocalCopying(Copying):
    """Copies files with their permissions, extended attributes and modification times."""

    def __init__(self) -> None:
        # Its own threads, so that long copies leave the default ones to listings and deletes.
        self._limiter = anyio.CapacityLimiter(COPY_THREAD_COUNT)

    async def copy_object(
        self, source: CopySource, key: str, *, storage_class: str = "", exclusive: bool = False
    ) -> str:
        if storage_class or not isinstance(source.owner, LocalCopying):
            raise NotSupported("A local directory has no storage classes, and copies only local files.")
        return await run_sync(_copy_entry, source.entry, key, limiter=self._limiter)

    async def has_same_content(self, entry: ObjectInfo, source: CopySource) -> bool:
        if entry.size != source.entry.size or (entry.link is None) != (source.entry.link is None):
            return False
        return await run_sync(_compare_entries, entry, source.entry, limiter=self._limiter)

    async def is_copy_of(self, entry: ObjectInfo, original: ObjectInfo) -> bool:
        """Compare the ETags without their inode numbers: the sizes and the modification times."""
        return entry.etag.partition("-")[2] == original.etag.partition("-")[2]


def _copy_entry(entry: ObjectInfo, key: str) -> str:
    with translate_os_errors(f"copy /{entry.key} to", key):
        for _ in range(MAX_WRITE_ATTEMPTS - 1):
            with suppress(FileNotFoundError):  # a run has pruned the destination's empty directory
                return _copy_once(entry, key)
        return _copy_once(entry, key)


def _copy_once(entry: ObjectInfo, key: str) -> str:
    try:
        return _copy_file(entry, key) if entry.link is None else _copy_link(entry, key)
    except FileExistsError:
        raise AlreadyExists(f"/{key} already exists.") from None


def _copy_file(entry: ObjectInfo, key: str) -> str:
    directory, name = split_key(key)
    with _open_listed_file(entry) as source, open_directory(directory, create=True) as parent:
        assert parent is not None
        with _create_file(parent, name) as copy:
            _copy_content(source, copy, entry.size)
            status = _require_unchanged(entry, os.fstat(source))
            _copy_attributes(source, copy, status)
            os.fsync(copy)
            etag = get_etag(os.fstat(copy))
        os.fsync(parent)
    return etag


def _copy_link(entry: ObjectInfo, key: str) -> str:
    link_text, status = _read_listed_link(entry)
    directory, name = split_key(key)
    with open_directory(directory, create=True) as parent:
        assert parent is not None
        os.symlink(link_text, name, dir_fd=parent)
        os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=parent, follow_symlinks=False)
        os.fsync(parent)
        return get_etag(os.lstat(name, dir_fd=parent))


@contextmanager
def _create_file(parent: int, name: str) -> Iterator[int]:
    """Yield a new file, which gets `name` if the block succeeds. Raises `FileExistsError` if that is used."""
    temporary = None
    descriptor = _open_unnamed_file(parent)
    if descriptor is None:
        temporary = generate_temporary_name()
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
    try:
        yield descriptor
        if temporary is None:
            os.link(f"/proc/self/fd/{descriptor}", name, dst_dir_fd=parent, follow_symlinks=True)
        elif not rename_no_replace(parent, temporary, name):
            raise FileExistsError
    finally:
        os.close(descriptor)
        if temporary is not None:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=parent)


def _open_unnamed_file(parent: int) -> int | None:
    """Open a file that a killed process does not leave behind. None if the file system has no such files."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):
            return os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=parent)
    return None


def _copy_content(source: int, copy: int, size: int) -> None:
    offset = 0
    if hasattr(os, "copy_file_range"):
        with suppress(OSError):  # as between two file systems; a lasting error recurs below
            while offset < size and (
                count := os.copy_file_range(source, copy, KERNEL_CHUNK_BYTES, offset, offset)
            ):
                offset += count
                from_thread.check_cancelled()
    while offset < size and (chunk := os.pread(source, BUFFER_BYTES, offset)):
        offset += os.pwrite(copy, chunk, offset)
        from_thread.check_cancelled()
    if offset < size == os.fstat(source).st_size:
        raise OSError(errno.EIO, f"only {offset:,} of {size:,} bytes could be read")


def _copy_attributes(source: int, copy: int, status: os.stat_result) -> None:
    """The owner, the mode and extended attributes are kept where the user and the file system allow it."""
    if hasattr(os, "listxattr"):
        with suppress(OSError):
            for name in os.listxattr(source):
                with suppress(OSError):
                    os.setxattr(copy, name, os.getxattr(source, name))
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    with suppress(OSError):
        os.chown(copy, -1, status.st_gid)
    with suppress(OSError):
        os.chmod(copy, status.st_mode & ~(stat.S_ISUID | stat.S_ISGID))
    with suppress(OSError):
        os.chown(copy, status.st_uid, -1)


def _compare_entries(entry: ObjectInfo, source: ObjectInfo) -> bool:
    with translate_os_errors(f"compare /{source.key} with", entry.key):
        if source.link is not None:
            return _read_listed_link(source)[0] == _read_listed_link(entry)[0]
        with _open_listed_file(source) as first, _open_listed_file(entry) as second:
            for offset in range(0, entry.size, BUFFER_BYTES):
                from_thread.check_cancelled()
                if os.pread(first, BUFFER_BYTES, offset) != os.pread(second, BUFFER_BYTES, offset):
                    return False
    return True


@contextmanager
def _open_listed_file(entry: ObjectInfo) -> Iterator[int]:
    descriptor = open_file(entry.key)
    if descriptor is None:
        raise SourceChanged(f"/{entry.key}")
    try:
        _require_unchanged(entry, os.fstat(descriptor))
        yield descriptor
    finally:
        os.close(descriptor)


def _read_listed_link(entry: ObjectInfo) -> tuple[str, os.stat_result]:
    directory, name = split_key(entry.key)
    with open_directory(directory) as parent:
        status = _require_unchanged(entry, None if parent is None else stat_child(parent, name))
        return os.readlink(name, dir_fd=parent), status


def _require_unchanged(entry: ObjectInfo, status: os.stat_result | None) -> os.stat_result:
    if status is None or get_etag(status) != entry.etag:
        raise SourceChanged(f"/{entry.key}")
    return status
