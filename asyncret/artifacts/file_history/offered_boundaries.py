"""Which of a scope's stored boundaries are offered. One beyond `keep` is not, although it awaits its trim."""

import logging

from asyncret.artifacts.record_hold import READ_LEASE_TTL_SECONDS
from asyncret.coordination.hold_manager import HoldManager
from asyncret.coordination.hold_records import Hold
from asyncret.coordination.target import Target
from asyncret.core.errors import RetentionRefused
from asyncret.core.keys import KeySet
from asyncret.sources.scopes.reader import LoadedRecord, ScopeSnapshot
from asyncret.sources.scopes.records import BoundaryRecord
from asyncret.sources.scopes.selection import TrimRequest, select_retained_boundaries
from asyncret_backends.errors import AccessDenied

logger = logging.getLogger("asyncret.history")
Boundaries = list[LoadedRecord[BoundaryRecord]]


def select_boundaries_within_keep(scope: ScopeSnapshot) -> Boundaries:
    """Return the boundaries that the newest one's `keep` retains, oldest first."""
    retained_keys = set(select_retained_boundaries(scope, TrimRequest()))
    return [loaded for loaded in scope.get_records(BoundaryRecord) if loaded.key in retained_keys]


async def select_offered_boundaries(target: Target, scope: ScopeSnapshot) -> Boundaries:
    """Return the boundaries within `keep`, and older ones under a long-term hold, as after `undo`."""
    stored = scope.get_records(BoundaryRecord)
    retained_keys = {loaded.key for loaded in select_boundaries_within_keep(scope)}
    if len(retained_keys) == len(stored):
        return stored
    holds = await _list_readable_holds(target)
    held_keys = [key for hold in holds if hold.in_force and _is_long_term_hold(hold) for key in hold.keys]
    if "." in held_keys:  # the whole target
        return stored
    held = KeySet(held_keys)
    return [loaded for loaded in stored if loaded.key in retained_keys or held.covers(loaded.key)]


async def _list_readable_holds(target: Target) -> list[Hold]:
    """A reader needs no access to the control directory to be offered the boundaries within `keep`."""
    try:
        return await HoldManager(target).list_holds()
    except (AccessDenied, RetentionRefused) as error:
        logger.warning("held boundaries beyond keep are omitted, since the holds cannot be read: %s", error)
        return []


def _is_long_term_hold(hold: Hold) -> bool:
    """Whether `hold` is an evidence hold, or a restore hold that outlasts the lease of a reader."""
    if hold.kind == "restore":
        return hold.ttl is None or hold.ttl > READ_LEASE_TTL_SECONDS
    return hold.kind == "evidence"
