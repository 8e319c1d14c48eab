"""A directory of cache entries in an object store, which several processes can use without a lock.

Entries are stored in immutable segments named `<owner>-<checksum>`. The owner is a digest of the target's
URL and the code's version, and the checksum is the SHA-256 of the owner and the content. A writer adds
segments and then discards those that it has read, so a race can lose entries but never mix them.
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain

import msgspec

from asyncret.core.offload import yield_before_work
from asyncret.core.quantities import DAY
from asyncret_backends.errors import StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

SEGMENT_BYTES = 1 << 20  # of entries, before compression; one entry may exceed it
MAX_SEGMENT_BYTES = 4 * SEGMENT_BYTES
MAX_WRITTEN_SEGMENTS = 32  # the most that one target's entries may fill
MAX_ADDED_SEGMENTS = 16  # more segments than the entries would fill are merged
MAX_LOADED_SEGMENTS = 2 * MAX_WRITTEN_SEGMENTS
MAX_FOREIGN_BYTES = 256 << 20  # of the segments of other targets and versions
MAX_FOREIGN_AGE_SECONDS = 30 * DAY
_OWNER_LENGTH = 16
_SEGMENT_NAME = re.compile(rf"[0-9a-f]{{{_OWNER_LENGTH}}}-[0-9a-f]{{64}}")
_DECODER = msgspec.msgpack.Decoder(dict[bytes, bytes])

CacheEntries = dict[bytes, bytes]


class CacheDirectory:
    """The segments in `store` that belong to one target and `version`. No method raises `StoreError`.

    `urls` are the target's and then its ancestors', whose segments are read but never rewritten.
    `create_directory` is called before a write, and may raise `OSError`.
    """

    def __init__(
        self,
        store: ObjectStore,
        urls: Sequence[str],
        version: str,
        create_directory: Callable[[], None] | None = None,
    ) -> None:
        self._store = store
        self._create_directory = create_directory
        self._owners = [_compute_owner(version, url) for url in urls]
        self._segments: list[ObjectInfo] = []  # of all owners, newest first
        self._own_entries: CacheEntries = {}  # oldest first

    async def load(self) -> CacheEntries:
        """Return the entries of the segments that can be read and are intact."""
        with suppress(StoreError):
            listed = [item for item in await self._store.list_prefix("") if _SEGMENT_NAME.fullmatch(item.key)]
            self._segments = sorted(listed, key=lambda segment: -segment.modified)
        readable = [item for item in self._segments if item.key[:_OWNER_LENGTH] in self._owners]
        readable = readable[:MAX_LOADED_SEGMENTS]
        inherited_entries: CacheEntries = {}
        contents = await map_concurrently(self._read_segment, readable)
        for segment, entries in reversed(list(zip(readable, contents, strict=True))):
            await yield_before_work(len(entries))
            (self._own_entries if self._is_own(segment) else inherited_entries).update(entries)
        return inherited_entries | self._own_entries if inherited_entries else self._own_entries

    async def replace_entries(self, entries: CacheEntries) -> None:
        """Store `entries` in place of the target's segments that `load` listed."""
        await self._write_segments(entries, [item.key for item in self._segments if self._is_own(item)])

    async def add_entries(self, entries: CacheEntries) -> None:
        """Store `entries` beside the loaded ones. At the size limit, the oldest are dropped."""
        filled_count = sum(map(len, self._own_entries.values())) // SEGMENT_BYTES
        if sum(map(self._is_own, self._segments)) < filled_count + MAX_ADDED_SEGMENTS:
            await self._write_segments(entries, [])
        else:
            await self.replace_entries(self._own_entries | entries)

    def _is_own(self, segment: ObjectInfo) -> bool:
        return segment.key.startswith(self._owners[0])

    async def _read_segment(self, segment: ObjectInfo) -> CacheEntries:
        with suppress(StoreError, zlib.error, msgspec.DecodeError):
            blob = await self._store.get(segment.key, limit=MAX_SEGMENT_BYTES)
            if blob and _get_segment_name(segment.key[:_OWNER_LENGTH], blob.body) == segment.key:
                await yield_before_work(len(blob.body))
                return _DECODER.decode(zlib.decompressobj().decompress(blob.body, MAX_SEGMENT_BYTES))
        return {}

    async def _write_segments(self, entries: CacheEntries, replaced_names: Sequence[str]) -> None:
        with suppress(StoreError, OSError):
            if self._create_directory:
                self._create_directory()
            names = await map_concurrently(self._write_segment, _split_entries(entries))
            if obsolete_names := set(chain(replaced_names, self._iter_evicted_names())).difference(names):
                await self._store.discard(sorted(obsolete_names))

    async def _write_segment(self, entries: CacheEntries) -> str:
        await yield_before_work(len(entries))
        body = zlib.compress(msgspec.msgpack.encode(entries), level=1)
        name = _get_segment_name(self._owners[0], body)
        await self._store.put(name, body)
        return name

    def _iter_evicted_names(self) -> Iterator[str]:
        """Yield the old and the surplus segments of other owners, which may never run again."""
        foreign = [segment for segment in self._segments if not self._is_own(segment)]
        cutoff = self._store.now() - MAX_FOREIGN_AGE_SECONDS
        for segment, total_size in zip(foreign, accumulate(item.size for item in foreign), strict=True):
            if segment.modified < cutoff or total_size > MAX_FOREIGN_BYTES:
                yield segment.key


def _compute_owner(version: str, url: str) -> str:
    return hashlib.sha256(f"{version} {url}".encode(errors="surrogatepass")).hexdigest()[:_OWNER_LENGTH]


def _get_segment_name(owner: str, body: bytes) -> str:
    return f"{owner}-{hashlib.sha256(owner.encode() + body).hexdigest()}"


def _split_entries(entries: CacheEntries) -> list[CacheEntries]:
    """Return the segments for the last of `entries` that fit in `MAX_WRITTEN_SEGMENTS`, the oldest first."""
    segments: list[CacheEntries] = []
    size = SEGMENT_BYTES
    for key, value in reversed(entries.items()):
        if size >= SEGMENT_BYTES:
            if len(segments) == MAX_WRITTEN_SEGMENTS:
                break
            segments.append({})
            size = 0
        segments[-1][key] = value
        size += len(key) + len(value)
    return [dict(reversed(segment.items())) for segment in reversed(segments)]
