"""Downloading objects into new local files, each verified against its checksum.

Small objects are fetched whole and written in batches, since a call in a thread costs more than one of them.
Large ones are streamed to their files in concurrent ranges, so that memory does not limit a range's size.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import anyio
from anyio.to_thread import run_sync

from asyncret.artifacts.transfer.concurrency import MIB, SMALL_FILES
from asyncret.artifacts.transfer.staged_file import StagedFile
from asyncret.artifacts.transfer.stored_file import (
    StoredFile,
    fetch_range,
    make_missing_error,
    verify_checksum,
    verify_range_size,
)
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently, open_task_group
from asyncret_backends.types import Chunk

RANGE_BYTES = 64 * MIB
RANGE_CONCURRENCY = 8  # over all files
MAX_BATCH_BYTES = MIB
MAX_BATCH_FILES = 64


class Download(NamedTuple):
    source: StoredFile
    destination: StagedFile


async def download_files(store: ObjectStore, downloads: Sequence[Download]) -> None:
    """Create each destination with its source's bytes. After an error, any of them may be incomplete.

    Raises:
        Corrupt: An object is missing, or does not match its checksum.
    """
    small = [download for download in downloads if download.source.ref.size <= SMALL_FILES.max_bytes]
    large = [download for download in downloads if download.source.ref.size > SMALL_FILES.max_bytes]
    await _download_small_files(store, small)
    range_slots = anyio.Semaphore(RANGE_CONCURRENCY)
    await map_concurrently(
        lambda download: _RangedDownload(store, download).run(range_slots), large, limit=RANGE_CONCURRENCY
    )


async def _download_small_files(store: ObjectStore, downloads: Sequence[Download]) -> None:
    batch: list[tuple[Download, Sequence[bytes]]] = []
    batch_bytes = 0

    def write_files(files: Sequence[tuple[Download, Sequence[bytes]]]) -> None:
        for (source, destination), chunks in files:
            body = b"".join(chunks)
            verify_checksum(store, source, hashlib.sha256(body).hexdigest())
            destination.write([body], 0)

    async def fetch_file(download: Download) -> None:
        nonlocal batch, batch_bytes
        size = download.source.ref.size
        chunks = await fetch_range(store, download.source, 0, size)
        batch.append((download, chunks))
        batch_bytes += size
        if batch_bytes >= MAX_BATCH_BYTES or len(batch) >= MAX_BATCH_FILES:
            full_batch, batch, batch_bytes = batch, [], 0
            await run_sync(write_files, full_batch)

    await map_concurrently(fetch_file, downloads, limit=SMALL_FILES.concurrency)
    await run_sync(write_files, batch)


class _RangedDownload:
    """One large file.

    SHA-256 is sequential, so the digest belongs to the range that contains `_hashed_size`. That range hashes
    its chunks as they arrive. A later one only writes them, and reads them back when it gets the digest.
    """

    def __init__(self, store: ObjectStore, download: Download) -> None:
        self._store = store
        self._source, self._destination = download
        self._digest = hashlib.sha256()
        self._hashed_size = 0

    async def run(self, range_slots: anyio.Semaphore) -> None:
        """A range keeps its slot until it is hashed, so what it reads back is still in the page cache."""
        size = self._source.ref.size
        await run_sync(self._destination.allocate, size)

        async def process_range(start: int, previous_hashed: anyio.Event | None, hashed: anyio.Event) -> None:
            stop = min(start + RANGE_BYTES, size)
            await self._download_range(start, stop)
            if previous_hashed:
                await previous_hashed.wait()
            if self._hashed_size < stop:
                await run_sync(self._hash_written_bytes, stop)
            hashed.set()
            range_slots.release()  # not needed after an error, which cancels every download

        async with open_task_group() as group:
            previous_hashed = None
            for start in range(0, size, RANGE_BYTES):
                await range_slots.acquire()  # in order, so a range never waits for one that has no slot
                hashed = anyio.Event()
                group.start_soon(process_range, start, previous_hashed, hashed)
                previous_hashed = hashed
        verify_checksum(self._store, self._source, self._digest.hexdigest())

    async def _download_range(self, start: int, stop: int) -> None:
        offset = start

        def write_chunks(chunks: Sequence[Chunk]) -> None:
            nonlocal offset
            if self._hashed_size >= start:
                self._hash_written_bytes(offset)
                for chunk in chunks:
                    self._hash_chunk(chunk)
            offset += self._destination.write(chunks, offset)

        if not await self._store.stream_range(self._source.key, start, stop, write_chunks):
            raise make_missing_error(self._store, self._source)
        verify_range_size(self._store, self._source, offset - start, stop - start)

    def _hash_written_bytes(self, stop: int) -> None:
        if self._hashed_size < stop:
            for chunk in self._destination.iter_chunks(self._hashed_size, stop):
                self._hash_chunk(chunk)

    def _hash_chunk(self, chunk: Chunk) -> None:
        if chunk:  # an empty one can follow a range's last byte, when the next range owns the digest
            self._digest.update(chunk)
            self._hashed_size += len(chunk)
