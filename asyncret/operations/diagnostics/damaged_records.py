"""Finding and removing control records that cannot be parsed, for `doctor` and `control repair`."""

from dataclasses import dataclass, field
from itertools import compress

import msgspec

from asyncret.collector.shard_ids import SHARDS_PREFIX
from asyncret.coordination import records
from asyncret.coordination.attempts import (
    INBOX_PREFIX,
    LIVE_PREFIX,
    STALE_ATTEMPT_SECONDS,
    is_wave_key,
    parse_attempt_id,
)
from asyncret.coordination.control_directory import IDENTITY_KEY, ControlDirectory
from asyncret.coordination.hold_events import HOLD_EVENTS_PREFIX, HoldEvent
from asyncret.coordination.hold_records import HOLDS_PREFIX
from asyncret.coordination.identity import ControlIdentity, ignore_denied_outer, write_identity
from asyncret.coordination.lapse_time import calibrate_lapse_time
from asyncret.coordination.process_locks import is_record_locked
from asyncret.coordination.restored_times import RESTORED_PREFIX, RestoredRecord
from asyncret.coordination.strip_records import RETIRED_PREFIX, STRIPPED_PREFIX, StripRecord
from asyncret.coordination.target import Target, format_control_command
from asyncret.operations.diagnostics.checks import Checks
from asyncret.operations.distributed.sharded_run import ShardsRecord
from asyncret.operations.reports.stored import REPORTS_PREFIX, StoredReport
from asyncret.operations.run_index import RUNS_PREFIX, UNFINISHED_PREFIX, RunRecord
from asyncret.sources.bucket.wave import WAVE_TIMEOUT_SECONDS
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

RECORDS_CHECK_NAME = "control records"
# By key prefix. The other records are never parsed, and `verify` checks the journals.
RECORD_TYPES: dict[str, type[records.Record]] = {
    IDENTITY_KEY: ControlIdentity,
    HOLDS_PREFIX: records.HoldRecord,
    LIVE_PREFIX: records.Registration,
    INBOX_PREFIX: records.Notice,
    UNFINISHED_PREFIX: RunRecord,
    RUNS_PREFIX: RunRecord,
    REPORTS_PREFIX: StoredReport,
    SHARDS_PREFIX: ShardsRecord,
    HOLD_EVENTS_PREFIX: HoldEvent,
    RESTORED_PREFIX: RestoredRecord,
    STRIPPED_PREFIX: StripRecord,
    RETIRED_PREFIX: StripRecord,
}
# Every trim adds a summary, so `doctor` reads only the newest of these, and those that are empty.
HISTORY_PREFIXES = RUNS_PREFIX, REPORTS_PREFIX, HOLD_EVENTS_PREFIX
MAX_CHECKED_HISTORY_RECORDS = 1000


@dataclass
class RepairReport:
    """The URLs of the damaged records that were removed, and why each of the others was kept."""

    removed: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)


async def check_records(target: Target, checks: Checks) -> None:
    """Add a problem for each damaged record in the control directory, and each outer hold or attempt."""
    control = (await target.find_control_directory()).control
    if control is None:
        return
    for entry in await _find_damaged_records(control, MAX_CHECKED_HISTORY_RECORDS):
        checks.add_result(RECORDS_CHECK_NAME, "problem", _format_problem(control, entry.key))
    for outer in control.outer:
        async with ignore_denied_outer(control):
            for prefix in HOLDS_PREFIX, LIVE_PREFIX:
                for entry in await _find_damaged_under(outer, prefix, limit=None):
                    checks.add_result(RECORDS_CHECK_NAME, "problem", _format_problem(outer, entry.key))
    checks.add_ok_unless_failed(RECORDS_CHECK_NAME, "none is damaged")


async def repair_control(target: Target, *, release_holds: bool) -> RepairReport:
    """Remove the damaged records of the target's control directory; holds only if `release_holds`."""
    report = RepairReport()
    lookup = await target.find_control_directory()
    if lookup.denied_root is not None:
        raise await target.make_access_error(lookup.denied_root)
    control = lookup.control
    if control is None:
        return report
    for entry in await _find_damaged_records(control, history_limit=None):
        url = control.files.url + entry.key
        if entry.key.startswith(HOLDS_PREFIX) and not release_holds:
            report.kept[url] = "it may protect any key. Place the hold again, then give --release-holds"
        elif await _is_in_use(control, entry):
            report.kept[url] = (
                "its run may still be deleting. Try again 25 minutes after that run has ended, or when "
                "`asyncret doctor` says that a wave expires"
            )
        else:
            await _remove_record(control, entry.key)
            report.removed.append(url)
    return report


