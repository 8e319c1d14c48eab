"""Evaluates an inventory's objects, for a plan and for a wave alike."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from asyncret.collector.model import Evaluation
from asyncret.core.keys import KeySet
from asyncret.core.model import Checkpoint, StoredObject
from asyncret.core.offload import KEYS_PER_WORK_ITEM, run_cpu_bound, yield_to_event_loop
from asyncret.policy.decision import Decision, decide
from asyncret.policy.model import Policies
from asyncret.policy.protections import Protections
from asyncret.sources.inventory.near_matches import check_hold_ids
from asyncret.sources.inventory.protocols import HoldSet
from asyncret_backends.types import ObjectInfo


@dataclass(frozen=True)
class InventoryEvaluator:
    """A decision on one state of an inventory."""

    decision: Decision
    checkpoints_by_id: Mapping[str, Checkpoint]

    @classmethod
    async def create(
        cls,
        objects: Mapping[str, StoredObject],
        checkpoints: Sequence[Checkpoint],
        hold_set: HoldSet,
        policies: Policies,
        now: float,
        *,
        pending_deletions: Mapping[str, str] | None = None,
        over_budget: Collection[str] | None = None,
    ) -> "InventoryEvaluator":
        """Check the held ids and decide. The keyword arguments are for a wave, as in `Protections`."""
        await run_cpu_bound(
            lambda: check_hold_ids(objects, checkpoints, hold_set),
            len(checkpoints) + len(objects) // KEYS_PER_WORK_ITEM,
        )
        protections = Protections(
            restoring=KeySet(hold_set.restoring, exact=True),
            evidence=KeySet(hold_set.evidence, exact=True),
            active_tasks=None if hold_set.active_tasks is None else frozenset(hold_set.active_tasks),
            pending_deletions=pending_deletions,
            over_budget=over_budget,
        )
        decision = await run_cpu_bound(
            lambda: decide(objects, checkpoints, protections, policies, now, yield_point=yield_to_event_loop),
            len(checkpoints),
        )
        return cls(decision, {checkpoint.checkpoint_id: checkpoint for checkpoint in checkpoints})

    def evaluate(self, stored: StoredObject, *, capped: bool = False) -> Evaluation:
        """The evaluation of one object. `capped` is as in `Decision.get_verdict`."""
        return Evaluation(
            stored=stored,
            verdict=self.decision.get_verdict(stored, capped=capped),
            entries=(ObjectInfo(stored.object_id, stored.etag, stored.size, stored.created_at),),
            checkpoint=self.checkpoints_by_id.get(stored.object_id),
        )
