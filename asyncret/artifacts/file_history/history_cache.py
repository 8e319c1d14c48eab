"""A stored copy of a history's records, so that a new process can trim without reading each of them.

It is only a cache. A trim still lists the scope, and uses an entry only for a listed key with the same ETag
and size. A missing or damaged file is ignored. The file is a gzipped `_CacheFile`, whose CRC detects damage.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from asyncret.artifacts.trimmer import MAX_CACHED_SCOPES
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.records import Record, encode_compressed, try_decode_compressed
from asyncret.core.model import FileRef
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.core.quantities import DAY
from asyncret.layouts.native import MAX_MANIFEST_BYTES
from asyncret.layouts.scope_keys import parse_record_number
from asyncret.sources.scopes.reader import (
    LoadedRecord,
    ScopeReader,
    build_unlisted_record,
    count_references,
)
from asyncret.sources.scopes.records import BoundaryRecord, FirstVersionRecord, ScopeRecord
from asyncret_backends.errors import StoreError

CACHE_PREFIX = "history-cache/"
CACHE_RETENTION_SECONDS = 30 * DAY
# The file is written again once it lacks this many records of either kind.
MAX_UNSAVED_BOUNDARIES = 25
MAX_UNSAVED_FIRST_VERSIONS = 8


class _CacheEntry(msgspec.Struct, array_like=True):
    """One record. A boundary has only the files that differ from those of the previous boundary."""

    path: str  # the key, relative to the scope
    etag: str
    size: int
    record: BoundaryRecord | FirstVersionRecord
    removed_paths: list[str]


class _CacheFile(Record, kw_only=True):
    entries: list[_CacheEntry]


class _Coverage(NamedTuple):
    """Which records a file contains."""

    last_number: int = 0
    first_version_count: int = 0


class HistoryCache:
    """Copies records between `reader` and one file for each scope in a control directory."""

    def __init__(self, reader: ScopeReader) -> None:
        self._reader = reader
        self._coverages: LRUCache[str, _Coverage] = LRUCache(MAX_CACHED_SCOPES)  # by scope prefix

    async def load_if_needed(self, control: ControlDirectory, scope_prefix: str) -> None:
        """Add the stored records to the reader, unless that was done and it has not evicted them since."""
        coverage = self._coverages.get(scope_prefix)
        _, first_version_count = _summarize_records(self._reader.get_cached_records(scope_prefix))
        if coverage and first_version_count >= coverage.first_version_count:
            return
        records: list[LoadedRecord[ScopeRecord]] = []
        with suppress(StoreError):
            if blob := await control.files.get(self._get_key(scope_prefix), limit=MAX_MANIFEST_BYTES):
                records = await run_cpu_bound(
                    partial(_decode_cache_file, scope_prefix, blob.body), len(blob.body) // 10
                )
        self._reader.add_records(scope_prefix, records)
        numbers, first_version_count = _summarize_records(records)
        self._coverages[scope_prefix] = _Coverage(max(numbers, default=0), first_version_count)

    async def save_if_outdated(self, control: ControlDirectory, scope_prefix: str) -> None:
        """Replace the file with the reader's records, if it lacks many. Call `load_if_needed` first."""
        coverage = self._coverages.get(scope_prefix, _Coverage())
        records = self._reader.get_cached_records(scope_prefix)
        numbers, first_version_count = _summarize_records(records)
        # If the scope was deleted and created again, its numbers have restarted.
        last_saved_number = coverage.last_number if coverage.last_number <= max(numbers, default=0) else 0
        if (
            sum(number > last_saved_number for number in numbers) < MAX_UNSAVED_BOUNDARIES
            and first_version_count - coverage.first_version_count < MAX_UNSAVED_FIRST_VERSIONS
        ):
            return
        body = await run_cpu_bound(
            partial(_encode_cache_file, scope_prefix, records), count_references(records) // 10
        )
        key = self._get_key(scope_prefix)
        with suppress(StoreError):
            await control.files.discard([key])  # an overwrite would leave a noncurrent version
            await control.files.put(key, body)
            self._coverages[scope_prefix] = _Coverage(max(numbers, default=0), first_version_count)

    def _get_key(self, scope_prefix: str) -> str:
        url = self._reader.store.url + scope_prefix
        return f"{CACHE_PREFIX}{hashlib.sha256(url.encode(errors='replace')).hexdigest()[:32]}.json.gz"


async def discard_unused_caches(control: ControlDirectory) -> None:
    """Delete the files of the scopes that have had few commits for `CACHE_RETENTION_SECONDS`."""
    cutoff = control.bucket.now() - CACHE_RETENTION_SECONDS
    entries = await control.files.list_prefix(CACHE_PREFIX)
    if keys := [entry.key for entry in entries if entry.modified < cutoff]:
        await control.files.discard(keys)


def _summarize_records(records: Sequence[LoadedRecord[ScopeRecord]]) -> tuple[list[int], int]:
    """Return the numbers of the boundaries among `records`, and the count of the others."""
    numbers = [
        parse_record_number(loaded.key) for loaded in records if isinstance(loaded.record, BoundaryRecord)
    ]
    return numbers, len(records) - len(numbers)


def _encode_cache_file(scope_prefix: str, records: Sequence[LoadedRecord[ScopeRecord]]) -> bytes:
    entries = []
    previous_files: dict[str, FileRef] = {}
    for loaded in iter_cooperatively(sorted(records, key=lambda loaded: loaded.key)):
        record = loaded.record
        removed_paths = []
        if isinstance(record, BoundaryRecord):
            files = record.files
            removed_paths = sorted(previous_files.keys() - files.keys())
            changed_files = {path: ref for path, ref in files.items() if previous_files.get(path) != ref}
            record = msgspec.structs.replace(record, files=changed_files)
            previous_files = files
        assert isinstance(record, BoundaryRecord | FirstVersionRecord)
        path = loaded.key.removeprefix(scope_prefix)
        entries.append(_CacheEntry(path, loaded.entry.etag, loaded.entry.size, record, removed_paths))
    return encode_compressed(_CacheFile(entries=entries))


def _decode_cache_file(scope_prefix: str, body: bytes) -> list[LoadedRecord[ScopeRecord]]:
    """Return no records if `body` is damaged or has another format."""
    cache_file = try_decode_compressed(body, _CacheFile, max_bytes=MAX_MANIFEST_BYTES)
    if cache_file is None:
        return []
    records = []
    files: dict[str, FileRef] = {}
    for entry in iter_cooperatively(cache_file.entries):
        record = entry.record
        if isinstance(record, BoundaryRecord):
            files = files | record.files
            for path in entry.removed_paths:
                files.pop(path, None)
            record = msgspec.structs.replace(record, files=files)
        key = scope_prefix + entry.path
        records.append(build_unlisted_record(scope_prefix, key, entry.etag, entry.size, record))
    return records
