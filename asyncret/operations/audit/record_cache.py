"""One compressed object with copies of run summaries and hold events, which saves a request for each.

A copy is used only for a listed record with the same ETag, so a stale or damaged cache changes no answer.
`collect` writes it, and only the commands that report on past runs read it.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter

import msgspec

from asyncret.coordination import records
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret_backends.errors import StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

RECORD_CACHE_KEY = "record-cache.json.gz"
READ_CONCURRENCY = 64
MIN_CACHED_RECORDS = READ_CONCURRENCY  # fewer are read in one round trip, as the cache is
MAX_CACHED_RECORDS = 5000
MAX_CACHE_BYTES = 64 << 20

logger = logging.getLogger("asyncret.control")


class _CachedRecord(msgspec.Struct, array_like=True, gc=False):
    etag: str
    body: msgspec.Raw


class _CacheFile(records.Record, kw_only=True):
    records: dict[str, _CachedRecord]  # by key


class RecordCache:
    """Reads the cache of the control directory `files`, at most once."""

    def __init__(self, files: ObjectStore) -> None:
        self._files = files
        self._copies: Mapping[str, _CachedRecord] | None = None

    async def find_records(
        self, entries: Sequence[ObjectInfo], record_type: type[records.RecordT]
    ) -> dict[str, records.RecordT]:
        """Return, by key, those of the listed records `entries` that have a current copy."""
        if self._copies is None:
            if len(entries) <= MIN_CACHED_RECORDS:
                return {}
            self._copies = await _read_copies(self._files)
        copies = _select_current(self._copies, entries)

        def decode_copies() -> dict[str, records.RecordT]:
            return {
                key: record
                for key, copy in iter_cooperatively(copies.items())
                if (record := records.try_decode(copy.body, record_type))
            }

        return await run_cpu_bound(decode_copies, len(copies))


async def refresh_record_cache(
    files: ObjectStore, entries: Sequence[ObjectInfo], *, has_removed_records: bool
) -> None:
    """Rewrite the cache if enough of the listed records `entries` are newer, or if others were removed.

    It raises no `StoreError`, since readers do without the cache.
    """
    if len(entries) <= MIN_CACHED_RECORDS and not has_removed_records:
        return
    try:
        cache_entries = await files.list_prefix(RECORD_CACHE_KEY)
        written_at = max((entry.modified for entry in cache_entries), default=0.0)
        new_count = sum(entry.modified > written_at for entry in entries)
        if len(entries) <= MIN_CACHED_RECORDS:
            await files.discard([entry.key for entry in cache_entries])
        elif has_removed_records or new_count > MIN_CACHED_RECORDS:
            await _write_cache(files, sorted(entries, key=attrgetter("modified"))[-MAX_CACHED_RECORDS:])
    except StoreError as error:
        logger.info("%s%s was not updated: %s", files.url, RECORD_CACHE_KEY, error)


async def _write_cache(files: ObjectStore, entries: Sequence[ObjectInfo]) -> None:
    copies = _select_current(await _read_copies(files), entries)

    async def copy_record(key: str) -> None:
        blob = await files.get(key)
        if blob and records.try_decode(blob.body, records.Record):
            copies[key] = _CachedRecord(blob.etag, msgspec.Raw(blob.body))

    missing_keys = [entry.key for entry in entries if entry.key not in copies]
    await map_concurrently(copy_record, missing_keys, limit=READ_CONCURRENCY)
    body = await run_cpu_bound(
        lambda: records.encode_compressed(_CacheFile(records=copies)),
        _estimate_work(sum(len(copy.body) for copy in copies.values())),
    )
    await files.put(RECORD_CACHE_KEY, body)


async def _read_copies(files: ObjectStore) -> Mapping[str, _CachedRecord]:
    """Return nothing if the cache is missing, unreadable or damaged."""
    with suppress(StoreError):
        if blob := await files.get(RECORD_CACHE_KEY, limit=MAX_CACHE_BYTES):
            cache = await run_cpu_bound(
                lambda: records.try_decode_compressed(blob.body, _CacheFile), _estimate_work(len(blob.body))
            )
            return cache.records if cache else {}
    return {}


def _select_current(
    copies: Mapping[str, _CachedRecord], entries: Sequence[ObjectInfo]
) -> dict[str, _CachedRecord]:
    return {
        entry.key: copy
        for entry in entries
        if entry.etag and (copy := copies.get(entry.key)) and copy.etag == entry.etag
    }


def _estimate_work(byte_count: int) -> int:
    """Return the work items of compressing or decompressing `byte_count` bytes."""
    return byte_count // 500
