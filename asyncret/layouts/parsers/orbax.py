"""Parses Orbax's `_CHECKPOINT_METADATA`."""

from asyncret.layouts.framework import State
from asyncret.layouts.parsers.common import parse_json_object


def parse_checkpoint_metadata(text: str) -> State:
    """Up to 0.12.2, Orbax commits on a file system by a rename and this timestamp, with no marker file."""
    return State(is_committed=isinstance(parse_json_object(text).get("commit_timestamp_nsecs"), int))
