"""The bytes that a plan or a run deletes, strips and archives, kept apart."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from asyncret.core.quantities import format_count
from asyncret.operations.reports.cost import compute_monthly_cost, format_cost
from asyncret.operations.reports.formatting import format_size

ARCHIVE_NOTE = "Archived bytes are moved, not freed, so subtract the archive's own cost from their saving."


class RemovedBytes(NamedTuple):
    """No byte is in two fields. Optimizer files that are archived count as archived."""

    deleted: int = 0
    stripped: int = 0
    archived: int = 0

    @property
    def is_only_deleted(self) -> bool:
        return not (self.stripped or self.archived)

    def format_parts(self, price: float | None = None, saved: "RemovedBytes | None" = None) -> list[str]:
        """Describe each field that is not zero and, given `price`, the saving of its `saved` bytes."""
        saved_bytes = (saved or self)._asdict()
        return [
            f"{format_size(byte_count)} {name}"
            + ("" if price is None else f" (saves {format_saving(name, saved_bytes[name], price)} a month)")
            for name, byte_count in self._asdict().items()
            if byte_count
        ]


def format_saving(field_name: str, byte_count: int, price: float) -> str:
    """The archive's price is unknown, so the saving of `archived` is an upper bound."""
    cost = format_cost(compute_monthly_cost(byte_count, price))
    return f"up to {cost}" if field_name == "archived" and byte_count else cost


# A `summary` is the result of `Report.summary()`. One that an earlier release stored lacks the newer totals.


def get_planned_bytes(summary: Mapping[str, Any]) -> RemovedBytes:
    totals = summary["totals"]
    stripped = totals.get("eligible_strip_bytes", 0)
    archived = totals.get("eligible_archive_bytes", 0)
    return RemovedBytes(totals["eligible_bytes"] - stripped - archived, stripped, archived)


def get_removed_bytes(summary: Mapping[str, Any]) -> RemovedBytes:
    """What the run has removed so far, including the bytes that remain as noncurrent versions."""
    totals = summary["totals"]
    stripped = totals.get("stripped_bytes", 0)
    archived = totals.get("archived_bytes", 0)
    # A file with another hard link is neither freed nor hidden.
    deleted = max(totals["freed_bytes"] + summary.get("hidden_bytes", 0) - stripped - archived, 0)
    return RemovedBytes(deleted, stripped, archived)


def get_reported_bytes(summary: Mapping[str, Any]) -> RemovedBytes:
    """What a run has removed, or what a plan or a dry run would."""
    has_executed = summary["destructive"] or summary["totals"]["deleted"]
    return get_removed_bytes(summary) if has_executed else get_planned_bytes(summary)


def get_saved_bytes(summary: Mapping[str, Any]) -> RemovedBytes:
    """`get_reported_bytes` without `early_deletion_bytes`, which are subtracted in field order."""
    billed_bytes = summary["totals"].get("early_deletion_bytes", 0)
    saved_bytes = []
    for byte_count in get_reported_bytes(summary):
        saved_bytes.append(max(byte_count - billed_bytes, 0))
        billed_bytes = max(billed_bytes - byte_count, 0)
    return RemovedBytes(*saved_bytes)


def format_offline_note(byte_count: int) -> str:
    return (
        f"{format_size(byte_count)} is offline, in the archive storage classes GLACIER and DEEP_ARCHIVE, "
        "and must be restored before it can be read. Costs use one price for every class."
    )


def sum_removed_bytes(summaries: Iterable[Mapping[str, Any]]) -> RemovedBytes:
    return RemovedBytes(*map(sum, zip(*map(get_removed_bytes, summaries), strict=True)))


def list_savings_notes(summary: Mapping[str, Any]) -> list[str]:
    """Return the sentences that qualify `get_reported_bytes`."""
    totals = summary["totals"]
    notes = []
    if checkpoint_count := totals.get("stripped_checkpoints"):
        subject = format_count(checkpoint_count, "checkpoint")
        verb = "lost" if summary["destructive"] else "would lose"
        notes.append(f"{subject} {verb} only optimizer state: the weights stay, but training cannot resume.")
    if inseparable_bytes := totals.get("inseparable_bytes"):
        notes.append(
            f"{format_size(inseparable_bytes)} of old checkpoints stay whole, because optimizer state "
            "cannot be separated from their weights."
        )
    if offline_bytes := totals.get("offline_bytes"):
        notes.append(format_offline_note(offline_bytes))
    if early_deletion_bytes := totals.get("early_deletion_bytes"):
        notes.append(
            f"{format_size(early_deletion_bytes)} of the plan is younger than its storage class's "
            "minimum billed duration. It is billed until that ends, so the saving leaves it out."
        )
    if get_reported_bytes(summary).archived:
        notes.append(ARCHIVE_NOTE)
    return notes
