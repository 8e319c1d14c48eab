"""Builds the plan's part of a report from evaluations."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import attrgetter

from asyncret.collector.actions.base import ActionContext
from asyncret.collector.actions.registry import select_action
from asyncret.collector.grace.pending import GraceListBuilder
from asyncret.collector.model import Evaluation, is_stripped
from asyncret.collector.planned_savings import PlannedSavings
from asyncret.collector.storage_class_totals import StorageClassTotals
from asyncret.core.details import PROTECTION_CODES
from asyncret.core.model import Checkpoint, Reason, Verdict
from asyncret.core.offload import iter_cooperatively, sort_cooperatively
from asyncret.core.report import CheckpointSummary, Report, VerdictGroup
from asyncret.core.steps import get_step
from asyncret.policy import verdicts

GROUP_DEPTH = 2  # objects outside any task are grouped by this many leading segments of their keys


class ReportBuilder:
    """Aggregates evaluations by task and verdict. It keeps nothing for each object unless `details`."""

    def __init__(self, context: ActionContext, *, details: bool) -> None:
        self._context = context
        self._has_archive = any(policy.archive_to for policy in context.policies)
        self._savings = PlannedSavings()
        self._grace_lists = GraceListBuilder()
        self._storage_classes = StorageClassTotals(context.now)
        self._inseparable_bytes = 0
        self._groups: defaultdict[Verdict, dict[str, VerdictGroup]] = defaultdict(dict)  # then by task
        self._checkpoints: list[CheckpointSummary] = []
        self._noncurrent_count = 0
        self._decisions: dict[str, str] | None = {} if details else None

    def add_evaluations(self, evaluations: Iterable[Evaluation]) -> None:
        for evaluation in evaluations:
            stored = evaluation.stored
            verdict = evaluation.verdict
            if checkpoint := evaluation.checkpoint:
                task = checkpoint.task_id
                self._checkpoints.append(_summarize_checkpoint(checkpoint, evaluation))
                self._inseparable_bytes += evaluation.strip.inseparable_bytes
                if checkpoint.storage_classes or checkpoint.traits is None:
                    self._storage_classes.add_evaluation(evaluation)
            else:
                task = "/".join(stored.object_id.split("/", GROUP_DEPTH)[:-1])
                if evaluation.noncurrent_kind:
                    self._noncurrent_count += evaluation.object_count
                for entry in evaluation.entries:
                    if entry.storage_class:
                        self._storage_classes.add_evaluation(evaluation)
                        break
            if verdict.code in PROTECTION_CODES:
                verdict = Verdict(verdict.reason, noncurrent_kind=verdict.noncurrent_kind)
            groups = self._groups[verdict]
            group = groups.get(task)
            if group is None:
                group = groups[task] = VerdictGroup(task, verdict)
            group.objects += evaluation.object_count
            group.bytes += stored.size
            if self._decisions is not None:
                self._decisions.update((entry.key, verdict.reason.value) for entry in evaluation.entries)
            if evaluation.grace:
                self._grace_lists.add_evaluation(evaluation, evaluation.grace)
            if checkpoint and evaluation.strip.entries:
                self._move_optimizer_files(evaluation, group)
            elif self._has_archive and verdict.eligible:
                self._add_savings(evaluation, stored.size)

    def _move_optimizer_files(self, evaluation: Evaluation, kept_group: VerdictGroup) -> None:
        """Count the `strip` entries of a kept checkpoint as eligible, in place of its own verdict."""
        entries = evaluation.strip.entries
        size = evaluation.strip.size
        verdict = verdicts.OPTIMIZER_STATE
        group = self._groups[verdict].setdefault(kept_group.task, VerdictGroup(kept_group.task, verdict))
        kept_group.objects -= len(entries)
        kept_group.bytes -= size
        group.objects += len(entries)
        group.bytes += size
        self._add_savings(evaluation, size)
        if self._decisions is not None:
            self._decisions.update((entry.key, verdict.reason.value) for entry in entries)

    def _add_savings(self, evaluation: Evaluation, byte_count: int) -> None:
        if selection := select_action(evaluation, self._context):
            action, _ = selection
            self._savings.add_unit(action, action.get_parameters(evaluation, self._context), byte_count)

    def fill_report(self, report: Report) -> None:
        """Set the fields of `report` that describe the scan."""
        groups = [group for verdict in sorted(self._groups) for group in self._groups[verdict].values()]
        report.groups = sort_cooperatively(groups, attrgetter("task"))
        report.checkpoints = self._checkpoints
        report.leftovers = self._noncurrent_count
        report.decisions = self._decisions

        object_counts: Counter[Reason] = Counter()
        eligible_bytes = 0
        for group in iter_cooperatively(report.groups):
            object_counts[group.reason] += group.objects
            if group.verdict.eligible:
                eligible_bytes += group.bytes
        report.totals.scanned = object_counts.total()
        report.totals.eligible = object_counts.pop(Reason.ELIGIBLE, 0)
        report.totals.eligible_bytes = eligible_bytes
        report.totals.inseparable_bytes = self._inseparable_bytes
        self._savings.fill_totals(report.totals)
        if self._context.policies.has_grace:
            self._grace_lists.fill_report(report)
        self._storage_classes.fill_totals(report.totals)
        report.retention_protected_objects = {
            reason.value: object_counts[reason] for reason in Reason if object_counts[reason]
        }


def _summarize_checkpoint(checkpoint: Checkpoint, evaluation: Evaluation) -> CheckpointSummary:
    stored = evaluation.stored
    step = get_step(checkpoint)
    return CheckpointSummary(
        series=checkpoint.series,
        lacks_step=step is None,
        step=step,
        written=stored.created_at,
        id=stored.object_id,
        task=checkpoint.task_id,
        corpus=stored.corpus,
        bytes=stored.size,
        metrics=checkpoint.metrics,
        verdict=evaluation.verdict,
        changed=stored.changed_at,
        strip_bytes=evaluation.strip.size if evaluation.strip.entries else 0,
        is_stripped=is_stripped(evaluation),
    )
