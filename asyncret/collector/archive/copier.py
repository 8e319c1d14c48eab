"""Copies groups of objects, such as checkpoints, to the same keys of another store."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from asyncret.collector.model import Entries
from asyncret_backends.errors import AlreadyExists, SourceChanged, StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

COPY_CONCURRENCY = 32
# A server may ignore the create-only condition of a copy, so an older listing is not relied on.
MAX_LISTING_AGE_SECONDS = 15.0


class Receipt(NamedTuple):
    """The evidence that the destination's object with the ETag `etag` has the content of `source`."""

    source: ObjectInfo
    etag: str


@dataclass(eq=False)
class CopyGroup:
    """Objects that are of use only together, and the result of copying them.

    Attributes:
        file_steps: The sources to copy first, one step after the other.
        marker_steps: Those that make the group look complete. Each step needs all the earlier ones.
        receipts: By key, the objects that are at the destination.
        reused_keys: The keys that the destination had before the group was copied.
        errors: By key, what stopped the group. A conflict with other content is an `AlreadyExists`.
        has_changed: Whether a source that had to be read was overwritten or deleted.
    """

    file_steps: Sequence[Entries]
    marker_steps: Sequence[Entries]
    receipts: dict[str, Receipt] = field(default_factory=dict)
    reused_keys: set[str] = field(default_factory=set)
    errors: dict[str, StoreError] = field(default_factory=dict)
    has_changed: bool = False

    def iter_entries(self) -> Iterator[ObjectInfo]:
        return (entry for step in (*self.file_steps, *self.marker_steps) for entry in step)


async def _list_keys(store: ObjectStore, keys: Collection[str]) -> dict[str, ObjectInfo]:
    entries = await store.scan_sorted(keys) if keys else []
    return {entry.key: entry for entry in entries if entry.key in keys}


class _RecentListing:
    """The objects of `store` at `keys`. When it gets old, all keys that are still needed are listed again."""

    def __init__(self, store: ObjectStore, keys: set[str]) -> None:
        self.entries: dict[str, ObjectInfo] = {}
        self._store = store
        self._pending_keys = keys
        self._listed_at = -math.inf
        self._lock = anyio.Lock(fast_acquire=True)

    async def refresh(self) -> None:
        async with self._lock:
            if self._store.now() - self._listed_at > MAX_LISTING_AGE_SECONDS:
                self.entries = await _list_keys(self._store, set(self._pending_keys))
                self._listed_at = self._store.now()

    async def take(self, key: str) -> ObjectInfo | None:
        """Return the object at `key`. A key that was taken before may have been written, and is listed."""
        if key not in self._pending_keys:
            return (await _list_keys(self._store, [key])).get(key)
        await self.refresh()
        self._pending_keys.discard(key)
        return self.entries.get(key)


class GroupCopier:
    """Copies from `source` to `destination`. It never overwrites, and equal content counts as copied.

    `storage_class` and `exclusive` are as for `Copying.copy_object`. `before_copy` may raise to stop it.
    """

    def __init__(
        self,
        source: ObjectStore,
        destination: ObjectStore,
        *,
        storage_class: str = "",
        exclusive: bool = False,
        before_copy: Callable[[], None] = lambda: None,
    ) -> None:
        self._destination = destination
        self._source_url = source.url
        self._locate = source.require_copying().locate
        self._copying = destination.require_copying()
        self._storage_class = storage_class
        self._exclusive = exclusive
        self._before_copy = before_copy
        self._slots = anyio.Semaphore(COPY_CONCURRENCY, fast_acquire=True)
        # These save comparing an object that several groups share, and copying it twice at once.
        self._receipts: dict[str, Receipt] = {}
        self._key_locks: defaultdict[str, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))

    async def copy_groups(self, groups: Sequence[CopyGroup]) -> None:
        """Copy `groups`, and record the result in each. Raises `StoreError` only if a listing fails."""
        listing = _RecentListing(
            self._destination, {entry.key for group in groups for entry in group.iter_entries()}
        )
        await listing.refresh()
        existing_keys = set(listing.entries)
        await map_concurrently(
            lambda group: self._copy_group(group, listing, existing_keys), groups, limit=COPY_CONCURRENCY
        )

    async def list_copies(self, keys: Collection[str]) -> dict[str, ObjectInfo]:
        """Return the destination's objects that have one of `keys`."""
        return await _list_keys(self._destination, keys)

    def forget_keys(self, keys: Collection[str]) -> None:
        """Release the memory for `keys`. A later group with one of them compares it again."""
        for key in keys:
            self._receipts.pop(key, None)
            self._key_locks.pop(key, None)

    async def _copy_group(self, group: CopyGroup, listing: _RecentListing, existing_keys: set[str]) -> None:
        async def ensure_copy(entry: ObjectInfo) -> None:
            async with self._key_locks[entry.key], self._slots:
                if entry.key in group.receipts or group.errors:
                    return
                self._before_copy()
                try:
                    receipt = await self._ensure_copy(entry, await listing.take(entry.key))
                except SourceChanged:
                    group.has_changed = True
                except StoreError as error:
                    group.errors[entry.key] = error
                else:
                    group.receipts[entry.key] = self._receipts[entry.key] = receipt

        # Conflicts are found first, so that nothing is added to another checkpoint of the same name.
        present_entries = [entry for entry in group.iter_entries() if entry.key in existing_keys]
        group.reused_keys.update(entry.key for entry in present_entries)
        # The files that remain of a partly deleted checkpoint are copied although others are missing.
        for step in present_entries, *group.file_steps:
            await map_concurrently(ensure_copy, step, limit=COPY_CONCURRENCY)
        for step in group.marker_steps:
            if not group.has_changed:
                await map_concurrently(ensure_copy, step, limit=COPY_CONCURRENCY)

    async def _ensure_copy(self, entry: ObjectInfo, copy: ObjectInfo | None) -> Receipt:
        """`copy` is what the destination has at the key of `entry`."""
        key = entry.key
        source = self._locate(entry)
        if copy is None:
            with suppress(AlreadyExists):
                etag = await self._copying.copy_object(
                    source, key, storage_class=self._storage_class, exclusive=self._exclusive
                )
                return Receipt(entry, etag)
            copy = (await self.list_copies([key])).get(key)
        if copy is not None:
            receipt = Receipt(entry, copy.etag)
            if self._receipts.get(key) == receipt or await self._copying.has_same_content(copy, source):
                return receipt
        raise AlreadyExists(
            f"{self._destination.url}{key} exists and differs from {self._source_url}{key}. "
            "Both are kept; move one of them away."
        )
