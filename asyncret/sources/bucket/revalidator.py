"""Evaluates the units of a wave again, against the current state of the store."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from asyncret.collector.model import NONCURRENT_LEVEL, DeletionUnit, Evaluation, ObjectKind
from asyncret.coordination.records import Notice
from asyncret.coordination.state_flags import FinishedTasks
from asyncret.core.offload import KEYS_PER_WORK_ITEM, yield_before_work
from asyncret.layouts.scope_keys import get_scope_prefix, is_scope_key
from asyncret.policy.decision import Decision
from asyncret.policy.protected_keys import ProtectedKeys
from asyncret.sources.bucket.checkpoint_revalidator import CheckpointRevalidator, FullListing
from asyncret.sources.bucket.evaluators import ManifestEvaluator, PlainObjectEvaluator, index_by_id
from asyncret.sources.bucket.keep_files import get_inner_keep_keys
from asyncret.sources.bucket.manifests import load_manifests
from asyncret.sources.bucket.noncurrent import find_checkpoint_prefixes
from asyncret.sources.bucket.object_lock import ObjectLockChecker
from asyncret.sources.bucket.partial_listing import PartialLister
from asyncret.sources.bucket.scan_result import TargetScan
from asyncret.sources.bucket.shared_loader import SharedResult, SingleFlightCache
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret.sources.protection.source import ProtectionEntries, read_sources
from asyncret_backends.types import ObjectInfo

EVALUATION_BATCH_SIZE = 1000  # keys evaluated between two yields to the event loop


class _DecisionKey(NamedTuple):
    """Identifies the inputs of a decision, which waves share while these are equal."""

    notice_count: int  # an attempt's notices are only ever added to
    listing_generation: int
    manifest_generation: int
    finished_tasks: FinishedTasks
    pending_deletions: Mapping[str, str]
    keep_files: ProtectedKeys
    protection_entries: Sequence[ProtectionEntries]


class WaveRevalidator:
    """Lists again what a wave's verdicts depend on, and passes it to the evaluators that the scan used.

    Its cost depends on the wave and on what has changed, not on the size of the target.
    """

    def __init__(self, scan: TargetScan, locks: ObjectLockChecker) -> None:
        self.locks = locks
        self._scan = scan
        self._context = scan.snapshot.context
        self._store = self._context.store
        self._lister = PartialLister(scan)
        self._manifests = SingleFlightCache(
            scan.snapshot.manifests,
            lambda previous: load_manifests(self._store, self._context.rules, previous),
            self._store.now,
        )
        self._full_listing = SingleFlightCache(
            FullListing(scan.classification), self._reload_full_listing, self._store.now
        )
        self._finished_tasks = SingleFlightCache(
            scan.snapshot.finished_tasks, self._reload_finished_tasks, self._store.now
        )
        self._pending_ids: Collection[str] = ()  # of the latest wave; concurrent waves have the same
        self._protection_entries = SingleFlightCache(
            scan.snapshot.protection_entries,
            lambda _: read_sources(self._context.protection_sources),
            self._store.now,
        )
        self._keep_files = self._context.keep_files
        self._notice_count = 0
        self._snapshot_with_notices = scan.snapshot
        self._decision = SharedResult[Decision]()  # tracing all references is expensive
        self._checkpoints = CheckpointRevalidator(scan, self._lister)

    async def revalidate(
        self,
        units: Sequence[DeletionUnit],
        pending_deletions: Mapping[str, str],
        notices: Collection[Notice],
        *,
        may_share_listing: bool,
    ) -> dict[str, Evaluation]:
        """Evaluate `units` again, by evaluation id. A unit that no longer exists has no evaluation.

        `pending_deletions` is as in `Protections`, and `notices` announce the holds added since the scan.
        Without `may_share_listing`, the wave lists its own keys even after a listing of the whole target.
        """
        level = units[0].level
        snapshot = self._add_pending_deletions(self._apply_notices(notices), pending_deletions)
        snapshot = await self._reload_protection_entries(snapshot, level)
        scope_keys = self._select_scope_keys(units)
        evaluations = {}
        if scope_keys:
            evaluations = await self._revalidate_scopes(scope_keys, snapshot)
            units = [unit for unit in units if unit.entries[0].key not in scope_keys]
        if not units:
            return evaluations

        finished_tasks = await self._finished_tasks.get(None)
        self._pending_ids = pending_deletions
        requested_at = self._store.now()
        listing = await self._full_listing.get(level)
        # Waves that shared a read resume together, and their work must not add up in one loop iteration.
        work_item_count = sum([len(unit.entries) for unit in units]) // KEYS_PER_WORK_ITEM
        await yield_before_work(work_item_count)
        object_units = [unit for unit in units if not unit.checkpoint_id]
        live_entries = await self._list_objects_and_keep_files(object_units, snapshot.now)
        # A wave of manifests never reuses an earlier load, since their successors must still exist.
        manifests = await self._manifests.get(None if units[0].kind is ObjectKind.MANIFEST else level)
        snapshot = replace(snapshot, finished_tasks=finished_tasks, manifests=manifests)
        snapshot = await snapshot.with_listed_keep_files(listing.classification)

        def get_decision_key(snapshot: TargetSnapshot) -> _DecisionKey:
            return _DecisionKey(
                notice_count=len(notices),
                listing_generation=listing.generation,
                manifest_generation=manifests.generation,
                finished_tasks=finished_tasks,
                pending_deletions=pending_deletions,
                keep_files=snapshot.protections.keep_files,
                protection_entries=snapshot.protection_entries,
            )

        if live_entries:
            decision = await self._decision.get(
                get_decision_key(snapshot),
                lambda: replace(
                    snapshot.with_listings(listing.classification), now=self._store.now()
                ).decide(),
            )
            evaluations |= await _evaluate_objects(live_entries, object_units, snapshot, decision)
        if checkpoint_units := {unit.checkpoint_id: unit for unit in units if unit.checkpoint_id}:
            await yield_before_work(work_item_count)
            is_current = may_share_listing and listing.started_at >= requested_at
            evaluations |= await self._checkpoints.revalidate(
                checkpoint_units, snapshot, listing, get_decision_key if is_current else None
            )
        return evaluations

    async def load_noncurrent_snapshot(
        self, keys: Collection[str], notices: Collection[Notice]
    ) -> TargetSnapshot:
        """Return the scan's snapshot with the current protections, for the noncurrent items of `keys`."""
        snapshot = await self._reload_protection_entries(self._apply_notices(notices), NONCURRENT_LEVEL)
        await self._keep_files.look_up_all(keys, snapshot.now)
        await self._keep_files.look_up_below(
            find_checkpoint_prefixes(self._context.rules, keys), snapshot.now
        )
        manifests = await self._manifests.get(NONCURRENT_LEVEL)
        return replace(snapshot.with_keep_files(), manifests=manifests, now=self._store.now())

    async def _reload_protection_entries(self, snapshot: TargetSnapshot, level: int) -> TargetSnapshot:
        if not self._context.protection_sources:
            return snapshot
        return snapshot.with_protection_entries(await self._protection_entries.get(level))

    def _apply_notices(self, notices: Collection[Notice]) -> TargetSnapshot:
        if len(notices) != self._notice_count:
            snapshot = self._scan.snapshot
            self._snapshot_with_notices = snapshot.with_holds(snapshot.holds, notices)
            self._notice_count = len(notices)
        return self._snapshot_with_notices

    def _add_pending_deletions(
        self, snapshot: TargetSnapshot, pending_deletions: Mapping[str, str]
    ) -> TargetSnapshot:
        if self._scan.external_deletions:
            pending_deletions = {**self._scan.external_deletions, **pending_deletions}
        protections = replace(
            snapshot.protections, pending_deletions=pending_deletions, over_budget=self._scan.over_budget_ids
        )
        return replace(snapshot, protections=protections)

    async def _reload_finished_tasks(self, previous: FinishedTasks) -> FinishedTasks:
        """Read the flags again, in case a task was reopened. If the scan saw none, none can have been."""
        context = self._context
        if self._scan.snapshot.finished_tasks and context.control:
            return await FinishedTasks.read(context.control, context.prefix)
        return previous

    async def _reload_full_listing(self, previous: FullListing) -> FullListing:
        """List the whole target only if a new link or pointer anywhere could protect a planned object."""
        if not (self._scan.crosses_tasks or self._store.has_links):
            return previous
        known_ids = self._pending_ids
        started_at = self._store.now()
        classification = await self._scan.classify_target(known_ids)
        return FullListing(classification, previous.generation + 1, started_at, known_ids)

    async def _list_objects_and_keep_files(
        self, units: Sequence[DeletionUnit], now: float
    ) -> list[ObjectInfo]:
        """As `PartialLister.list_keys`, and add the keep files that cover one of `units` to the index."""
        if not units:
            return []
        keys = [entry.key for unit in units for entry in unit.entries]
        keep_keys = get_inner_keep_keys(keys)
        entries = await self._lister.list_keys([*keys, *keep_keys])
        await self._keep_files.look_up_ancestors(keys, now)
        await self._keep_files.add_listed((entry for entry in entries if entry.key in keep_keys), now)
        return [entry for entry in entries if entry.key not in keep_keys]

    def _select_scope_keys(self, units: Sequence[DeletionUnit]) -> set[str]:
        if not self._scan.has_scopes:
            return set()
        return {entry.key for unit in units if is_scope_key(unit.entries[0].key) for entry in unit.entries}

    async def _revalidate_scopes(self, keys: set[str], snapshot: TargetSnapshot) -> dict[str, Evaluation]:
        evaluations: dict[str, Evaluation] = {}

        async def add_planned(batch: list[Evaluation]) -> None:
            evaluations.update(
                index_by_id(evaluation for evaluation in batch if evaluation.stored.object_id in keys)
            )

        scope_prefixes = set(map(get_scope_prefix, keys))
        await self._keep_files.look_up_all(scope_prefixes, snapshot.now)
        protections = snapshot.with_keep_files().protections
        evaluator = self._context.scope_evaluator
        await evaluator.evaluate(scope_prefixes, protections, self._store.now(), add_planned)
        return evaluations


