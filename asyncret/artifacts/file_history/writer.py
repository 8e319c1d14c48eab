"""Writing boundaries, and the record of each file's first version."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from asyncret.artifacts.file_history.history_cache import MAX_UNSAVED_FIRST_VERSIONS
from asyncret.artifacts.file_history.retention import HistoryRetention
from asyncret.artifacts.record_writer import append_record
from asyncret.artifacts.transfer.content import Content
from asyncret.artifacts.transfer.upload import upload_missing
from asyncret.artifacts.trimmer import MAX_CACHED_SCOPES, Trimmer
from asyncret.coordination import records
from asyncret.coordination.lease import Lease
from asyncret.coordination.pinned_write import create_pinned
from asyncret.coordination.scope_pinner import ScopePinner
from asyncret.core.errors import InvalidInput, RetentionRefused
from asyncret.core.model import FileRef
from asyncret.layouts.scope_keys import (
    OBJECTS_PREFIX,
    build_first_version_key,
    build_object_key,
    parse_record_number,
)
from asyncret.sources.scopes.point_lookup import look_up_keys
from asyncret.sources.scopes.reader import LoadedRecord, build_unlisted_record
from asyncret.sources.scopes.records import BoundaryRecord, FirstVersionRecord, KeepLimit, ScopeRecord
from asyncret_backends.errors import AlreadyExists
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

MAX_BOUNDARY_ID_LENGTH = 200
# Up to these limits, new keys are written without a lookup, which would cost as much as the writes.
MAX_UNCHECKED_WRITES = 16
MAX_UNCHECKED_BYTES = 8 << 20
MAX_VERIFIED_OBJECTS = 4000  # so that a first commit costs at most twice a later one


def validate_boundary_id(boundary_id: str) -> str:
    """Return `boundary_id`, or raise `InvalidInput`."""
    is_text = isinstance(boundary_id, str) and boundary_id.isprintable()
    if not (is_text and 0 < len(boundary_id) <= MAX_BOUNDARY_ID_LENGTH):
        raise InvalidInput(
            f"{boundary_id!r} is not a valid boundary id: "
            f"use 1 to {MAX_BOUNDARY_ID_LENGTH} printable characters"
        )
    return boundary_id


class WrittenBoundary(NamedTuple):
    key: str
    is_trim_due: bool


class BoundaryWriter:
    """Appends boundaries to history scopes, uploading only the files that have changed.

    `retention` is None if `keep` is "unbounded".
    """

    def __init__(
        self, trimmer: Trimmer, pinner: ScopePinner, keep: KeepLimit, retention: HistoryRetention | None
    ) -> None:
        self._target = trimmer.target
        self._reader = trimmer.reader
        self._store = trimmer.target.store
        self._pinner = pinner
        self._keep = keep
        self._retention = retention
        self._last_numbers: LRUCache[str, int] = LRUCache(MAX_CACHED_SCOPES)  # by scope prefix

    async def write_boundary(
        self,
        scope_prefix: str,
        boundary_id: str,
        files: Mapping[str, Content],
        *,
        first_versions: Mapping[str, Content],
        verify: bool = False,
    ) -> WrittenBoundary:
        """Append a boundary of `files`. `first_versions` are recorded for the paths that have none yet.

        With `verify`, every file is looked up, and so uploaded if it was lost. This writer's first commit to
        a scope does the same, unless the scope has `MAX_VERIFIED_OBJECTS` objects.
        """
        retention = self._retention
        last_number = self._last_numbers.get(scope_prefix, 0)
        objects = {
            build_object_key(scope_prefix, content.ref.sha256): content
            for content in (*files.values(), *first_versions.values())
        }
        listed_numbers: list[int] = []
        new_first_versions: list[LoadedRecord[ScopeRecord]] = []

        async def build_record(earlier_entries: list[ObjectInfo], pin: Lease) -> BoundaryRecord:
            listed_numbers[:] = (parse_record_number(entry.key) for entry in earlier_entries)
            previous_refs = await self._read_last_refs(scope_prefix, earlier_entries)
            if verify:
                await upload_missing(self._store, objects)
            elif last_number or not await self._upload_unlisted(scope_prefix, objects):
                new_objects = self._drop_referenced(scope_prefix, objects, previous_refs, earlier_entries)
                await self._upload_new(new_objects)
            # These precede the boundary, so that no trim finds a first version that is not yet recorded.
            new_refs = {
                path: content.ref for path, content in first_versions.items() if path not in previous_refs
            }
            new_first_versions.extend(await self._record_first_versions(scope_prefix, new_refs, pin))
            refs = {
                path: _get_shared(content.ref, previous_refs.get(path)) for path, content in files.items()
            }
            return BoundaryRecord(id=boundary_id, keep=self._keep, files=refs, commit=pin.id)

        try:
            result = await append_record(
                self._target,
                self._reader,
                scope_prefix,
                build_record,
                object_keys=objects,
                first_number=retention.get_first_number(scope_prefix) if retention else last_number,
                expected_number=last_number + 1 if last_number else None,
                acquire_pin=self._pinner.acquire_pin,
            )
        except BaseException:
            if retention:
                retention.forget_scope(scope_prefix)
            raise
        number = self._last_numbers[scope_prefix] = parse_record_number(result.key)
        # A trim needs every stored record. Otherwise only the next commit needs this one.
        obsolete_below = number - retention.max_stored_count if retention else number
        self._reader.add_records(
            scope_prefix, [*new_first_versions, result.loaded], obsolete_below=obsolete_below
        )
        if retention is None:
            return WrittenBoundary(result.key, is_trim_due=False)
        is_trim_due = retention.record_commit(scope_prefix, [*listed_numbers, number])
        if len(new_first_versions) >= MAX_UNSAVED_FIRST_VERSIONS:
            await retention.save_records(scope_prefix)
        return WrittenBoundary(result.key, is_trim_due)

    async def mark_base_unavailable(self, scope_prefix: str, path: str) -> None:
        key = build_first_version_key(scope_prefix, path, unavailable=True)
        await records.write(self._store, key, FirstVersionRecord(path=path, file=None))

    async def _read_last_refs(self, scope_prefix: str, entries: list[ObjectInfo]) -> Mapping[str, FileRef]:
        """Return the files of the last boundary in `entries`, or none if it cannot be read."""
        with suppress(RetentionRefused):  # an unreadable record stops trims, not commits
            loaded = await self._reader.read_record(scope_prefix, entries[-1]) if entries else None
            if loaded and isinstance(loaded.record, BoundaryRecord):
                return loaded.record.files
        return {}

    async def _upload_unlisted(self, scope_prefix: str, objects: Mapping[str, Content]) -> bool:
        """Upload those `objects` that a listing lacks. Returns False, doing nothing, if it is too long."""
        if len(objects) >= MAX_VERIFIED_OBJECTS:
            return False
        existing = await self._store.list_prefix(scope_prefix + OBJECTS_PREFIX, limit=MAX_VERIFIED_OBJECTS)
        if len(existing) >= MAX_VERIFIED_OBJECTS:
            return False
        await upload_missing(self._store, objects, existing)
        return True

    def _drop_referenced(
        self,
        scope_prefix: str,
        objects: Mapping[str, Content],
        previous_refs: Mapping[str, FileRef],
        entries: list[ObjectInfo],
    ) -> dict[str, Content]:
        """Omit the `objects` that a cached record in `entries` refers to, and so exist while pinned."""
        previous_hashes = {ref.sha256 for ref in previous_refs.values()}
        new_keys = {key for key, content in objects.items() if content.ref.sha256 not in previous_hashes}
        for entry in entries:
            if new_keys and (loaded := self._reader.get_cached_record(scope_prefix, entry)):
                new_keys.difference_update(loaded.object_keys)
        return {key: objects[key] for key in sorted(new_keys)}

    async def _upload_new(self, objects: Mapping[str, Content]) -> None:
        """Upload the missing `objects`. A key is its content's hash, so writing it again loses nothing."""
        size = sum(content.ref.size for content in objects.values())
        is_small = len(objects) <= MAX_UNCHECKED_WRITES and size <= MAX_UNCHECKED_BYTES
        await upload_missing(
            self._store, objects, [] if is_small else await look_up_keys(self._store, objects)
        )

    async def _record_first_versions(
        self, scope_prefix: str, refs: Mapping[str, FileRef], pin: Lease
    ) -> list[LoadedRecord[ScopeRecord]]:
        """Record each of `refs` whose path has no first version yet. Returns the new records."""
        new_records = {
            build_first_version_key(scope_prefix, path): FirstVersionRecord(path=path, file=ref)
            for path, ref in refs.items()
        }
        if len(new_records) > MAX_UNCHECKED_WRITES:
            for entry in await self._store.scan_sorted(new_records):
                new_records.pop(entry.key, None)

        async def create_record(key: str) -> LoadedRecord[ScopeRecord] | None:
            body = records.encode(new_records[key])
            with suppress(AlreadyExists):
                result = await create_pinned(self._store, key, body, pin)
                return build_unlisted_record(scope_prefix, key, result.etag, len(body), new_records[key])
            return None

        return list(filter(None, await map_concurrently(create_record, sorted(new_records))))


def _get_shared(ref: FileRef, previous_ref: FileRef | None) -> FileRef:
    """Prefer an equal `previous_ref`, so that cached boundaries share the memory of unchanged files."""
    return previous_ref if previous_ref is not None and previous_ref == ref else ref
