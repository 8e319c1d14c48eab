"""Reading, writing and discarding single files, and pruning directories. Every function blocks."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from asyncret_backends.errors import AlreadyExists, StoreError, TooLarge
from asyncret_backends.local import permissions
from asyncret_backends.local.paths import (
    generate_temporary_name,
    get_etag,
    open_directory,
    open_file,
    split_key,
    translate_os_errors,
)
from asyncret_backends.local.rename import rename_no_replace
from asyncret_backends.prefixes import get_key_prefix
from asyncret_backends.types import Blob, ChunkSink

ChunkSource = Callable[[], Iterable[bytes]]
READ_CHUNK_BYTES = 1 << 20
MAX_WRITE_ATTEMPTS = 100
BOOKKEEPING_NAME_PREFIXES = (".asyncret", "_asyncret")


def read_file(key: str, limit: int | None) -> Blob | None:
    with translate_os_errors("read", key):
        descriptor = open_file(key)
        if descriptor is None:
            return None
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                return None
            if limit is not None and status.st_size > limit:
                raise TooLarge(f"/{key} is larger than {limit:,} bytes.")
            with open(descriptor, "rb", closefd=False) as file:
                body = file.read(status.st_size)
            if get_etag(os.fstat(descriptor)) != get_etag(status):
                raise StoreError(f"/{key} changed while it was being read. Try again.")
            return Blob(body, get_etag(status))
        finally:
            os.close(descriptor)


def stream_range(key: str, start: int, stop: int, sink: ChunkSink) -> bool:
    """Implement `ObjectStore.stream_range`. An `OSError` of `sink` is not the store's, so it is unchanged."""
    with translate_os_errors("read", key):
        descriptor = open_file(key)
    if descriptor is None:
        return False
    try:
        for chunk in _iter_object_range(key, descriptor, start, stop):
            sink([chunk])
    finally:
        os.close(descriptor)
    return True


def _iter_object_range(key: str, descriptor: int, start: int, stop: int) -> Iterator[bytes]:
    with translate_os_errors("read", key):
        yield from iter_file_range(descriptor, start, stop)


def iter_file_range(
    descriptor: int, start: int, stop: int, *, chunk_bytes: int = READ_CHUNK_BYTES
) -> Iterator[bytes]:
    """Yield the bytes of an open file from `start` to `stop`, or to its end if that comes first."""
    while start < stop and (chunk := os.pread(descriptor, min(chunk_bytes, stop - start), start)):
        start += len(chunk)
        yield chunk


def write_file(
    key: str,
    get_chunks: ChunkSource,
    *,
    create_only: bool = False,
    check_deadline: Callable[[], None] = lambda: None,
) -> str:
    """Write a file atomically and durably, and return its ETag."""
    with translate_os_errors("write", key):
        for _ in range(MAX_WRITE_ATTEMPTS - 1):
            # Until the temporary file exists, a `discard` can remove its directory as empty.
            with suppress(FileNotFoundError):
                return _write_once(key, get_chunks, create_only, check_deadline)
        return _write_once(key, get_chunks, create_only, check_deadline)


def _write_once(
    key: str, get_chunks: ChunkSource, create_only: bool, check_deadline: Callable[[], None]
) -> str:
    directory, name = split_key(key)
    temporary = generate_temporary_name()
    check_deadline()
    with open_directory(directory, create=True) as parent:
        assert parent is not None
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent)
        try:
            with open(descriptor, "wb") as file:
                if permissions.is_control_path(directory):
                    parent_status = os.fstat(parent)
                    if permissions.is_shared(parent_status):
                        permissions.share_control_entry(descriptor, parent_status)
                file.writelines(get_chunks())
                file.flush()
                os.fsync(descriptor)
                etag = get_etag(os.fstat(descriptor))
            check_deadline()
            if not create_only:
                os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
            elif not rename_no_replace(parent, temporary, name):
                raise AlreadyExists(f"/{key} already exists.")
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=parent)
        os.fsync(parent)
    return etag


def discard_files(keys: Iterable[str]) -> None:
    """Delete the files, and the bookkeeping directories that become empty."""
    directories = set()
    for key in keys:
        directory, name = split_key(key)
        with translate_os_errors("delete", key), open_directory(directory) as parent:
            if parent is not None:
                directories.add(directory)
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=parent)
                    os.fsync(parent)
    for directory in sorted(directories, reverse=True):
        # A user's directory is kept even when empty: it may be the root of a target, or a mount point.
        while _is_bookkeeping(directory) and _remove_if_empty(directory):
            directory = get_key_prefix(directory[:-1])


def prune_directories(prefixes: Iterable[str]) -> None:
    directories = [prefix.removesuffix("/") + "/" for prefix in prefixes]
    for directory in directories:  # a breadth-first traversal: the list grows during the loop
        with suppress(OSError, StoreError), open_directory(directory) as parent:
            if parent is not None:
                with os.scandir(parent) as children:
                    names = [child.name for child in children if child.is_dir(follow_symlinks=False)]
                directories += [f"{directory}{name}/" for name in names]
    for directory in sorted(set(directories), reverse=True):
        _remove_if_empty(directory)


def _is_bookkeeping(directory: str) -> bool:
    return any(name.startswith(BOOKKEEPING_NAME_PREFIXES) for name in directory.split("/"))


def _remove_if_empty(directory: str) -> bool:
    """Return whether `directory` was removed. An empty directory is harmless, so this never raises."""
    with suppress(OSError, StoreError):
        parent_directory, name = split_key(directory[:-1])
        with open_directory(parent_directory) as parent:
            if parent is not None:
                os.rmdir(name, dir_fd=parent)
                return True
    return False
