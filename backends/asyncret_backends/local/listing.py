"""Listing directories. Every function blocks."""

import logging
import os
import stat
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from asyncret_backends.local.arrival import ArrivalTimes, DirectoryTimes
from asyncret_backends.local.links import resolve_link
from asyncret_backends.local.paths import (
    HIDDEN_PREFIX,
    get_etag,
    open_directory,
    stat_child,
    translate_os_errors,
)
from asyncret_backends.prefixes import get_key_prefix, has_any_prefix, select_outermost
from asyncret_backends.types import Children, ObjectInfo

logger = logging.getLogger(__name__)


class _Directory(NamedTuple):
    """A directory that is still to be read, and the prefixes that select its entries."""

    key: str
    prefixes: list[str]
    parent_moved: float = 0.0  # see `DirectoryTimes`


def iter_entries(prefixes: Iterable[str], arrivals: ArrivalTimes) -> Generator[ObjectInfo, None, None]:
    """Yield every file, link and unreadable directory under `prefixes`. Each directory is read once."""
    by_directory: dict[str, list[str]] = defaultdict(list)
    for prefix in select_outermost(prefixes):
        by_directory[get_key_prefix(prefix)].append(prefix)
    pending = [_Directory(key, group) for key, group in by_directory.items()]
    while pending:
        with closing(_read_directory(pending.pop(), arrivals)) as children:
            for child in children:
                if isinstance(child, ObjectInfo):
                    yield child
                else:
                    pending.append(child)


def read_page(entries: Iterable[ObjectInfo], limit: int | None) -> list[ObjectInfo]:
    """Return the next `limit` of `entries`, sorted by key."""
    return sorted(islice(entries, limit), key=attrgetter("key"))


def list_children(prefix: str, arrivals: ArrivalTimes) -> Children:
    """List one directory. If it is itself unreadable, its own entry is among the result's `entries`."""
    directory = _Directory(get_key_prefix(prefix), [prefix])
    entries = []
    subdirectories = []
    for child in _read_directory(directory, arrivals):
        if isinstance(child, ObjectInfo) and (not child.is_unreadable or child.key == directory.key):
            entries.append(child)
        else:
            subdirectories.append(child.key)
    return Children(read_page(entries, None), sorted(subdirectories))


def _read_directory(
    directory: _Directory, arrivals: ArrivalTimes
) -> Generator[ObjectInfo | _Directory, None, None]:
    """Yield the matching entries and subdirectories, or the directory's own entry if permission is denied."""
    with translate_os_errors("list", directory.key):
        try:
            with open_directory(directory.key) as parent:
                if parent is not None:
                    yield from _read_entries(parent, directory, arrivals)
        except PermissionError:
            yield _build_unreadable_entry(directory.key)


def _read_entries(
    parent: int, directory: _Directory, arrivals: ArrivalTimes
) -> Iterator[ObjectInfo | _Directory]:
    """Yield the matching children of the open directory. Pipes, sockets and devices are not objects."""
    directory_key, prefixes, parent_moved = directory
    times = DirectoryTimes(os.fstat(parent), parent_moved)
    with os.scandir(parent) as children:
        for child in children:
            key = directory_key + child.name
            if not has_any_prefix(key, prefixes) or child.name.startswith(HIDDEN_PREFIX) or not _is_utf8(key):
                continue
            try:
                status = stat_child(parent, child.name)
            except PermissionError:  # such as another user's FUSE mount
                yield _build_unreadable_entry(key + "/")
                continue
            if status is None:
                continue
            if stat.S_ISDIR(status.st_mode):
                yield _Directory(key + "/", [key + "/"], times.moved)
            elif (is_file := stat.S_ISREG(status.st_mode)) or stat.S_ISLNK(status.st_mode):
                if status.st_nlink > 1 and status.st_ctime > times.changed:  # it may have just been linked
                    times = DirectoryTimes(os.fstat(parent), times.moved)
                etag = get_etag(status)
                modified, changed = arrivals.get_times(key, etag, status, times)
                entry = ObjectInfo(key, etag, status.st_size, modified, changed=changed)
                if not is_file:
                    with translate_os_errors("resolve the symbolic link", key):
                        entry.link, entry.via, is_complete = resolve_link(key)
                    if not is_complete:  # it could lead to any checkpoint beside it
                        yield _build_unreadable_entry(key + "/")
                yield entry


def _build_unreadable_entry(key: str) -> ObjectInfo:
    modified = 0.0
    with suppress(OSError):
        modified = os.lstat("/" + key[:-1]).st_mtime
    return ObjectInfo(key, etag="", size=0, modified=modified, is_unreadable=True)


def _is_utf8(key: str) -> bool:
    try:
        key.encode()
    except UnicodeEncodeError:
        logger.warning("Skipping %r: its name is not UTF-8.", os.fsencode("/" + key))
        return False
    return True
