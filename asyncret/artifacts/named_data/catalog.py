"""Listing the stored items of a corpus, from one listing of their keys and the index of their records."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import anyio
import msgspec

from asyncret.artifacts.named_data.index import MAX_SEGMENTS, IndexEntry, ItemIndex, Segments
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.target import Target
from asyncret.core.errors import RetentionRefused
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.layouts.native import MAX_MANIFEST_BYTES
from asyncret.layouts.scope_keys import (
    ITEM_SCOPE_PREFIX,
    OBJECT_PATH_PATTERN,
    RECORD_PATH_PATTERN,
    SCOPES_SEGMENT,
    build_scopes_root,
    get_scope_prefix,
)
from asyncret.sources.scopes.reader import LoadedRecord, ScopeReader, parse_record
from asyncret.sources.scopes.records import ScopeRecord, VersionRecord
from asyncret_backends.errors import AccessDenied, StoreError, TooLarge
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

logger = logging.getLogger("asyncret.data")
MAX_UNINDEXED_RECORDS = 2  # reading this many records costs less than rewriting the index
MAX_SEQUENTIALLY_LISTED_ITEMS = 10_000  # a concurrent scan is faster, but spends requests on splitting


@dataclass
class _ListedScope:
    prefix: str
    record_entries: list[ObjectInfo] = field(default_factory=list)  # in commit order
    content_bytes: int = 0
    index_entry: IndexEntry | None = None  # a copy of the last of `record_entries`
    head: LoadedRecord[ScopeRecord] | None = None
    refusal: RetentionRefused | None = None  # why `head` cannot be read


class ListedItem(NamedTuple):
    """One stored item, as a listing showed it."""

    latest: LoadedRecord[VersionRecord]
    record_entries: list[ObjectInfo]  # of its home scope, in commit order
    content_bytes: int  # content that versions share counts once


class ItemCatalog:
    """Lists the items of one corpus, and maintains their index. No error of the index is raised."""

    def __init__(self, target: Target, reader: ScopeReader, scopes_root: str) -> None:
        self.prefix = scopes_root + ITEM_SCOPE_PREFIX
        self._target = target
        self._reader = reader
        self._index: ItemIndex | None = None
        self._may_write_index = True
        self._write_lock = anyio.Lock()
        self._unwritten_entries: list[IndexEntry] = []
        self._listed_entries: list[IndexEntry] = []  # of the last listing, in case the index lacks them

    async def list_items(self) -> list[ListedItem]:
        """Return every item. One whose record is unreadable is logged and omitted.

        The index is rewritten if it lacks records, or has those of deleted items.
        """
        # The index is read first, so that an entry that the listing does not confirm is certainly stale.
        index, segments = await self._read_index()
        scopes = await self._list_scopes(len(segments.entries))
        is_outdated = await self._read_heads(scopes, segments)
        if index and is_outdated and self._may_write_index:
            with self._suppress_index_error():
                await index.replace_segments(segments.names, self._listed_entries)
        return await run_cpu_bound(lambda: _build_listed_items(scopes, omits_unreadable=True), len(scopes))

    async def read_items(self, entries: list[ObjectInfo], *, omits_unreadable: bool) -> list[ListedItem]:
        """Like `list_items`, from the sorted listing `entries` of `prefix`. It writes nothing."""
        _, segments = await self._read_index()
        scopes = await run_cpu_bound(lambda: _group_by_scope(entries), len(entries))
        await self._read_heads(scopes, segments)
        return await run_cpu_bound(
            lambda: _build_listed_items(scopes, omits_unreadable=omits_unreadable), len(scopes)
        )

    async def drop_deleted_items(self) -> None:
        """Remove the entries of deleted items from the index."""
        with self._suppress_index_error():
            await self.list_items()

    async def index_record(self, control: ControlDirectory, written: LoadedRecord[ScopeRecord]) -> None:
        """Add a record that was just written. Concurrent calls share one segment."""
        if not self._may_write_index:
            return
        body = msgspec.json.encode(written.record).decode()
        self._unwritten_entries.append(
            IndexEntry(written.key, written.entry.etag, self._target.bucket.now(), body)
        )
        with self._suppress_index_error():
            async with self._write_lock:
                entries, self._unwritten_entries = self._unwritten_entries, []
                if entries:
                    await self._open_index(control).add_entries(entries, self._list_scopes)

    async def _read_index(self) -> tuple[ItemIndex | None, Segments]:
        with self._suppress_index_error():
            if control := (await self._target.find_control_directory()).control:
                index = self._open_index(control)
                return index, await index.read_segments()
        return None, Segments([], [])

    async def _read_heads(self, scopes: dict[str, _ListedScope], segments: Segments) -> bool:
        """Set the head of each scope, from `segments` if possible. Returns whether they are outdated."""
        is_outdated = await run_cpu_bound(
            lambda: self._apply_index(scopes, segments.entries), 2 * len(scopes) + len(segments.entries)
        )
        await map_concurrently(self._read_head, [scope for scope in scopes.values() if scope.head is None])
        self._listed_entries = [scope.index_entry for scope in scopes.values() if scope.index_entry]
        return is_outdated

    def _open_index(self, control: ControlDirectory) -> ItemIndex:
        if self._index is None or self._index.control != control:
            self._index = ItemIndex(control, control.relativize_key(self._target.prefix + self.prefix))
        return self._index

    @contextmanager
    def _suppress_index_error(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            if isinstance(error, AccessDenied):
                self._may_write_index = False
            logger.info("the index of %s%s is unavailable: %s", self._target.store.url, self.prefix, error)

    async def _list_scopes(self, expected_count: int) -> dict[str, _ListedScope]:
        store = self._target.store
        if expected_count <= MAX_SEQUENTIALLY_LISTED_ITEMS:
            entries = await store.list_prefix(self.prefix)
        else:
            entries = await store.scan_sorted([self.prefix])
        return await run_cpu_bound(lambda: _group_by_scope(entries), len(entries))

    def _apply_index(self, scopes: dict[str, _ListedScope], indexed: list[IndexEntry]) -> bool:
        """Set each head that has a copy, and return whether `indexed` is outdated."""
        stored = {(entry.key, entry.etag): entry for entry in iter_cooperatively(indexed)}
        remembered = {(entry.key, entry.etag): entry for entry in iter_cooperatively(self._listed_entries)}
        unindexed_count = 0
        for scope in iter_cooperatively(scopes.values()):
            if scope.record_entries:
                identity = scope.record_entries[-1].key, scope.record_entries[-1].etag
                self._set_head(scope, stored.get(identity) or remembered.get(identity))
                unindexed_count += identity not in stored
        has_many_duplicates = len(indexed) > 2 * len(scopes) + MAX_SEGMENTS  # as concurrent merges leave
        return (
            has_many_duplicates
            or unindexed_count > MAX_UNINDEXED_RECORDS
            or any(get_scope_prefix(entry.key) not in scopes for entry in iter_cooperatively(indexed))
        )

    def _set_head(self, scope: _ListedScope, entry: IndexEntry | None) -> None:
        """Parse `entry` as the head of `scope`, if it is a readable copy of the newest listed record."""
        newest = scope.record_entries[-1]
        if entry and entry.etag == newest.etag:
            with suppress(RetentionRefused):
                scope.head = parse_record(scope.prefix, newest, entry.body.encode(), newest.key)
                scope.index_entry = entry

    async def _read_head(self, scope: _ListedScope) -> None:
        if scope.record_entries:
            self._set_head(scope, await self._fetch_entry(scope.record_entries[-1].key))
        if scope.head is None:
            # The record was replaced, or a listing beside a put and its trim missed both records.
            try:
                scope.head = await self._reader.read_head(scope.prefix)
            except RetentionRefused as refusal:
                scope.refusal = refusal

    async def _fetch_entry(self, key: str) -> IndexEntry | None:
        read_at = self._target.bucket.now()
        try:
            blob = await self._target.store.get(key, limit=MAX_MANIFEST_BYTES)
            return IndexEntry(key, blob.etag, read_at, blob.body.decode()) if blob else None
        except (TooLarge, UnicodeDecodeError):
            return None


async def list_all_items(target: Target, reader: ScopeReader, *, omits_unreadable: bool) -> list[ListedItem]:
    """Return the stored items of every corpus of `target`. It writes nothing.

    An unreadable record raises `RetentionRefused`, or with `omits_unreadable` is logged.
    """
    corpus_prefixes = (await target.store.list_children("")).prefixes
    entries = await target.store.scan_sorted(
        [f"{prefix}{SCOPES_SEGMENT}/{ITEM_SCOPE_PREFIX}" for prefix in corpus_prefixes]
    )
    items = []
    for corpus, corpus_entries in groupby(entries, lambda entry: entry.key.partition("/")[0]):
        catalog = ItemCatalog(target, reader, build_scopes_root(corpus))
        items += await catalog.read_items(list(corpus_entries), omits_unreadable=omits_unreadable)
    return items


def _group_by_scope(entries: list[ObjectInfo]) -> dict[str, _ListedScope]:
    """Group the listing `entries`, which is in key order."""
    scopes: dict[str, _ListedScope] = {}
    for entry in iter_cooperatively(entries):
        prefix = get_scope_prefix(entry.key)
        if RECORD_PATH_PATTERN.fullmatch(entry.key, len(prefix)):
            scopes.setdefault(prefix, _ListedScope(prefix)).record_entries.append(entry)
        elif OBJECT_PATH_PATTERN.fullmatch(entry.key, len(prefix)):
            scopes.setdefault(prefix, _ListedScope(prefix)).content_bytes += entry.size
    return scopes


def _build_listed_items(scopes: dict[str, _ListedScope], *, omits_unreadable: bool) -> list[ListedItem]:
    items = []
    for scope in iter_cooperatively(scopes.values()):
        if (head := scope.head) and isinstance(head.record, VersionRecord):
            latest = LoadedRecord(head.entry, head.record, head.object_keys)
            items.append(ListedItem(latest, scope.record_entries or [head.entry], scope.content_bytes))
        elif scope.refusal and not omits_unreadable:
            raise scope.refusal
        elif scope.refusal:
            logger.warning("an item is omitted from the list: %s", scope.refusal)
    return items
