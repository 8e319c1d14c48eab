"""Resolves the `target` label of a run's metrics, which is needed even if the target cannot be opened."""

import re
from contextlib import suppress
from pathlib import Path

from asyncret.config.loader import read_configured_target
from asyncret.config.location import BucketLocation, parse_location
from asyncret.core.errors import InvalidInput
from asyncret.core.sanitize import escape_control_characters

URL_CREDENTIALS_PATTERN = re.compile(r"(?<=://).*@", re.DOTALL)


def resolve_target_label(target: str | None, config: Path) -> str | None:
    """Return `target`, or else the target of `config`, normalized as in a report. None if unknown."""
    if target is None:
        with suppress(InvalidInput):
            target = read_configured_target(config)
    if target is None:
        return None
    try:
        location = parse_location(target)
    except InvalidInput:
        return escape_control_characters(URL_CREDENTIALS_PATTERN.sub("", target)) or None
    if isinstance(location, BucketLocation):
        return location.url.removesuffix("/")
    return str(location)
