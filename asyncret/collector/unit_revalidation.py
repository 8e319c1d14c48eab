"""Compares a planned unit with its evaluations on the live store."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from asyncret.collector.actions.base import ActionContext
from asyncret.collector.actions.registry import get_action
from asyncret.collector.model import CHANGED, DeletionUnit, Entries, Evaluation, Outcome


class UnitRevalidation(NamedTuple):
    steps: tuple[Entries, ...]  # the entries to remove, in order; empty if the unit is settled without that
    outcomes: list[Outcome]  # of the other entries


def revalidate_unit(
    unit: DeletionUnit,
    evaluations: Sequence[Evaluation],
    context: ActionContext,
    settled_keys: Collection[str],
) -> UnitRevalidation:
    """Decide whether the action of `unit` may be applied to those of its entries that still exist.

    `settled_keys` are those that earlier attempts at the run have settled.
    """
    action = get_action(unit.action)
    if not settled_keys and len(evaluations) == 1 and _are_identical(unit.entries, evaluations[0].entries):
        if skip_reason := action.revalidate(unit.entries, evaluations, context):
            return UnitRevalidation((), [Outcome("skipped", entry, skip_reason) for entry in unit.entries])
        return UnitRevalidation(unit.split_into_steps(), [])

    live_entries = {entry.key: entry for evaluation in evaluations for entry in evaluation.entries}
    present_entries = [entry for entry in unit.entries if entry.key in live_entries]
    is_complete = len(present_entries) == len(unit.entries)
    outcomes = []
    if not is_complete:
        outcomes = [Outcome("absent", entry) for entry in unit.entries if entry.key not in live_entries]
    if not present_entries:
        return UnitRevalidation((), outcomes)

    is_modified = present_entries != [live_entries[entry.key] for entry in present_entries]
    has_new_files = len(live_entries) > len(present_entries) and not action.is_partial
    # An undo of another run can restore a settled key, and the journal could not show a second delete of it.
    is_restored = bool(settled_keys) and any(entry.key in settled_keys for entry in present_entries)
    if is_modified or has_new_files or is_restored:
        skip_reason = CHANGED
    else:
        skip_reason = action.revalidate(present_entries, evaluations, context)
    if skip_reason:
        outcomes += (Outcome("skipped", entry, skip_reason) for entry in present_entries)
        return UnitRevalidation((), outcomes)

    steps = unit.split_into_steps()
    if not is_complete:
        steps = tuple(tuple(entry for entry in step if entry.key in live_entries) for step in steps)
    return UnitRevalidation(steps, outcomes)


def _are_identical(planned: Entries, live: Entries) -> bool:
    """Whether all fields and the order are equal. This is faster than `ObjectInfo.__eq__`, and stricter."""
    return bool(planned) and msgspec.msgpack.encode(planned) == msgspec.msgpack.encode(live)
