"""Prints a run's report, and the explanation of one key."""

from collections import Counter
from collections.abc import Container
from dataclasses import asdict

from asyncret.cli.logs import print_first_failures, print_first_warnings
from asyncret.cli.output.console import Styled, print_json, print_lines, print_table
from asyncret.collector.explanation import Explanation
from asyncret.core.details import DetailCode
from asyncret.core.model import Reason, Verdict
from asyncret.core.quantities import format_duration
from asyncret.core.report import Report
from asyncret.core.rule_corpus import is_rule_corpus
from asyncret.core.run_warnings import RunWarning
from asyncret.operations.reports.cost import resolve_price
from asyncret.operations.reports.formatting import (
    format_freed_bytes,
    format_nonzero_counts,
    format_pending,
    format_plan_totals,
    format_size,
)
from asyncret.operations.reports.overview import Usage, sum_usage, truncate_usage
from asyncret.operations.reports.savings import (
    format_saving,
    get_reported_bytes,
    get_saved_bytes,
    list_savings_notes,
)

MAX_PREFIX_ROWS = 15
# These details name a pointer file or a date, so they would add one row for every task or run.
GENERIC_DETAILS = {
    DetailCode.GRACE_PERIOD: "pending, in its grace period",
    DetailCode.NAMED_BY_POINTER: "named by a pointer",
    DetailCode.UNREADABLE_POINTER: "unreadable pointer",
}


def print_report(
    report: Report, *, as_json: bool, printed_warnings: Container[RunWarning] = (), has_tables: bool = True
) -> None:
    """Print `report`, without the warnings in `printed_warnings`."""
    if as_json:
        print_json(report.as_json())
    else:
        if has_tables:
            print_prefix_table(report)
            print_reason_table(report)
        print_results_by_key(report)
        print_savings(report)
    print_warnings_and_failures(report, printed_warnings)
    if not as_json:
        print_totals(report)


def print_warnings_and_failures(report: Report, printed_warnings: Container[RunWarning] = ()) -> None:
    warnings = [warning for warning in report.typed_warnings if warning not in printed_warnings]
    print_first_warnings(warnings, overflow_hint="; --json has them all")
    print_first_failures(report.errors)


def print_explanation(explanation: Explanation, *, as_json: bool) -> None:
    if as_json:
        print_json(asdict(explanation))
        return
    detail = f" ({explanation.detail})" if explanation.detail else ""
    lines = [f"{explanation.key}: {explanation.reason}{detail}"]
    if explanation.checkpoint:
        step = "" if explanation.step is None else f"step {explanation.step} "
        lines.append(
            f"Checkpoint {explanation.checkpoint}, {step}of training run {explanation.task or '.'}, "
            f"{explanation.objects:,} objects."
        )
    attributes = [format_size(explanation.bytes), f"{format_duration(explanation.age_seconds)} old"]
    if explanation.data_class:
        if not is_rule_corpus(explanation.corpus):
            attributes += [f"class {explanation.data_class}", f"corpus {explanation.corpus}"]
        attributes.append(f"policy version {explanation.policy_version or 'none'}")
    print_lines([*lines, ", ".join(attributes) + ".", explanation.outlook], wrap_indent=2)


def print_results_by_key(report: Report) -> None:
    """Print each key's outcome, or else its decision. Prints nothing without `details`."""
    deleted = dict.fromkeys(report.deleted or (), "deleted")
    skipped = {key: f"skipped: {reason}" for key, reason in (report.skipped or {}).items()}
    if results := (report.decisions or {}) | deleted | skipped:
        print_table(("object", "result"), sorted(results.items()))
        print()


def print_prefix_table(report: Report) -> None:
    """Print the totals of each top-level prefix, those with the most bytes to delete first."""
    if not report.groups:
        return
    usages = sum_usage(report.groups, lambda group: _format_top_level_prefix(group.task)).values()
    ranked = sorted(usages, key=lambda usage: (-usage.eligible_bytes, -usage.kept_bytes, usage.name))
    rows = [_format_usage_row(usage) for usage in truncate_usage(ranked, MAX_PREFIX_ROWS)]
    if len(rows) > 1:
        rows.append(_format_usage_row(sum_usage(report.groups, lambda group: "total")["total"], "bold"))
    is_only_deleted = not (report.totals.eligible_strip_bytes or report.totals.eligible_archive_bytes)
    headings = ("prefix", "size", "keep", "objects", "delete" if is_only_deleted else "remove", "objects")
    print_table(headings, rows, right_aligned=range(1, len(headings)))
    print()


