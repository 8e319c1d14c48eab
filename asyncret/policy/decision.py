"""The decision function: from objects, checkpoints, protections and policies to a verdict on each object."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from asyncret.core.keys import KeySet
from asyncret.core.model import DATA_CLASSES, Checkpoint, Reason, StoredObject, Verdict
from asyncret.policy import verdicts
from asyncret.policy.expiry import ExpiryFunction, PolicyExpiry
from asyncret.policy.inputs import DecisionInputs, YieldPoint, never_yield
from asyncret.policy.keep_if import evaluate_keep_if
from asyncret.policy.keep_rules import build_keep_rules
from asyncret.policy.model import Policies
from asyncret.policy.protected_keys import ProtectedKeys
from asyncret.policy.protections import Protections
from asyncret.policy.ranking import CheckpointRanking
from asyncret.policy.references import KeptReferences
from asyncret.policy.size_limit import SizeLimit

# A global is faster to read than an enum member or a property.
_NO_POLICY = Reason.NO_POLICY
_ELIGIBLE = Reason.ELIGIBLE


def decide(
    objects: Mapping[str, StoredObject],
    checkpoints: Sequence[Checkpoint],
    protections: Protections,
    policies: Policies,
    now: float,
    *,
    expiry: ExpiryFunction | None = None,
    yield_point: YieldPoint = never_yield,
) -> "Decision":
    """Rank the checkpoints, and return a `Decision` that can give the verdict on any object.

    Args:
        objects: Objects by id. The checkpoints' own suffice, so that the others can be streamed through
            `Decision.get_verdict` afterwards. Only `max_bytes` needs all of them.
        checkpoints: Every checkpoint of the tasks to decide.
        protections: The holds, pins, pointers and task states in force.
        policies: The policy of each corpus.
        now: The time of the decision, in epoch seconds.
        expiry: Replaces the max ages and caps of `policies`, for objects that expire by other rules.
        yield_point: Called throughout long loops, so that a worker thread can let an event loop run.
    """
    inputs = DecisionInputs(
        objects=objects,
        checkpoints=checkpoints,
        protections=protections,
        policies=policies,
        now=now,
        yield_point=yield_point,
    )
    ranking = CheckpointRanking(inputs, {policy.corpus: build_keep_rules(policy) for policy in policies})
    over_budget = _find_over_budget(inputs) if protections.over_budget is None else protections.over_budget
    return Decision(inputs, ranking, over_budget, expiry)


def _find_over_budget(inputs: DecisionInputs) -> set[str]:
    """The ids of the checkpoints that `max_bytes` expires."""
    max_bytes_by_corpus = {policy.corpus: policy.max_bytes for policy in inputs.policies if policy.max_bytes}
    if not max_bytes_by_corpus:
        return set()
    # Keep rules and holds are left out. Otherwise the bytes that they keep would expire other checkpoints.
    unheld_inputs = replace(inputs, protections=inputs.protections.without_holds())
    baseline = Decision(unheld_inputs, CheckpointRanking(unheld_inputs, keep_rules={}), over_budget=())
    size_limit = SizeLimit(unheld_inputs, baseline.get_verdict)
    return {
        checkpoint_id
        for corpus, max_bytes in max_bytes_by_corpus.items()
        for checkpoint_id in size_limit.find_over_budget(corpus, max_bytes)
    }


class Decision:
    """The result of `decide`.

    Attributes:
        now: The time of the decision.
        ranking: The role of each checkpoint in its task.
        over_budget: The ids of the checkpoints that `max_bytes` expires.
    """

    def __init__(
        self,
        inputs: DecisionInputs,
        ranking: CheckpointRanking,
        over_budget: Collection[str],
        expiry: ExpiryFunction | None = None,
    ) -> None:
        self.now = inputs.now
        self.ranking = ranking
        self.over_budget = over_budget
        self._inputs = inputs
        self._get_expiry = expiry or PolicyExpiry(inputs, [*ranking.capped, *over_budget]).get_expiry

        protections = inputs.protections
        self._restoring = self._extend_to_checkpoints(protections.restoring, with_references=True)
        self._referenced_by_latest = self._collect_references(ranking.latest)
        self._evidence = _unite([*map(self._extend_to_checkpoints, protections.evidence_sets)])
        self._foreign = self._extend_to_checkpoints(protections.foreign)
        self._is_archived = protections.is_archived
        self._pinned = self._extend_to_checkpoints(protections.pinned)
        self._linked = self._extend_to_checkpoints(protections.linked)
        self._outer_references = self._extend_to_checkpoints(protections.outer_references)
        self._references = KeptReferences()
        self._references.trace(inputs, self._is_kept)

    def get_verdict(self, stored: StoredObject, *, capped: bool = False) -> Verdict:
        """The verdict on `stored`.

        Set `capped` if a cap expired a checkpoint that referenced it, and which may have been deleted since.
        """
        expiry = self._get_expiry(stored)
        if capped and expiry.reason is Reason.NOT_EXPIRED:
            expiry = verdicts.CAPPED
        return self.apply_protections(stored, expiry)

    def get_checkpoint_verdict(self, stored: StoredObject, keys: Iterable[str]) -> Verdict:
        """The verdict on a framework's checkpoint, which a manifest keeps by referencing one of `keys`."""
        verdict = self.get_verdict(stored)
        referenced_ids = self._references.object_ids
        if verdict.eligible and referenced_ids and any(key in referenced_ids for key in keys):
            return verdicts.REFERENCED
        return verdict

    def is_verdict_task_local(self, stored: StoredObject) -> bool:
        """Whether no reference from another task could change the verdict on the checkpoint `stored`.

        Such a reference only ever keeps more, and `apply_protections` tests it after the task's own reasons.
        """
        object_id = stored.object_id
        verdict = self.get_verdict(stored)
        return not (
            verdict.reason in (Reason.ELIGIBLE, Reason.REFERENCED)
            or verdict == verdicts.SPLIT_PART
            or object_id in self.ranking.named_by_other_tasks
            or object_id in self.ranking.strip_candidates
        )

    def may_strip(self, stored: StoredObject, keys: Iterable[str], *, is_loaded_with_best: bool) -> bool:
        """Whether a framework's checkpoint of `keys` may lose its optimizer files, if it is kept.

        Its age or a keep rule hides the later protections in a verdict, so each is tested here.
        `is_loaded_with_best` is as in `StripSelection`.
        """
        object_id = stored.object_id
        if object_id not in self.ranking.strip_candidates:
            return False
        verdict = self.apply_protections(stored, verdicts.EXPIRED)
        if not (verdict.eligible or verdict.reason is Reason.KEPT_BY_RULE):
            return False
        checkpoint = self._inputs.checkpoints_by_id[object_id]
        referenced_ids = self._references.object_ids
        return not (
            (stored.keep_if and evaluate_keep_if(stored, checkpoint, self.now))
            or any(object_id in ids for ids in (self._pinned, self._linked, self._outer_references))
            or (referenced_ids and any(key in referenced_ids for key in (object_id, *keys)))
            or (is_loaded_with_best and object_id in self._best_ids_of_active_tasks)
        )

    @cached_property
    def _best_ids_of_active_tasks(self) -> set[str]:
        return {
            referenced_id
            for checkpoint in self._inputs.checkpoints
            if checkpoint.traits and checkpoint.task_id not in self.ranking.ended_tasks
            for referenced_id in checkpoint.traits.referenced_ids
        }

    def apply_protections(self, stored: StoredObject, expiry: Verdict) -> Verdict:
        """The first protection of `stored`, or else `expiry`, which says whether it has expired.

        The order of these tests is the specification: it is the order of `Reason`, except for the pointers
        of other tasks. `is_verdict_task_local` depends on it.
        """
        object_id = stored.object_id
        ranking = self.ranking
        if object_id in self._restoring:
            return self._name_protection(object_id, verdicts.RESTORE_HOLD)
        if object_id in ranking.latest:
            return ranking.latest[object_id]
        if object_id in self._referenced_by_latest:
            return verdicts.REFERENCED_BY_LATEST
        if object_id in self._evidence:
            return self._name_protection(object_id, verdicts.EVIDENCE_HOLD)
        if self._is_archived and self._is_archived(object_id):
            return verdicts.IN_ARCHIVE
        if object_id in self._foreign:
            return verdicts.NESTED_CONTROL_DIRECTORY
        if stored.data_class not in DATA_CLASSES:
            return verdicts.UNKNOWN_CLASS
        if stored.spares_checkpoints and self._inputs.protections.recognised.covers(object_id):
            return verdicts.RECOGNISED_CHECKPOINT_FILE
        if expiry.reason is _NO_POLICY:
            return expiry

        if stored.retention != "retain-until-expiry":
            return verdicts.RETAIN_UNTIL_DELETED
        if object_id in ranking.unfinished:
            return ranking.unfinished[object_id]
        if expiry.reason is not _ELIGIBLE:
            return expiry
        if stored.changed_at and self._is_unsettled_copy(stored):
            return verdicts.UNSETTLED

        if object_id in ranking.selected:
            return ranking.selected[object_id]
        if stored.keep_if:
            checkpoint = self._inputs.checkpoints_by_id.get(object_id)
            if verdict := evaluate_keep_if(stored, checkpoint, self.now):
                return verdict
        references = self._references
        if object_id in references.best_ids:
            return verdicts.BEST_OF_KEPT_CHECKPOINT
        if object_id in ranking.named_by_other_tasks:
            return ranking.named_by_other_tasks[object_id]
        if object_id in references.split_part_ids:
            return verdicts.SPLIT_PART
        if object_id in references.object_ids:
            return verdicts.REFERENCED
        if object_id in self._pinned:
            return verdicts.PINNED
        if object_id in self._linked:
            return verdicts.LINK_TARGET
        if object_id in self._outer_references:
            return verdicts.OUTER_REFERENCE
        return expiry

    def _name_protection(self, object_id: str, verdict: Verdict) -> Verdict:
        """`verdict` with the hold, keep file or list entry that causes it, if that is known."""
        protections = self._inputs.protections
        key_sets: Sequence[ProtectedKeys] = (protections.restore_holds,)
        if verdict.reason is Reason.EVIDENCE_HOLD:
            key_sets = protections.evidence_holds, protections.keep_files, *protections.listed
        checkpoint = self._inputs.checkpoints_by_id.get(object_id)
        paths = checkpoint.paths if checkpoint else ()
        return next(filter(None, (keys.find_verdict(object_id, paths) for keys in key_sets)), verdict)

    def _is_unsettled_copy(self, stored: StoredObject) -> bool:
        """A copy that preserves times arrives expired, perhaps before the manifest that references it."""
        if stored.data_class != "native_resume" or stored.spares_checkpoints:
            return False
        policy = self._inputs.policies.get(stored.corpus)
        return policy is not None and self.now - stored.changed_at < policy.settle

    def _is_kept(self, stored: StoredObject) -> bool:
        """In a wave, a checkpoint that the run does not plan to delete is kept, even if it has expired."""
        pending_deletions = self._inputs.protections.pending_deletions
        if pending_deletions is not None and pending_deletions.get(stored.object_id) != stored.etag:
            return True
        return not self.get_verdict(stored).eligible

    def _extend_to_checkpoints(self, keys: KeySet, *, with_references: bool = False) -> Container[str]:
        """The ids that `keys` protect. A checkpoint is kept whole, so a key in it protects all of it."""
        if not keys:
            return ()
        checkpoint_ids = {
            checkpoint_id
            for checkpoint_id, checkpoint in self._inputs.iter_yielding(
                self._inputs.checkpoints_by_id.items()
            )
            if keys.covers(checkpoint_id) or any(map(keys.overlaps, checkpoint.paths))
        }
        referenced_ids = self._collect_references(checkpoint_ids) if with_references else set()
        return _ProtectedIds(keys, checkpoint_ids | referenced_ids)

    def _collect_references(self, checkpoint_ids: Iterable[str]) -> set[str]:
        """The ids that the manifests of these checkpoints reference directly."""
        object_ids: set[str] = set()
        for checkpoint_id in self._inputs.iter_yielding(checkpoint_ids):
            if checkpoint := self._inputs.checkpoints_by_id.get(checkpoint_id):
                object_ids.update(checkpoint.objects)
        return object_ids


class _ProtectedIds:
    """The union of the ids that `keys` cover and `other_ids`."""

    def __init__(self, keys: KeySet, other_ids: set[str]) -> None:
        self._keys = keys
        self._other_ids = other_ids

    def __contains__(self, object_id: Any) -> bool:
        return object_id in self._other_ids or self._keys.covers(object_id)


class _Union:
    def __init__(self, containers: Sequence[Container[str]]) -> None:
        self._containers = containers

    def __contains__(self, object_id: Any) -> bool:
        return any(object_id in container for container in self._containers)


def _unite(containers: Sequence[Container[str]]) -> Container[str]:
    """The union of `containers`. It is tested for every object, so the usual cases are not wrapped."""
    if len(containers) > 1:
        return _Union(containers)
    return containers[0] if containers else ()
