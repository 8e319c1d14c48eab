"""Persistent flags: which tasks are finished, which native roots have had a manifest, and the last undo."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret_backends.errors import ObjectOffline

# A flag type is the key prefix of its records.
FINISHED_TASK_FLAG = "finished/"
NATIVE_ROOT_FLAG = "native/"
LAST_UNDO_KEY = "undone.json"
# Set once a run has stripped a checkpoint. Every scan lists this prefix, so reading it costs no request.
STRIPPED_FLAG_KEY = FINISHED_TASK_FLAG + "stripped.json"


class FlagRecord(records.Record, kw_only=True):
    path: str


def get_flag_key(flag_type: str, path: str) -> str:
    """Return the flag's key. It is a digest, so one listing covers all paths and none escapes the prefix."""
    return flag_type + hashlib.sha256(path.removesuffix("/").encode()).hexdigest()[:32]


async def set_flag(control: ControlDirectory, flag_type: str, path: str) -> None:
    await records.write(control.files, get_flag_key(flag_type, path), FlagRecord(path=path))


async def clear_flag(control: ControlDirectory, flag_type: str, path: str) -> None:
    await control.files.discard([get_flag_key(flag_type, path)])


async def has_flag(control: ControlDirectory, flag_type: str, path: str) -> bool:
    return await _has_record(control, get_flag_key(flag_type, path))


async def _has_record(control: ControlDirectory, key: str) -> bool:
    try:
        return await control.files.get(key) is not None
    except ObjectOffline:
        return True


async def read_flag_time(control: ControlDirectory, flag_type: str, path: str) -> float:
    """Return the flag's modification time as a listing reports it, or 0 if the flag is not set."""
    entries = await control.files.list_prefix(get_flag_key(flag_type, path))
    return max((entry.modified for entry in entries), default=0)


async def set_stripped_flag(control: ControlDirectory) -> None:
    if not await _has_record(control, STRIPPED_FLAG_KEY):
        await records.write(control.files, STRIPPED_FLAG_KEY, FlagRecord(path=""))


async def record_undo(control: ControlDirectory, pin_id: str) -> None:
    """Change the value that `read_undo_token` returns."""
    await records.write(control.files, LAST_UNDO_KEY, FlagRecord(path=pin_id))


async def read_undo_token(control: ControlDirectory) -> str:
    """Return a value that changes with each undo. The record is not parsed, so damage stops no trim."""
    blob = await control.files.get(LAST_UNDO_KEY)
    return blob.etag if blob else ""


@dataclass(frozen=True)
class FinishedTasks:
    """A snapshot of the finished-task flags, for the target at `prefix` in the governed store."""

    prefix: str = ""
    times_by_key: Mapping[str, float] = field(default_factory=dict)
    has_stripped_flag: bool = False

    @classmethod
    async def read(cls, control: ControlDirectory, prefix: str) -> Self:
        entries = await control.files.list_prefix(FINISHED_TASK_FLAG)
        times_by_key = {entry.key: entry.modified for entry in entries}
        return cls(prefix, times_by_key, times_by_key.pop(STRIPPED_FLAG_KEY, None) is not None)

    def __bool__(self) -> bool:
        return bool(self.times_by_key)

    def get_finish_times(self, task_ids: Iterable[str]) -> dict[str, float]:
        """Map each finished task among `task_ids` to when it was flagged, by the store's clock."""
        if not self.times_by_key:
            return {}
        keys = {task_id: get_flag_key(FINISHED_TASK_FLAG, self.prefix + task_id) for task_id in set(task_ids)}
        return {task_id: self.times_by_key[key] for task_id, key in keys.items() if key in self.times_by_key}
