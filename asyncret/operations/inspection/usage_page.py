"""Renders a `UsageReport` as one self-contained HTML page."""

from asyncret.operations.inspection.usage_report import (
    HISTORY_DAYS,
    IDLE_DAYS,
    LIMITATIONS,
    UsageReport,
    list_labeled_groups,
)
from asyncret.operations.reports.html import render_page
from asyncret.operations.reports.savings import ARCHIVE_NOTE, RemovedBytes, format_offline_note

MAX_PAGE_GROUPS = 500


def render_usage_page(report: UsageReport) -> str:
    return render_page(
        "usage.html",
        title="Storage usage",
        target=report.target,
        price=report.price,
        offline_note=format_offline_note(report.totals.offline_bytes),
        report=report,
        rows=list_labeled_groups(report, MAX_PAGE_GROUPS),
        idle_days=IDLE_DAYS,
        history_days=HISTORY_DAYS,
        removed=RemovedBytes(**report.bytes_by_action),
        archive_note=ARCHIVE_NOTE,
        limitations=LIMITATIONS,
    )
