"""Aggregates a plan into an `Overview`, whose size is bounded however large the bucket is.

The structs here are stored in `reports/<id>.json`, so their encoded field names must not change.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from heapq import nsmallest
from itertools import groupby
from operator import attrgetter

import msgspec

from asyncret.core.model import Reason
from asyncret.core.offload import iter_cooperatively
from asyncret.core.report import CheckpointSummary, Report, VerdictGroup
from asyncret.operations.reports.formatting import MIXED_REASON, format_size

MAX_TASKS_PER_PLAN = 1000
MAX_TASKS_PER_RUN = 100  # lower, because every scheduled run stores a report
MAX_PREFIXES = 15
MAX_STORED_GROUPS = 500
MAX_RANGES_PER_TASK = 60


class StoredGroup(msgspec.Struct, gc=False):
    """A `VerdictGroup` with its verdict rendered as text."""

    task: str
    reason: Reason
    detail: str
    objects: int = 0
    bytes: int = 0


class Usage(msgspec.Struct):
    """The kept and eligible totals of one reason, task or prefix."""

    name: str
    kept_objects: int = 0
    kept_bytes: int = 0
    eligible_objects: int = 0
    eligible_bytes: int = 0

    @property
    def objects(self) -> int:
        return self.kept_objects + self.eligible_objects

    @property
    def bytes(self) -> int:
        return self.kept_bytes + self.eligible_bytes


class CheckpointRange(msgspec.Struct):
    """Consecutive checkpoints with the same verdict. `steps` and `written` are of the first and the last."""

    reason: str
    detail: str
    checkpoints: int
    bytes: int
    steps: tuple[int | None, int | None]
    written: tuple[float, float]


class TaskTimeline(msgspec.Struct):
    """One task's checkpoints in step order."""

    task: str
    checkpoints: int
    eligible: int
    eligible_bytes: int
    ranges: list[CheckpointRange] = msgspec.field(name="stretches")


class Overview(msgspec.Struct):
    reasons: list[Usage]
    prefixes: list[Usage] = msgspec.field(name="folders")  # the largest, then one for all the others
    task_count: int = msgspec.field(name="tasks")
    timelines: list[TaskTimeline]  # of the tasks with the most eligible bytes
    groups: list[StoredGroup] | None = None  # for the report of a subtarget; None above `MAX_STORED_GROUPS`
    unrecognised: list[Usage] = []  # as `prefixes`, for the objects that are kept as `unknown_class`


AnyGroup = VerdictGroup | StoredGroup


def build_overview(report: Report) -> Overview:
    eligible_bytes_by_task: dict[str, int] = defaultdict(int)
    for checkpoint in iter_cooperatively(report.checkpoints):
        eligible_bytes_by_task[checkpoint.task or "."] += (
            checkpoint.bytes if checkpoint.verdict.eligible else checkpoint.strip_bytes
        )
    max_tasks = MAX_TASKS_PER_RUN if report.destructive else MAX_TASKS_PER_PLAN
    top_tasks = nsmallest(
        max_tasks, eligible_bytes_by_task, lambda task: (-eligible_bytes_by_task[task], task)
    )
    checkpoints_by_task = group_by_task(report.checkpoints, only_tasks=set(top_tasks))
    timelines = [_build_timeline(task, sorted(checkpoints_by_task[task])) for task in top_tasks]
    return assemble_overview(report.groups, timelines, task_count=len(eligible_bytes_by_task))


def assemble_overview(
    groups: Sequence[AnyGroup], timelines: list[TaskTimeline], *, task_count: int
) -> Overview:
    """Add the totals of `groups` to timelines that are already built."""
    usage_by_reason = sum_usage(groups, attrgetter("reason"))
    stored_groups = None
    if len(groups) <= MAX_STORED_GROUPS:
        stored_groups = [
            StoredGroup(group.task, group.reason, group.detail, group.objects, group.bytes)
            for group in groups
        ]
    return Overview(
        reasons=[usage_by_reason[reason] for reason in Reason if reason in usage_by_reason],
        prefixes=_rank_prefixes(groups),
        task_count=task_count,
        timelines=timelines,
        groups=stored_groups,
        unrecognised=_rank_prefixes([group for group in groups if group.reason is Reason.UNKNOWN_CLASS]),
    )


def group_by_task(
    checkpoints: Iterable[CheckpointSummary], only_tasks: Container[str] | None = None
) -> dict[str, list[CheckpointSummary]]:
    """The task at the target's root is named "."."""
    checkpoints_by_task = defaultdict(list)
    for checkpoint in iter_cooperatively(checkpoints):
        task = checkpoint.task or "."
        if only_tasks is None or task in only_tasks:
            checkpoints_by_task[task].append(checkpoint)
    return checkpoints_by_task


