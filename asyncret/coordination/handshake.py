"""The holder's half of the handshake. Each side writes and then reads, so at least one sees the other."""

import secrets
from collections.abc import Collection, Sequence
from contextlib import nullcontext

import anyio

from asyncret.coordination import records
from asyncret.coordination.attempts import (
    INBOX_PREFIX,
    LIVE_PREFIX,
    is_wave_key,
    parse_attempt_id,
    parse_attempt_run_id,
)
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.identity import ignore_denied_outer
from asyncret.coordination.records import HoldKind, Notice, WaveRecord
from asyncret.coordination.wave_state import (
    WaveKind,
    WaveState,
    get_wave_kind,
    get_wave_state,
    is_unit_damaged,
)
from asyncret.core.errors import HoldPending
from asyncret.core.keys import KeySet, relativize_keys
from asyncret.core.quantities import format_time
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

MIN_POLL_INTERVAL_SECONDS = 0.05
MAX_POLL_INTERVAL_SECONDS = 1.0
WAVE_POLL_CONCURRENCY = 8


async def notify_attempts(control: ControlDirectory, kind: HoldKind, keys: Collection[str]) -> bool:
    """Write a notice of a hold to the inbox of each live attempt. Returns whether any attempt is live."""
    attempt_ids = {parse_attempt_id(entry.key) for entry in await control.files.list_prefix(LIVE_PREFIX)}
    notice = Notice(kind=kind, keys=list(keys))
    notice_id = secrets.token_hex(8)
    notice_keys = [f"{INBOX_PREFIX}{attempt_id}~{notice_id}" for attempt_id in sorted(attempt_ids)]
    await map_concurrently(lambda key: records.write(control.files, key, notice), notice_keys)
    return bool(attempt_ids)


async def synchronize_with_collectors(
    control: ControlDirectory, kind: HoldKind, keys: Collection[str], *, timeout: float
) -> str | None:
    """Perform the handshake for a hold that is already written.

    On return, no run that is registered in `control` will delete `keys` while the hold lasts.

    Returns:
        The id of a run that has partially deleted a checkpoint among `keys`, or None.

    Raises:
        HoldPending: A wave that overlaps `keys` is still open after `timeout` seconds.
    """
    if not await notify_attempts(control, kind, keys):
        return None
    # A wave that is announced after this listing reads the notice.
    wave_keys = [
        entry.key for entry in await control.files.list_prefix(LIVE_PREFIX) if is_wave_key(entry.key)
    ]
    deadline = control.bucket.now() + timeout
    left_partial = await map_concurrently(
        lambda wave_key: _wait_for_wave(control, wave_key, kind, keys, deadline),
        wave_keys,
        limit=WAVE_POLL_CONCURRENCY,
    )
    for wave_key, is_partial in zip(wave_keys, left_partial, strict=True):
        if is_partial:
            return parse_attempt_run_id(wave_key)
    return None


async def synchronize_with_all_collectors(
    nearest: ControlDirectory, kind: HoldKind, absolute_keys: Sequence[str], *, timeout: float
) -> str | None:
    """Call `synchronize_with_collectors` for `nearest` and for each of its outer control directories.

    An outer run that listed the prefix before `nearest` appeared in it may have planned these keys.
    """
    deadline = nearest.bucket.now() + timeout
    deleting_run_id = None
    pending_error = None
    for control in (nearest, *nearest.outer):
        keys = list(relativize_keys(control.root, absolute_keys))
        remaining_seconds = max(deadline - nearest.bucket.now(), 0)
        try:
            async with nullcontext() if control is nearest else ignore_denied_outer(nearest):
                run_id = await synchronize_with_collectors(control, kind, keys, timeout=remaining_seconds)
                deleting_run_id = run_id or deleting_run_id
        except HoldPending as error:
            # A pending evidence hold remains recorded, so the other runs still need their notices.
            pending_error = error
    if pending_error:
        raise pending_error
    return deleting_run_id


async def _wait_for_wave(
    control: ControlDirectory, wave_key: str, kind: HoldKind, keys: Collection[str], deadline: float
) -> bool:
    """Wait until the wave cannot delete `keys`. Returns whether it left one of their units damaged."""
    poll_interval = MIN_POLL_INTERVAL_SECONDS
    checked_wave: WaveRecord | None = None
    while wave := await records.read(control.files, wave_key, WaveRecord):
        held = KeySet(relativize_keys(wave.target, keys))
        units = [unit for unit in wave.units if any(held.covers(entry.key) for entry in unit)]
        if not units:
            return False
        # The keys are listed once for each version of the record, not at every poll.
        if kind != "pin" and wave != checked_wave and _is_held_only_by_ancestors(wave, units, held):
            checked_wave = wave
            if not await _list_units(control, wave, units):
                return False
        state = await get_wave_state(control, wave_key, wave)
        if state is not WaveState.OPEN:
            current = await _list_units(control, wave, units)
            return any(is_unit_damaged(state, unit, current) for unit in units)
        if control.bucket.now() >= deadline:
            raise _make_pending_error(wave_key, wave, units[0][0].key)
        await anyio.sleep(poll_interval)
        poll_interval = min(2 * poll_interval, MAX_POLL_INTERVAL_SECONDS)
    return False


def _is_held_only_by_ancestors(wave: WaveRecord, units: Sequence[Sequence[ObjectInfo]], held: KeySet) -> bool:
    """Whether `held` covers `units` only through prefixes above their checkpoints.

    Such a hold is on what those prefixes contain, so a delete of a key that is already absent removes nothing
    from it. Any other hold, like a pin, may come to rely on a new write of that key. A purge's keys always
    look absent, since it deletes their old versions.
    """
    if wave.checkpoint_ids is None or get_wave_kind(wave) is WaveKind.PURGE:
        return False
    if not held.keys.isdisjoint(entry.key for unit in units for entry in unit):
        return False
    checkpoint_ids = tuple(wave.checkpoint_ids)
    return not any(f"{key}/".startswith(checkpoint_ids) for key in held.keys)


async def _list_units(
    control: ControlDirectory, wave: WaveRecord, units: Sequence[Sequence[ObjectInfo]]
) -> dict[str, ObjectInfo]:
    """Return the current object of each key of `units` that has one."""
    keys = {entry.key for unit in units for entry in unit}
    entries = await PrefixedStore(control.governed_store, wave.target).scan_sorted(keys)
    return {entry.key: entry for entry in entries if entry.key in keys}


def _make_pending_error(wave_key: str, wave: WaveRecord, key: str) -> HoldPending:
    run_id = parse_attempt_run_id(wave_key)
    message = f"run {run_id} may be deleting {wave.target}{key} right now. Try again shortly"
    if wave.lapses_at:
        message += f"; if that run is dead, after {format_time(wave.lapses_at)}"
    return HoldPending(message)
