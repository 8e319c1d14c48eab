"""The result of scanning a bucket."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

from asyncret.collector.protocols import PendingCheck
from asyncret.core.run_warnings import RunWarning
from asyncret.sources.bucket.classification import Classification
from asyncret.sources.bucket.scan_scope import FullScope, ListingScope, ObjectListing
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret_backends.types import ObjectInfo


@dataclass(frozen=True, kw_only=True)
class TargetScan:
    """What a scan found, as far as its report and its waves need it."""

    snapshot: TargetSnapshot
    scope: ListingScope = field(default_factory=FullScope)
    classification: Classification
    warnings: list[RunWarning]
    has_scopes: bool  # whether it evaluated a file history or a named item
    is_pending: PendingCheck | None = None  # as in `ScanResult`
    crosses_tasks: bool = False  # whether a pointer in one task can keep a checkpoint of another
    required_ids: Collection[str] = ()  # as in `CheckpointRanking`, for tasks with an eligible checkpoint
    # True for each eligible framework checkpoint, and False for each kept one that can be stripped.
    eligibility_by_id: Mapping[str, bool] = field(default_factory=dict)
    ended_task_ids: Collection[str] = ()
    over_budget_ids: Collection[str] = ()  # the checkpoints that `max_bytes` expired
    # The eligible framework checkpoints outside the scope, with their ETags. Other shards delete them,
    # so their pointers protect nothing.
    external_deletions: Mapping[str, str] = field(default_factory=dict)
    eligible_stripped_ids: Collection[str] = ()  # their strip records are obsolete once they are deleted

    async def classify_target(self, known_ids: Collection[str]) -> Classification:
        """List and classify the whole target again, retaining the keys of the checkpoints in `known_ids`."""
        create_classifier = partial(
            self.snapshot.create_classifier, expired_by=-math.inf, known_ids=known_ids
        )
        classifier = create_classifier()

        async def classify_page(page: list[ObjectInfo]) -> None:
            classifier.classify_page(page)

        listing = ObjectListing(self.snapshot, classify_page, classifier, create_classifier)
        await self.scope.rescan_target(listing, known_ids)
        return await classifier.finish()
