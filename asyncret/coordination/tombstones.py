"""Tombstones of the runs whose journals have expired, which prevent the reuse of their run ids.

A user-chosen id keeps its tombstone permanently. Generated ids sort by time, so only the newest is kept.
"""

import re

from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory

NAMED_ID_PREFIX = "expired/named/"
GENERATED_ID_PREFIX = "expired/generated/"
GENERATED_ID_PATTERN = re.compile(r"[0-9]{8}T[0-9]{6}\.[0-9]{3}Z-[0-9a-f]{6}(-trim)?")
HISTORY_TRIM_PREFIX = "history-"


def is_history_trim_id(run_id: str) -> bool:
    """Whether `run_id` is of a trim after a history's commit. A user's own id may have the prefix too."""
    generated_id = run_id.removeprefix(HISTORY_TRIM_PREFIX)
    match = GENERATED_ID_PATTERN.fullmatch(generated_id)
    return generated_id != run_id and match is not None and match[1] is not None


def _get_tombstone_key(run_id: str) -> str:
    prefix = GENERATED_ID_PREFIX if GENERATED_ID_PATTERN.fullmatch(run_id) else NAMED_ID_PREFIX
    return f"{prefix}{run_id}.json"


async def write_tombstone(control: ControlDirectory, run_id: str) -> None:
    if not is_history_trim_id(run_id):  # such a trim is never resumed, and its tombstone would be permanent
        await records.write(control.files, _get_tombstone_key(run_id), records.Record())


async def delete_tombstone(control: ControlDirectory, run_id: str) -> None:
    await control.files.discard([_get_tombstone_key(run_id)])


async def has_tombstone(control: ControlDirectory, run_id: str) -> bool:
    return await control.files.get(_get_tombstone_key(run_id)) is not None


async def precedes_tombstone(control: ControlDirectory, run_id: str) -> bool:
    """Whether `run_id` is a generated id that is not newer than the newest tombstone.

    This proves expiry only for a run that has no record, since an unfinished run outlives newer runs.
    """
    if not GENERATED_ID_PATTERN.fullmatch(run_id):
        return False
    key = _get_tombstone_key(run_id)
    return any(entry.key >= key for entry in await control.files.list_prefix(GENERATED_ID_PREFIX))


async def compact_tombstones(control: ControlDirectory) -> None:
    """Delete the tombstones of all generated ids except the newest."""
    keys = sorted(entry.key for entry in await control.files.list_prefix(GENERATED_ID_PREFIX))
    if older_keys := keys[:-1]:
        await control.files.discard(older_keys)
