"""A wave on an inventory, which has no handshake, and so checks for changes before each removal."""

from collections.abc import Collection, KeysView, Mapping, Sequence
from dataclasses import dataclass

from asyncret.collector.model import DeletionUnit, Evaluation
from asyncret.core.offload import UNITS_PER_WORK_ITEM, iter_cooperatively, run_cpu_bound, yield_before_work
from asyncret.policy.model import Policies
from asyncret.sources.inventory.evaluator import InventoryEvaluator
from asyncret.sources.inventory.protocols import ExclusiveInventory, Holds, HoldSet, Inventory, TokenHolds
from asyncret.sources.inventory.snapshot import CheckpointSnapshot
from asyncret_backends.errors import StoreError
from asyncret_backends.types import Clock, DeleteResult, ObjectInfo, Removal


@dataclass(frozen=True, kw_only=True)
class InventoryContext:
    """What is fixed for one attempt at a run on an inventory."""

    inventory: Inventory
    holds: Holds
    policies: Policies
    clock: Clock

    @property
    def removes_in_batches(self) -> bool:
        """Without a lock, a checkpoint committed during a batch could reference one of its later objects."""
        return isinstance(self.holds, TokenHolds) and isinstance(self.inventory, ExclusiveInventory)


@dataclass(frozen=True, kw_only=True)
class _Revalidation:
    """A wave's evaluations, and the state of the inventory for which they are valid."""

    evaluations: Mapping[str, Evaluation]
    pending_deletions: Mapping[str, str]
    holds_token: object
    hold_set: HoldSet
    snapshot: CheckpointSnapshot
    existing_ids: KeysView[str]
    manifest_dependencies: Mapping[str, Sequence[str]]


class InventoryWave:
    """The `Wave` of an inventory. `revalidate` must be called before `delete`."""

    store_session = None

    def __init__(
        self, context: InventoryContext, units: Sequence[DeletionUnit], over_budget: Collection[str]
    ) -> None:
        self._context = context
        self._inventory = context.inventory
        self._over_budget = over_budget
        self._is_capped_by_id = {entry.key: unit.is_capped for unit in units for entry in unit.entries}
        self._removed_ids: set[str] = set()

    async def revalidate(self, pending_deletions: Mapping[str, str]) -> Mapping[str, Evaluation]:
        holds_token = await self._get_holds_token()
        hold_set = await self._copy_hold_set()
        checkpoints = list(await self._inventory.checkpoints())
        snapshot = await run_cpu_bound(lambda: CheckpointSnapshot(checkpoints), len(checkpoints))
        planned_ids = self._is_capped_by_id.keys()
        # Held ids are looked up so that `check_hold_ids` knows which of them exist.
        lookup_ids = {*planned_ids, *snapshot.by_id, *hold_set.restoring, *hold_set.evidence}
        objects = {stored.object_id: stored for stored in await self._inventory.lookup(lookup_ids)}
        evaluator = await InventoryEvaluator.create(
            objects,
            snapshot.checkpoints,
            hold_set,
            self._context.policies,
            self._context.clock(),
            pending_deletions=pending_deletions,
            over_budget=self._over_budget,
        )
        required_ids = evaluator.decision.ranking.required_ids
        manifest_dependencies = await run_cpu_bound(
            lambda: snapshot.map_manifest_dependencies(planned_ids, objects, required_ids), len(checkpoints)
        )

        def evaluate_planned() -> dict[str, Evaluation]:
            return {
                object_id: evaluator.evaluate(objects[object_id], capped=is_capped)
                for object_id, is_capped in iter_cooperatively(self._is_capped_by_id.items())
                if object_id in objects
            }

        self._revalidation = _Revalidation(
            evaluations=await run_cpu_bound(evaluate_planned, len(planned_ids) // UNITS_PER_WORK_ITEM),
            pending_deletions=pending_deletions,
            holds_token=holds_token,
            hold_set=hold_set,
            snapshot=snapshot,
            existing_ids=objects.keys(),
            manifest_dependencies=manifest_dependencies,
        )
        return self._revalidation.evaluations

    async def delete(self, entries: Sequence[ObjectInfo]) -> DeleteResult:
        # An entry that gets no other outcome is retried in the next wave.
        result = DeleteResult(outcomes={entry.key: Removal.LATE for entry in entries})
        batches = [entries] if self._context.removes_in_batches else [[entry] for entry in entries]
        for batch in batches:
            await yield_before_work(len(self._revalidation.snapshot.checkpoints))  # a batch compares them all
            try:
                result.outcomes.update(await self._remove_batch(batch))
            except Exception as error:  # from the user's code; the earlier batches must still be journaled
                result.fatal_error = StoreError(f"{type(error).__name__}: {error}")
                for entry in batch:
                    result.record_failure(entry.key, result.fatal_error)
                break
        return result

    async def _remove_batch(self, batch: Sequence[ObjectInfo]) -> Mapping[str, Removal]:
        """Remove the entries that are still eligible and unchanged, and return their outcomes."""
        if not await self._ensure_revalidated(batch):
            return {}
        removable = []
        for entry in batch:
            evaluation = self._revalidation.evaluations.get(entry.key)
            if evaluation and evaluation.verdict.eligible and evaluation.entries == (entry,):
                removable.append(evaluation.stored)
        if not removable:
            return {}
        results = await self._inventory.remove(removable)
        outcomes = {stored.object_id: Removal(results[stored.object_id]) for stored in removable}
        self._removed_ids.update(key for key, outcome in outcomes.items() if outcome is Removal.DELETED)
        return outcomes

    async def _ensure_revalidated(self, batch: Sequence[ObjectInfo]) -> bool:
        """Revalidate if the checkpoints or holds have changed. False if either changed again meanwhile."""
        if not await self._have_checkpoints_changed(batch):
            holds_token = await self._get_holds_token()
            if holds_token == self._revalidation.holds_token:
                return True
        await self.revalidate(self._revalidation.pending_deletions)
        if await self._have_checkpoints_changed(batch):
            return False
        return await self._copy_hold_set() == self._revalidation.hold_set

    async def _have_checkpoints_changed(self, batch: Sequence[ObjectInfo]) -> bool:
        """Whether a checkpoint or manifest that affects `batch` has changed since the last revalidation."""
        revalidation = self._revalidation
        manifest_ids = {
            manifest_id
            for entry in batch
            for manifest_id in revalidation.manifest_dependencies.get(entry.key, ())
            if manifest_id not in self._removed_ids
        }
        if manifest_ids:
            existing_ids = {stored.object_id for stored in await self._inventory.lookup(manifest_ids)}
            if existing_ids != revalidation.existing_ids & manifest_ids:
                return True
        checkpoints = await self._inventory.checkpoints()
        affected_ids = revalidation.snapshot.find_affected_ids(checkpoints, self._removed_ids)
        return not affected_ids.isdisjoint(entry.key for entry in batch)

    async def _get_holds_token(self) -> object:
        holds = self._context.holds
        return await holds.token() if isinstance(holds, TokenHolds) else await self._copy_hold_set()

    async def _copy_hold_set(self) -> HoldSet:
        """A copy, because a `Holds` may return the sets that it continues to mutate."""
        hold_set = await self._context.holds.current()
        return HoldSet(
            restoring=set(hold_set.restoring),
            evidence=set(hold_set.evidence),
            active_tasks=None if hold_set.active_tasks is None else set(hold_set.active_tasks),
        )
