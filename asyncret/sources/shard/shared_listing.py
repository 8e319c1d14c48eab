"""Classifies the whole target from one listing of each range, most of them made by other shards.

A shard merges the `PartialClassification` of every range. So it decides on the same checkpoints and
references as a single process, and needs no rule about which of them can cross a boundary.
"""

import pickle
from dataclasses import dataclass
from functools import partial

from asyncret.core.offload import run_cpu_bound
from asyncret.layouts.metadata import load_checkpoint_metadata
from asyncret.sources.bucket.scan_scope import ObjectListing
from asyncret.sources.shard.exchange import RangeExchange
from asyncret.sources.shard.key_range import Shard
from asyncret_backends.types import ObjectInfo

PICKLED_BYTES_PER_WORK_ITEM = 1000


@dataclass(frozen=True)
class SharedListing:
    """Fills in `listing` for the job of `shard`. The sink gets only the pages of that shard's range."""

    listing: ObjectListing
    shard: Shard
    exchange: RangeExchange

    async def classify_ranges(self, *, is_scan: bool) -> None:
        """Add every range to the classifier.

        A scan can use any listing by the same set of jobs, and also divides the reading of state files.
        A wave uses only listings that begin after this call, and reads the few new state files itself.
        """
        snapshot = self.listing.snapshot
        # A classifier's arguments depend on these, which a peer may have seen in another state.
        round_key = is_scan, bool(snapshot.finished_tasks), snapshot.strip_records is None
        list_range = partial(self._list_range, reads_states=is_scan)
        for result in await self.exchange.gather_results(list_range, round_key, is_reusable=is_scan):
            await run_cpu_bound(
                partial(self._merge_result, result), len(result) // PICKLED_BYTES_PER_WORK_ITEM
            )

    async def _list_range(self, shard: Shard, *, reads_states: bool) -> bytes:
        listing = self.listing
        context = listing.snapshot.context
        is_own = shard == self.shard
        classifier = listing.classifier if is_own else listing.create_classifier()

        async def process_page(page: list[ObjectInfo]) -> None:
            if not range_listing.uses_ranges:  # the store lists every key
                page = [entry for entry in page if shard.contains_key(entry.key)]
            if page and is_own:
                await listing.sink(page)
            elif page:
                classifier.classify_page(page)

        range_listing = context.store.require_range_listing()
        await range_listing.scan_range("", shard.after, shard.upto, process_page)
        item_count = classifier.partial.candidate_count
        pickled = await run_cpu_bound(lambda: pickle.dumps(classifier.partial), item_count)
        if reads_states:
            await self._read_states(pickled, item_count)
        states = context.state_reader.export_results(shard.contains_key) if reads_states else {}
        return await run_cpu_bound(lambda: pickle.dumps((pickled, states)), len(states))

    async def _read_states(self, pickled: bytes, item_count: int) -> None:
        """Read the state files of one range. Finishing consumes a classifier, so this uses a copy."""
        snapshot = self.listing.snapshot
        context = snapshot.context
        classifier = self.listing.create_classifier()
        await run_cpu_bound(lambda: classifier.partial.merge(pickle.loads(pickled)), item_count)
        classification = await classifier.finish()
        await load_checkpoint_metadata(
            classification.tasks,
            classification.reference_files,
            context.state_reader,
            context.rules,
            context.policies,
            needs_metrics=snapshot.needs_metrics,
        )

    def _merge_result(self, result: bytes) -> None:
        """`result` comes from a worker of the same cluster, like the job itself."""
        pickled, states = pickle.loads(result)
        self.listing.classifier.partial.merge(pickle.loads(pickled))
        self.listing.snapshot.context.state_reader.import_results(states)
