"""Applies the actions of revalidated units, one step at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from asyncret.collector.actions.registry import get_action
from asyncret.collector.model import CHANGED, DeletionUnit, Entries, Operation, Outcome, Parameters
from asyncret.collector.preparation import Preparation
from asyncret.collector.protocols import Wave
from asyncret_backends.types import DeleteResult, ObjectInfo, Removal

# `Removal.LATE` has no outcome: its unit is retried in another wave.
_OPERATIONS_AND_REASONS: Mapping[Removal, tuple[Operation, str]] = {
    Removal.DELETED: ("deleted", ""),
    Removal.ABSENT: ("absent", ""),
    Removal.CHANGED: ("skipped", CHANGED),
    Removal.REPLACED: ("deleted", CHANGED),
    Removal.FAILED: ("failed", ""),
}


Preparations = Mapping[tuple[str, Parameters], Preparation]  # by `DeletionUnit.action_key`


class PendingUnit(NamedTuple):
    unit: DeletionUnit
    steps: tuple[Entries, ...]  # the entries that remain to be removed, in order


@dataclass
class RemovalResult:
    outcomes: list[Outcome] = field(default_factory=list)
    late_units: list[DeletionUnit] = field(default_factory=list)  # the wave's deadline passed first
    failed_units: list[DeletionUnit] = field(default_factory=list)
    unanswered_keys: set[str] = field(default_factory=set)  # of `late_units`, with a request in flight
    has_fatal_error: bool = False


async def remove_units(
    wave: Wave,
    pending_units: Sequence[PendingUnit],
    preparations: Preparations,
    on_success: Callable[[], None],
) -> RemovalResult:
    """Remove the first step of every unit, then the second of those whose first succeeded, and so on.

    So a checkpoint's marker is deleted before its other files, and a partial checkpoint never looks complete.
    `on_success` is called after each step that removed all its entries.
    """
    result = RemovalResult()
    if preparations:
        pending_units = await _select_verified_units(pending_units, preparations, result)
    while pending_units:
        response = await _apply_first_steps(wave, pending_units)
        result.has_fatal_error |= response.fatal_error is not None
        result.unanswered_keys.update(
            key for key in response.in_flight if response.outcomes.get(key) is Removal.LATE
        )
        next_units = []
        is_all_deleted = set(response.outcomes.values()) <= {Removal.DELETED}
        if is_all_deleted and response.outcomes:
            on_success()
        for unit, steps in pending_units:
            step, later_steps = steps[0], steps[1:]
            if step:
                result.outcomes += _build_outcomes(unit, step, response)
            if is_all_deleted:  # the usual case, which needs none of the checks below
                if any(later_steps):
                    next_units.append(PendingUnit(unit, later_steps))
                continue
            removals = {response.outcomes[entry.key] for entry in step}
            # A checkpoint whose marker exists, because it was written again, must keep all its files.
            is_rewritten = Removal.CHANGED in removals or Removal.REPLACED in removals
            if is_rewritten:
                later_entries = (entry for later_step in later_steps for entry in later_step)
                result.outcomes += (Outcome("skipped", entry, CHANGED) for entry in later_entries)
            if Removal.FAILED in removals:
                result.failed_units.append(unit)
            elif Removal.LATE in removals:
                result.late_units.append(unit)
            elif later_steps and not is_rewritten:
                next_units.append(PendingUnit(unit, later_steps))
        pending_units = next_units
    return result


async def _select_verified_units(
    pending_units: Sequence[PendingUnit], preparations: Preparations, result: RemovalResult
) -> list[PendingUnit]:
    """Return the units that need no preparation or pass its verification. Add the others to `result`."""
    verified_units = [pending for pending in pending_units if pending.unit.action_key not in preparations]
    for action_key, preparation in preparations.items():
        prepared_units = [pending for pending in pending_units if pending.unit.action_key == action_key]
        unit_entries = [(unit, tuple(chain(*steps))) for unit, steps in prepared_units]
        response = await preparation.verify(unit_entries)
        for pending, (unit, entries) in zip(prepared_units, unit_entries, strict=True):
            removals = {response.outcomes.get(entry.key) for entry in entries}
            if removals == {None}:
                verified_units.append(pending)
            elif Removal.FAILED in removals:
                failed_entries = tuple(entry for entry in entries if entry.key in response.errors)
                result.outcomes += _build_outcomes(unit, failed_entries, response)
                result.failed_units.append(unit)
            elif Removal.CHANGED in removals:
                result.outcomes += (Outcome("skipped", entry, CHANGED) for entry in entries)
            else:
                result.late_units.append(unit)
    return verified_units


async def _apply_first_steps(wave: Wave, pending_units: Sequence[PendingUnit]) -> DeleteResult:
    """Call each action once for each set of parameters, with the first steps of all its units."""
    entries_by_action: defaultdict[tuple[str, Parameters], list[ObjectInfo]] = defaultdict(list)
    for unit, steps in pending_units:
        if steps[0]:
            entries_by_action[unit.action_key] += steps[0]
    merged = DeleteResult()
    for (action_name, parameters), entries in entries_by_action.items():
        response = await get_action(action_name).apply(wave, entries, parameters)
        merged.outcomes.update(response.outcomes)
        merged.errors.update(response.errors)
        merged.in_flight |= response.in_flight
        merged.still_linked |= response.still_linked
        merged.fatal_error = merged.fatal_error or response.fatal_error
    return merged


def _build_outcomes(unit: DeletionUnit, step: Entries, response: DeleteResult) -> list[Outcome]:
    action = unit.action
    removals = response.outcomes
    errors = response.errors
    still_linked = response.still_linked
    outcomes = []
    for entry in step:
        key = entry.key
        if operation_and_reason := _OPERATIONS_AND_REASONS.get(removals[key]):
            operation, reason = operation_and_reason
            if errors and key in errors:
                reason = str(errors[key])
            outcomes.append(Outcome(operation, entry, reason, action, key in still_linked))
    return outcomes
