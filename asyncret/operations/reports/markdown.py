"""Renders a report as Markdown, for a terminal, a ticket or a chat."""

import re
from collections.abc import Iterable, Sequence

from asyncret.core.quantities import format_time
from asyncret.core.sanitize import escape_control_characters
from asyncret.operations.reports.cost import DEFAULT_PRICE
from asyncret.operations.reports.formatting import (
    REASON_DESCRIPTIONS,
    format_policy_versions,
    format_report_outcome,
    format_size,
    format_title,
)
from asyncret.operations.reports.overview import Overview
from asyncret.operations.reports.savings import get_reported_bytes, get_saved_bytes, list_savings_notes
from asyncret.operations.reports.stored import StoredReport

MAX_LIST_ITEMS = 50


def render_markdown(stored: StoredReport) -> str:
    summary = stored.report
    lines = [
        f"# {format_title(summary)}",
        "",
        format_report_outcome(summary),
        "",
        f"- Target: {_format_code_span(summary['target'])}",
        f"- State: {stored.state}",
        f"- Planned: {format_time(stored.at)}",
        f"- Policies: {_format_code_span(format_policy_versions(stored.policies))}",
        f"- Guard: {summary['guard'] or 'none needed'}",
    ]
    if not (removed := get_reported_bytes(summary)).is_only_deleted:
        parts = removed.format_parts(DEFAULT_PRICE, get_saved_bytes(summary))
        lines.append(f"- Bytes, at {DEFAULT_PRICE} a GB: {', '.join(parts)}")
    lines += (f"- {note}" for note in list_savings_notes(summary))
    if stored.overview:
        lines += _render_overview(stored.overview)
    lines += _render_list("Failed", [f"{key}: {error}" for key, error in summary.get("errors", {}).items()])
    lines += _render_list("Warnings", summary["warnings"])
    return "\n".join(lines) + "\n"


def _render_overview(overview: Overview) -> list[str]:
    reason_rows = (
        (usage.name, REASON_DESCRIPTIONS.get(usage.name, ""), f"{usage.objects:,}", format_size(usage.bytes))
        for usage in overview.reasons
    )
    prefix_rows = (
        (
            _format_code_span(usage.name).replace("|", "\\|"),
            f"{usage.kept_objects:,}",
            format_size(usage.kept_bytes),
            f"{usage.eligible_objects:,}",
            format_size(usage.eligible_bytes),
        )
        for usage in overview.prefixes
    )
    return [
        *_render_table("Why", ("reason", "meaning", "objects", "size"), reason_rows),
        *_render_table(
            "Where the bytes are",
            ("training run or prefix", "kept", "size", "to delete", "size"),
            prefix_rows,
        ),
    ]


def _render_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    separators = ["---"] * len(headings)
    return ["", f"## {title}", "", *(f"| {' | '.join(row)} |" for row in (headings, separators, *rows))]


def _render_list(title: str, items: Sequence[str]) -> list[str]:
    if not items:
        return []
    lines = ["", f"## {title}", "", *(f"- {_format_code_span(item)}" for item in items[:MAX_LIST_ITEMS])]
    if len(items) > MAX_LIST_ITEMS:
        lines.append(f"- and {len(items) - MAX_LIST_ITEMS:,} more, in the JSON report")
    return lines


def _format_code_span(text: str) -> str:
    """Quote `text` so that none of it is markup or a link, with a fence longer than any inside it."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{escape_control_characters(text)}{padding}{fence}"
