"""Narrows a run's report to a prefix below the run's target."""

from collections import Counter

from msgspec.structs import replace

from asyncret.collector.report_builder import GROUP_DEPTH
from asyncret.collector.shard_journals import load_run_journals, merge_journal_reports
from asyncret.core.model import Reason
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.audit.run_archive import get_target_prefix
from asyncret.operations.reports.overview import Overview, StoredGroup, TaskTimeline, assemble_overview
from asyncret.operations.reports.stored import StoredReport
from asyncret.operations.run_index import RunRecord
from asyncret_journal.log import Journal


async def narrow_report(stored: StoredReport, run: RunRecord, journal: Journal, prefix: str) -> StoredReport:
    """Restrict `stored` to the keys below `prefix`.

    The deletes are counted from `journal`, and the kept objects from the stored overview.
    """
    run_journals = await load_run_journals(
        journal, run.run_id, run.shard_count, target=run.target, key_prefix=prefix
    )
    report = merge_journal_reports(run_journals)
    report.totals.failed = sum(
        len(part.previously_failed_keys - part.previously_settled_keys) for part in run_journals
    )
    report.target = f"{get_target_prefix(run.target)}{prefix.removesuffix('/')}"
    report.run_id = run.run_id
    report.destructive = stored.report["destructive"]
    report.abandoned = stored.state == "abandoned"
    report.errors = {
        key.removeprefix(prefix): error
        for key, error in stored.report.get("errors", {}).items()
        if key.startswith(prefix)
    }

    overview = stored.overview
    groups = _select_groups(overview, prefix) if overview else None
    if groups is None:
        report.typed_warnings.append(RunWarning(WarningCode.KEPT_COUNTS_NOT_RECORDED))
        groups = [StoredGroup("", Reason.ELIGIBLE, "", report.totals.eligible, report.totals.eligible_bytes)]
    if overview and len(overview.timelines) < overview.task_count:
        report.typed_warnings.append(RunWarning(WarningCode.TASKS_NOT_RECORDED))
    kept_counts: Counter[str] = Counter()
    for group in groups:
        if group.reason is not Reason.ELIGIBLE:
            kept_counts[group.reason.value] += group.objects
    report.retention_protected_objects = dict(kept_counts)
    report.totals.scanned = report.totals.eligible + kept_counts.total()

    # Warnings are stored only as text, so those about this prefix are found by the keys that they quote.
    stored_warnings = [warning for warning in stored.report["warnings"] if prefix in warning]
    timelines = _select_timelines(overview, prefix) if overview else []
    return replace(
        stored,
        report=report.summary() | {"warnings": stored_warnings + report.warnings},
        overview=assemble_overview(groups, timelines, task_count=len(timelines)),
    )


def _get_relative_task(task: str, prefix: str) -> str | None:
    """None if `task` is not at or below `prefix`."""
    return task[len(prefix) :] if f"{task}/".startswith(prefix) else None


def _select_groups(overview: Overview, prefix: str) -> list[StoredGroup] | None:
    """None if the groups were not stored, or if one may have keys both inside and outside `prefix`."""
    if overview.groups is None:
        return None
    checkpoint_tasks = {timeline.task for timeline in overview.timelines}
    has_all_tasks = len(checkpoint_tasks) == overview.task_count
    selected = []
    for group in overview.groups:
        relative_task = _get_relative_task(group.task, prefix)
        if relative_task is not None:
            selected.append(replace(group, task=relative_task))
        elif not group.task or prefix.startswith(f"{group.task}/"):
            # A group above `prefix` includes deeper keys if it is at the maximum depth, or is a task.
            is_at_max_depth = group.task.count("/") + 1 >= GROUP_DEPTH
            may_be_task = (group.task or ".") in checkpoint_tasks or not has_all_tasks
            if is_at_max_depth or may_be_task:
                return None
    return selected


def _select_timelines(overview: Overview, prefix: str) -> list[TaskTimeline]:
    return [
        replace(timeline, task=task or ".")
        for timeline in overview.timelines
        if (task := _get_relative_task(timeline.task, prefix)) is not None
    ]
