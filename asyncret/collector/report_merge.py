"""Merging the reports of a run's shards into one.

Every field of `Report` must be in `FIELD_MERGERS` or in `RUN_LEVEL_FIELDS`. Merging fails for a field
that is in neither, so a new counter cannot be lost silently in sharded runs.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, fields
from itertools import chain
from typing import Any

from asyncret.core.key_filter import find_covering_paths
from asyncret.core.model import Reason
from asyncret.core.report import ProcessDeletes, Report, Totals
from asyncret.core.run_warnings import RunWarning


def _select_first(values: Sequence[Any]) -> Any:
    return values[0]


def _concatenate(lists: Sequence[Iterable[Any]]) -> list[Any]:
    return list(chain.from_iterable(lists))


def _unite(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for mapping in mappings for key, value in mapping.items()}


def _sum_totals(totals: Sequence[Totals]) -> Totals:
    columns = zip(*map(astuple, totals), strict=True)
    return Totals(*map(sum, columns))


def _sum_by_key(mappings: Sequence[Mapping[str, int]]) -> dict[str, int]:
    sums: Counter[str] = Counter()
    for mapping in mappings:
        sums.update(mapping)
    return dict(sums)


def _sum_by_reason(mappings: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """Sum the counts, and order them like an unsharded report's."""
    sums = _sum_by_key(mappings)
    return {reason.value: sums[reason] for reason in Reason if sums.get(reason)}


def _sum_by_process(mappings: Sequence[Mapping[str, ProcessDeletes]]) -> dict[str, ProcessDeletes]:
    sums: dict[str, ProcessDeletes] = {}
    for mapping in mappings:
        for process, deletes in mapping.items():
            total = sums.setdefault(process, ProcessDeletes())
            total.objects += deletes.objects
            total.bytes += deletes.bytes
            total.last_at = max(total.last_at, deletes.last_at)
    return sums


def _merge_warnings(lists: Sequence[Sequence[RunWarning]]) -> list[RunWarning]:
    """Remove duplicates. A shard sees only its own range, so a target-wide warning needs every shard."""
    shard_counts = Counter(warning for warnings in lists for warning in dict.fromkeys(warnings))
    return [
        warning
        for warning, shard_count in shard_counts.items()
        if shard_count == len(lists) or not warning.is_target_wide
    ]


# Each function gets the shards' values that are not None. If there are none, the field stays None.
FIELD_MERGERS: dict[str, Callable[[Sequence[Any]], Any]] = {
    "target": _select_first,
    "at": min,
    "guard": _select_first,
    "totals": _sum_totals,
    "retention_protected_objects": _sum_by_reason,
    "hidden_bytes": sum,
    "leftovers": sum,
    "planned_leftovers": sum,
    "planned_paths": lambda path_sets: find_covering_paths(_concatenate(path_sets)),
    "purged_versions": sum,
    "aborted_uploads": sum,
    "action_counts": _sum_by_key,
    "pending_dates": _sum_by_key,
    "grace_lists": _concatenate,
    "deletes_by_process": _sum_by_process,
    "groups": _concatenate,
    "checkpoints": _concatenate,
    "typed_warnings": _merge_warnings,
    "errors": _unite,
    "decisions": _unite,
    "deleted": _concatenate,
    "skipped": _unite,
}
# These describe the run rather than a shard. They keep their defaults, for the caller to set.
RUN_LEVEL_FIELDS = frozenset(
    {
        "run_id",
        "destructive",
        "shards",
        "already_finished",
        "interrupted",
        "abandoned",
        "declined",
        "notification_failed",
        "unfinished_runs",
    }
)


def merge_reports(reports: Sequence[Report]) -> Report:
    """Merge one or more shard reports into a new report."""
    merged_values = {}
    for field in fields(reports[0]):
        if field.name in RUN_LEVEL_FIELDS:
            continue
        merge_values = FIELD_MERGERS[field.name]
        values = [getattr(report, field.name) for report in reports]
        present_values = [value for value in values if value is not None]
        if present_values:
            merged_values[field.name] = merge_values(present_values)
    return Report(**merged_values)
