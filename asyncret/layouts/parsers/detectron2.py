"""Parses the `metrics.json` of Detectron2's `JSONWriter`, which has one JSON object on each line."""

from collections import defaultdict

from asyncret.layouts.framework import CheckpointName, State
from asyncret.layouts.parsers.common import extract_numbers, parse_json_object


def parse_metrics(text: str) -> State:
    """Other programs write files of this name too. One whose first line has no iteration has no metrics."""
    lines = [line for line in text.splitlines() if line.strip()]
    if not lines or '"iteration":' not in lines[0]:
        return State()
    metrics_by_name: defaultdict[CheckpointName, dict[str, float]] = defaultdict(dict)
    for line in lines:
        metrics = extract_numbers(parse_json_object(line))
        metrics_by_name[f"model_{int(metrics.pop('iteration')):07}.pth"].update(metrics)
    return State(metrics_of=dict(metrics_by_name))
