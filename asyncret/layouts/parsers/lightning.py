"""Parses the files of Lightning's `CSVLogger` and `MLFlowLogger`."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter

from asyncret.core.offload import iter_cooperatively
from asyncret.layouts.framework import CheckpointName, Metrics, State

_BEST_ALIAS = re.compile(r"(?<![\w-])best(?![\w-])")
_SCORE = re.compile(r"^score: (-?[0-9][-+.0-9e]*)$", re.MULTILINE)
_MONITOR = re.compile(r"^ +monitor: '?(.+?)'?$", re.MULTILINE)

Row = list[str]


def parse_metrics(text: str) -> State:
    rows = csv.reader(io.StringIO(text, newline=""), strict=True)
    names = next(rows, [])
    if "step" not in names:
        raise ValueError("its first line has no column named step")
    if not text.endswith(("\n", "\r")):
        raise ValueError("its last line is cut off")
    step_index = names.index("step")
    epoch_index = names.index("epoch") if "epoch" in names else None
    rows_by_step: defaultdict[CheckpointName, list[Row]] = defaultdict(list)
    rows_by_epoch_cell: defaultdict[str, list[Row]] = defaultdict(list)
    for row in iter_cooperatively(filter(any, rows)):
        if len(row) != len(names):
            raise ValueError(f"line {rows.line_num} has {len(row)} columns, not {len(names)}")
        # The logger counts steps from 0, and a checkpoint's name counts completed steps.
        rows_by_step[int(row[step_index]) + 1].append(row)
        if epoch_index is not None:
            rows_by_epoch_cell[row[epoch_index]].append(row)
    columns = {name: index for index, name in enumerate(names) if name != "step"}
    return State(
        metrics_of=_StepMetrics(columns, dict(rows_by_step)),
        metrics_by_epoch=_merge_epoch_rows(columns, rows_by_epoch_cell),
    )


def parse_aliases(text: str) -> State:
    """`aliases.txt` has the `repr` of a list of strings."""
    if not text or text.count("[") != text.count("]"):
        raise ValueError("its list of aliases is cut off")
    return State(is_best=_BEST_ALIAS.search(text) is not None)


def parse_logged_metadata(text: str) -> State:
    """Read the monitored metric from `metadata.yaml`. Without a monitor, its score is null."""
    text = text.replace("\r\n", "\n")
    score = _SCORE.search(text)
    monitor = _MONITOR.search(text)
    return State(metrics={monitor[1]: float(score[1])} if score and monitor else {})


@dataclass(frozen=True, eq=False)
class _StepMetrics(Mapping[CheckpointName, Metrics]):
    """Converts a step's cells on access, since few of a log's thousands of steps have a checkpoint."""

    columns: Mapping[str, int]  # the index of each metric
    rows_by_step: Mapping[CheckpointName, list[Row]]

    def __getitem__(self, step: CheckpointName) -> Metrics:
        rows = self.rows_by_step[step]
        return {name: value for name, index in self.columns.items() for value in _iter_numbers(rows, index)}

    def __iter__(self) -> Iterator[CheckpointName]:
        return iter(self.rows_by_step)

    def __len__(self) -> int:
        return len(self.rows_by_step)


def _iter_numbers(rows: Iterable[Row], column_index: int) -> Iterator[float]:
    for cell in filter(None, map(itemgetter(column_index), rows)):
        try:
            yield float(cell)
        except ValueError:  # text can be logged too
            continue


def _merge_epoch_rows(
    columns: Mapping[str, int], rows_by_epoch_cell: Mapping[str, list[Row]]
) -> dict[int, Metrics]:
    """Omit each metric that changes within some epoch: a name with only the epoch could be of any row."""
    rows_by_epoch: defaultdict[int, list[Row]] = defaultdict(list)
    for rows in rows_by_epoch_cell.values():
        for epoch in filter(float.is_integer, _iter_numbers(rows[:1], columns["epoch"])):
            rows_by_epoch[int(epoch)] += rows
    merged: dict[int, dict[str, float]] = {epoch: {} for epoch in rows_by_epoch}
    for name, index in columns.items():
        for epoch, value in _find_epoch_values(rows_by_epoch, index).items():
            merged[epoch][name] = value
    return dict(merged)


def _find_epoch_values(rows_by_epoch: Mapping[int, list[Row]], column_index: int) -> dict[int, float]:
    """Return the value of a column in each epoch that has one, or nothing if an epoch has several."""
    values: dict[int, float] = {}
    for epoch, rows in iter_cooperatively(rows_by_epoch.items()):
        for value in _iter_numbers(rows, column_index):
            if epoch in values and values[epoch] != value:
                return {}
            values[epoch] = value
    return values
