"""Parses the `checkpoint_tracker.json` of EasyR1, a fork of verl that writes the same checkpoints."""

from asyncret.layouts.framework import State
from asyncret.layouts.parsers.common import parse_json_object


def parse_checkpoint_tracker(text: str) -> State:
    data = parse_json_object(text)
    last_step = data.get("last_global_step")
    best_step = data.get("best_global_step")
    if not isinstance(last_step, int):
        raise ValueError("last_global_step is not an integer")
    if not isinstance(best_step, int | None):
        raise ValueError("best_global_step is not an integer")
    return State(resume=[last_step], kept=() if best_step is None else [best_step])