def print_savings(report: Report, price: float | None = None) -> None:
    """Print the deleted, stripped and archived bytes, unless all are deleted and `price` is None."""
    summary = report.summary()
    removed = get_reported_bytes(summary)
    if price is not None or not removed.is_only_deleted:
        price = resolve_price(price)
        rows = (
            (name, format_size(byte_count), format_saving(name, saved_bytes, price))
            for name, byte_count, saved_bytes in zip(
                removed._fields, removed, get_saved_bytes(summary), strict=True
            )
        )
        print_table(("bytes", "size", f"saving/month at {price:g} a GB"), rows, right_aligned=(1, 2))
        print()
    if notes := list_savings_notes(summary):
        print_lines([*notes, ""], wrap_indent=0)


def format_action(reason: Reason, *, is_strip: bool = False) -> Styled:
    if is_strip:
        return Styled("strip", "yellow")
    return Styled("delete", "red") if reason is Reason.ELIGIBLE else Styled("keep", "green")


def _format_top_level_prefix(path: str) -> str:
    return f"{path.partition('/')[0]}/" if path else "."


def _format_usage_row(usage: Usage, style: str = "") -> list[Styled]:
    delete_style = f"{style} red" if usage.eligible_objects else style or "dim"
    return [
        Styled(usage.name, style),
        Styled(format_size(usage.bytes), style),
        Styled(format_size(usage.kept_bytes), style),
        Styled(f"{usage.kept_objects:,}", style),
        Styled(format_size(usage.eligible_bytes), delete_style),
        Styled(f"{usage.eligible_objects:,}", delete_style),
    ]


def print_reason_table(report: Report) -> None:
    if not report.groups:
        return
    object_counts: Counter[tuple[Reason, str]] = Counter()
    byte_counts: Counter[tuple[Reason, str]] = Counter()
    for group in report.groups:
        row_key = (group.reason, _format_generic_detail(group.verdict))
        object_counts[row_key] += group.objects
        byte_counts[row_key] += group.bytes
    reason_order = list(Reason)
    row_keys = sorted(object_counts, key=lambda row_key: (reason_order.index(row_key[0]), row_key[1]))
    rows = (
        (
            format_action(reason, is_strip=detail == DetailCode.OPTIMIZER_STATE),
            reason,
            f"{object_counts[reason, detail]:,}",
            format_size(byte_counts[reason, detail]),
            detail,
        )
        for reason, detail in row_keys
    )
    print_table(("action", "reason", "objects", "size", "detail"), rows, right_aligned=(2, 3))
    print()


def print_totals(report: Report) -> None:
    if pending := format_pending(report.summary()):
        print_lines([pending], wrap_indent=0)
    print_lines([Styled(_format_totals(report), "bold")], wrap_indent=0)


def _format_generic_detail(verdict: Verdict) -> str:
    if verdict.noncurrent_kind:
        return verdict.detail
    return GENERIC_DETAILS.get(verdict.code, verdict.detail)


def _format_totals(report: Report) -> str:
    totals = report.totals
    summary = report.summary()
    if not (report.destructive or report.already_finished):
        return f"{format_plan_totals(summary)}."
    first_size, *other_sizes = format_freed_bytes(summary)
    other_counts = {
        "of them old versions or markers": report.purged_versions,
        "of them uploads": report.aborted_uploads,
        "of them stripped": totals.stripped,
        "of them archived": totals.archived,
        **{f"of them by {action}": count for action, count in report.action_counts.items()},
        "skipped": totals.skipped,
        "absent": totals.absent,
        "failed": totals.failed,
        "still to do": report.pending - totals.failed,
    }
    parts = [
        f"{totals.deleted:,} of {totals.scanned:,} objects deleted, {first_size}",
        *other_sizes,
        *format_nonzero_counts(other_counts),
    ]
    label = "already_finished: " if report.already_finished else ""
    guard = f" Guard: {report.guard}." if report.guard else ""
    return f"{label}{'; '.join(parts)}.{guard}"
