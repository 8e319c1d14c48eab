"""File locks. They belong to a descriptor, so they also work between the tasks of one process."""

import fcntl
import os
from contextlib import suppress

from asyncret_backends.local.paths import open_file, translate_os_errors


def open_for_locking(key: str) -> int | None:
    """Return a descriptor of the file at `key`, or None. Only NFS needs write access for a lock."""
    try:
        return open_file(key, os.O_RDWR)
    except PermissionError:
        return open_file(key)


def try_lock(descriptor: int, mode: int = fcntl.LOCK_EX) -> bool:
    """Acquire the lock without blocking. Return False if another descriptor holds it."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unlock(descriptor: int) -> None:
    """Release the lock. Closing is not enough once a forked child shares the descriptor."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def unlock_and_close(descriptor: int) -> None:
    unlock(descriptor)
    os.close(descriptor)


def is_locked(key: str) -> bool:
    with translate_os_errors("test the lock on", key):
        descriptor = open_file(key)
        if descriptor is None:
            return False
        try:
            # Shared, so that two concurrent tests do not see each other as the holder.
            return not try_lock(descriptor, fcntl.LOCK_SH)
        finally:
            unlock_and_close(descriptor)
