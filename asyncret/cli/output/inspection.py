"""Prints the results of `usage` and `plan --compare`."""

from collections import defaultdict

from asyncret.cli.logs import print_first_warnings, print_stderr
from asyncret.cli.output.console import print_json, print_lines, print_table
from asyncret.core.keys import get_parent_prefix
from asyncret.core.quantities import format_count
from asyncret.operations.inspection.comparison_report import Comparison, ExclusiveDeletion, ExclusiveDeletions
from asyncret.operations.inspection.usage_report import (
    HISTORY_DAYS,
    IDLE_DAYS,
    LIMITATIONS,
    UsageReport,
    UsageTotals,
    list_labeled_groups,
)
from asyncret.operations.reports.cost import compute_monthly_cost, format_cost
from asyncret.operations.reports.formatting import REASON_DESCRIPTIONS, format_size
from asyncret.operations.reports.savings import ARCHIVE_NOTE, RemovedBytes, format_offline_note

MAX_PRINTED_GROUPS = 30
MAX_PRINTED_DELETIONS = 40


def print_usage(report: UsageReport, *, as_json: bool) -> None:
    print_first_warnings(report.typed_warnings)
    if as_json:
        print_json(report.as_json())
        return
    totals = report.totals
    if not totals.objects:
        print_lines([f"{report.target} has no objects."])
        return
    rows = [*list_labeled_groups(report, MAX_PRINTED_GROUPS), ("total", totals)]
    print_table(
        ("prefix", "size", "cost/month", "checkpoints", "optimizer", "idle", "unrecognised"),
        [(name, *_format_usage_cells(group)) for name, group in rows],
        right_aligned=range(1, 7),
    )

    def format_share(byte_count: int) -> str:
        cost = compute_monthly_cost(byte_count, report.price)
        return f"{format_size(byte_count)}, {format_cost(cost)} a month"

    print_lines(
        [
            "",
            f"{totals.objects:,} objects: {format_share(totals.bytes)} at {report.price:g} a GB (--price).",
            f"Checkpoints of runs with no write for {IDLE_DAYS} days: {format_share(totals.idle_bytes)}.",
            f"Optimizer files: {format_share(totals.optimizer_bytes)}.",
            *([format_offline_note(totals.offline_bytes)] if totals.offline_bytes else []),
            f"A listing does not show {LIMITATIONS[0]}, nor {LIMITATIONS[1]}.",
        ],
        wrap_indent=0,
    )
    removed = RemovedBytes(**report.bytes_by_action)
    if parts := removed.format_parts(report.price):
        notes = [ARCHIVE_NOTE] if removed.archived else []
        print_lines([f"Runs of the last {HISTORY_DAYS} days: {', '.join(parts)}.", *notes], wrap_indent=0)
    if len(report.groups) == 1 and report.groups[0].prefix.count("/") == report.depth:
        print_stderr(f"everything is under one prefix; --depth {report.depth + 1} shows the next level")


def _format_usage_cells(group: UsageTotals) -> list[str]:
    parts = (group.checkpoint_bytes, group.optimizer_bytes, group.idle_bytes, group.unrecognised_bytes)
    return [
        format_size(group.bytes),
        format_cost(group.monthly_cost),
        *(format_size(byte_count) if byte_count else "-" for byte_count in parts),
    ]


def print_comparison(
    comparison: Comparison, current_name: str, other_name: str, *, as_json: bool, list_all: bool
) -> None:
    print_first_warnings(comparison.typed_warnings)
    if as_json:
        print_json(comparison.as_json())
        return
    shared = _format_objects(comparison.shared_objects, comparison.shared_bytes)
    if not (comparison.only_current.items or comparison.only_other.items):
        print_lines([f"Both configurations would delete the same: {shared}."])
        return
    _print_deletions(comparison.only_current, current_name, list_all=list_all)
    _print_deletions(comparison.only_other, other_name, list_all=list_all)
    print_lines([f"Both would delete {shared}."])


def _print_deletions(deletions: ExclusiveDeletions, name: str, *, list_all: bool) -> None:
    if not deletions.items:
        print_lines([f"Nothing would be deleted only by {name}.", ""])
        return
    for is_strip, verb in (False, "delete"), (True, "strip"):
        if items := [item for item in deletions.items if item.is_strip == is_strip]:
            size = _format_objects(sum(item.objects for item in items), sum(item.bytes for item in items))
            note = " of optimizer files, and keep the weights" if is_strip else ""
            print_lines([f"Only {name} would {verb} {size}{note}:"])
            _print_deletion_table(items, list_all=list_all)


def _print_deletion_table(items: list[ExclusiveDeletion], *, list_all: bool) -> None:
    groups = [[item] for item in items]
    if not list_all and len(groups) > MAX_PRINTED_DELETIONS:
        groups = _group_by_directory(items)
    printed_groups = groups if list_all else groups[:MAX_PRINTED_DELETIONS]
    print_table(
        ("checkpoint or key", "objects", "size", "why the other keeps it"),
        map(_format_deletion_row, printed_groups),
        right_aligned=(1, 2),
    )
    if len(printed_groups) < len(groups):
        print_lines([f"and {len(groups) - len(printed_groups):,} more directories"])
    if len(printed_groups) < len(items):
        print_lines(["--all lists each checkpoint and key."])
    print()


def _group_by_directory(items: list[ExclusiveDeletion]) -> list[list[ExclusiveDeletion]]:
    """Return the largest directory first."""
    groups = defaultdict(list)
    for item in items:
        groups[get_parent_prefix(item.key)].append(item)
    return sorted(groups.values(), key=lambda group: -sum(item.bytes for item in group))


def _format_deletion_row(items: list[ExclusiveDeletion]) -> tuple[str, ...]:
    first = items[0]
    noun = "keys" if first.task is None else "checkpoints"
    reasons = sorted(set(filter(None, map(_format_kept_reason, items))))
    return (
        first.key if len(items) == 1 else f"{get_parent_prefix(first.key) or './'} ({len(items):,} {noun})",
        f"{sum(item.objects for item in items):,}",
        format_size(sum(item.bytes for item in items)),
        "; ".join(reasons),
    )


def _format_kept_reason(item: ExclusiveDeletion) -> str:
    if item.kept_reason is None:
        return ""
    if item.is_strip:
        return "it does not strip these files"
    return REASON_DESCRIPTIONS[item.kept_reason] + (", but stripped" if item.is_stripped_by_other else "")


def _format_objects(object_count: int, byte_count: int) -> str:
    return f"{format_count(object_count, 'object')}, {format_size(byte_count)}"
