"""Finds a file that makes a checkpoint unreadable until it is restored from its storage class."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import NamedTuple

from asyncret.core.keys import KeySet
from asyncret.core.model import Checkpoint
from asyncret.layouts.manifest_references import list_named_objects
from asyncret_backends.storage_classes import POSSIBLY_OFFLINE_CLASSES, OfflineStatus, describe_offline_object
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo


class OfflineFile(NamedTuple):
    """An object that cannot be read now."""

    url: str
    status: OfflineStatus

    def __str__(self) -> str:
        return describe_offline_object(self.url, self.status)


async def find_offline_file(store: ObjectStore, entries: Iterable[ObjectInfo]) -> OfflineFile | None:
    """Return one of `entries` that is offline, or None. Only a possibly offline class costs a request.

    The largest is looked up first, since the files of a checkpoint are usually transitioned together.
    """
    candidates = [entry for entry in entries if entry.storage_class in POSSIBLY_OFFLINE_CLASSES]
    candidates.sort(key=attrgetter("size"), reverse=True)
    for batch in filter(None, (candidates[:1], candidates[1:])):
        for entry, status in zip(batch, await map_concurrently(store.get_offline_status, batch), strict=True):
            if status:
                return OfflineFile(store.url + entry.key, status)
    return None


async def list_checkpoint_files(
    store: ObjectStore, checkpoint: Checkpoint, manifests: Mapping[str, Checkpoint]
) -> list[ObjectInfo]:
    """List the files of `checkpoint`. A native one includes those of the `manifests` that it names."""
    if not checkpoint.is_native:
        paths = KeySet(checkpoint.paths)
        prefixes = (
            checkpoint.paths if checkpoint.traits and checkpoint.traits.parts else [checkpoint.checkpoint_id]
        )
        return [entry for entry in await store.scan_sorted(prefixes) if paths.covers(entry.key)]
    keys = {checkpoint.checkpoint_id}
    pending = [checkpoint]
    while pending:
        new_keys = set(pending.pop().objects) - keys
        keys |= new_keys
        pending += (manifests[key] for key in manifests.keys() & new_keys)
    return [entry for entry in await list_named_objects(store, keys) if entry.key in keys]
