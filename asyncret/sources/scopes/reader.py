"""Lists, reads and caches the records of scopes."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, TypeVar

import msgspec
from cachetools import LRUCache

from asyncret.coordination.records import RECORD_FORMAT
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.model import FileRef
from asyncret.layouts.native import MAX_MANIFEST_BYTES
from asyncret.layouts.scope_keys import (
    FIRST_VERSION_PATH_PATTERN,
    RECORD_PATH_PATTERN,
    RECORDS_PREFIX,
    build_object_key,
    build_record_block_path,
    parse_record_number,
    parse_scope_prefix,
)
from asyncret.sources.scopes.records import (
    BoundaryRecord,
    FirstVersionRecord,
    ForwardRecord,
    ScopeRecord,
    VersionRecord,
)
from asyncret_backends.errors import StoreError, TooLarge
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

# The cache is limited by the file references in its records, but always has room for several scopes.
MAX_CACHED_REFERENCES = 2_000_000
MIN_CACHED_SCOPES = 8
REFERENCES_PER_RECORD = 30  # the memory of a record itself
UNLISTED_TIME = 0.0  # the modification time of a cached record that no listing has shown yet
MAX_LISTING_ATTEMPTS = 20
RecordT = TypeVar("RecordT", bound=ScopeRecord, covariant=True)
_DECODER = msgspec.json.Decoder(ScopeRecord)


@dataclass(frozen=True)
class LoadedRecord(Generic[RecordT]):
    """A record with its listing entry."""

    entry: ObjectInfo
    record: RecordT
    object_keys: tuple[str, ...]  # the keys of the content that it refers to

    @property
    def key(self) -> str:
        return self.entry.key


@dataclass(frozen=True)
class ScopeSnapshot:
    """One listing of a scope, with every record in it."""

    prefix: str
    entries: list[ObjectInfo]
    records: list[LoadedRecord[ScopeRecord]]  # in commit order
    first_versions: list[LoadedRecord[ScopeRecord]]

    @property
    def head(self) -> ScopeRecord | None:
        """The newest record."""
        return self.records[-1].record if self.records else None

    def get_records(self, record_type: type[RecordT]) -> list[LoadedRecord[RecordT]]:
        all_records = (*self.records, *self.first_versions)
        return [loaded for loaded in all_records if isinstance(loaded.record, record_type)]  # type: ignore[misc]

    def get_versions(self) -> list[LoadedRecord[VersionRecord]]:
        """Return the newest record of each version of the scope's current item, oldest version first."""
        head = self.head
        if not isinstance(head, VersionRecord):
            return []
        records = (loaded for loaded in self.get_records(VersionRecord) if loaded.record.item == head.item)
        return list({loaded.record.version: loaded for loaded in records}.values())


def get_write_time(version: LoadedRecord[VersionRecord]) -> float:
    """Return when `version` was first written, which is before its record if the item was renamed."""
    return version.entry.modified - version.record.age


