"""When the checkpoints that `undo` copied back into a bucket were saved.

A copy has a new modification time. Without these records, a restored old step would look like the save
after a rewind, and `latest` would resume training from it.
"""

import re
import secrets
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager

from msgspec.structs import replace

from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.core.quantities import DAY
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

RESTORED_PREFIX = "restored/"
MAX_COPY_SECONDS = DAY  # assumed for an undo that was killed
CLOCK_MARGIN_SECONDS = 1
_STARTED_AT_PATTERN = re.compile(f"{RESTORED_PREFIX}([0-9]+)-")  # a stored name may lack the time


class RestoredRecord(records.Record, kw_only=True):
    """A checkpoint that was last written between `started_at` and `ended_at` is a copy, not a new save."""

    saved_times: dict[str, float]  # by checkpoint id, relative to the control directory's root
    started_at: float
    ended_at: float
    unused_since: float | None = None  # when none of the copies was first found to exist

    def is_copy_time(self, write_time: float) -> bool:
        earliest = self.started_at - 2 * CLOCK_MARGIN_SECONDS  # a listing may truncate to seconds
        return earliest <= write_time <= self.ended_at + CLOCK_MARGIN_SECONDS


@asynccontextmanager
async def record_restored_times(
    control: ControlDirectory, saved_times: dict[str, float]
) -> AsyncIterator[None]:
    """Record that the block copies back the checkpoints of `saved_times`."""
    if not saved_times:
        yield
        return
    # A checkpoint that is restored a second time was planned with the time of its first copy.
    saved_times = saved_times | await find_saved_times(control, saved_times)
    now = control.bucket.now()
    key = f"{RESTORED_PREFIX}{int(now)}-{secrets.token_hex(8)}.json"
    record = RestoredRecord(saved_times=saved_times, started_at=now, ended_at=now + MAX_COPY_SECONDS)
    await records.write(control.files, key, record)
    yield
    await records.write(control.files, key, replace(record, ended_at=control.bucket.now()))


async def find_saved_times(control: ControlDirectory, write_times: Mapping[str, float]) -> dict[str, float]:
    """Return when the restored checkpoints among `write_times`, which is indexed by id, were saved."""
    sorted_times = sorted(write_times.values())
    restores = await _read_records(control, lambda entry: _may_cover_any_time(entry, sorted_times))
    return {
        checkpoint_id: record.saved_times[checkpoint_id]
        for record in restores.values()
        for checkpoint_id in record.saved_times.keys() & write_times.keys()
        if record.is_copy_time(write_times[checkpoint_id])
    }


async def expire_restored_times(
    control: ControlDirectory, prefix: str, *, cutoff: float, kept_run_times: Collection[float]
) -> None:
    """Remove the records of the target at `prefix` whose copies have been gone since before `cutoff`.

    Undoing the run that deleted a copy brings it back. So a record also stays while one of
    `kept_run_times`, those of the runs before `cutoff` that are still recorded, could be that run's.
    """
    for key, record in (await _read_records(control)).items():
        if not all(checkpoint_id.startswith(prefix) for checkpoint_id in record.saved_times):
            continue
        entries = await control.governed_store.scan_sorted(record.saved_times.keys())
        is_used = any(record.is_copy_time(entry.modified) for entry in entries)
        if is_used or record.unused_since is None:
            unused_since = None if is_used else control.bucket.now()
            if unused_since != record.unused_since:
                await records.write(control.files, key, replace(record, unused_since=unused_since))
        elif record.unused_since <= cutoff and not any(
            record.ended_at + CLOCK_MARGIN_SECONDS < time <= record.unused_since for time in kept_run_times
        ):
            await control.files.discard([key])


def _may_cover_any_time(entry: ObjectInfo, sorted_times: Sequence[float]) -> bool:
    """Whether the record `entry` can pass `is_copy_time` for one of `sorted_times`, by its name and time."""
    match = _STARTED_AT_PATTERN.match(entry.key)
    index = bisect_left(sorted_times, int(match[1]) - 2 * CLOCK_MARGIN_SECONDS) if match else 0
    latest = entry.modified + MAX_COPY_SECONDS + 2 * CLOCK_MARGIN_SECONDS
    return index < len(sorted_times) and sorted_times[index] <= latest


async def _read_records(
    control: ControlDirectory, is_needed: Callable[[ObjectInfo], bool] = lambda entry: True
) -> dict[str, RestoredRecord]:
    keys = [entry.key for entry in await control.files.list_prefix(RESTORED_PREFIX) if is_needed(entry)]
    loaded = await map_concurrently(lambda key: records.read(control.files, key, RestoredRecord), keys)
    return {key: record for key, record in zip(keys, loaded, strict=True) if record}
