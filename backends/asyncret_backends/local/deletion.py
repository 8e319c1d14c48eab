"""Conditional deletes of files. Every function blocks.

A file is renamed to a hidden quarantine name, checked there, and renamed back if it is not the planned one.
"""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import groupby

from asyncret_backends.errors import StoreError
from asyncret_backends.local.arrival import ArrivalTimes
from asyncret_backends.local.locks import try_lock, unlock
from asyncret_backends.local.paths import (
    HIDDEN_PREFIX,
    get_etag,
    open_directory,
    split_key,
    stat_child,
    translate_os_errors,
)
from asyncret_backends.local.rename import rename_no_replace
from asyncret_backends.prefixes import get_key_prefix
from asyncret_backends.types import DeleteResult, ObjectInfo, Removal

logger = logging.getLogger(__name__)

DIRECTORY_LOCK_TIMEOUT_SECONDS = 30.0  # the wait for another process's batch in the same directory
DIRECTORY_LOCK_POLL_SECONDS = 0.005
# Two threads that unlink the last two links of one file would otherwise both see a link count of 2.
_HARD_LINK_LOCK = threading.Lock()


def get_quarantine_name(name: str) -> str:
    """Return the hidden name of the file `name` while it is checked. Recovery derives the same one."""
    return HIDDEN_PREFIX + hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


class FileDeleter:
    """Deletes the files of one `remove` call, and records each outcome in `result`."""

    def __init__(
        self, result: DeleteResult, arrivals: ArrivalTimes, *, conditional: bool, is_late: Callable[[], bool]
    ) -> None:
        self._result = result
        self._arrivals = arrivals
        self._conditional = conditional
        self._is_late = is_late

    def delete_files(self, entries: Sequence[ObjectInfo]) -> None:
        for directory, group in _group_by_directory(entries):
            try:
                with translate_os_errors("delete from", directory), _lock_directory(directory) as parent:
                    self._delete_in_directory(parent, group)
            except StoreError as error:
                for entry in group:
                    self._result.record_failure(entry.key, error)

    def _delete_in_directory(self, parent: int | None, entries: list[ObjectInfo]) -> None:
        for entry in entries:
            if self._is_late():
                self._result.outcomes[entry.key] = Removal.LATE
            elif parent is None:
                self._result.outcomes[entry.key] = Removal.ABSENT
            else:
                self._delete_and_record(parent, entry)
        if parent is not None:
            os.fsync(parent)  # after a power failure, a checkpoint's marker must not outlive its files

    def _delete_and_record(self, parent: int, entry: ObjectInfo) -> None:
        try:
            with translate_os_errors("delete", entry.key):
                self._result.outcomes[entry.key] = self._delete_file(parent, entry)
        except StoreError as error:
            self._result.record_failure(entry.key, error)
            with suppress(OSError):
                if stat_child(parent, get_quarantine_name(entry.key.rpartition("/")[2])):
                    self._result.in_flight.add(entry.key)  # so that a later run recovers it

    def _delete_file(self, parent: int, entry: ObjectInfo) -> Removal:
        _, name = split_key(entry.key)
        quarantine_name = get_quarantine_name(name)
        _restore_quarantined(parent, entry, self._arrivals)
        try:
            status = os.lstat(name, dir_fd=parent)
            if not self._conditional:
                return self._unlink(parent, name, status, entry.key)
            if get_etag(status) != entry.etag:  # checked first, so that a changed file is never hidden
                return Removal.CHANGED
            os.rename(name, quarantine_name, src_dir_fd=parent, dst_dir_fd=parent)
            status = os.lstat(quarantine_name, dir_fd=parent)
            if get_etag(status) != entry.etag:
                return Removal.CHANGED
            return self._unlink(parent, quarantine_name, status, entry.key)
        except FileNotFoundError:
            return Removal.ABSENT
        finally:
            _restore_quarantined(parent, entry, self._arrivals)

    def _unlink(self, parent: int, name: str, status: os.stat_result, key: str) -> Removal:
        """Unlink `name`, and record under `key` whether the file has other hard links."""
        with _HARD_LINK_LOCK if status.st_nlink > 1 else nullcontext():
            if status.st_nlink > 1:
                status = os.lstat(name, dir_fd=parent)
            self._arrivals.record_unlink(status)
            os.unlink(name, dir_fd=parent)
        if status.st_nlink > 1:
            self._result.still_linked.add(key)
        return Removal.DELETED


def recover_files(entries: Sequence[ObjectInfo], arrivals: ArrivalTimes) -> None:
    """Restore those of `entries` that an interrupted delete left under their quarantine name."""
    for directory, group in _group_by_directory(entries):
        with translate_os_errors("recover files in", directory), _lock_directory(directory) as parent:
            if parent is not None:
                for entry in group:
                    _restore_quarantined(parent, entry, arrivals)


def _group_by_directory(entries: Sequence[ObjectInfo]) -> Iterator[tuple[str, list[ObjectInfo]]]:
    def get_directory(entry: ObjectInfo) -> str:
        return get_key_prefix(entry.key)

    for directory, group in groupby(sorted(entries, key=get_directory), get_directory):
        yield directory, list(group)


@contextmanager
def _lock_directory(directory: str) -> Iterator[int | None]:
    """Open `directory` under an exclusive lock.

    Otherwise two collectors could quarantine different files under one name, and one delete the other's.
    """
    with open_directory(directory) as parent:
        if parent is None:
            yield None
            return
        deadline = time.monotonic() + DIRECTORY_LOCK_TIMEOUT_SECONDS
        with suppress(OSError):  # some network file systems cannot lock a directory
            while not try_lock(parent):
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"Another process has held the lock on /{directory} for "
                        f"{DIRECTORY_LOCK_TIMEOUT_SECONDS:.0f} s. Try again when it ends."
                    )
                time.sleep(DIRECTORY_LOCK_POLL_SECONDS)
        try:
            yield parent
        finally:
            unlock(parent)


def _restore_quarantined(parent: int, entry: ObjectInfo, arrivals: ArrivalTimes) -> None:
    """Rename the quarantined file of `entry` back, if there is one. It never replaces a newer file."""
    directory, name = split_key(entry.key)
    quarantine_name = get_quarantine_name(name)
    quarantined = stat_child(parent, quarantine_name)
    if quarantined is None:
        return
    arrivals.record_restore(entry.key, entry.etag)
    if not rename_no_replace(parent, quarantine_name, name):
        newer = stat_child(parent, name)
        if get_etag(quarantined) == entry.etag or (newer and os.path.samestat(quarantined, newer)):
            os.unlink(quarantine_name, dir_fd=parent)
        else:
            visible_name = f"recovered-{get_etag(quarantined)}-{name[:40]}"
            if not rename_no_replace(parent, quarantine_name, visible_name):
                raise StoreError(
                    f"/{entry.key} was renamed to {quarantine_name}, and cannot be restored. Rename it."
                )
            logger.warning(
                "/%s was written twice; the first file is now /%s%s.", entry.key, directory, visible_name
            )
    os.fsync(parent)
