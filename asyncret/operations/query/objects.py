"""Queries every object of a target, together with its verdict.

One call into the CEL library costs as much as listing an object. The condition is therefore evaluated
once for all objects that agree in the variables it reads, and rows are passed as columns.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from itertools import compress, groupby
from operator import attrgetter
from typing import Any

from asyncret.collector.model import Evaluation, split_stripped
from asyncret.collector.planner import retry_after_listing_order_error
from asyncret.collector.protocols import ScanOptions
from asyncret.core.model import Reason
from asyncret.core.run_warnings import RunWarning
from asyncret.core.spool import Spool, SpoolSegment
from asyncret.operations.collector_factory import create_planner
from asyncret.operations.context import TargetContext
from asyncret.operations.query.query import Columns, ColumnSink, LimitReached, RowQuery
from asyncret.policy.expression_types import Variable
from asyncret.policy.expressions import OBJECT_VARIABLES, get_object_variables
from asyncret_backends.storage_classes import STANDARD
from asyncret_backends.types import ObjectInfo

VARIABLES = {
    **OBJECT_VARIABLES,
    "reason": Variable("1", choices=[reason.value for reason in Reason]),
    "detail": Variable("1"),
    "storage_class": Variable("1"),
}
DEFAULT_COLUMNS = ("reason", "size", "age", "corpus", "class", "task", "step", "key")
# The variables that differ among the files of a checkpoint, by increasing cardinality.
PER_OBJECT_VARIABLES = ("storage_class", "age", "size", "key")
MIN_PARTIAL_EVALUATION_ROWS = 4

# Evaluations with the same grouping key agree in every other variable.
_get_grouping_key = attrgetter("checkpoint", "verdict", "stored.corpus", "stored.data_class")


async def query_objects(context: TargetContext, query: RowQuery, sink: ColumnSink) -> list[RunWarning]:
    """Stream the matching rows to `sink` as they are decided, in no fixed order. Returns warnings."""
    planner = await create_planner(context)
    matcher = _ObjectMatcher(query, sink, planner.source.now())

    async def scan() -> list[RunWarning]:
        options = ScanOptions(include_all_keys=True)
        return await planner.source.scan(planner.policies, matcher.add_evaluations, options)

    with suppress(LimitReached):
        return await retry_after_listing_order_error(scan, before_retry=matcher.prepare_rescan)
    return []


@lru_cache(maxsize=4096)
def _get_age(seconds: int) -> timedelta:
    """Whole seconds, the resolution of S3 timestamps, so that files written together have equal ages."""
    return timedelta(0, seconds)


class _ObjectMatcher:
    """The sink of a scan: emits a row for each object that matches the query."""

    def __init__(self, query: RowQuery, sink: ColumnSink, now: float) -> None:
        self._query = query
        self._sink = sink
        self._now = now
        condition_names = query.predicate.variable_names
        self._shared_names = [name for name in condition_names if name not in PER_OBJECT_VARIABLES]
        self._per_object_names = [name for name in PER_OBJECT_VARIABLES if name in condition_names]
        self._emitted_keys = Spool(list[str])
        self._emitted_segments: list[SpoolSegment] = []
        self._keys_to_skip: set[str] = set()

    def prepare_rescan(self) -> None:
        """The listing restarts from the beginning, and must not repeat the rows already emitted."""
        self._keys_to_skip = {
            key for segment in self._emitted_segments for key in self._emitted_keys.get(segment)
        }
        self._query.error_count = 0

    async def add_evaluations(self, evaluations: list[Evaluation]) -> None:
        required_names = self._query.required_variables
        matches: list[ObjectInfo] = []
        columns: Columns = {name: [] for name in required_names if name not in PER_OBJECT_VARIABLES}
        for _, members in groupby(split_stripped(evaluations), _get_grouping_key):
            group = list(members)
            entries = [entry for evaluation in group for entry in evaluation.entries]
            variables = self._get_variables(group[0])
            shared_values = {name: variables[name] for name in self._shared_names}
            group_matches = self._filter_entries(entries, shared_values, self._per_object_names)
            if self._keys_to_skip:
                group_matches = [entry for entry in group_matches if entry.key not in self._keys_to_skip]
            if group_matches:
                matches += group_matches
                for name, column in columns.items():
                    column += [variables[name]] * len(group_matches)
        if matches:
            for name in {"key", *required_names}.intersection(PER_OBJECT_VARIABLES):
                columns[name] = self._build_column(name, matches)
            self._emitted_segments.append(self._emitted_keys.put(columns["key"]))
            self._query.emit_rows(columns, self._sink)

    def _get_variables(self, evaluation: Evaluation) -> dict[str, Any]:
        variables = get_object_variables(evaluation.stored, evaluation.checkpoint, self._now)
        variables["reason"] = evaluation.verdict.reason.value
        variables["detail"] = evaluation.verdict.detail
        return variables

    def _build_column(self, name: str, entries: Sequence[ObjectInfo]) -> list[Any]:
        if name == "storage_class":
            return [entry.storage_class or STANDARD for entry in entries]
        if name != "age":
            return list(map(attrgetter(name), entries))
        timestamps = list(map(attrgetter("modified"), entries))
        ages = {timestamp: _get_age(int(self._now - timestamp)) for timestamp in set(timestamps)}
        return list(map(ages.__getitem__, timestamps))

    def _filter_entries(
        self, entries: list[ObjectInfo], known_values: dict[str, Any], unknown_names: list[str]
    ) -> list[ObjectInfo]:
        """Return the entries that match, partitioning them by one unknown variable at a time.

        All of `entries` share `known_values`. The condition also reads the variables in `unknown_names`.
        """
        query = self._query
        if not unknown_names:
            return entries if query.matches_row(known_values, row_count=len(entries)) else []
        if len(entries) >= MIN_PARTIAL_EVALUATION_ROWS:
            is_match = query.evaluate_partially(known_values)
            if is_match is not None:
                return entries if is_match else []
        name, *other_names = unknown_names
        column = self._build_column(name, entries)
        if name == "key" or len(set(column)) * 2 > len(entries):  # too many distinct values to partition
            columns = {name: column} | {other: self._build_column(other, entries) for other in other_names}
            return list(compress(entries, query.match_rows(known_values, columns)))
        partitions = defaultdict(list)
        for value, entry in zip(column, entries, strict=True):
            partitions[value].append(entry)
        matches = []
        for value, partition in partitions.items():
            matches += self._filter_entries(partition, known_values | {name: value}, other_names)
        return matches
