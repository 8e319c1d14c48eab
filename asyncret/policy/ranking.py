"""The role of each checkpoint in its task: latest, unfinished, selected by a rule, or beyond a cap."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter

from asyncret.core.details import DetailCode
from asyncret.core.model import Checkpoint, Pointer, Reason, Verdict
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.policy import verdicts
from asyncret.policy.inputs import DecisionInputs
from asyncret.policy.keep_rules import KeepRule, build_idle_rules
from asyncret.policy.model import DEFAULT_SETTLE_SECONDS, Policy
from asyncret.policy.ranked_checkpoint import RankedCheckpoint, get_write_order, select_newest
from asyncret.policy.resume_points import FallbackSelection, select_latest, select_settled
from asyncret.policy.series import Series
from asyncret.policy.stripping import iter_strip_candidates
from asyncret.policy.task_state import get_task_state
from asyncret_backends.storage_classes import INTELLIGENT_TIERING, OFFLINE_CLASSES

_get_id = attrgetter("id")


# These are cached because there is a verdict for every checkpoint, and few differ.
@lru_cache(256)
def _get_latest_verdict(code: DetailCode, argument: str = "") -> Verdict:
    return Verdict(Reason.LATEST_CHECKPOINT, code, argument)


@lru_cache(256)
def _get_rule_verdict(code: DetailCode, argument: str = "") -> Verdict:
    return Verdict(Reason.KEPT_BY_RULE, code, argument)


class CheckpointRanking:
    """Ranks the checkpoints of every task. Each mapping's key is a checkpoint id.

    Attributes:
        latest: The resume points of active tasks.
        unfinished: Checkpoints that cannot expire yet: unsettled, incomplete, unverified, or offline
            resume points.
        selected: Checkpoints that a keep rule, pointer or layout keeps after they expire.
        named_by_other_tasks: Checkpoints that a pointer of another task keeps. It applies only if nothing in
            their own task keeps them, so that `explain` can name such a reason without listing the target.
        capped: Checkpoints that expire at any age: beyond `max_checkpoints`, or partially deleted.
        required_ids: Checkpoints on which the expiry of others depends. A wave checks that they still exist.
        strip_candidates: Checkpoints that `drop_optimizer_after` applies to. See `Decision.may_strip`.
        assumed_online_ids: The `required_ids` that supersede others in a task that uses Intelligent-Tiering.
            A source looks up their tiers, and decides again if one is offline.
        ended_tasks: The ids of the tasks that are finished or idle.
    """

    def __init__(self, inputs: DecisionInputs, keep_rules: Mapping[str, Sequence[KeepRule]]) -> None:
        """`keep_rules` has the rules of each corpus."""
        self.latest: dict[str, Verdict] = {}
        self.unfinished: dict[str, Verdict] = {}
        self.selected: dict[str, Verdict] = {}
        self.named_by_other_tasks: dict[str, Verdict] = {}
        self.capped: dict[str, None] = {}  # a set with a deterministic order
        self.required_ids: set[str] = set()
        self.strip_candidates: set[str] = set()
        self.ended_tasks: set[str] = set()
        self.warnings: list[RunWarning] = []
        self._complete_ids: set[str] = set()
        self._unverified_ids: set[str] = set()
        self._offline_ids: set[str] = set()
        self._tiered_task_ids: set[str] = set()
        self._has_stripped = any(item.traits and item.traits.is_stripped for item in inputs.checkpoints)
        self._protections = inputs.protections
        self._policies = inputs.policies
        self._now = inputs.now
        self._keep_rules = keep_rules

        tasks: defaultdict[str, list[RankedCheckpoint]] = defaultdict(list)
        without_manifest = []
        for checkpoint in inputs.iter_yielding(inputs.checkpoints):
            if stored := inputs.objects.get(checkpoint.checkpoint_id):
                tasks[checkpoint.task_id].append(RankedCheckpoint.create(checkpoint, stored))
                if checkpoint.storage_classes:
                    self._add_storage_classes(checkpoint)
            else:
                without_manifest.append(checkpoint)
        for task_id, checkpoints in inputs.iter_yielding(tasks.items()):
            self._rank_task(task_id, checkpoints)
        for pointer in inputs.protections.pointers:
            self._apply_pointer(pointer, tasks.get(pointer.task_id, ()))
        self._keep_highest_without_manifest(without_manifest, tasks)
        self.assumed_online_ids: set[str] = set()
        for task_id in self._tiered_task_ids:
            checkpoint_ids = {checkpoint.id for checkpoint in tasks[task_id]}
            if len(checkpoint_ids) > 1:
                self.assumed_online_ids |= (checkpoint_ids & self.required_ids) - self._offline_ids

    def _add_storage_classes(self, checkpoint: Checkpoint) -> None:
        if checkpoint.has_storage_class(OFFLINE_CLASSES):
            self._offline_ids.add(checkpoint.checkpoint_id)
        elif checkpoint.has_storage_class((INTELLIGENT_TIERING,)):
            self._tiered_task_ids.add(checkpoint.task_id)

    def _rank_task(self, task_id: str, checkpoints: Sequence[RankedCheckpoint]) -> None:
        last_write = self._protections.last_writes.get(task_id, 0)
        groups_by_corpus: dict[str, dict[tuple[str, bool], list[RankedCheckpoint]]] = {}
        for checkpoint in checkpoints:
            stored = checkpoint.stored
            if stored.created_at > last_write:
                last_write = stored.created_at
            groups = groups_by_corpus.setdefault(stored.corpus, {})
            groups.setdefault((checkpoint.series, checkpoint.traits.is_alias), []).append(checkpoint)
        for corpus, groups in groups_by_corpus.items():
            policy = self._policies.get(corpus)
            is_active = self._is_active(task_id, last_write, policy)
            if not is_active:
                self.ended_tasks.add(task_id)
            elif self._can_end(task_id, policy):
                # Without its newest manifest, the task's last write would be earlier, and it would end early.
                last = max(checkpoints, key=get_write_order)
                if last.written_at == last_write and last.is_native:
                    self.selected[last.id] = _get_rule_verdict(DetailCode.LAST_WRITE_OF_TASK)
            self._rank_series(task_id, corpus, list(groups.values()), is_active=is_active)

    def _is_active(self, task_id: str, last_write: float, policy: Policy | None) -> bool:
        if self._protections.active_tasks is not None:
            return task_id in self._protections.active_tasks
        finished_at = self._protections.finished_tasks.get(task_id)
        return get_task_state(last_write, finished_at, policy, self._now) == "active"

    def _can_end(self, task_id: str, policy: Policy | None) -> bool:
        """Whether the time of the task's last write decides its state."""
        if self._protections.active_tasks is not None:
            return False
        return bool(policy and policy.idle_after) or task_id in self._protections.finished_tasks

    def _rank_series(
        self, task_id: str, corpus: str, groups: Sequence[Sequence[RankedCheckpoint]], *, is_active: bool
    ) -> None:
        """Rank the checkpoints of one task and corpus. Each of `groups` is one series."""
        policy = self._policies.get(corpus)
        rules = self._keep_rules.get(corpus, ())
        settle_cutoff = self._now - (policy.settle if policy else DEFAULT_SETTLE_SECONDS)
        max_checkpoints = policy.max_checkpoints if policy else None
        if policy and policy.idle_keep_last and not is_active:
            max_checkpoints = policy.idle_keep_last
            rules = build_idle_rules(policy, rules) if corpus in self._keep_rules else ()
        all_series = []
        matched_rules: set[KeepRule] = set()
        has_incomplete = False
        for group in groups:
            all_series.append(series := Series(group, self._now))
            has_incomplete |= bool(series.incomplete)
            self._keep_unconditionally(group, series, settle_cutoff)
            if is_active:
                self._keep_latest(series, settle_cutoff)
            if policy:
                self._apply_cap(series, max_checkpoints)
            if policy and policy.drop_optimizer_after:
                candidates = iter_strip_candidates(series, self._now - policy.drop_optimizer_after)
                self.strip_candidates.update(checkpoint.id for checkpoint in candidates)
            if rules:
                matched_rules |= self._apply_keep_rules(series, rules)
        if is_active or matched_rules or any(not rule.is_optional for rule in rules):
            for series in all_series:
                self._keep_fallbacks(series, settle_cutoff, is_active=is_active)
        if is_active and self._has_stripped:
            for group in groups:
                self._keep_unstripped_resume_points(group, settle_cutoff)
        for rule in rules:
            if rule.required_metric and rule not in matched_rules:
                self._keep_all_for_missing_metric(task_id, groups, rule.required_metric)
        if is_active and has_incomplete:
            self._warn_of_stalled_saves(task_id, all_series)

    def _keep_unconditionally(
        self, group: Sequence[RankedCheckpoint], series: Series, settle_cutoff: float
    ) -> None:
        """Record what is kept under any policy, whether or not the task is active."""
        self._complete_ids.update(map(_get_id, series.complete))
        self._unverified_ids.update(map(_get_id, series.unverified))
        for checkpoint in group:
            if not checkpoint.is_native and not checkpoint.is_settled(settle_cutoff):
                self.unfinished[checkpoint.id] = verdicts.UNSETTLED
            if keep_reason := checkpoint.traits.keep_reason:
                self.selected[checkpoint.id] = _get_rule_verdict(DetailCode.KEPT_BY_LAYOUT, keep_reason)
        for checkpoint_id in series.additions.baseline_ids:
            self.selected[checkpoint_id] = _get_rule_verdict(DetailCode.ADDITIONS_BASELINE)
        for checkpoint_id in series.additions.kinds_by_id:
            self.selected[checkpoint_id] = verdicts.HAS_ADDITIONS
        if group[0].traits.is_alias:
            for pool in series.pools:
                for checkpoint in select_newest(pool, 1):
                    self.selected[checkpoint.id] = _get_rule_verdict(DetailCode.NEWEST_ALIAS)

    def _keep_latest(self, series: Series, settle_cutoff: float) -> None:
        for index, pool in enumerate(series.pools):
            for checkpoint, code in select_latest(pool, settle_cutoff):
                self._keep_for_resume(checkpoint, code, is_first_pool=index == 0)
        for checkpoint in series.find_unsuperseded_incomplete():
            self.unfinished.setdefault(checkpoint.id, verdicts.INCOMPLETE)

    def _keep_unstripped_resume_points(self, group: Sequence[RankedCheckpoint], settle_cutoff: float) -> None:
        """A stripped checkpoint ranks as it did, but cannot be resumed from, so rank the others again."""
        unstripped = [checkpoint for checkpoint in group if not checkpoint.traits.is_stripped]
        if 0 < len(unstripped) < len(group):
            series = Series(unstripped, self._now)
            self._keep_latest(series, settle_cutoff)
            self._keep_fallbacks(series, settle_cutoff, is_active=True)

    def _keep_for_resume(
        self, checkpoint: RankedCheckpoint, code: DetailCode, *, is_first_pool: bool
    ) -> None:
        """Keep a resume point. Only those with the strongest evidence in their series count as latest."""
        if checkpoint.id in self.latest and checkpoint.id in self._complete_ids:
            return  # usually, one checkpoint is every kind of resume point
        if checkpoint.is_offline:
            self.unfinished.setdefault(checkpoint.id, verdicts.OFFLINE)
        elif checkpoint.traits.is_stripped:
            self.selected.setdefault(checkpoint.id, _get_rule_verdict(code or DetailCode.WRITTEN_LAST))
        elif is_first_pool or checkpoint.id in self._complete_ids:
            self.latest.setdefault(checkpoint.id, _get_latest_verdict(code))
        else:
            self.unfinished.setdefault(checkpoint.id, verdicts.UNVERIFIED)
        self.required_ids.add(checkpoint.id)

    def _apply_cap(self, series: Series, max_checkpoints: int | None) -> None:
        if max_checkpoints:
            within_cap_ids = {
                checkpoint.id for pool in series.pools for checkpoint in select_newest(pool, max_checkpoints)
            }
            self.required_ids |= within_cap_ids
            candidates = [*series.complete, *series.unverified]
            if series.incomplete:
                # A framework's failed saves do not count towards the cap, but must not accumulate under it.
                recent_ids = {newest.id for newest in select_newest(series.checkpoints, max_checkpoints)}
                candidates += (
                    checkpoint
                    for checkpoint in series.incomplete
                    if not checkpoint.is_native and checkpoint.id not in recent_ids
                )
            for checkpoint in candidates:
                if checkpoint.id not in within_cap_ids:
                    self.capped[checkpoint.id] = None
        for checkpoint in series.checkpoints:
            if checkpoint.traits.is_partially_deleted:
                self.capped[checkpoint.id] = None

    def _apply_keep_rules(self, series: Series, rules: Sequence[KeepRule]) -> set[KeepRule]:
        """Keep what `rules` select, and return those that selected a checkpoint."""
        matched_rules = set()
        for pool in series.pools or [series.incomplete]:
            for rule in rules:
                for checkpoint in rule.select(pool):
                    matched_rules.add(rule)
                    self.selected.setdefault(checkpoint.id, _get_rule_verdict(rule.code))
                    if rule.is_relative:
                        self.required_ids.add(checkpoint.id)
        return matched_rules

    def _keep_fallbacks(self, series: Series, settle_cutoff: float, *, is_active: bool) -> None:
        """For a task that is active or has a keep rule, and so must never lose all its checkpoints."""
        for checkpoint in () if is_active else series.find_unsuperseded_incomplete():
            if checkpoint.traits.may_be_export:
                self.selected.setdefault(checkpoint.id, _get_rule_verdict(DetailCode.POSSIBLE_FINAL_MODEL))
        pools = series.pools
        if not pools and series.incomplete and not is_active:
            pools = [series.incomplete]
        for index, pool in enumerate(pools):
            if is_active and len(pool) == 1:
                continue  # it is already kept as the latest
            fallbacks = FallbackSelection(pool, self._is_kept)
            self.required_ids.update(map(_get_id, fallbacks.required))
            if not is_active and not pool[-1].is_native:
                fallbacks.selected += select_settled(pool, settle_cutoff)
            for checkpoint, code in fallbacks.selected:
                if is_active:
                    self._keep_for_resume(checkpoint, code, is_first_pool=index == 0)
                else:
                    self.selected.setdefault(checkpoint.id, _get_rule_verdict(code))
                    self.required_ids.add(checkpoint.id)

    def _is_kept(self, checkpoint: RankedCheckpoint) -> bool:
        has_role = any(checkpoint.id in role for role in (self.latest, self.unfinished, self.selected))
        return has_role or not self._is_expired(checkpoint)

    def _is_expired(self, checkpoint: RankedCheckpoint) -> bool:
        expires_at = self._policies.expires_at(checkpoint.stored)
        return checkpoint.id in self.capped or (expires_at is not None and expires_at <= self._now)

    def _keep_all_for_missing_metric(
        self, task_id: str, groups: Iterable[Sequence[RankedCheckpoint]], metric: str
    ) -> None:
        for group in groups:
            for checkpoint in group:
                self.selected.setdefault(checkpoint.id, _get_rule_verdict(DetailCode.METRIC_MISSING))
        self.warnings.append(
            RunWarning(WarningCode.KEEP_BEST_METRIC_MISSING, task=task_id or ".", metric=metric)
        )

    def _warn_of_stalled_saves(self, task_id: str, all_series: Iterable[Series]) -> None:
        stalled = [
            checkpoint
            for series in all_series
            for checkpoint in series.incomplete
            if self.unfinished.get(checkpoint.id) == verdicts.INCOMPLETE and self._is_expired(checkpoint)
        ]
        if stalled:
            self.warnings.append(
                RunWarning(
                    WarningCode.STALLED_SAVES,
                    task=task_id or ".",
                    count=len(stalled),
                    noun="save" if len(stalled) == 1 else "saves",
                    size=sum(checkpoint.stored.size for checkpoint in stalled),
                )
            )

    def _apply_pointer(self, pointer: Pointer, task_checkpoints: Iterable[RankedCheckpoint]) -> None:
        if pointer.kind == "broken":
            for checkpoint in task_checkpoints:
                self.selected[checkpoint.id] = _get_rule_verdict(DetailCode.UNREADABLE_POINTER, pointer.key)
                self.strip_candidates.discard(checkpoint.id)
            return
        is_active = pointer.task_id not in self.ended_tasks
        if pointer.kind == "listed" and not is_active:
            return
        if is_active and pointer.kind != "kept":
            self.strip_candidates.difference_update(pointer.checkpoint_ids)
        code = DetailCode.NAMED_BY_POINTER
        is_resume_pointer = is_active and pointer.kind == "resume"
        own_ids = {checkpoint.id for checkpoint in task_checkpoints}
        for checkpoint_id in pointer.checkpoint_ids:
            is_usable = checkpoint_id in self._complete_ids or checkpoint_id in self._unverified_ids
            if is_resume_pointer and checkpoint_id in self._offline_ids:
                role, verdict = self.unfinished, verdicts.OFFLINE
            elif is_resume_pointer and is_usable:
                role, verdict = self.latest, _get_latest_verdict(code, pointer.key)
            else:
                role, verdict = self.selected, _get_rule_verdict(code, pointer.key)
            (role if checkpoint_id in own_ids else self.named_by_other_tasks).setdefault(
                checkpoint_id, verdict
            )

    def _keep_highest_without_manifest(
        self, checkpoints: Iterable[Checkpoint], tasks: Mapping[str, list[RankedCheckpoint]]
    ) -> None:
        """A checkpoint whose manifest is missing supersedes no other, but may still be the resume point."""
        active_tasks = self._protections.active_tasks or ()
        highest_steps = {
            task_id: max(
                (other.step for other in ranked if other.id in self._complete_ids), default=-math.inf
            )
            for task_id, ranked in tasks.items()
            if task_id in active_tasks
        }
        for checkpoint in sorted(checkpoints, key=lambda checkpoint: -checkpoint.sequence):
            task_id = checkpoint.task_id
            is_highest = checkpoint.sequence >= highest_steps.get(task_id, -math.inf)
            if checkpoint.complete and task_id in active_tasks and is_highest:
                highest_steps[task_id] = checkpoint.sequence
                self.latest[checkpoint.checkpoint_id] = _get_latest_verdict(DetailCode.NONE)
