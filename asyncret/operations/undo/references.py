"""Reading the references of a manifest or scope record that a run deleted."""

from collections.abc import Collection

from asyncret.core.errors import RetentionRefused
from asyncret.layouts.native import MAX_MANIFEST_BYTES
from asyncret.layouts.scope_keys import get_scope_prefix, is_scope_key, parse_scope_prefix
from asyncret.sources.bucket.stored_references import parse_references
from asyncret.sources.scopes.reader import ScopeReader, parse_record
from asyncret.sources.scopes.records import ForwardRecord, VersionRecord
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo, Version

# One reference that no key satisfies, so that a manifest that cannot be read is not restored.
_UNRESOLVABLE: list[Collection[str]] = [()]


async def load_references(
    store: ObjectStore, entry: ObjectInfo, version: Version | None
) -> list[Collection[str]]:
    """For each name in `version` of the planned manifest `entry`, return the keys that it may refer to."""
    if version is None:
        return _UNRESOLVABLE
    blob = await store.require_versioning().get_version(version, limit=MAX_MANIFEST_BYTES)
    if blob is None:
        return _UNRESOLVABLE
    if is_scope_key(entry.key) and (
        blob.etag != entry.etag or await _is_name_reused(store, entry, blob.body)
    ):
        return _UNRESOLVABLE
    return parse_references(entry, blob.body, store.url + entry.key)


async def load_current_references(archive: ObjectStore, entry: ObjectInfo) -> list[Collection[str]]:
    """As `load_references`, for the object that has the key of `entry` in `archive`."""
    blob = await archive.get(entry.key, limit=MAX_MANIFEST_BYTES)
    return _UNRESOLVABLE if blob is None else parse_references(entry, blob.body, archive.url + entry.key)


async def _is_name_reused(store: ObjectStore, entry: ObjectInfo, body: bytes) -> bool:
    """Whether the scope of the deleted record `body` now has, or may have, another named item.

    That item's record numbers restarted from 1. A restored record with a higher number would become the
    scope's head, and the next collection would delete the newer item.
    """
    scope_prefix = get_scope_prefix(entry.key)
    if parse_scope_prefix(scope_prefix)[0] != "data":
        return False
    try:
        deleted = parse_record(scope_prefix, entry, body, store.url + entry.key)
        head = await ScopeReader(store).read_head(scope_prefix)
    except RetentionRefused:
        return True
    records = [loaded.record for loaded in (deleted, head) if loaded]
    return len({record.item for record in records if isinstance(record, VersionRecord | ForwardRecord)}) > 1
