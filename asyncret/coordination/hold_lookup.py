"""Which control directory stores a hold: for a new hold by its keys, and for an existing one by its id."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from asyncret.coordination.control_directory import ControlDirectory, ControlLookup
from asyncret.coordination.hold_records import get_hold_prefix
from asyncret.coordination.records import HoldKind
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import CONTROL_PREFIX, get_parent_prefix
from asyncret.layouts.scope_keys import get_scope_prefix, is_scope_key
from asyncret_backends.errors import AccessDenied
from asyncret_backends.types import ObjectInfo


class HoldLocation(NamedTuple):
    """The control directory that stores a hold, and the one nearest to its keys.

    They differ if the nearest is a copy, because the next sync may replace a copy and the holds in it.
    The runs of a copy read the outer holds, or are refused.
    """

    control: ControlDirectory
    nearest: ControlDirectory


async def choose_hold_location(target: Target, absolute_keys: Sequence[str], kind: HoldKind) -> HoldLocation:
    """Choose the control directory for a hold on `absolute_keys`, and create it if there is none."""
    # A held key may be a prefix that has its own control directory.
    prefixes = {get_parent_prefix(key) if kind == "pin" else key + "/" for key in absolute_keys}
    prefixes = prefixes or {target.prefix}
    # No run has a target inside a scope, so no control directory inside a scope can govern its keys.
    prefixes = {get_scope_prefix(prefix) if is_scope_key(prefix) else prefix for prefix in prefixes}
    lookups = set(await target.find_control_directories(prefixes))
    if len({lookup.control for lookup in lookups}) > 1:
        raise InvalidInput("the keys are under different control directories; hold them separately")
    nearest = await target.get_or_create_control_directory(max(lookups, key=_get_severity))
    if nearest.outer:
        for control in (nearest, *nearest.outer):
            if not await target.find_origin(control):
                return HoldLocation(control, nearest)
    return HoldLocation(nearest, nearest)


def _get_severity(lookup: ControlLookup) -> tuple[bool, ...]:
    """A sort key by which a lookup that must be refused outranks the others."""
    return lookup.denied_root is not None, lookup.mount_point is not None, lookup.has_hidden_outer


async def find_hold_controls(target: Target, hold_id: str) -> list[ControlDirectory]:
    """Return the control directories that have a record of `hold_id`, nearest first. No record is parsed.

    Raises:
        InvalidInput: `hold_id` is malformed, or no control directory has a record of it.
    """
    hold_prefix = get_hold_prefix(hold_id)
    controls = await _find_records_above(target, hold_prefix) or await _find_records_below(
        target, hold_prefix
    )
    if not controls:
        raise InvalidInput(f"{target.url} has no hold {hold_id}; `asyncret hold list` shows its holds")
    return controls


async def _find_records_above(target: Target, hold_prefix: str) -> list[ControlDirectory]:
    async def has_record(control: ControlDirectory) -> bool:
        return any(entry.key.endswith(".json") for entry in await control.files.list_prefix(hold_prefix))

    nearest = (await target.find_control_directory()).control
    if nearest is None:
        return []
    controls = [nearest] if await has_record(nearest) else []
    for outer in nearest.outer:
        with suppress(AccessDenied):
            if await has_record(outer):
                controls.append(outer)
    return controls


async def _find_records_below(target: Target, hold_prefix: str) -> list[ControlDirectory]:
    """Scan the target, since the held keys may be governed by a nested control directory."""
    roots: set[str] = set()

    async def collect_roots(page: list[ObjectInfo]) -> None:
        for entry in page:
            if CONTROL_PREFIX + hold_prefix in entry.key and entry.key.endswith(".json"):
                roots.add(entry.key.partition(CONTROL_PREFIX)[0])

    await target.bucket.scan([target.prefix], collect_roots)
    return [ControlDirectory(target.bucket, min(roots))] if roots else []
