"""Parses the Hugging Face Trainer's `trainer_state.json`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from asyncret.core.offload import iter_cooperatively
from asyncret.layouts.framework import State
from asyncret.layouts.parsers.common import (
    extract_numbers,
    parse_checkpoint_name,
    parse_json_object,
)

MIN_CHUNK_LENGTH = 2048
MAX_CHUNK_LENGTH = 256 << 10
_HISTORY_START = re.compile(r'"log_history"\s*:\s*\[(?P<indented>\r?\n    \{)?')
_PLACEHOLDER = "\0"


class _LogEntry(msgspec.Struct, gc=False):
    step: Any = None


_ENTRIES_DECODER = msgspec.json.Decoder(list[_LogEntry])


def parse_trainer_state(text: str) -> State:
    data = _parse_in_chunks(text) or parse_json_object(text)
    step = data.get("global_step")
    best = data.get("best_model_checkpoint")
    if not (isinstance(step, int) or "best_model_checkpoint" in data):
        raise ValueError("it has no global_step")
    if not isinstance(best, str | None):
        raise ValueError("best_model_checkpoint is not a path")
    entries = _select_entries(data.get("log_history"), step)
    logged = {name: value for entry in entries for name, value in entry.items()}
    return State(best=[parse_checkpoint_name(best)] if best else (), metrics=extract_numbers(logged))


def _select_entries(history: object, step: object) -> list[dict[str, Any]]:
    """An earlier evaluation was of other weights, so only the entries of `step` count."""
    if not isinstance(history, list | None) or not all(isinstance(entry, dict) for entry in history or ()):
        raise ValueError("log_history is not a list of objects")
    return [entry for entry in history or () if entry.get("step") == step]


def _parse_in_chunks(text: str) -> dict[str, Any] | None:
    """Parse `text`, omitting the entries of `log_history` that are not at its step. None if that fails.

    The history is nearly all of the file, and as dictionaries it takes ten times the time and memory.
    Its bounds and those of its chunks are guessed from the text. A wrong guess cuts a value, which fails:
    if the file parses with a placeholder for the list, and each chunk does, so does their concatenation.
    """
    match = _HISTORY_START.search(text) if len(text) > MIN_CHUNK_LENGTH else None
    if not match:
        return None
    start = text.index("[", match.start()) + 1
    # The Trainer's indentation distinguishes the list's own brackets from those of nested values.
    end = text.rfind("\n  ]", start) if match["indented"] else text.find("]", start)
    if end < 0:
        return None
    with suppress(ValueError, RecursionError):
        data = parse_json_object(text[:start] + json.dumps(_PLACEHOLDER) + text[end:])
        if data.get("log_history") == [_PLACEHOLDER]:
            step = data.get("global_step")
            chunks = _iter_chunks(text, start, end, "\n    }," if match["indented"] else "},")
            entries = [entry for chunk in iter_cooperatively(chunks) for entry in _parse_chunk(chunk, step)]
            return data | {"log_history": entries}
    return None


def _iter_chunks(text: str, start: int, end: int, separator: str) -> Iterator[str]:
    """Cut `text[start:end]` at the commas that end a `separator`, and yield each part as a JSON array.

    The last parts are short, because they usually have the checkpoint's step and so are parsed in full.
    """
    while True:
        length = min(MAX_CHUNK_LENGTH, (end - start) * 15 // 16)
        index = text.find(separator, start + length, end) if length > MIN_CHUNK_LENGTH else -1
        if index < 0:
            yield f"[{text[start:end]}]"
            return
        comma_index = index + len(separator) - 1
        yield f"[{text[start:comma_index]}]"
        start = comma_index + 1


def _parse_chunk(chunk: str, step: object) -> list[dict[str, Any]]:
    # A run that has diverged writes NaN, which only Python's own parser accepts.
    with suppress(msgspec.DecodeError):
        steps = [entry.step for entry in _ENTRIES_DECODER.decode(chunk)]
        if steps and step not in steps:
            return []
    history = json.loads(chunk)
    if not history:
        raise ValueError("log_history ends with a comma")
    return _select_entries(history, step)
