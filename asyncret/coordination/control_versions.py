"""Deletes the noncurrent versions and delete markers of a control directory.

`ObjectStore.discard` purges the versions of what it deletes, but some remain: those of overwritten records
and heartbeats, those of holders that may not delete versions, and those that Object Lock retained then.
"""

import logging
from collections.abc import Sequence

from asyncret.coordination import records
from asyncret.coordination.attempts import INBOX_PREFIX, LIVE_PREFIX
from asyncret.coordination.control_directory import PROBES_PREFIX, ControlDirectory
from asyncret.coordination.hold_events import HOLD_EVENTS_PREFIX
from asyncret.coordination.hold_records import HOLDS_PREFIX
from asyncret.core.offload import KEYS_PER_WORK_ITEM, run_cpu_bound
from asyncret.core.quantities import DAY
from asyncret_backends.capabilities import Versioning
from asyncret_backends.errors import StoreError
from asyncret_backends.types import NULL_VERSION_ID, Removal, Version, VersionHistories

# Its modification time is that of the last purge of a large control directory.
LAST_PURGE_KEY = "tidied/versions.json"
# A directory with more versions than one list request returns is purged at this interval, not by every run.
LARGE_DIRECTORY_VERSION_COUNT = 1000
LARGE_DIRECTORY_INTERVAL_SECONDS = DAY
PURGE_TIMEOUT_SECONDS = 600
# Keys under these have a random part, so nothing that matters is written to one after its deletion.
_SINGLE_USE_PREFIXES = (HOLDS_PREFIX, HOLD_EVENTS_PREFIX, INBOX_PREFIX, LIVE_PREFIX, PROBES_PREFIX)

logger = logging.getLogger("asyncret.control")


async def purge_control_versions(control: ControlDirectory) -> None:
    """Delete what `control` stores besides its current records. On an unversioned store, it does nothing.

    It raises no `StoreError`: what remains only costs storage, and a later run tries again.
    """
    files = control.files
    versioning = files.capabilities.versioning
    try:
        if versioning and await versioning.may_have_versions() and await _is_purge_due(control):
            remaining_count = await _purge_versions(versioning, files.now() + PURGE_TIMEOUT_SECONDS)
            if remaining_count > LARGE_DIRECTORY_VERSION_COUNT:
                await records.write(files, LAST_PURGE_KEY, records.Record())
    except StoreError as error:
        logger.info("the noncurrent versions in %s were not purged: %s", files.url, error)


async def count_noncurrent_versions(control: ControlDirectory) -> int:
    """Return the number of noncurrent versions and delete markers in `control`."""
    histories = await control.files.require_versioning().list_versions([""])
    return sum(
        version.is_marker or not version.is_current for history in histories.values() for version in history
    )


async def _is_purge_due(control: ControlDirectory) -> bool:
    entries = await control.files.list_prefix(LAST_PURGE_KEY)
    return all(control.files.now() - entry.modified >= LARGE_DIRECTORY_INTERVAL_SECONDS for entry in entries)


async def _purge_versions(versioning: Versioning, deadline: float) -> int:
    """Return the number of versions that remain, current ones included. Some may be counted too many."""
    histories = await versioning.list_versions([""])
    noncurrent = await run_cpu_bound(
        lambda: _select_noncurrent(histories), len(histories) // KEYS_PER_WORK_ITEM
    )
    failed_keys = await _delete_versions(versioning, noncurrent, deadline)

    # Deleting a marker above a version would make a released hold or a cleared registration current again.
    # So a marker is deleted only if a second listing shows nothing below it.
    deleted_keys = {key for key, history in histories.items() if history[0].is_marker} - failed_keys
    markers = []
    if deleted_keys:
        for key, history in (await versioning.list_versions(deleted_keys)).items():
            if key in deleted_keys and _is_removable_marker(history):
                markers.append(history[0])
    failed_keys |= await _delete_versions(versioning, markers, deadline)

    deleted_count = sum(version.key not in failed_keys for version in (*noncurrent, *markers))
    return sum(map(len, histories.values())) - deleted_count


def _select_noncurrent(histories: VersionHistories) -> list[Version]:
    """A version without an id is left out, because a new write takes its id once versioning is suspended."""
    return [
        version
        for history in histories.values()
        if history[0].is_current
        for version in history[1:]
        if not version.is_current and version.version_id != NULL_VERSION_ID
    ]


def _is_removable_marker(history: Sequence[Version]) -> bool:
    marker, *older_versions = history
    if older_versions or not (marker.is_marker and marker.is_current):
        return False
    return marker.version_id != NULL_VERSION_ID or marker.key.startswith(_SINGLE_USE_PREFIXES)


async def _delete_versions(versioning: Versioning, versions: Sequence[Version], deadline: float) -> set[str]:
    """Return the keys of which one of `versions` may remain."""
    if not versions:
        return set()
    result = await versioning.purge_versions(versions, deadline=deadline)
    if result.errors:
        key, error = next(iter(result.errors.items()))
        logger.info(
            "%d control records keep noncurrent versions, such as %s: %s", len(result.errors), key, error
        )
    return {*result.errors, *(key for key, outcome in result.outcomes.items() if outcome is Removal.LATE)}