class ScopeReader:
    """Reads the scopes in `store`. Records are immutable, so each is fetched once while it is listed."""

    def __init__(self, store: ObjectStore) -> None:
        self.store = store
        # By scope prefix, and then by key.
        self._cache: LRUCache[str, dict[str, LoadedRecord[ScopeRecord]]] = LRUCache(
            MAX_CACHED_REFERENCES, _get_cache_weight
        )

    def get_cached_records(self, scope_prefix: str) -> list[LoadedRecord[ScopeRecord]]:
        """Return the scope's cached records, some of which may no longer exist."""
        return list(self._cache.get(scope_prefix, {}).values())

    def get_cached_record(self, scope_prefix: str, entry: ObjectInfo) -> LoadedRecord[ScopeRecord] | None:
        """Return the record at the listed `entry`, if it is cached."""
        cached = self._cache.get(scope_prefix, {}).get(entry.key)
        if cached is None or cached.entry == entry:
            return cached
        is_same_content = (cached.entry.etag, cached.entry.size) == (entry.etag, entry.size)
        return LoadedRecord(entry, cached.record, cached.object_keys) if is_same_content else None

    def add_records(
        self, scope_prefix: str, records: Iterable[LoadedRecord[ScopeRecord]], *, obsolete_below: int = 0
    ) -> None:
        """Cache `records`, which are from `build_unlisted_record`.

        Earlier ones with a number under `obsolete_below` are dropped, since no listing may ever do that.
        """
        cached = {
            key: loaded
            for key, loaded in self._cache.get(scope_prefix, {}).items()
            if loaded.entry.modified != UNLISTED_TIME
            or isinstance(loaded.record, FirstVersionRecord)
            or parse_record_number(key) >= obsolete_below
        }
        self._cache[scope_prefix] = cached | {loaded.key: loaded for loaded in records}

    async def list_records(self, scope_prefix: str, first_number: int = 0) -> list[ObjectInfo]:
        """List the records in commit order. Those before `first_number` may be omitted, except the last."""
        records_prefix = scope_prefix + RECORDS_PREFIX
        if first_number:
            after = build_record_block_path(scope_prefix, first_number)
            entries = _sort_records(scope_prefix, await self.store.list_after(records_prefix, after))
            if entries:
                return entries
        return _sort_records(scope_prefix, await self.store.list_prefix(records_prefix))

    async def read_scope(
        self, scope_prefix: str, subprefix: str = "", entries: list[ObjectInfo] | None = None
    ) -> ScopeSnapshot:
        """Read the part of a scope under `subprefix`. `entries` is a listing of it, if the caller has one.

        Raises:
            RetentionRefused: a record is unreadable.
            StoreError: `MAX_LISTING_ATTEMPTS` listings were all outdated before their records were read.
        """
        for _ in range(MAX_LISTING_ATTEMPTS):
            if entries is None:
                entries = await self.store.list_prefix(scope_prefix + subprefix)
            snapshot = await self._read_entries(scope_prefix, subprefix, entries)
            if snapshot:
                return snapshot
            entries = None  # a record was deleted, so there may be a newer one with another policy
        raise self._make_contention_error(scope_prefix)

    async def read_head(self, scope_prefix: str) -> LoadedRecord[ScopeRecord] | None:
        """Read only the newest record, if there is one. It raises as `read_scope` does."""
        for _ in range(MAX_LISTING_ATTEMPTS):
            entries = await self.list_records(scope_prefix)
            if not entries:
                return None
            head = await self.read_record(scope_prefix, entries[-1])
            if head:
                return head
        raise self._make_contention_error(scope_prefix)

    async def read_record(self, scope_prefix: str, entry: ObjectInfo) -> LoadedRecord[ScopeRecord] | None:
        """Read the record at `entry`. Return None if it has been deleted or replaced since the listing."""
        if cached := self.get_cached_record(scope_prefix, entry):
            return cached
        url = self.store.url + entry.key
        try:
            blob = await self.store.get(entry.key, limit=MAX_MANIFEST_BYTES)
        except TooLarge as error:
            raise _make_unreadable_error(url, str(error)) from None
        if blob is None or blob.etag != entry.etag:
            return None
        return parse_record(scope_prefix, entry, blob.body, url)

    async def _read_entries(
        self, scope_prefix: str, subprefix: str, entries: list[ObjectInfo]
    ) -> ScopeSnapshot | None:
        """Return None if a listed record no longer exists."""
        for entry in entries:
            if entry.link:
                raise _make_unreadable_error(self.store.url + entry.key, "it is a symbolic link")
            if entry.is_unreadable:
                raise _make_unreadable_error(self.store.url + entry.key, "it cannot be listed")
        start = len(scope_prefix)
        record_entries = [
            entry
            for entry in entries
            if RECORD_PATH_PATTERN.fullmatch(entry.key, start)
            or FIRST_VERSION_PATH_PATTERN.fullmatch(entry.key, start)
        ]
        results = [self.get_cached_record(scope_prefix, entry) for entry in record_entries]
        uncached = [entry for entry, loaded in zip(record_entries, results, strict=True) if loaded is None]
        results += await map_concurrently(lambda entry: self.read_record(scope_prefix, entry), uncached)
        records = sorted(filter(None, results), key=attrgetter("key"))
        self._update_cache(scope_prefix, subprefix, records)
        if len(records) < len(record_entries):
            return None
        return ScopeSnapshot(
            prefix=scope_prefix,
            entries=entries,
            records=[loaded for loaded in records if not isinstance(loaded.record, FirstVersionRecord)],
            first_versions=[loaded for loaded in records if isinstance(loaded.record, FirstVersionRecord)],
        )

    def _update_cache(
        self, scope_prefix: str, subprefix: str, records: Iterable[LoadedRecord[ScopeRecord]]
    ) -> None:
        """Replace the scope's cached records under `subprefix` with `records`."""
        cached = self._cache.get(scope_prefix, {})
        others = {
            key: loaded for key, loaded in cached.items() if not key.startswith(scope_prefix + subprefix)
        }
        self._cache[scope_prefix] = others | {loaded.key: loaded for loaded in records}

    def _make_contention_error(self, scope_prefix: str) -> StoreError:
        return StoreError(
            f"{self.store.url}{scope_prefix} changes faster than it can be read: {MAX_LISTING_ATTEMPTS} "
            "consecutive listings were outdated; try again"
        )


