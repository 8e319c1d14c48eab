"""The references of one stored manifest or scope record, read without the rules of a run."""

from collections.abc import Collection

from asyncret.core.errors import RetentionRefused
from asyncret.layouts.manifest_references import list_named_objects, resolve_manifest_references
from asyncret.layouts.native import MAX_MANIFEST_BYTES, iter_manifest_roots, parse_manifest
from asyncret.layouts.scope_keys import OBJECT_PATH_PATTERN, get_scope_prefix, is_scope_key
from asyncret.sources.scopes.reader import parse_record
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo


def parse_references(entry: ObjectInfo, body: bytes, url: str) -> list[Collection[str]]:
    """For each name in the `body` of the manifest or record `entry`, return the keys that it may refer to.

    Raises:
        RetentionRefused: `body` is malformed. The message names `url`.
    """
    if is_scope_key(entry.key):
        record = parse_record(get_scope_prefix(entry.key), entry, body, url)
        return [[key] for key in record.object_keys]
    names = parse_manifest(body, url).objects
    # Each prefix that could be the manifest's root is tried.
    candidates_by_root = [
        resolve_manifest_references(entry.key, root, names).candidates
        for root in iter_manifest_roots(entry.key)
    ]
    return [
        [key for candidates in candidates_by_root for key in candidates[index]] for index in range(len(names))
    ]


async def list_referenced_objects(store: ObjectStore, entry: ObjectInfo) -> list[ObjectInfo] | None:
    """List the objects that `entry` names, if it is a manifest or a record. None if it has changed."""
    if entry.link or not (is_scope_key(entry.key) or list(iter_manifest_roots(entry.key))):
        return []
    if entry.size > MAX_MANIFEST_BYTES or OBJECT_PATH_PATTERN.search(entry.key):
        return []
    blob = await store.get(entry.key, limit=MAX_MANIFEST_BYTES)
    if blob is None or blob.etag != entry.etag:
        return None
    try:
        references = parse_references(entry, blob.body, store.url + entry.key)
    except RetentionRefused:  # it only has such a name: a run refuses to plan an unreadable manifest
        return []
    keys = {key for candidates in references for key in candidates}
    return [listed for listed in await list_named_objects(store, sorted(keys)) if listed.key in keys]
