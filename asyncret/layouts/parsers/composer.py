"""Parses the files with which Composer emulates symbolic links in an object store."""

import re

from asyncret.layouts.framework import State
from asyncret.layouts.parsers.common import parse_checkpoint_name

_SHARD_IN_DIRECTORY = re.compile(r"(.*ba[0-9]+)/(?:ep[0-9]+-ba[0-9]+-)?rank[0-9]+\.pt")


def parse_symlink(text: str) -> State:
    """The target is a checkpoint, or for a save that is sharded without DCP, a file in its directory."""
    path = parse_checkpoint_name(text)
    match = _SHARD_IN_DIRECTORY.fullmatch(path)
    return State(resume=[match[1] if match else path])
