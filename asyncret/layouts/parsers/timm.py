"""Parses the `summary.csv` of timm's training script."""

import csv
import io

from asyncret.layouts.framework import CheckpointName, State
from asyncret.layouts.parsers.common import extract_numbers


def parse_summary(text: str) -> State:
    """Other programs write files of this name too. One that does not start with `epoch` has no metrics."""
    if not text.startswith("epoch,"):
        return State()
    if not text.endswith(("\n", "\r")):
        raise ValueError("its last line is cut off")
    rows = csv.reader(io.StringIO(text, newline=""), strict=True)
    names: list[str] = []
    metrics_by_name: dict[CheckpointName, dict[str, float]] = {}
    for epoch, *cells in filter(any, rows):
        if epoch == "epoch":  # a resumed run can repeat the header
            names = cells
        elif len(cells) == len(names):
            values = dict(zip(names, cells, strict=True))
            metrics_by_name[f"checkpoint-{int(epoch)}.pth.tar"] = extract_numbers(values)
        else:
            raise ValueError(f"line {rows.line_num} has {len(cells) + 1} columns, not {len(names) + 1}")
    return State(metrics_of=metrics_by_name)
