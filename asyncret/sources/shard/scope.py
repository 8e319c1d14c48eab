"""The scan scope of one shard."""

import time
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass

from asyncret.collector.model import Evaluation
from asyncret.core.keys import CONTROL_PREFIX, KEEP_FILE_NAME, iter_ancestor_prefixes
from asyncret.layouts.native import MANIFESTS_SEGMENT
from asyncret.layouts.rules import Rules
from asyncret.sources.bucket.context import ScanContext
from asyncret.sources.bucket.scan_scope import FullScope, ObjectListing
from asyncret.sources.shard.exchange import RangeExchange
from asyncret.sources.shard.key_range import Shard
from asyncret.sources.shard.shared_listing import SharedListing
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo, PageSink, Upload, Version

MAX_SAMPLED_KEYS = 100
MAX_CHARACTER = "\U0010ffff"


@dataclass(frozen=True)
class ShardScope:
    """The `ListingScope` of `shard`.

    With `requires_full_scan`, it decides on every checkpoint, because a pointer may cross shards. Old
    versions and uploads are always listed by range, since the verdict on each depends only on its own key.
    Through `exchange`, it divides each listing of the whole target with the shards that run beside it.
    """

    shard: Shard
    _: KW_ONLY
    requires_full_scan: bool
    exchange: RangeExchange | None = None

    @property
    def includes_manifests(self) -> bool:
        return self.shard.has_manifests

    def lists_path(self, path: str) -> bool:
        return self.shard.contains_key(path) and self.shard.contains_key(f"{path}/{MAX_CHARACTER}")

    def split_evaluations(self, evaluations: list[Evaluation]) -> tuple[list[Evaluation], list[Evaluation]]:
        included: list[Evaluation] = []
        excluded: list[Evaluation] = []
        for evaluation in evaluations:
            (included if self.shard.contains_evaluation(evaluation) else excluded).append(evaluation)
        return included, excluded

    async def scan_objects(self, listing: ObjectListing) -> None:
        if self.shard.has_manifests:
            return  # every scan loads the manifests before it lists objects
        if not self.requires_full_scan:
            await self._scan_own_range(listing.snapshot.context, listing.sink)
        elif self.exchange:
            await SharedListing(listing, self.shard, self.exchange).classify_ranges(is_scan=True)
        else:
            await FullScope().scan_objects(listing)

    async def rescan_target(self, listing: ObjectListing, known_ids: Collection[str]) -> None:
        upto = self.shard.upto
        # A peer would not retain its part of the keys of a planned checkpoint that the bound splits.
        splits_checkpoint = upto is not None and any(upto[:end] in known_ids for end in range(len(upto) + 1))
        if self.exchange and not splits_checkpoint:
            await SharedListing(listing, self.shard, self.exchange).classify_ranges(is_scan=False)
        else:
            await FullScope().rescan_target(listing, known_ids)

    async def list_versions(self, context: ScanContext) -> dict[str, list[Version]]:
        versioning = context.store.capabilities.versioning
        if versioning is None or self.shard.has_manifests:
            return {}
        return await versioning.list_versions_in_range("", self.shard.after, self.shard.upto)

    async def list_uploads(self, context: ScanContext, key_filter: Callable[[str], bool]) -> list[Upload]:
        """All uploads are listed, 1,000 per request. The filter saves the request for each one's parts."""
        if self.shard.has_manifests:
            return []
        return await FullScope().list_uploads(
            context, lambda key: self.shard.contains_key(key) and key_filter(key)
        )

    async def _scan_own_range(self, context: ScanContext, sink: PageSink) -> None:
        started_at = time.monotonic()
        range_listing = context.store.require_range_listing()
        await range_listing.scan_range("", self.shard.after, self.shard.upto, sink)
        if self.exchange:
            self.exchange.record_listing_time(time.monotonic() - started_at)
        if range_listing.uses_ranges:  # otherwise the store has just listed every key
            entries = await self._list_beyond_bounds(context)
            if entries:
                await sink(entries)

    async def _list_beyond_bounds(self, context: ScanContext) -> list[ObjectInfo]:
        """List the keys in other shards that affect a whole prefix of which this shard has a part."""
        shard = self.shard
        bounds = filter(None, (shard.after, shard.upto))
        shared_prefixes = {prefix for bound in bounds for prefix in iter_ancestor_prefixes(bound)}
        paths = [
            path
            for prefix in shared_prefixes
            for path in _get_influential_paths(prefix, context.rules)
            if not (shard.contains_key(path) and shard.contains_key(path + MAX_CHARACTER))
        ]
        samples = await map_concurrently(lambda path: _sample_path(context.store, path), paths)
        by_key = {
            entry.key: entry for sample in samples for entry in sample if not shard.contains_key(entry.key)
        }
        return [by_key[key] for key in sorted(by_key)]


def _get_influential_paths(prefix: str, rules: Rules) -> set[str]:
    """Return the prefixes that would exclude `prefix` from a run, and its state files and keep file."""
    names = {*rules.task_file_names, KEEP_FILE_NAME}
    if prefix:
        names.add(CONTROL_PREFIX)
    if prefix not in rules.native_roots:
        names.update(f"{corpus}/{MANIFESTS_SEGMENT}/" for corpus in rules.corpora)
    return {prefix + name for name in names}


async def _sample_path(store: ObjectStore, path: str) -> list[ObjectInfo]:
    """Return some objects under `path` if it ends in "/", and otherwise the object at that key."""
    entries = await store.list_prefix(path, limit=MAX_SAMPLED_KEYS)
    return [entry for entry in entries if path.endswith("/") or entry.key == path]