def group_consecutive(checkpoints: Iterable[CheckpointSummary]) -> list[list[CheckpointSummary]]:
    """Split a task's sorted checkpoints into ranges with the same series and verdict."""
    get_fields = attrgetter("series", "lacks_step", "verdict", "is_stripped")
    ranges = groupby(checkpoints, lambda checkpoint: (get_fields(checkpoint), checkpoint.strip_bytes > 0))
    return [list(members) for _, members in ranges]


def format_checkpoint_detail(detail: str, checkpoints: Sequence[CheckpointSummary]) -> str:
    """Append to the `detail` of one range of `group_consecutive` what is or was stripped of it."""
    note = "stripped" if checkpoints[0].is_stripped else ""
    if strip_bytes := sum_strip_bytes(checkpoints):
        note = f"{format_size(strip_bytes)} to strip"
    return "; ".join(filter(None, (detail, note)))


def sum_strip_bytes(checkpoints: Iterable[CheckpointSummary]) -> int:
    return sum(checkpoint.strip_bytes for checkpoint in checkpoints)


def count_eligible(checkpoints: Iterable[CheckpointSummary]) -> int:
    return sum(checkpoint.verdict.eligible for checkpoint in checkpoints)


def sum_eligible_bytes(checkpoints: Iterable[CheckpointSummary]) -> int:
    return sum(checkpoint.bytes for checkpoint in checkpoints if checkpoint.verdict.eligible)


def sum_usage(groups: Iterable[AnyGroup], get_name: Callable[[AnyGroup], str]) -> dict[str, Usage]:
    """Total `groups` by `get_name(group)`."""
    usage_by_name: dict[str, Usage] = {}
    eligible = Reason.ELIGIBLE  # an enum lookup is slow in this loop
    for group in iter_cooperatively(groups):
        name = get_name(group)
        usage = usage_by_name.get(name) or usage_by_name.setdefault(name, Usage(str(name)))
        if group.reason is eligible:
            usage.eligible_objects += group.objects
            usage.eligible_bytes += group.bytes
        else:
            usage.kept_objects += group.objects
            usage.kept_bytes += group.bytes
    return usage_by_name


def truncate_usage(ranked: list[Usage], limit: int) -> list[Usage]:
    """Keep the first `limit` entries, and total the rest as one entry named "(N more)"."""
    rest = ranked[limit:]
    if len(rest) <= 1:
        return ranked
    remainder = Usage(
        name=f"({len(rest):,} more)",
        kept_objects=sum(usage.kept_objects for usage in rest),
        kept_bytes=sum(usage.kept_bytes for usage in rest),
        eligible_objects=sum(usage.eligible_objects for usage in rest),
        eligible_bytes=sum(usage.eligible_bytes for usage in rest),
    )
    return [*ranked[:limit], remainder]


def _rank_prefixes(groups: Sequence[AnyGroup]) -> list[Usage]:
    usage_by_name: dict[str, Usage] = {}
    # With many tasks, the top-level prefixes (typically teams) are more informative.
    if len({group.task for group in groups}) > MAX_PREFIXES:
        usage_by_name = sum_usage(groups, lambda group: group.task.partition("/")[0] or ".")
    if len(usage_by_name) <= 1:
        usage_by_name = sum_usage(groups, lambda group: group.task or ".")
    ranked = sorted(usage_by_name.values(), key=lambda usage: (-usage.bytes, usage.name))
    return truncate_usage(ranked, MAX_PREFIXES)


def _build_timeline(task: str, checkpoints: Sequence[CheckpointSummary]) -> TaskTimeline:
    member_lists = group_consecutive(checkpoints)
    ranges = [
        _build_range(members, members[0].reason.value, format_checkpoint_detail(members[0].detail, members))
        for members in member_lists
    ]
    if len(ranges) > MAX_RANGES_PER_TASK:
        middle = slice(MAX_RANGES_PER_TASK // 2, -MAX_RANGES_PER_TASK // 2)
        merged = [checkpoint for members in member_lists[middle] for checkpoint in members]
        detail = f"{count_eligible(merged):,} of these go; plan --task lists each"
        ranges[middle] = [_build_range(merged, MIXED_REASON, detail)]
    return TaskTimeline(
        task=task,
        checkpoints=len(checkpoints),
        eligible=count_eligible(checkpoints),
        eligible_bytes=sum_eligible_bytes(checkpoints),
        ranges=ranges,
    )


def _build_range(checkpoints: Sequence[CheckpointSummary], reason: str, detail: str) -> CheckpointRange:
    return CheckpointRange(
        reason=reason,
        detail=detail,
        checkpoints=len(checkpoints),
        bytes=sum(checkpoint.bytes for checkpoint in checkpoints),
        steps=(checkpoints[0].step, checkpoints[-1].step),
        written=(checkpoints[0].written, checkpoints[-1].written),
    )
