"""Reads the wave records of all attempts, and repairs what the wave of a dead attempt left behind.

A `prefix` here is a target's, relative to the directory that the control directory governs.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from asyncret.coordination import records
from asyncret.coordination.attempts import (
    LIVE_PREFIX,
    AttemptRegistration,
    is_wave_key,
    is_wave_owner_alive,
    parse_attempt_id,
)
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.records import WaveRecord
from asyncret.coordination.wave_state import (
    WaveKind,
    WaveState,
    get_wave_kind,
    get_wave_state,
    is_partially_deleted,
)
from asyncret.sources.bucket.delete_markers import MARKER_CLOCK_MARGIN_SECONDS, find_wrong_markers
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo


async def load_wave_records(control: ControlDirectory) -> dict[str, WaveRecord]:
    """Return every wave record, in any state, by its key."""
    keys = await _list_wave_keys(control)
    waves = await map_concurrently(lambda key: records.read(control.files, key, WaveRecord), keys)
    return {key: wave for key, wave in zip(keys, waves, strict=True) if wave}


async def _list_wave_keys(control: ControlDirectory) -> list[str]:
    return [entry.key for entry in await control.files.list_prefix(LIVE_PREFIX) if is_wave_key(entry.key)]


def get_wave_keys(wave: WaveRecord, prefix: str) -> set[str]:
    """Return the keys of `wave` that lie under `prefix`, relative to it."""
    return {key for key, _ in _iter_entries_under(wave, prefix)}


def _iter_entries_under(wave: WaveRecord, prefix: str) -> Iterator[tuple[str, ObjectInfo]]:
    for unit in wave.units:
        for entry in unit:
            key = wave.target + entry.key
            if key.startswith(prefix):
                yield key.removeprefix(prefix), entry


async def find_conflicting_versions(
    registration: AttemptRegistration, prefix: str
) -> dict[str, list[ObjectInfo]]:
    """Return, by key, the versions that other attempts' open waves planned under the versioned guard.

    Call it after the scan: a wave that is announced later cannot find a version older than the plan's.
    """
    control = registration.control
    versions: dict[str, list[ObjectInfo]] = {}
    for wave_key in await _list_wave_keys(control):
        if parse_attempt_id(wave_key) == registration.attempt_id:
            continue
        now = control.bucket.now()
        wave = await recover_wave(control, wave_key, prefix)
        if wave is None or get_wave_kind(wave) not in (WaveKind.HIDE, WaveKind.REPAIR):
            continue
        if now < wave.lapses_at + MARKER_CLOCK_MARGIN_SECONDS:
            for key, entry in _iter_entries_under(wave, prefix):
                versions.setdefault(key, []).append(replace(entry, key=key))
    return versions


async def recover_wave(control: ControlDirectory, wave_key: str, prefix: str) -> WaveRecord | None:
    """Reverse the wrong deletes of another attempt's wave, and remove its record once that is final.

    Returns the record as it was read, or None if it no longer exists or does not overlap `prefix`.
    """
    wave = await records.read(control.files, wave_key, WaveRecord)
    # Credentials for one target may have no access to another.
    if wave is None or not (wave.target.startswith(prefix) or prefix.startswith(wave.target)):
        return None
    store = PrefixedStore(control.governed_store, wave.target)
    planned = [entry for unit in wave.units for entry in unit]
    planned_keys = [entry.key for entry in planned]
    # Before the repair, which is final only if no delete could take effect after it began.
    state = await get_wave_state(control, wave_key, wave)
    if get_wave_kind(wave) is WaveKind.REPAIR:
        versioning = store.require_versioning()
        histories = await versioning.list_versions(planned_keys)
        wrong_markers = find_wrong_markers(histories, planned, since=wave.opened_at, until=wave.lapses_at)
        # If the author has closed the wave meanwhile, a marker may be another wave's.
        if wrong_markers and await control.files.get(wave_key):
            await versioning.remove_versions(wrong_markers)
    # In a local directory, a live author may not have locked its record yet.
    if state is WaveState.OPEN or await is_wave_owner_alive(control, wave_key):
        return wave

    if file_system := store.capabilities.file_system:
        await file_system.recover_deletes(planned)
    live = {entry.key: entry for entry in await store.scan_sorted(planned_keys)}
    if state is WaveState.NEEDS_REPAIR or not any(is_partially_deleted(unit, live) for unit in wave.units):
        await control.files.discard([wave_key])
    return wave
