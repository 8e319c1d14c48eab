"""The result of `Store.usage`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from asyncret.core.run_warnings import RunWarning
from asyncret.operations.reports.cost import compute_monthly_cost

IDLE_DAYS = 30
HISTORY_DAYS = 30
LIMITATIONS = (
    "optimizer state inside weight files or shards, which counts as checkpoint bytes only",
    "old versions and unfinished uploads, which are billed too",
)


@dataclass(kw_only=True)
class UsageTotals:
    """The current objects of a target, or of one prefix in it.

    Attributes:
        objects: Their number.
        bytes: Their size.
        checkpoint_bytes: The part of `bytes` that is in checkpoints, complete or not.
        optimizer_bytes: The part of `checkpoint_bytes` that is in separate optimizer files.
        idle_bytes: The part of `checkpoint_bytes` in training runs with no write for 30 days.
        unrecognised_bytes: The part of `bytes` that no layout or `files` rule recognizes.
        offline_bytes: The part of `bytes` in GLACIER or DEEP_ARCHIVE, which must be restored to be read.
        monthly_cost: The cost of `bytes` at the report's `price`.
    """

    objects: int = 0
    bytes: int = 0
    checkpoint_bytes: int = 0
    optimizer_bytes: int = 0
    idle_bytes: int = 0
    unrecognised_bytes: int = 0
    offline_bytes: int = 0
    monthly_cost: float = 0.0

    def add(self, other: "UsageTotals") -> None:
        """Add each field of `other` to this one's.

        Args:
            other: The totals of other objects.
        """
        self.objects += other.objects
        self.bytes += other.bytes
        self.checkpoint_bytes += other.checkpoint_bytes
        self.optimizer_bytes += other.optimizer_bytes
        self.idle_bytes += other.idle_bytes
        self.unrecognised_bytes += other.unrecognised_bytes
        self.offline_bytes += other.offline_bytes
        self.monthly_cost += other.monthly_cost


@dataclass(kw_only=True)
class UsageGroup(UsageTotals):
    """The totals of one prefix, without the objects of any longer prefix that has its own group.

    Attributes:
        prefix: Relative to the target, with a trailing slash. Empty for the target's own directory.
    """

    prefix: str


@dataclass(kw_only=True)
class UsageReport:
    """What a target stores, by prefix. Control directories are not counted.

    Attributes:
        target: The target's URL or path.
        at: When it was listed, in epoch seconds on the store's clock.
        depth: The maximum number of path components in a group's prefix.
        price: The price of 10^9 bytes for one month.
        totals: The sum of `groups`.
        groups: The largest first.
        bytes_by_action: What runs on the target or below it `deleted`, `stripped` and `archived` in the last
            30 days. Empty if there was no such run, or if their records cannot be read.
        typed_warnings: The warnings as codes and fields. `warnings` has their text.
    """

    target: str
    at: float
    depth: int
    price: float
    totals: UsageTotals
    groups: list[UsageGroup]
    bytes_by_action: dict[str, int] = field(default_factory=dict)
    typed_warnings: list[RunWarning] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        """The text of each of `typed_warnings`."""
        return [str(warning) for warning in self.typed_warnings]

    def as_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        return {
            "target": self.target,
            "depth": self.depth,
            "price": self.price,
            "totals": asdict(self.totals),
            "groups": [{"prefix": group.prefix, **vars(group)} for group in self.groups],
            "bytes_by_action": self.bytes_by_action,
            "monthly_saving_by_action": {
                name: compute_monthly_cost(size, self.price) for name, size in self.bytes_by_action.items()
            },
            "warnings": self.warnings,
        }


def list_labeled_groups(report: UsageReport, limit: int) -> list[tuple[str, UsageTotals]]:
    """Return the largest `limit` groups with their display names, and one entry that totals the others."""
    if len(report.groups) <= limit + 1:
        limit += 1
    rows: list[tuple[str, UsageTotals]] = [(group.prefix or "./", group) for group in report.groups[:limit]]
    if other_groups := report.groups[limit:]:
        remainder = UsageTotals()
        for group in other_groups:
            remainder.add(group)
        rows.append((f"({len(other_groups):,} more)", remainder))
    return rows
