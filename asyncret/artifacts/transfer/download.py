"""Downloading held files, each verified against its checksum."""

import hashlib
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from io import BytesIO
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from asyncret.artifacts.transfer.concurrency import DOWNLOAD_SIZE_CLASSES, MIB, transfer_by_size
from asyncret.artifacts.transfer.extract import (
    install_files,
    reject_colliding_names,
    select_names_to_write,
)
from asyncret.artifacts.transfer.file_download import Download, download_files
from asyncret.artifacts.transfer.staged_file import StagedFile
from asyncret.artifacts.transfer.staging import open_staging_directory
from asyncret.artifacts.transfer.stored_file import StoredFile as StoredFile
from asyncret.artifacts.transfer.stored_file import fetch_range, verify_checksum
from asyncret.coordination.lease import Lease
from asyncret.core.errors import Corrupt, NotFound
from asyncret.core.offload import run_hashing
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently

PART_BYTES = 8 * MIB
PART_CONCURRENCY = 4


@asynccontextmanager
async def confirm_lease_on_exit(lease: Lease) -> AsyncIterator[None]:
    """Raise `HoldLost` after the block if `lease` was lost. That replaces a `Corrupt`, which it explains."""
    try:
        yield
    except Corrupt:
        await lease.confirm()
        raise
    await lease.confirm()


class FileReader:
    """Reads a set of named files. Use it only inside the block that holds them.

    Attributes:
        names: The relative paths of the files, sorted.
        size: The total size of the files, in bytes.
    """

    def __init__(self, store: ObjectStore, files: Mapping[str, StoredFile]) -> None:
        self.names = sorted(files)
        self.size = sum(file.ref.size for file in files.values())
        self._store = store
        self._files = files

    async def get(self, name: str) -> bytes:
        """Download one file into memory, and verify it.

        Args:
            name: One of `names`.

        Raises:
            NotFound: `name` is not one of `names`.
            Corrupt: The file's object is missing, or does not match its checksum.
        """
        buffer = BytesIO()
        await self._download(self._get_file(name), buffer.writelines)
        return buffer.getvalue()

    async def stream(self, name: str) -> AsyncIterator[bytes]:
        """Yield one file in parts of 8 MiB. The last part is yielded only if the checksum matches.

        Args:
            name: One of `names`.

        Raises:
            NotFound: `name` is not one of `names`.
            Corrupt: The file's object is missing, or does not match its checksum.
        """
        file = self._get_file(name)
        digest = hashlib.sha256()
        for start in range(0, file.ref.size, PART_BYTES):
            part = b"".join(await self._fetch_part(file, start))
            await run_sync(digest.update, part)
            if start + PART_BYTES >= file.ref.size:
                verify_checksum(self._store, file, digest.hexdigest())
            yield part

    async def to_folder(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Download every file into a directory. No file appears there until all have been verified.

        Identical files are skipped, and other files in the directory are not touched.

        Args:
            folder: The output directory. It is created if it does not exist.
            overwrite: Whether to replace an existing file that has different contents.

        Raises:
            InvalidInput: `folder` is not a directory.
            Corrupt: An object is missing, or does not match its checksum.
            RetentionRefused: A name would escape `folder` or collides with another ("unsafe_name"), or an
                existing path cannot be replaced ("conflict").
        """
        directory = Path(folder)
        refs = {name: file.ref for name, file in self._files.items()}
        names = await run_sync(select_names_to_write, directory, refs, overwrite)
        async with open_staging_directory(directory) as staging_directory:
            await run_sync(reject_colliding_names, staging_directory, refs)
            staged_files = {
                name: StagedFile(f"{staging_directory}/{index}", is_executable=refs[name].executable)
                for index, name in enumerate(names)
            }
            downloads = [Download(self._files[name], staged_files[name]) for name in names]
            await download_files(self._store, downloads)
            # Checked again, since a conflicting file may have appeared during the download.
            await run_sync(select_names_to_write, directory, {name: refs[name] for name in names}, overwrite)
            await run_sync(install_files, directory, staged_files)

    async def damaged(self) -> list[str]:
        """Download every file, and return the sorted names of those that are missing or corrupt."""
        damaged_names = []

        async def verify_file(name: str) -> None:
            try:
                await self._download(self._files[name], lambda chunks: None)
            except Corrupt:
                damaged_names.append(name)

        sizes = {name: file.ref.size for name, file in self._files.items()}
        await transfer_by_size(verify_file, sizes, DOWNLOAD_SIZE_CLASSES)
        return sorted(damaged_names)

    def _get_file(self, name: str) -> StoredFile:
        if name not in self._files:
            raise NotFound(f"there is no file named {name!r}")
        return self._files[name]

    async def _fetch_part(self, file: StoredFile, start: int) -> Sequence[bytes]:
        return await fetch_range(self._store, file, start, min(start + PART_BYTES, file.ref.size))

    async def _download(self, file: StoredFile, write: Callable[[Sequence[bytes]], None]) -> None:
        """Fetch parts concurrently, then hash and `write` them in order."""
        digest = hashlib.sha256()
        starts = range(0, file.ref.size or 1, PART_BYTES)
        written_events = {start: anyio.Event() for start in starts}

        def hash_and_write(chunks: Sequence[bytes]) -> None:
            for chunk in chunks:
                digest.update(chunk)
            write(chunks)

        async def download_part(start: int) -> None:
            process_part = partial(hash_and_write, await self._fetch_part(file, start))
            if start:
                await written_events[start - PART_BYTES].wait()
            await run_hashing(process_part, file.ref.size)
            written_events[start].set()

        await map_concurrently(download_part, starts, limit=PART_CONCURRENCY)
        verify_checksum(self._store, file, digest.hexdigest())
