"""Totals the runs and holds of a period, from their records alone."""

from collections import Counter
from dataclasses import asdict, dataclass, fields
from typing import Any

from asyncret.core.quantities import Duration, parse_count_argument
from asyncret.core.run_warnings import RunWarning
from asyncret.operations.audit.formatting import convert_run_to_json
from asyncret.operations.audit.run_archive import RunArchive
from asyncret.operations.context import TargetContext
from asyncret.operations.reports.cost import DEFAULT_PRICE, compute_monthly_cost
from asyncret.operations.reports.savings import sum_removed_bytes
from asyncret.operations.run_index import RunRecord

SUMMED_TOTALS = ("deleted", "skipped", "absent", "failed", "freed_bytes")


@dataclass(frozen=True, kw_only=True)
class NamedDataTotals:
    """The stored named data of a target, in all its corpora.

    Attributes:
        items: The number of items.
        versions: The number of their versions.
        bytes: The size of their content. Content that the versions of an item share counts once.
    """

    items: int
    versions: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The totals of runs, holds and named data. The field names are those of `summary --json`.

    Attributes:
        runs_by_state: How many runs are `finished`, `unfinished`, `abandoned` or a `dry run`.
        totals: The runs' sums of `deleted`, `skipped`, `absent`, `failed`, `freed_bytes` and `hidden_bytes`.
        bytes_by_action: The removed bytes, by how they were removed.
        monthly_saving_by_action: Their cost at the default price, before the cost of an archive.
        stripped_checkpoints: Kept checkpoints that lost their optimizer files.
        not_counted_yet: For each run that is in progress or was killed, the most deletes that `totals` lacks.
        holds: How many holds were `placed`, `renewed` and `released`.
        retention_protected_objects: The objects that the target's own latest plan kept, by reason.
        runs: The newest runs, newest first.
        runs_left_out: How many older runs are counted but not listed.
        named_data: What is stored now, whatever the period. None if it cannot be listed.
        typed_warnings: The records that could not be read, as codes and fields.
    """

    runs_by_state: dict[str, int]
    totals: dict[str, int]
    bytes_by_action: dict[str, int]
    monthly_saving_by_action: dict[str, float]
    stripped_checkpoints: int
    not_counted_yet: dict[str, int]
    holds: dict[str, int]
    retention_protected_objects: dict[str, int]
    runs: list[RunRecord]
    runs_left_out: int
    named_data: NamedDataTotals | None = None
    typed_warnings: list[RunWarning]

    @property
    def warnings(self) -> list[str]:
        """The text of each of `typed_warnings`."""
        return [str(warning) for warning in self.typed_warnings]

    def as_json(self, *, endpoint_url: str | None = None) -> dict[str, Any]:
        """Return the document that `--json` prints.

        Args:
            endpoint_url: The `--endpoint-url` of the commands that resume unfinished runs.
        """
        document = {field.name: getattr(self, field.name) for field in fields(self)}
        del document["typed_warnings"]
        return document | {
            "runs": [convert_run_to_json(run, endpoint_url) for run in self.runs],
            "named_data": asdict(self.named_data) if self.named_data else None,
            "truncated": bool(self.runs_left_out),
            "warnings": self.warnings,
        }


async def summarize_period(context: TargetContext, *, since: Duration | None, limit: int | None) -> Summary:
    """Total the runs and holds. See `Store.summary`, which adds the named data."""
    if limit is not None:
        parse_count_argument("limit", limit, minimum=0)
    archive = await RunArchive.open(context)
    start_time = archive.get_start_time(since)
    all_runs, _ = await archive.list_runs(since=start_time)
    runs = [run for run in all_runs if not run.is_log_retention]
    listed_runs = runs[:limit]
    totals = {name: sum(run.report["totals"][name] for run in runs) for name in SUMMED_TOTALS}
    totals["hidden_bytes"] = sum(run.report.get("hidden_bytes", 0) for run in runs)
    removed_bytes = sum_removed_bytes([run.report for run in runs])._asdict()
    executed_runs = (run for run in runs if run.state != "dry run")
    # A `delete` scans one key, so it counts nothing as kept.
    full_scans = (
        run for run in runs if run.target == archive.target and run.report["retention_protected_objects"]
    )
    latest_scan = max(full_scans, key=lambda run: run.planned_at, default=None)
    return Summary(
        runs_by_state=dict(Counter(run.state for run in runs)),
        totals=totals,
        bytes_by_action=removed_bytes,
        monthly_saving_by_action={
            name: compute_monthly_cost(size, DEFAULT_PRICE) for name, size in removed_bytes.items()
        },
        stripped_checkpoints=sum(
            run.report["totals"].get("stripped_checkpoints", 0) for run in executed_runs
        ),
        not_counted_yet={run.run_id: run.pending for run in runs if run.may_be_behind},
        holds=dict(Counter(event.what for event in await archive.list_hold_events(since=start_time))),
        retention_protected_objects=latest_scan.report["retention_protected_objects"] if latest_scan else {},
        runs=listed_runs,
        runs_left_out=len(runs) - len(listed_runs),
        typed_warnings=archive.warnings,
    )
