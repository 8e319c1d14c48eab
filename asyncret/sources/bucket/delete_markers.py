"""Reading a key's version history in a versioned bucket, where a delete only adds a delete marker.

A history is a key's versions and delete markers, newest first.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

from asyncret.coordination.target import Target
from asyncret_backends.errors import AccessDenied
from asyncret_backends.types import ObjectInfo, Version

MARKER_CLOCK_MARGIN_SECONDS = 2.0  # the error in comparing a marker's time with a wave's


async def is_versioned(target: Target) -> bool:
    """Whether versioning is enabled for every key of `target`."""
    versioning = target.bucket.capabilities.versioning
    if versioning is None:
        return False
    try:
        status = await versioning.get_versioning_status()
    except AccessDenied as error:
        raise AccessDenied(
            f"{error}\nThis store is only safe to collect if it is known to be versioned"
        ) from None
    # MinIO's excluded prefixes may have wildcards. Any that could match a key of the target counts.
    literal_prefixes = (re.split(r"[*?]", pattern)[0] for pattern in status.excluded_prefixes)
    return status.enabled and not any(
        target.prefix.startswith(prefix) or prefix.startswith(target.prefix) for prefix in literal_prefixes
    )


def is_version_of(entry: ObjectInfo, version: Version) -> bool:
    """Whether `version` is the write that was listed as `entry`."""
    return (version.etag, version.size, version.modified) == (entry.etag, entry.size, entry.modified)


def get_top_markers(history: Sequence[Version]) -> list[Version]:
    """Return the delete markers above the newest write."""
    return list(takewhile(lambda version: version.is_marker, history))


def get_newest_write(history: Sequence[Version]) -> Version | None:
    """Return the version that is current, or would be without the delete markers above it."""
    return next((version for version in history if not version.is_marker), None)


def is_overwritten(entry: ObjectInfo, history: Sequence[Version]) -> bool:
    newest_write = get_newest_write(history)
    return newest_write is not None and not is_version_of(entry, newest_write)


def find_wrong_markers(
    histories: Mapping[str, Sequence[Version]], planned: Sequence[ObjectInfo], *, since: float, until: float
) -> list[Version]:
    """Return the delete markers from `since` to `until` that hide another write than the `planned` one."""
    wrong_markers: list[Version] = []
    for entry in planned:
        history = histories.get(entry.key, [])
        if is_overwritten(entry, history):
            wrong_markers += (
                marker
                for marker in get_top_markers(history)
                if since - MARKER_CLOCK_MARGIN_SECONDS <= marker.modified <= until
            )
    return wrong_markers
