"""A hidden directory for files that are not yet verified, and cleanup after restores that were killed."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from asyncret_backends.local.locks import try_lock

STAGING_NAME_PREFIX = ".asyncret-restoring-"
LOCK_FILE_NAME = "lock"
# Written only while the lock is held, so an unlocked file with this content shows that its restore is dead.
LOCK_FILE_CONTENT = b"asyncret restore, format 1\n"


@asynccontextmanager
async def open_staging_directory(parent: Path) -> AsyncIterator[Path]:
    """Create a staging directory for the block. It is in `parent`, so its files can be renamed into that."""
    stack = ExitStack()
    try:
        yield await run_sync(stack.enter_context, _create_locked_directory(parent))
    finally:
        with anyio.CancelScope(shield=True):
            await run_sync(stack.close)


@contextmanager
def _create_locked_directory(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    for existing_directory in parent.glob(STAGING_NAME_PREFIX + "*"):
        _remove_if_abandoned(existing_directory)
    directory = Path(tempfile.mkdtemp(prefix=STAGING_NAME_PREFIX, dir=parent))
    try:
        with (directory / LOCK_FILE_NAME).open("wb", buffering=0) as lock_file:
            # On a file system without locks, no directory is ever treated as abandoned.
            with suppress(OSError):
                if try_lock(lock_file.fileno()):
                    lock_file.write(LOCK_FILE_CONTENT)
            try:
                yield directory
            finally:
                _delete_staged_files(directory)
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _remove_if_abandoned(directory: Path) -> None:
    if directory.is_symlink():
        return
    with suppress(OSError):  # it belongs to another user, or another restore has removed it
        descriptor = os.open(directory / LOCK_FILE_NAME, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        with open(descriptor, "rb", buffering=0) as lock_file:
            if lock_file.read(len(LOCK_FILE_CONTENT) + 1) != LOCK_FILE_CONTENT or not try_lock(descriptor):
                return
            _delete_staged_files(directory)
        shutil.rmtree(directory)


def _delete_staged_files(directory: Path) -> None:
    """Delete every file except the lock file, so that the next restore resumes a cleanup that is killed."""
    for path in directory.iterdir():
        if path.name != LOCK_FILE_NAME and not path.is_dir():
            path.unlink()