async def _evaluate_objects(
    entries: list[ObjectInfo], units: Sequence[DeletionUnit], snapshot: TargetSnapshot, decision: Decision
) -> dict[str, Evaluation]:
    """Evaluate the manifests and plain objects in `entries`, which were planned in `units`."""
    rules = snapshot.context.rules
    manifests = snapshot.manifests.by_key
    manifest_evaluator = ManifestEvaluator(decision, rules, snapshot.manifests)
    plain_evaluator = PlainObjectEvaluator(decision)
    capped_keys = {entry.key for unit in units if unit.is_capped for entry in unit.entries}
    evaluations: dict[str, Evaluation] = {}
    for start in range(0, len(entries), EVALUATION_BATCH_SIZE):
        await yield_before_work(len(entries) // KEYS_PER_WORK_ITEM)
        batch = entries[start : start + EVALUATION_BATCH_SIZE]
        if manifests:
            manifest_entries = [entry for entry in batch if entry.key in manifests]
            evaluations |= index_by_id(manifest_evaluator.evaluate(manifest_entries, capped_keys))
            batch = [entry for entry in batch if entry.key not in manifests]
        if batch:
            for rule, matched in rules.group_by_rule(batch):
                evaluations |= index_by_id(plain_evaluator.evaluate(rule, matched, capped_keys))
    return evaluations
