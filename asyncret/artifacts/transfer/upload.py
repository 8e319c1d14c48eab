"""Uploading content-addressed objects."""

from collections.abc import Mapping

from asyncret.artifacts.transfer.concurrency import UPLOAD_SIZE_CLASSES, transfer_by_size
from asyncret.artifacts.transfer.content import Content
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo


async def upload_missing(
    store: ObjectStore, contents: Mapping[str, Content], existing: list[ObjectInfo] | None = None
) -> int:
    """Upload each key of `contents` that is missing or has the wrong size. Returns the bytes uploaded.

    The keys must be pinned. `existing`, which saves a listing, must have been listed under that pin.
    """
    if existing is None:
        existing = await store.scan_sorted(contents)
    existing_sizes = {entry.key: entry.size for entry in existing if not entry.link}
    missing_sizes = {
        key: content.ref.size
        for key, content in contents.items()
        if existing_sizes.get(key) != content.ref.size
    }
    await transfer_by_size(
        lambda key: store.upload(key, missing_sizes[key], contents[key].read),
        missing_sizes,
        UPLOAD_SIZE_CLASSES,
    )
    return sum(missing_sizes.values())
