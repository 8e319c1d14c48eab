"""Looks up a few keys with one request each.

A listing that they share would have to pass every delete marker between them.
"""

from collections.abc import Collection

from asyncret.core.keys import get_parent_prefix
from asyncret.layouts.scope_keys import RECORD_PATH_PATTERN, get_scope_prefix
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo, Version

MAX_POINT_LOOKUPS = 256  # more keys than this share one listing


async def look_up_keys(store: ObjectStore, keys: Collection[str]) -> list[ObjectInfo]:
    """Return the entries of those `keys` that exist."""
    listings = await map_concurrently(store.scan_sorted, _split_into_requests(keys))
    return [entry for listing in listings for entry in listing if entry.key in keys]


async def look_up_versions(store: ObjectStore, keys: Collection[str]) -> dict[str, list[Version]]:
    """Return the versions and delete markers of `keys`, as `Versioning.list_versions` does.

    The records of a block share a request, since a block has few keys.
    """
    prefixes = {get_parent_prefix(key) if _is_record_key(key) else key for key in keys}
    listings = await map_concurrently(
        store.require_versioning().list_versions, _split_into_requests(prefixes)
    )
    return {key: history for listing in listings for key, history in listing.items()}


def _is_record_key(key: str) -> bool:
    return bool(RECORD_PATH_PATTERN.fullmatch(key, len(get_scope_prefix(key))))


def _split_into_requests(keys: Collection[str]) -> list[list[str]]:
    return [[key] for key in sorted(keys)] if len(keys) <= MAX_POINT_LOOKUPS else [sorted(keys)]
