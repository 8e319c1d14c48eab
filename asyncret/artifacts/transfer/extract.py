"""Writing restored files into a directory, and never outside it."""

import os
import stat
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from anyio.to_thread import run_sync

from asyncret.artifacts.transfer.content import hash_file
from asyncret.artifacts.transfer.path_validation import get_ancestor_directories, validate_file_names
from asyncret.artifacts.transfer.staged_file import StagedFile
from asyncret.artifacts.transfer.staging import open_staging_directory
from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.model import FileRef


def select_names_to_write(directory: Path, refs: Mapping[str, FileRef], overwrite: bool) -> list[str]:
    """Return the names in `refs` that are missing from `directory` or differ there. Nothing is written.

    Raises:
        InvalidInput: `directory` is not a directory.
        RetentionRefused: A name is unsafe, or conflicts with an existing file or directory.
    """
    try:
        validate_file_names(refs)
    except InvalidInput as error:
        raise _make_unsafe_name_error(str(error)) from None
    if directory.exists() and not directory.is_dir():
        raise InvalidInput(f"{directory} is not a directory")
    for subdirectory in get_ancestor_directories(refs):
        path = directory / subdirectory
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            raise _make_unsafe_name_error(f"{path} is a symbolic link or a file")
    return [name for name, ref in refs.items() if _needs_write(os.path.join(directory, name), ref, overwrite)]


def _needs_write(file_name: str, ref: FileRef, overwrite: bool) -> bool:
    if not os.path.lexists(file_name):
        return True
    path = Path(file_name)
    if not path.is_symlink():
        if path.is_dir():
            raise RetentionRefused(RefusalReason.CONFLICT, f"nothing was restored: {path} is a directory")
        if path.is_file() and path.stat().st_size == ref.size and hash_file(path)[0] == ref:
            return False
    if not overwrite:
        raise RetentionRefused(
            RefusalReason.CONFLICT, f"{path} has other contents; use another directory, or --overwrite"
        )
    return True


def reject_colliding_names(staging_directory: Path, names: Collection[str]) -> None:
    """Raise `RetentionRefused` if this file system treats two of `names` as the same path.

    Names that differ only in case or Unicode normalization are created in `staging_directory` to find out.
    """
    groups = defaultdict(list)
    for path in (*names, *sorted(get_ancestor_directories(names))):
        groups[unicodedata.normalize("NFD", path.upper().casefold())].append(path)
    for paths in groups.values():
        # A group starts with its files. Two directories that merge lose nothing.
        if len(paths) > 1 and paths[0] in names:
            with tempfile.TemporaryDirectory(dir=staging_directory) as probe_directory:
                _probe_collisions(Path(probe_directory), paths, names)


def _probe_collisions(probe_directory: Path, paths: Sequence[str], file_names: Collection[str]) -> None:
    for path in paths:
        if os.path.lexists(probe_directory / path):
            raise _make_unsafe_name_error(
                f"{path!r} and {paths[0]!r} are one name on this file system; restore to another"
            )
        if path in file_names:
            (probe_directory / path).mkdir(parents=True)


def _make_unsafe_name_error(problem: str) -> RetentionRefused:
    return RetentionRefused(RefusalReason.UNSAFE_NAME, f"nothing was restored: {problem}")


def install_files(directory: Path, staged_files: Mapping[str, StagedFile]) -> None:
    """Rename each staged file to its name in `directory`."""
    for subdirectory in {os.path.dirname(name) for name in staged_files}:
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
    for name, staged_file in staged_files.items():
        path = os.path.join(directory, name)
        with suppress(FileNotFoundError):
            previous_mode = os.lstat(path).st_mode
            if stat.S_ISREG(previous_mode):
                # The new file gets no read or write permission that the replaced one lacked.
                staged_mode = os.stat(staged_file.path).st_mode
                os.chmod(staged_file.path, staged_mode & 0o777 & (previous_mode | 0o111))
        os.replace(staged_file.path, path)  # a symbolic link is replaced, never followed


async def write_file_atomically(path: Path, chunks: AsyncIterator[bytes]) -> None:
    """Write `chunks` to `path`, which changes only after the last chunk has arrived."""
    if await run_sync(lambda: path.is_symlink() or (path.exists() and not path.is_file())):
        raise InvalidInput(f"{path} is not a regular file")
    async with open_staging_directory(path.parent) as staging_directory:
        staged_file = StagedFile(f"{staging_directory}/0")
        size = await run_sync(staged_file.write, [], 0)  # creates the file even if there are no chunks
        async for chunk in chunks:
            size += await run_sync(staged_file.write, [chunk], size)
        await run_sync(install_files, path.parent, {path.name: staged_file})
