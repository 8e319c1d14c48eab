"""Parses TensorFlow's `checkpoint` file."""

import re
from collections import defaultdict

from asyncret.layouts.framework import State
from asyncret.layouts.parsers.common import parse_checkpoint_name

FIELD = re.compile(r'(\w+)\s*:\s*(?:"((?:[^"\\]|\\.)*)"|[-+.0-9e]+)')


def parse_checkpoint_state(text: str) -> State:
    paths = defaultdict(list)
    for line_number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        field = FIELD.fullmatch(line)
        if not field:
            raise ValueError(f"line {line_number} is not a field of a checkpoint state")
        if field[2]:
            # Protobuf's text format escapes each byte of UTF-8 as C does.
            path = field[2].encode().decode("unicode_escape").encode("latin-1").decode()
            paths[field[1]].append(parse_checkpoint_name(path))
    if not paths["model_checkpoint_path"]:
        raise ValueError("it has no model_checkpoint_path")
    return State(resume=paths["model_checkpoint_path"], kept=paths["all_model_checkpoint_paths"])
