"""The index of named data: copies of the items' newest records, in a few segments in the control directory.

It is only a cache. An entry is used if a new listing shows its key and ETag, so a missing, stale or damaged
one costs a request and changes no result. Segments are immutable, and a writer discards only those that it
has read, so writers need no coordination.
"""

import hashlib
import secrets
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import NamedTuple

import msgspec

from asyncret.coordination.control_directory import ControlDirectory
from asyncret.core.compression import compress_gzip, decompress_gzip
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.layouts.scope_keys import get_scope_prefix, is_scope_key
from asyncret_backends.errors import TooLarge
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.tasks import map_concurrently

INDEX_PREFIX = "data-index/"
MAX_SEGMENTS = 8  # a write that would exceed this merges segments; concurrent writes can exceed it briefly
# With this many, a merge discards before it writes, so that a writer that may not delete adds no more.
SEGMENT_HARD_LIMIT = 32
MERGE_FACTOR = 4  # a merge includes the next segment if that has at most this many times its entries
MAX_SEGMENT_BYTES = 256 << 20
MAX_READ_ATTEMPTS = 3
BYTES_PER_WORK_ITEM = 50  # compressed


class IndexEntry(msgspec.Struct, array_like=True, gc=False):
    """A copy of one record. The field order is stored."""

    key: str  # relative to the target
    etag: str
    read_at: float  # of two entries of one scope, a merge keeps the later
    body: str


class Segments(NamedTuple):
    """Some segments of an index, and all their entries."""

    names: list[str]
    entries: list[IndexEntry]


_DECODER = msgspec.json.Decoder(IndexEntry)


class ItemIndex:
    """The index of one corpus. `prefix` is that of its items' scopes, relative to the root of `control`."""

    def __init__(self, control: ControlDirectory, prefix: str) -> None:
        digest = hashlib.sha256(prefix.encode(errors="surrogateescape")).hexdigest()[:32]
        self.control = control
        self._files = PrefixedStore(control.files, f"{INDEX_PREFIX}{digest}/")
        self._cache: dict[str, list[IndexEntry]] = {}  # by segment name

    async def read_segments(self) -> Segments:
        """Read the whole index. It is listed again if a concurrent merge replaces a segment."""
        for _ in range(MAX_READ_ATTEMPTS):
            names = await self._list_segments()
            segments = await self._read_segments(names)
            if len(segments.names) == len(names):
                break
        return segments

    async def add_entries(
        self, entries: list[IndexEntry], list_live_scopes: Callable[[int], Awaitable[Collection[str]]]
    ) -> None:
        """Write `entries` as a segment, merged with the smallest ones if there are too many.

        A merge of all segments drops the entries of deleted items. That bounds the index, and lists the
        scopes only once for every `1 / MERGE_FACTOR` of its size that is added. `list_live_scopes` takes the
        expected number of scopes, and returns their prefixes.
        """
        names = await self._list_segments()
        merged = await self._read_segments(_select_segments_to_merge(names, len(entries)))
        entries = [*merged.entries, *entries]
        if merged.names and len(merged.names) == len(names):
            live_scopes = await list_live_scopes(len(entries))
            entries = await run_cpu_bound(lambda: _select_newest(entries, live_scopes), len(entries))
        elif merged.names:
            entries = await run_cpu_bound(lambda: _select_newest(entries, None), len(entries))
        await self.replace_segments(merged.names, entries, discards_first=len(names) >= SEGMENT_HARD_LIMIT)

    async def replace_segments(
        self, names: list[str], entries: list[IndexEntry], *, discards_first: bool = False
    ) -> None:
        """Write `entries` as one segment, and discard the segments `names`."""
        discards_first |= len(names) >= SEGMENT_HARD_LIMIT
        if discards_first:
            await self._files.discard(names)
        if entries:
            name = f"{len(entries):010d}-{secrets.token_hex(8)}.jsonl.gz"  # names sort by size
            await self._files.put(name, await run_cpu_bound(lambda: _encode_segment(entries), len(entries)))
            self._cache[name] = entries
        if names and not discards_first:
            await self._files.discard(names)

    async def _list_segments(self) -> list[str]:
        names = sorted(entry.key for entry in await self._files.list_prefix("") if entry.key[:10].isdecimal())
        self._cache = {name: self._cache[name] for name in names if name in self._cache}
        return names

    async def _read_segments(self, names: list[str]) -> Segments:
        """Read those of `names` that still exist."""
        segments = Segments([], [])
        for name, entries in zip(names, await map_concurrently(self._read_segment, names), strict=True):
            if entries is not None:
                self._cache[name] = entries
                segments.names.append(name)
                segments.entries.extend(entries)
        return segments

    async def _read_segment(self, name: str) -> list[IndexEntry] | None:
        """Return None if the segment no longer exists. A damaged one counts as empty."""
        if name in self._cache:
            return self._cache[name]
        try:
            blob = await self._files.get(name, limit=MAX_SEGMENT_BYTES)
            if blob is None:
                return None
            body = blob.body
            return await run_cpu_bound(lambda: _decode_segment(body), len(body) // BYTES_PER_WORK_ITEM)
        except (TooLarge, msgspec.DecodeError, UnicodeDecodeError):
            return []


def _select_segments_to_merge(names: list[str], new_entry_count: int) -> list[str]:
    """Return the smallest of the sorted `names`, so that the sizes of the others grow geometrically."""
    if len(names) < MAX_SEGMENTS:
        return []
    entry_count = new_entry_count
    for index, name in enumerate(names):
        segment_entry_count = int(name[:10])
        if len(names) - index < MAX_SEGMENTS and segment_entry_count > MERGE_FACTOR * entry_count:
            return names[:index]
        entry_count += segment_entry_count
    return names


def _select_newest(entries: list[IndexEntry], live_scopes: Collection[str] | None) -> list[IndexEntry]:
    """Return the newest entry of each scope. If `live_scopes` is given, other scopes are omitted."""
    newest: dict[str, IndexEntry] = {}
    for entry in iter_cooperatively(entries):
        scope_prefix = get_scope_prefix(entry.key)
        other = newest.get(scope_prefix, entry)
        is_live = live_scopes is None or scope_prefix in live_scopes
        if is_live and (entry.read_at, entry.key) >= (other.read_at, other.key):
            newest[scope_prefix] = entry
    return list(newest.values())


def _encode_segment(entries: Iterable[IndexEntry]) -> bytes:
    lines = [msgspec.json.encode(entry) for entry in iter_cooperatively(entries)]
    return compress_gzip(b"\n".join(lines))


def _decode_segment(body: bytes) -> list[IndexEntry]:
    lines = (decompress_gzip(body) or b"").splitlines()
    entries = map(_DECODER.decode, iter_cooperatively(lines))
    return [entry for entry in entries if is_scope_key(entry.key)]