def parse_record(scope_prefix: str, entry: ObjectInfo, body: bytes, url: str) -> LoadedRecord[ScopeRecord]:
    """Parse the `body` of the record at `entry`. `url` names it in errors.

    Raises:
        RetentionRefused: it is malformed, of a newer format, or of the wrong type for its key.
    """
    try:
        record = _DECODER.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _make_unreadable_error(url, str(error)) from None
    if record.format != RECORD_FORMAT:
        raise _make_unreadable_error(url, f"format {record.format} needs a newer asyncret")
    if not isinstance(record, _get_record_types(scope_prefix, entry.key)):
        raise _make_unreadable_error(
            url, f"a record of type {record.__struct_config__.tag!r} is invalid there"
        )
    return LoadedRecord(entry, record, _get_object_keys(scope_prefix, record))


def build_unlisted_record(
    scope_prefix: str, key: str, etag: str, size: int, record: ScopeRecord
) -> LoadedRecord[ScopeRecord]:
    """Describe a `record` whose content is known without reading it, for `ScopeReader.add_records`."""
    return LoadedRecord(
        ObjectInfo(key, etag, size, UNLISTED_TIME), record, _get_object_keys(scope_prefix, record)
    )


def count_references(records: Iterable[LoadedRecord[ScopeRecord]]) -> int:
    """Return a measure of the memory that `records` take, and of the work of going through them."""
    return sum(len(loaded.object_keys) + REFERENCES_PER_RECORD for loaded in records)


def _get_cache_weight(records: Mapping[str, LoadedRecord[ScopeRecord]]) -> int:
    weight = REFERENCES_PER_RECORD + count_references(records.values())
    return min(weight, MAX_CACHED_REFERENCES // MIN_CACHED_SCOPES)


def _get_object_keys(scope_prefix: str, record: ScopeRecord) -> tuple[str, ...]:
    """The keys are interned, since consecutive boundaries share most of them."""
    keys = (build_object_key(scope_prefix, file.sha256) for file in _get_files(record))
    return tuple(dict.fromkeys(map(sys.intern, keys)))


def _make_unreadable_error(url: str, problem: str) -> RetentionRefused:
    return RetentionRefused(RefusalReason.UNREADABLE_RECORD, f"cannot read {url}: {problem}")


def _sort_records(scope_prefix: str, entries: list[ObjectInfo]) -> list[ObjectInfo]:
    """Return those of `entries` that are numbered records, in commit order."""
    records = (entry for entry in entries if RECORD_PATH_PATTERN.fullmatch(entry.key, len(scope_prefix)))
    return sorted(records, key=lambda entry: parse_record_number(entry.key))


def _get_record_types(scope_prefix: str, key: str) -> tuple[type, ...]:
    """Return the types of record that are valid at `key`."""
    if FIRST_VERSION_PATH_PATTERN.fullmatch(key, len(scope_prefix)):
        return (FirstVersionRecord,)
    scope_kind, _ = parse_scope_prefix(scope_prefix)
    return (BoundaryRecord,) if scope_kind == "history" else (VersionRecord, ForwardRecord)


def _get_files(record: ScopeRecord) -> Iterable[FileRef]:
    if isinstance(record, BoundaryRecord):
        return record.files.values()
    if isinstance(record, ForwardRecord) or record.file is None:
        return []
    return [record.file]
