"""The asynchronous interface of the local store. All blocking work runs in worker threads."""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from operator import attrgetter

import anyio
from anyio import from_thread
from anyio.to_thread import run_sync

from asyncret_backends.capabilities import Capabilities, FileSystem, ProcessLocking
from asyncret_backends.conditions import check_deadline, select_deletable
from asyncret_backends.errors import StoreError
from asyncret_backends.local import deletion, files, listing, locks
from asyncret_backends.local.arrival import ArrivalTimes
from asyncret_backends.local.copying import LocalCopying
from asyncret_backends.local.paths import translate_os_errors
from asyncret_backends.local.permissions import is_control_path
from asyncret_backends.store import ObjectStore, require_readable
from asyncret_backends.types import (
    Blob,
    Children,
    ChunkSink,
    Clock,
    DeleteResult,
    ObjectInfo,
    PageSink,
    PutResult,
    RangeReader,
    wall_clock,
)

THREAD_BATCH_SIZE = 1000  # files for one call in a worker thread, which cannot be cancelled
UPLOAD_CHUNK_BYTES = 8 << 20
LOCK_POLL_SECONDS = 0.01


class LocalStore(ObjectStore, FileSystem, ProcessLocking):
    """A key is an absolute path without its leading "/". A path through a symbolic link is an error."""

    url = "/"
    can_reopen = True
    non_matching_etag = "0-0-0"  # no file has inode 0

    def __init__(self, clock: Clock = wall_clock) -> None:
        self._clock = clock
        self._arrivals = ArrivalTimes()
        self._copying = LocalCopying()

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            versioning=None,
            multipart_uploads=None,
            object_locking=None,
            lifecycle=None,
            range_listing=None,
            process_locking=self,
            file_system=self,
            server_probing=None,
            copying=self._copying,
        )

    def now(self) -> float:
        return self._clock()

    def get_lapse_time(self, deadline: float) -> float:
        return 0

    async def scan(self, prefixes: Collection[str], sink: PageSink) -> None:
        with closing(listing.iter_entries(prefixes, self._arrivals)) as entries:
            while page := await run_sync(listing.read_page, entries, THREAD_BATCH_SIZE):
                await sink(page)

    async def list_prefix(self, prefix: str, *, limit: int | None = None) -> list[ObjectInfo]:
        with closing(listing.iter_entries([prefix], self._arrivals)) as entries:
            page = await run_sync(listing.read_page, entries, limit)
        if limit is not None and not is_control_path(prefix):  # a sample is incomplete in any case
            return page
        return require_readable(self.url, page, [prefix])

    async def list_after(self, prefix: str, after: str) -> list[ObjectInfo]:
        children = await self.list_children(prefix)
        later_prefixes = [child for child in children.prefixes if child > after or after.startswith(child)]
        return sorted([*children.entries, *await self.scan_sorted(later_prefixes)], key=attrgetter("key"))

    async def list_children(self, prefix: str) -> Children:
        children = await run_sync(listing.list_children, prefix, self._arrivals)
        return Children(require_readable(self.url, children.entries, [prefix]), children.prefixes)

    async def get(self, key: str, *, limit: int | None = None) -> Blob | None:
        return await run_sync(files.read_file, key, limit)

    async def get_range(self, key: str, start: int, stop: int) -> Sequence[bytes] | None:
        chunks: list[bytes] = []
        exists = await self.stream_range(key, start, stop, lambda batch: chunks.extend(map(bytes, batch)))
        return chunks if exists else None

    async def stream_range(self, key: str, start: int, stop: int, sink: ChunkSink) -> bool:
        return await run_sync(files.stream_range, key, start, stop, sink)

    async def put(
        self, key: str, body: bytes, *, create_only: bool = False, deadline: float | None = None
    ) -> PutResult:
        write = partial(
            files.write_file,
            key,
            lambda: [body],
            create_only=create_only,
            check_deadline=lambda: check_deadline(self.now(), deadline, f"write /{key}"),
        )
        return PutResult(await run_sync(write), version_id=None)

    async def upload(self, key: str, size: int, read: RangeReader) -> None:
        if size <= UPLOAD_CHUNK_BYTES:
            await super().upload(key, size, read)
            return

        def iter_chunks() -> Iterator[bytes]:
            for start in range(0, size, UPLOAD_CHUNK_BYTES):
                yield from_thread.run(read, start, min(start + UPLOAD_CHUNK_BYTES, size))

        # A separate limiter, since `read` may need a worker thread too.
        await run_sync(files.write_file, key, iter_chunks, limiter=anyio.CapacityLimiter(1))

    async def verify_create_only(self, key: str, default_body: bytes) -> None:
        """Do nothing: the operating system enforces the condition."""

    async def remove(
        self, entries: Sequence[ObjectInfo], *, conditional: bool, deadline: float
    ) -> DeleteResult:
        result = DeleteResult()
        deletable = select_deletable(entries, result, conditional=conditional)
        deleter = deletion.FileDeleter(
            result, self._arrivals, conditional=conditional, is_late=lambda: self.now() > deadline
        )
        for start in range(0, len(deletable), THREAD_BATCH_SIZE):
            await run_sync(deleter.delete_files, deletable[start : start + THREAD_BATCH_SIZE])
        return result

    async def discard(self, keys: Collection[str]) -> None:
        await run_sync(files.discard_files, keys)

    async def recover_deletes(self, entries: Sequence[ObjectInfo]) -> None:
        await run_sync(deletion.recover_files, entries, self._arrivals)

    async def prune_directories(self, prefixes: Collection[str]) -> None:
        await run_sync(files.prune_directories, prefixes)

    @asynccontextmanager
    async def lock(self, key: str) -> AsyncIterator[None]:
        """Lock the file, not its name: a `put` to `key` while the lock is held hides the lock."""
        with translate_os_errors("lock", key):
            descriptor = await run_sync(locks.open_for_locking, key)
        if descriptor is None:
            raise StoreError(f"Cannot lock /{key}: it does not exist.")
        try:
            with translate_os_errors("lock", key):
                while not await run_sync(locks.try_lock, descriptor):  # noqa: ASYNC110 - another process
                    await anyio.sleep(LOCK_POLL_SECONDS)
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(locks.unlock_and_close, descriptor)

    async def is_locked(self, key: str) -> bool:
        return await run_sync(locks.is_locked, key)
