"""Prints a plan: the totals by prefix, the checkpoints of each task, and the totals by reason."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import chain

from asyncret.cli.output.console import Cell, Styled, print_json, print_lines, print_table
from asyncret.cli.output.report import (
    format_action,
    print_prefix_table,
    print_reason_table,
    print_results_by_key,
    print_savings,
    print_totals,
    print_warnings_and_failures,
)
from asyncret.core.details import DetailCode
from asyncret.core.model import Reason
from asyncret.core.quantities import HOUR, format_duration, format_time
from asyncret.core.report import CheckpointSummary, Report
from asyncret.operations.discovery.tasks import resolve_task_id
from asyncret.operations.reports.formatting import format_range, format_size
from asyncret.operations.reports.overview import (
    count_eligible,
    format_checkpoint_detail,
    group_by_task,
    group_consecutive,
    sum_eligible_bytes,
    sum_strip_bytes,
    sum_usage,
    truncate_usage,
)
from asyncret.policy.model import Policies

MAX_TASKS = 5
MAX_ROWS_PER_TASK = 10
MAX_UNRECOGNIZED_ROWS = 8
CHECKPOINT_HEADINGS = ("checkpoint", "step", "age", "size", "action", "reason")
SETTLE_DETAILS = (DetailCode.UNSETTLED, DetailCode.NEWEST_SETTLED)

CheckpointsByTask = Mapping[str, Sequence[CheckpointSummary]]


def print_plan(
    report: Report,
    policies: Policies | None,
    *,
    as_json: bool,
    task_names: Sequence[str] = (),
    list_all: bool = False,
    price: float | None = None,
) -> None:
    """Print `report`. `task_names` selects tasks; it and `list_all` give every checkpoint its own row."""
    tasks = group_by_task(report.checkpoints)
    if task_names:
        task_ids = [resolve_task_id(name, list(tasks)) for name in task_names]
        tasks = {task_id: tasks[task_id] for task_id in task_ids}
        list_all = True
    if as_json:
        document = report.as_json()
        if list_all:
            document["checkpoints"] = list(_iter_checkpoints_as_json(tasks, report.at))
        print_json(document)
        print_warnings_and_failures(report)
    else:
        print_plan_tables(report, policies, tasks, list_all=list_all, price=price)
        print_results_by_key(report)
        print_warnings_and_failures(report)
        print_totals(report)


def print_plan_tables(
    report: Report,
    policies: Policies | None,
    tasks: CheckpointsByTask,
    *,
    list_all: bool = False,
    price: float | None = None,
) -> None:
    """Print the tables of `report`, with the checkpoints of `tasks`."""
    print_prefix_table(report)
    _print_tasks(tasks, report.at, list_all=list_all)
    _print_unrecognized_prefixes(report)
    print_reason_table(report)
    print_savings(report, price)
    _print_settle_notice(report, policies)


def _iter_checkpoints_as_json(tasks: CheckpointsByTask, now: float) -> Iterator[dict[str, object]]:
    for task in sorted(tasks):
        for checkpoint in sorted(tasks[task]):
            yield {
                "task": task,
                "checkpoint": checkpoint.id,
                "step": checkpoint.step,
                "age_seconds": now - checkpoint.written,
                "bytes": checkpoint.bytes,
                "reason": checkpoint.reason,
                "detail": checkpoint.detail,
                "stripped": checkpoint.is_stripped,
                "strip_bytes": checkpoint.strip_bytes,
            }


def _print_tasks(tasks: CheckpointsByTask, now: float, *, list_all: bool) -> None:
    listed = sorted(tasks)
    if not list_all and len(tasks) > MAX_TASKS:
        affected = [task for task in listed if count_eligible(tasks[task]) or sum_strip_bytes(tasks[task])]
        listed = nlargest(
            MAX_TASKS,
            affected,
            key=lambda task: sum_eligible_bytes(tasks[task]) + sum_strip_bytes(tasks[task]),
        )
    is_condensed = False
    for task in listed:
        checkpoints = sorted(tasks[task])
        if list_all or len(checkpoints) <= MAX_ROWS_PER_TASK:
            rows = [_format_row(task, [checkpoint], now) for checkpoint in checkpoints]
        else:
            rows = _format_condensed_rows(task, checkpoints, now)
            is_condensed = True
        _print_title(f"Training run {task}", checkpoints)
        print_table(CHECKPOINT_HEADINGS, rows, right_aligned=(1, 2, 3))
        print()
    unlisted = [tasks[task] for task in tasks.keys() - listed]
    if unlisted:
        noun = "training run" if len(unlisted) == 1 else "training runs"
        _print_title(f"{len(unlisted):,} {'more ' if listed else ''}{noun}", list(chain(*unlisted)))
    if unlisted or is_condensed:
        hint = "To list every checkpoint, use `plan --task NAME` or `plan --all`."
        print_lines([Styled(hint, "dim"), ""], wrap_indent=0)


def _print_title(subject: str, checkpoints: Sequence[CheckpointSummary]) -> None:
    outcome = f"keep all {len(checkpoints):,} checkpoints" if len(checkpoints) > 1 else "keep 1 checkpoint"
    if eligible_count := count_eligible(checkpoints):
        size = format_size(sum_eligible_bytes(checkpoints))
        outcome = f"delete {eligible_count:,} of {len(checkpoints):,} checkpoints, {size}"
    if strip_count := sum(checkpoint.strip_bytes > 0 for checkpoint in checkpoints):
        outcome += f"; strip {strip_count:,}, {format_size(sum_strip_bytes(checkpoints))}"
    print_lines([Styled(f"{subject}: {outcome}", "bold cyan")], wrap_indent=2)


def _format_condensed_rows(
    task: str, checkpoints: Sequence[CheckpointSummary], now: float
) -> list[Sequence[Cell]]:
    """One row for each range with the same verdict. If that is still too many, the middle is omitted."""
    ranges = group_consecutive(checkpoints)
    rows = [_format_row(task, members, now) for members in ranges]
    middle = slice(MAX_ROWS_PER_TASK // 2, -MAX_ROWS_PER_TASK // 2)
    if len(ranges[middle]) > 1:
        omitted_count = sum(map(len, ranges[middle]))
        rows[middle] = [[f"({omitted_count:,} more)"] + [""] * (len(CHECKPOINT_HEADINGS) - 1)]
    return rows


def _format_row(task: str, checkpoints: Sequence[CheckpointSummary], now: float) -> Sequence[Cell]:
    """The cells for one checkpoint, or for consecutive checkpoints with the same verdict."""
    first = checkpoints[0]
    last = checkpoints[-1]
    name = f"({len(checkpoints):,} checkpoints)"
    if first is last:
        name = first.id.removeprefix(f"{task}/").removesuffix("/")
    verdict = first.verdict._replace(argument=first.verdict.argument.removeprefix(f"{task}/"))
    detail = format_checkpoint_detail(verdict.detail, checkpoints)
    return (
        name,
        "-" if first.lacks_step else format_range(first.step, last.step, ".."),
        format_range(format_duration(now - first.written), format_duration(now - last.written), ".."),
        format_size(sum(checkpoint.bytes for checkpoint in checkpoints)),
        format_action(verdict.reason, is_strip=first.strip_bytes > 0),
        f"{verdict.reason}: {detail}" if detail else verdict.reason,
    )


def _print_unrecognized_prefixes(report: Report) -> None:
    groups = [group for group in report.groups if group.reason is Reason.UNKNOWN_CLASS]
    if not groups:
        return
    usages = sum_usage(groups, lambda group: group.task or ".").values()
    ranked = truncate_usage(sorted(usages, key=lambda usage: -usage.bytes), MAX_UNRECOGNIZED_ROWS)
    rows = ((usage.name, f"{usage.kept_objects:,}", format_size(usage.bytes)) for usage in ranked)
    print_table(("not recognised, so kept", "objects", "size"), rows, right_aligned=(1, 2))
    print()


def _print_settle_notice(report: Report, policies: Policies | None) -> None:
    """Print how many bytes are kept only for the settle period, and when that ends."""
    deferred = [checkpoint for checkpoint in report.checkpoints if checkpoint.verdict.code in SETTLE_DETAILS]
    if not (deferred and policies):
        return

    def get_settle_time(checkpoint: CheckpointSummary) -> float:
        policy = policies.get(checkpoint.corpus)
        return max(checkpoint.written, checkpoint.changed) + (policy.settle if policy else HOUR)

    tasks = {checkpoint.task for checkpoint in deferred}
    ends_at = max(
        get_settle_time(checkpoint) for checkpoint in report.checkpoints if checkpoint.task in tasks
    )
    notice = (
        f"{format_size(sum(checkpoint.bytes for checkpoint in deferred))} is kept until recent checkpoints "
        f"have settled, at {format_time(ends_at)} (in {format_duration(ends_at - report.at)})."
    )
    print_lines([notice, ""], wrap_indent=0)