def _format_problem(control: ControlDirectory, key: str) -> str:
    command = format_control_command("repair", control)
    if key.startswith(HOLDS_PREFIX):
        advice = f"it may protect any key, so it stops every run. To release it: {command} --release-holds"
    else:
        advice = f"to remove it: {command}"
    return f"{control.files.url}{key} is damaged; {advice}"


async def _find_damaged_records(control: ControlDirectory, history_limit: int | None) -> list[ObjectInfo]:
    async def find_under(prefix: str) -> list[ObjectInfo]:
        limit = history_limit if prefix in HISTORY_PREFIXES else None
        return await _find_damaged_under(control, prefix, limit)

    return [entry for entries in await map_concurrently(find_under, RECORD_TYPES) for entry in entries]


async def _find_damaged_under(control: ControlDirectory, prefix: str, limit: int | None) -> list[ObjectInfo]:
    """Check the newest `limit` records under `prefix`, and every empty one."""

    async def is_damaged(entry: ObjectInfo) -> bool:
        record_type = records.WaveRecord if _is_wave_record(entry.key) else RECORD_TYPES[prefix]
        blob = await control.files.get(entry.key)
        return blob is not None and _is_damaged_body(blob.body, record_type)

    entries = [entry for entry in await control.files.list_prefix(prefix) if _is_parsed(prefix, entry.key)]
    entries.sort(key=lambda entry: entry.modified, reverse=True)
    if limit is not None:
        entries = entries[:limit] + [entry for entry in entries[limit:] if not entry.size]
    return list(compress(entries, await map_concurrently(is_damaged, entries)))


def _is_wave_record(key: str) -> bool:
    return key.startswith(LIVE_PREFIX) and is_wave_key(key)


def _is_parsed(prefix: str, key: str) -> bool:
    """Whether asyncret would parse `key`. It ignores other files under `prefix`."""
    if prefix == LIVE_PREFIX:
        return is_wave_key(key) or key.endswith("~registered")
    return "~" in key if prefix == INBOX_PREFIX else key.endswith(".json")


def _is_damaged_body(body: bytes, record_type: type[records.Record]) -> bool:
    """A record of a newer format is not damaged: a newer asyncret relies on it."""
    try:
        record_format = msgspec.json.decode(body, type=records.Record).format
        if record_format == records.RECORD_FORMAT:
            msgspec.json.decode(body, type=record_type)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return True
    return record_format < records.RECORD_FORMAT


async def _is_in_use(control: ControlDirectory, entry: ObjectInfo) -> bool:
    """Whether `entry` is a wave whose deletes can still land, or a notice whose attempt can still run."""
    if not (_is_wave_record(entry.key) or entry.key.startswith(INBOX_PREFIX)):
        return False
    store = control.files
    registration_key = f"{_get_attempt_prefix(entry.key)}registered"
    if await is_record_locked(store, registration_key) or await is_record_locked(store, entry.key):
        return True
    attempt_entries = await _list_attempt_records(control, entry.key)
    last_write_at = max(record.modified for record in (entry, *attempt_entries))
    if _is_wave_record(entry.key):
        await calibrate_lapse_time(control)
        return store.now() < store.get_lapse_time(last_write_at + WAVE_TIMEOUT_SECONDS)
    return bool(attempt_entries) and store.now() < last_write_at + STALE_ATTEMPT_SECONDS


async def _remove_record(control: ControlDirectory, key: str) -> None:
    if key == IDENTITY_KEY:  # replaced instead, since the control directory may have no other key
        await write_identity(control, ControlIdentity())
        return
    if key.startswith(INBOX_PREFIX):
        # A paused attempt must find its registration deleted before it can find the notice deleted.
        await control.files.discard([entry.key for entry in await _list_attempt_records(control, key)])
    await control.files.discard([key])


def _get_attempt_prefix(key: str) -> str:
    """Return the prefix of the live records of the attempt that the wave or notice `key` belongs to."""
    return f"{LIVE_PREFIX}{parse_attempt_id(key)}~"


async def _list_attempt_records(control: ControlDirectory, key: str) -> list[ObjectInfo]:
    """List the registration and heartbeat of the attempt that the wave or notice `key` belongs to."""
    entries = await control.files.list_prefix(_get_attempt_prefix(key))
    return [entry for entry in entries if not is_wave_key(entry.key)]
