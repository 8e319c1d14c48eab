"""The interface of every object store. It knows keys, ETags and conditions, and nothing of retention."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from operator import attrgetter

from anyio.to_thread import run_sync

from asyncret_backends.capabilities import Capabilities, Copying, MultipartUploads, RangeListing, Versioning
from asyncret_backends.errors import AccessDenied, NotSupported
from asyncret_backends.storage_classes import OFFLINE_CLASSES, OfflineStatus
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


class ObjectStore(ABC):
    """A bucket, or something that behaves like one. Every failure is a `StoreError`.

    The abstract methods are the core that every backend implements. The others are derived from them, and
    are overridden only for speed. Features that some stores lack are in `capabilities`.
    """

    url: str  # `url + key` is an object's display name: "s3://bucket/", or "/" for local files
    can_reopen = False  # whether `reopen` may be called

    @property
    @abstractmethod
    def capabilities(self) -> Capabilities:
        """The optional features, each explicitly present or None."""

    @property
    @abstractmethod
    def non_matching_etag(self) -> str:
        """A well-formed ETag that no object has, for testing whether deletes enforce their condition."""

    @abstractmethod
    def now(self) -> float:
        """Return the store's time, in epoch seconds."""

    @abstractmethod
    def get_lapse_time(self, deadline: float) -> float:
        """Return the time after which no request that was made with `deadline` can be applied.

        It is 0 for a store with `ProcessLocking`, whose requests end with their process.
        """

    @abstractmethod
    async def scan(self, prefixes: Collection[str], sink: PageSink) -> None:
        """Pass every object whose key starts with one of `prefixes` to `sink`, exactly once.

        Pages arrive in any order, and `sink` may be called concurrently. Each page is sorted by key, is not
        empty, and may be kept or modified by `sink`. Adjacent prefixes share requests.

        A local directory that cannot be listed is reported as one entry with `is_unreadable`, here and by
        `list_prefix` with a `limit` outside control directories. Every other listing raises `AccessDenied`.
        """

    @abstractmethod
    async def list_prefix(self, prefix: str, *, limit: int | None = None) -> list[ObjectInfo]:
        """Return the objects under `prefix` by the store's own pagination; with `limit`, any that many."""

    @abstractmethod
    async def list_children(self, prefix: str) -> Children:
        """Return the objects and prefixes that extend `prefix` by at most one path component."""

    @abstractmethod
    async def get(self, key: str, *, limit: int | None = None) -> Blob | None:
        """Return the object at `key`, or None if there is none.

        Raises:
            TooLarge: The object has more than `limit` bytes. The read stops there.
            ObjectOffline: The object must be restored from its storage class first.
        """

    @abstractmethod
    async def put(
        self, key: str, body: bytes, *, create_only: bool = False, deadline: float | None = None
    ) -> PutResult:
        """Write an object atomically and durably.

        Args:
            key: The object's key.
            body: Its content.
            create_only: Fail unless this call creates the object. A retry recognises its own write by the
                content, so `body` must differ from every other writer's.
            deadline: The store time after which nothing is sent.

        Raises:
            AlreadyExists: `create_only` is set, and another write created the object.
            CreateOnlyUnsupported: `create_only` is set, and the store does not enforce it.
            DeadlinePassed: `deadline` passed before the request was sent.
        """

    @abstractmethod
    async def verify_create_only(self, key: str, default_body: bytes) -> None:
        """Raise `CreateOnlyUnsupported` unless the store enforces `create_only`. Success is cached.

        The probe may rewrite `key` with its current content, or create it with `default_body`.
        """

    @abstractmethod
    async def remove(
        self, entries: Sequence[ObjectInfo], *, conditional: bool, deadline: float
    ) -> DeleteResult:
        """Delete any number of objects. Failures are reported in the result, never raised.

        Args:
            entries: The objects, as they were listed.
            conditional: Delete each object only if it still has the listed ETag.
            deadline: The store time after which nothing is sent.
        """

    @abstractmethod
    async def discard(self, keys: Collection[str]) -> None:
        """Delete the caller's own bookkeeping objects and, where permitted, their noncurrent versions."""

    @property
    def has_links(self) -> bool:
        """Whether a listing can contain symbolic links and unreadable directories."""
        return self.capabilities.file_system is not None

    def require_versioning(self) -> Versioning:
        """Return `capabilities.versioning`. Raises `NotSupported` if it is None."""
        if (versioning := self.capabilities.versioning) is None:
            raise NotSupported(f"{self.url} keeps no versions.")
        return versioning

    def require_multipart_uploads(self) -> MultipartUploads:
        """Return `capabilities.multipart_uploads`. Raises `NotSupported` if it is None."""
        if (uploads := self.capabilities.multipart_uploads) is None:
            raise NotSupported(f"{self.url} has no multipart uploads.")
        return uploads

    def require_range_listing(self) -> RangeListing:
        """Return `capabilities.range_listing`. Raises `NotSupported` if it is None."""
        if (range_listing := self.capabilities.range_listing) is None:
            raise NotSupported(f"{self.url} cannot list by key range.")
        return range_listing

    def require_copying(self) -> Copying:
        """Return `capabilities.copying`. Raises `NotSupported` if it is None."""
        if (copying := self.capabilities.copying) is None:
            raise NotSupported(f"{self.url} cannot copy objects.")
        return copying

    def check_peer(self, url: str) -> None:
        """Raise `NotSupported` unless objects can be copied between this store and `url`."""
        if not url.startswith(self.url):
            raise NotSupported(f"Objects cannot be copied between {self.url} and {url}.")

    def open_peer(self, url: str) -> AbstractAsyncContextManager["ObjectStore"]:
        """Open the whole store that contains `url`, with this one's settings. It must pass `check_peer`."""
        self.check_peer(url)
        return nullcontext(self)

    def reopen(self) -> AbstractAsyncContextManager["ObjectStore"]:
        """Open the same store for the event loop of another thread. Call it there, if `can_reopen`."""
        return nullcontext(self)

    async def scan_sorted(
        self, prefixes: Collection[str], *, allow_unreadable: bool = False
    ) -> list[ObjectInfo]:
        """Return everything that `scan` finds, in key order.

        Raises:
            AccessDenied: A directory cannot be listed, and `allow_unreadable` is not set.
        """
        entries = await collect_sorted(partial(self.scan, prefixes))
        if self.has_links and not allow_unreadable:
            return require_readable(self.url, entries, prefixes)
        return entries

    async def list_after(self, prefix: str, after: str) -> list[ObjectInfo]:
        """Return the objects under `prefix` in key order. Keys up to `after` may be omitted."""
        return await self.list_prefix(prefix)

    async def discard_writes(self, writes: Mapping[str, PutResult]) -> None:
        """As `discard`, for keys that were each written only once, with these results.

        A versioned backend overrides it to delete by version id, which needs no listing.
        """
        await self.discard(writes.keys())

    async def get_range(self, key: str, start: int, stop: int) -> Sequence[bytes] | None:
        """Return the bytes from `start` to `stop` in chunks, or None if there is no object at `key`.

        `start` must be less than `stop`. The part of the range beyond the object's end is omitted.
        """
        blob = await self.get(key)
        return None if blob is None else [blob.body[start:stop]]

    async def stream_range(self, key: str, start: int, stop: int, sink: ChunkSink) -> bool:
        """Pass the bytes of `get_range` to `sink` in order, each once. Return False if there is no object.

        `sink` is called in a worker thread, and its exception is raised unchanged. This implementation reads
        the whole range first. A backend for large objects overrides it to bound memory.
        """
        chunks = await self.get_range(key, start, stop)
        if chunks is not None:
            await run_sync(sink, chunks)
        return chunks is not None

    async def get_offline_status(self, entry: ObjectInfo) -> OfflineStatus | None:
        """Return why the listed object `entry` cannot be read now, or None if it can.

        This implementation trusts the listing. A backend with restores or hidden tiers overrides it.
        """
        return OfflineStatus(entry.storage_class) if entry.storage_class in OFFLINE_CLASSES else None

    async def upload(self, key: str, size: int, read: RangeReader) -> None:
        """Write an object of `size` bytes atomically, from `read(start, stop)`.

        This implementation reads it whole. A backend for large objects overrides it to bound memory.
        """
        await self.put(key, await read(0, size))


async def collect_sorted(scan: Callable[[PageSink], Awaitable[None]]) -> list[ObjectInfo]:
    """Run `scan`, and return the objects of all its pages in key order."""
    entries: list[ObjectInfo] = []

    async def append_page(page: list[ObjectInfo]) -> None:
        entries.extend(page)

    await scan(append_page)
    entries.sort(key=attrgetter("key"))
    return entries


def require_readable(url: str, entries: list[ObjectInfo], prefixes: Collection[str]) -> list[ObjectInfo]:
    """Return the objects of a listing of `prefixes`. Raises `AccessDenied` if a directory may hide others.

    A prefix that equals a listed object's key selects that object, not a directory with a longer name.
    """
    directories = [entry.key for entry in entries if entry.is_unreadable]
    if not directories:
        return entries
    objects = [entry for entry in entries if not entry.is_unreadable]
    unmatched = set(prefixes).difference(entry.key for entry in objects)
    for key in directories:
        if any(key.startswith(prefix) or prefix.startswith(key) for prefix in unmatched):
            raise AccessDenied(f"Cannot list {url}{key}: Permission denied.")
    return objects
