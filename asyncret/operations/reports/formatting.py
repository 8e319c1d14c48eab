"""Text fragments that the console, the audit log and the Markdown and HTML reports share.

A `summary` parameter is the result of `Report.summary()`, which is also what is stored.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.filesize import decimal

MAX_LISTED_KEYS = 3
MIXED_REASON = "mixed"  # of a range of checkpoints with different verdicts
REASON_DESCRIPTIONS = {
    "active_restore": "being restored",
    "latest_checkpoint": "needed to resume its task",
    "evidence_hold": "held as evidence",
    "unknown_class": "not recognised",
    "no_policy": "no policy covers it",
    "not_expired": "not expired",
    "kept_by_rule": "kept by a rule",
    "referenced": "referenced by a kept object",
    "eligible": "expired, and nothing keeps it",
    MIXED_REASON: "partly kept, partly eligible",
}


def format_size(byte_count: int) -> str:
    """Decimal units, as storage is billed: "1.5 GB"."""
    return decimal(byte_count)


def format_range(first: object, last: object, separator: str) -> str:
    return str(first) if first == last else f"{first}{separator}{last}"


def format_first_keys(keys: Sequence[str]) -> str:
    text = ", ".join(keys[:MAX_LISTED_KEYS])
    return text + (f" and {len(keys) - MAX_LISTED_KEYS:,} more" if len(keys) > MAX_LISTED_KEYS else "")


def format_nonzero_counts(counts_by_label: Mapping[str, int]) -> list[str]:
    return [f"{count:,} {label}" for label, count in counts_by_label.items() if count]


def format_deletes(object_count: int, byte_count: int) -> str:
    return f"{object_count:,} deleted ({format_size(byte_count)})"


def format_title(summary: Mapping[str, Any]) -> str:
    return f"Run {summary['run_id']}" if summary["run_id"] else "Retention plan"


def format_policy_versions(versions_by_corpus: Mapping[str, str]) -> str:
    return (
        ", ".join(f"{corpus} version {version}" for corpus, version in versions_by_corpus.items()) or "none"
    )


def format_plan_totals(summary: Mapping[str, Any]) -> str:
    totals = summary["totals"]
    size = format_size(totals["eligible_bytes"])
    return f"{totals['eligible']:,} of {totals['scanned']:,} objects would be deleted, {size}"


def format_pending(summary: Mapping[str, Any]) -> str:
    """A sentence on what waits for its grace period, or "" if nothing does."""
    dates = summary.get("pending_dates")
    if not dates:
        return ""
    totals = summary["totals"]
    noun = "object is" if totals["pending"] == 1 else "objects are"
    due_dates = min(dates) if len(dates) == 1 else f"between {min(dates)} and {max(dates)}"
    return f"{totals['pending']:,} {noun} pending, {format_size(totals['pending_bytes'])}, due {due_dates}."


def format_freed_bytes(summary: Mapping[str, Any]) -> list[str]:
    """The bytes freed, followed by the bytes that remain as noncurrent versions, if any."""
    parts = [f"{format_size(summary['totals']['freed_bytes'])} freed"]
    if hidden_bytes := summary.get("hidden_bytes"):
        parts.append(f"{format_size(hidden_bytes)} hidden as old versions")
    return parts


def format_undeleted_counts(summary: Mapping[str, Any]) -> list[str]:
    """The planned objects that were skipped, absent or failed, omitting zero counts."""
    return format_nonzero_counts({name: summary["totals"][name] for name in ("skipped", "absent", "failed")})


def format_report_outcome(summary: Mapping[str, Any]) -> str:
    if not summary["destructive"]:
        return f"{format_plan_totals(summary)}. Nothing was deleted. {format_pending(summary)}".rstrip()
    totals = summary["totals"]
    parts = [
        f"{totals['deleted']:,} deleted",
        *format_freed_bytes(summary),
        *format_undeleted_counts(summary),
    ]
    planned = f"{totals['eligible']:,} of {totals['scanned']:,} objects were planned for deletion"
    return f"{planned}: {', '.join(parts)}. {format_pending(summary)}".rstrip()
