"""Stopping a run, and keeping every other run from deleting, before it is undone."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from asyncret.collector.plan import Plan
from asyncret.coordination.attempts import AttemptRegistration, parse_attempt_run_id
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.handshake import synchronize_with_collectors
from asyncret.coordination.hold_records import generate_hold_id, write_hold
from asyncret.coordination.lease import Lease
from asyncret.coordination.records import WaveRecord
from asyncret.coordination.target import Target
from asyncret.coordination.wave_state import WaveKind, WaveState, get_wave_kind, get_wave_state
from asyncret.core.errors import HoldPending
from asyncret.core.process import is_local_process_dead
from asyncret.core.quantities import format_time
from asyncret.operations.past_runs import LoadedRun, get_sealed_plan
from asyncret.sources.bucket.recovery import get_wave_keys, load_wave_records, recover_wave

PIN_TTL_SECONDS = 120
HANDSHAKE_MARGIN_SECONDS = 5.0  # added to the waves' deadline, for the default timeout
logger = logging.getLogger("asyncret.undo")


@dataclass
class InFlightDeletes:
    """The keys in the undone run's open waves, whose deletes can land until `lapses_at`."""

    keys: set[str] = field(default_factory=set)
    lapses_at: float = 0.0

    def add_wave(self, keys: Collection[str], lapses_at: float) -> None:
        self.keys.update(keys)
        self.lapses_at = max(self.lapses_at, lapses_at)


async def pin_target(target: Target, control: ControlDirectory) -> Lease:
    """Record a pin on the whole target. It takes effect with the handshake in `fence_run`."""
    key = control.relativize_key(target.prefix).removesuffix("/")
    hold = await write_hold(control, generate_hold_id(), "pin", [key], ttl=PIN_TTL_SECONDS)
    return Lease(control, hold, PIN_TTL_SECONDS)


async def fence_run(
    target: Target, lease: Lease, run: LoadedRun, *, timeout: float | None
) -> InFlightDeletes:
    """Stop each of the run's shards, and synchronize the pin `lease` with every other run.

    The run's own waves need not lapse: `UndoSession` defers the checkpoints that they could damage.

    Raises:
        HoldPending: Another open wave may delete objects that the undo needs.
    """
    control = lease.control
    prefix = control.relativize_key(target.prefix)
    own_run_ids = {plan_journal.run_id for plan_journal in run.plan_journals}
    in_flight = InFlightDeletes()
    for plan_journal in reversed(run.plan_journals):
        await AttemptRegistration(control, plan_journal.run_id).clear_earlier_attempts()
        is_synchronized = await _synchronize_pin(lease, plan_journal.run_id, timeout)
        for wave_key, wave in (await load_wave_records(control)).items():
            await recover_wave(control, wave_key, prefix)
            if is_synchronized or await get_wave_state(control, wave_key, wave) is not WaveState.OPEN:
                continue
            wave_run_id = parse_attempt_run_id(wave_key)
            is_other_run = wave_run_id not in own_run_ids
            if wave_run_id == plan_journal.run_id and get_wave_kind(wave) is not WaveKind.PURGE:
                in_flight.add_wave(get_wave_keys(wave, prefix), wave.lapses_at)
            elif _conflicts_with_undo(wave, prefix, get_sealed_plan(plan_journal), is_other_run=is_other_run):
                raise HoldPending(
                    f"run {wave_run_id} may be deleting objects that undo needs. Try again shortly; "
                    f"if that run is dead, after {format_time(wave.lapses_at)}"
                )
    return in_flight


async def _synchronize_pin(lease: Lease, run_id: str, timeout: float | None) -> bool:
    """Perform the handshake. Returns whether every overlapping wave closed within `timeout` seconds."""
    if timeout is None:
        timeout = await _get_seconds_until_deadline(lease.control, run_id) + HANDSHAKE_MARGIN_SECONDS
    try:
        await synchronize_with_collectors(lease.control, "pin", lease.hold.keys, timeout=timeout)
    except HoldPending:
        return False
    return True


async def _get_seconds_until_deadline(control: ControlDirectory, run_id: str) -> float:
    """Return the time until the last deadline of the run's open waves. A live wave closes by then."""
    deadlines = [
        wave.deadline
        for key, wave in (await load_wave_records(control)).items()
        if parse_attempt_run_id(key) == run_id and wave.lapses_at and not is_local_process_dead(wave.owner)
    ]
    remaining_seconds = max(deadlines, default=0) - control.bucket.now()
    if remaining_seconds <= 0:
        return 0
    logger.warning("waiting up to %.0f s for run %s to stop", remaining_seconds, run_id)
    return remaining_seconds


def _conflicts_with_undo(wave: WaveRecord, prefix: str, plan: Plan, *, is_other_run: bool) -> bool:
    """Whether `wave` may delete an object that restoring `plan` depends on.

    A restored manifest may name any object, including one that its own run kept.
    """
    wave_keys = get_wave_keys(wave, prefix)
    if is_other_run and get_wave_kind(wave) is not WaveKind.PURGE and plan.has_manifests:
        return bool(wave_keys)
    return not wave_keys.isdisjoint(entry.key for unit in plan.iter_units() for entry in unit.entries)
