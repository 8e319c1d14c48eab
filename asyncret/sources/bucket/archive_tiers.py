"""Finds the checkpoints in an archive tier of Intelligent-Tiering, which a listing does not show."""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter

from msgspec.structs import replace

from asyncret.core.model import Checkpoint
from asyncret.layouts.offline import find_offline_file, list_checkpoint_files
from asyncret_backends.storage_classes import INTELLIGENT_TIERING, MIN_ARCHIVE_TIER_AGE_SECONDS
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently

LOOKUP_CONCURRENCY = 16  # checkpoints


class ArchiveTierResolver:
    """Looks up each checkpoint at most once, for a scan and all its waves."""

    def __init__(self) -> None:
        self._tiers: dict[str, str] = {}  # by checkpoint id; empty for one that is in no archive tier

    async def resolve_tiers(
        self,
        store: ObjectStore,
        checkpoints: Sequence[Checkpoint],
        checkpoint_ids: Collection[str],
        manifests: Mapping[str, Checkpoint],
    ) -> list[Checkpoint] | None:
        """Return `checkpoints` with their archive tiers, or None if none of `checkpoint_ids` is in one.

        If one is, any other checkpoint of its task may have to replace it, so those are looked up too.
        """

        async def look_up_tier(checkpoint: Checkpoint) -> None:
            if checkpoint.checkpoint_id not in self._tiers:
                self._tiers[checkpoint.checkpoint_id] = await _fetch_tier(store, checkpoint, manifests)

        tiered = [item for item in checkpoints if item.has_storage_class((INTELLIGENT_TIERING,))]
        requested = [item for item in tiered if item.checkpoint_id in checkpoint_ids]
        await map_concurrently(look_up_tier, requested, limit=LOOKUP_CONCURRENCY)
        task_ids = {item.task_id for item in requested if self._tiers[item.checkpoint_id]}
        if not task_ids:
            return None
        siblings = [item for item in tiered if item.task_id in task_ids]
        await map_concurrently(look_up_tier, siblings, limit=LOOKUP_CONCURRENCY)
        return [
            replace(item, storage_classes=(*item.storage_classes, (tier, 0)))
            if (tier := self._tiers.get(item.checkpoint_id))
            else item
            for item in checkpoints
        ]


async def _fetch_tier(store: ObjectStore, checkpoint: Checkpoint, manifests: Mapping[str, Checkpoint]) -> str:
    entries = await list_checkpoint_files(store, checkpoint, manifests)
    tiered = [entry for entry in entries if entry.storage_class == INTELLIGENT_TIERING]
    # AWS archives no younger file. The largest is looked up anyway, for a store with a shorter minimum.
    largest = max(tiered, key=attrgetter("size"), default=None)
    cutoff = store.now() - MIN_ARCHIVE_TIER_AGE_SECONDS
    candidates = (entry for entry in tiered if entry.modified <= cutoff or entry is largest)
    offline_file = await find_offline_file(store, candidates)
    return offline_file.status.storage_class if offline_file else ""
