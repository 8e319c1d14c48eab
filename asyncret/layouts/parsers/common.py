"""Parsers of the state file formats that several frameworks share."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from asyncret.layouts.framework import State

MAX_PATH_LENGTH = 4096


def parse_json_object(text: str) -> dict[str, Any]:
    # Python's own parser, since a run that has diverged writes NaN.
    data = json.loads(text)
    if not isinstance(data, dict):
        raise ValueError("it is not a JSON object")
    return data


def extract_numbers(data: Mapping[str, Any]) -> dict[str, float]:
    """Return the numeric values of a JSON object. The names of nested values are joined by "/"."""
    numbers = {}
    for name, value in data.items():
        if type(value) in (int, float, str):
            with suppress(ValueError):  # a scalar that JSON cannot encode is often written as str(loss)
                numbers[name] = float(value)
        elif isinstance(value, dict):
            numbers |= {f"{name}/{inner}": number for inner, number in extract_numbers(value).items()}
    return numbers


def parse_metrics(text: str) -> State:
    return State(metrics=extract_numbers(parse_json_object(text)))


def parse_checkpoint_name(text: str) -> str:
    name = text.strip()
    if not name or len(name) > MAX_PATH_LENGTH or not name.isprintable():
        raise ValueError("it is not one line that names a checkpoint")
    return name


def parse_tag(text: str) -> State:
    return State(resume=[parse_checkpoint_name(text)])


def parse_step_or_tag(text: str) -> State:
    name = parse_checkpoint_name(text)
    return State(resume=[int(name) if name.isascii() and name.isdigit() else name])
