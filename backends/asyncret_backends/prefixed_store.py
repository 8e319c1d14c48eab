"""One prefix of a store, as a store whose keys are relative to it."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cached_property

from asyncret_backends.capabilities import Capabilities
from asyncret_backends.key_mapper import KeyMapper
from asyncret_backends.storage_classes import OfflineStatus
from asyncret_backends.store import ObjectStore, require_readable
from asyncret_backends.types import (
    Blob,
    Children,
    ChunkSink,
    DeleteResult,
    ObjectInfo,
    PageSink,
    PutResult,
    RangeReader,
)


class PrefixedStore(ObjectStore):
    """The objects of `store` under `prefix`, which is empty or ends in "/". It has the same capabilities.

    Link targets, versioning patterns and lifecycle rules remain relative to the whole store.
    """

    def __init__(self, store: ObjectStore, prefix: str) -> None:
        self.store = store
        self.prefix = prefix
        self.url = store.url + prefix
        self.can_reopen = store.can_reopen
        self._mapper = KeyMapper(prefix)

    @cached_property
    def capabilities(self) -> Capabilities:
        return self.store.capabilities.with_prefix(self._mapper)

    @property
    def non_matching_etag(self) -> str:
        return self.store.non_matching_etag

    def now(self) -> float:
        return self.store.now()

    def get_lapse_time(self, deadline: float) -> float:
        return self.store.get_lapse_time(deadline)

    def check_peer(self, url: str) -> None:
        self.store.check_peer(url)

    def open_peer(self, url: str) -> AbstractAsyncContextManager[ObjectStore]:
        return self.store.open_peer(url)

    @asynccontextmanager
    async def reopen(self) -> AsyncIterator[ObjectStore]:
        async with self.store.reopen() as store:
            yield PrefixedStore(store, self.prefix)

    async def scan(self, prefixes: Collection[str], sink: PageSink) -> None:
        await self.store.scan(self._mapper.add_to_keys(prefixes), lambda page: sink(self._relativize(page)))

    async def list_prefix(self, prefix: str, *, limit: int | None = None) -> list[ObjectInfo]:
        return self._relativize(await self.store.list_prefix(self.prefix + prefix, limit=limit))

    async def list_after(self, prefix: str, after: str) -> list[ObjectInfo]:
        return self._relativize(await self.store.list_after(self.prefix + prefix, self.prefix + after))

    async def list_children(self, prefix: str) -> Children:
        children = await self.store.list_children(self.prefix + prefix)
        return Children(self._relativize(children.entries), self._mapper.strip_from_keys(children.prefixes))

    async def get(self, key: str, *, limit: int | None = None) -> Blob | None:
        return await self.store.get(self.prefix + key, limit=limit)

    async def get_range(self, key: str, start: int, stop: int) -> Sequence[bytes] | None:
        return await self.store.get_range(self.prefix + key, start, stop)

    async def stream_range(self, key: str, start: int, stop: int, sink: ChunkSink) -> bool:
        return await self.store.stream_range(self.prefix + key, start, stop, sink)

    async def get_offline_status(self, entry: ObjectInfo) -> OfflineStatus | None:
        [prefixed] = self._mapper.add_to_items([entry])
        return await self.store.get_offline_status(prefixed)

    async def put(
        self, key: str, body: bytes, *, create_only: bool = False, deadline: float | None = None
    ) -> PutResult:
        return await self.store.put(self.prefix + key, body, create_only=create_only, deadline=deadline)

    async def upload(self, key: str, size: int, read: RangeReader) -> None:
        await self.store.upload(self.prefix + key, size, read)

    async def verify_create_only(self, key: str, default_body: bytes) -> None:
        await self.store.verify_create_only(self.prefix + key, default_body)

    async def remove(
        self, entries: Sequence[ObjectInfo], *, conditional: bool, deadline: float
    ) -> DeleteResult:
        prefixed = self._mapper.add_to_items(entries)
        result = await self.store.remove(prefixed, conditional=conditional, deadline=deadline)
        return self._mapper.strip_from_result(result)

    async def discard(self, keys: Collection[str]) -> None:
        await self.store.discard(self._mapper.add_to_keys(keys))

    async def discard_writes(self, writes: Mapping[str, PutResult]) -> None:
        await self.store.discard_writes({self.prefix + key: result for key, result in writes.items()})

    def _relativize(self, entries: list[ObjectInfo]) -> list[ObjectInfo]:
        """Strip the prefix from a listing. Raises `AccessDenied` if its own directory is unreadable."""
        self._mapper.strip_from_items(entries)
        if self.prefix and entries and entries[0].is_unreadable and not entries[0].key:
            require_readable(self.url, entries, [""])
        return entries
