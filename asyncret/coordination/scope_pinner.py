"""Pins for a writer that commits repeatedly to the scopes of one corpus."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from asyncret.coordination import records
from asyncret.coordination.cleanup import shielded_cleanup
from asyncret.coordination.control_directory import (
    IDENTITY_KEY,
    PROBES_PREFIX,
    ControlDirectory,
    has_no_control_directory,
)
from asyncret.coordination.create_only import refuse_without_create_only, require_create_only
from asyncret.coordination.handshake import synchronize_with_all_collectors
from asyncret.coordination.hold_lookup import HoldLocation, choose_hold_location
from asyncret.coordination.hold_manager import HANDSHAKE_TIMEOUT_SECONDS, HoldManager
from asyncret.coordination.hold_records import generate_hold_id, prepare_hold
from asyncret.coordination.lapse_time import calibrate_lapse_time
from asyncret.coordination.lease import Lease
from asyncret.coordination.mounts import Mount, read_mount_table
from asyncret.coordination.pinned_write import PIN_TTL_SECONDS
from asyncret.coordination.target import Target
from asyncret.core.keys import get_parent_prefix, iter_ancestor_prefixes
from asyncret_backends.errors import AccessDenied, CreateOnlyUnsupported

# A pin that is younger than this is not read back before a write. Nobody can have meant to release it yet.
UNCONFIRMED_PIN_SECONDS = 10.0
MAX_SEPARATE_PROBES = 2  # more directories than this share a listing, if the server's order allows it


class _KnownLocation(NamedTuple):
    location: HoldLocation
    mount: Mount | None
    nearer_roots: list[str]  # where a new control directory would take over, outermost first


class ScopePinner:
    """Grants pins with the usual handshake, but remembers which control directory stores them.

    Each pin is written there, and only then are the directories nearer to the scopes checked for a new
    control directory, whose creator looks for pins afterwards. Directories below the corpus need no check:
    no run has its target there, and a wider run skips a control directory that it finds there.
    """

    def __init__(self, target: Target, scopes_root: str) -> None:
        self._target = target
        self._absolute_root = target.prefix + scopes_root
        self._known: _KnownLocation | None = None

    async def get_control_directory(self) -> ControlDirectory:
        """Find or create the control directory, and make the probes that are needed only once."""
        return (await self._get_location()).location.nearest

    @asynccontextmanager
    async def acquire_pin(self, keys: Sequence[str]) -> AsyncIterator[Lease]:
        """Pin `keys`, which are in one scope, for the block. The store is known to enforce create-only."""
        known = await self._get_location()
        absolute_keys = [self._target.prefix + key for key in keys]
        mount = (await read_mount_table(self._target.bucket)).find_mount(get_parent_prefix(absolute_keys[0]))
        if mount == known.mount:
            pin = await _write_pin(known.location.control, absolute_keys)
            async with pin.keep_alive():
                if await self._is_current(known):
                    await synchronize_with_all_collectors(
                        known.location.nearest, "pin", absolute_keys, timeout=HANDSHAKE_TIMEOUT_SECONDS
                    )
                    pin.check()
                    yield pin
                    return
        self._known = None
        holds = HoldManager(self._target)
        async with holds.acquire_lease(keys, "pin", PIN_TTL_SECONDS, wait=HANDSHAKE_TIMEOUT_SECONDS) as pin:
            await require_create_only(pin.control)
            yield pin

    async def _get_location(self) -> _KnownLocation:
        if self._known is None:
            bucket = self._target.bucket
            location = await choose_hold_location(self._target, [self._absolute_root[:-1]], "pin")
            nearest = location.nearest
            roots = (root for root in iter_ancestor_prefixes(self._absolute_root) if root > nearest.root)
            nearer_roots = sorted(roots)
            await calibrate_lapse_time(location.control)
            range_listing = nearest.files.capabilities.range_listing
            if range_listing and len(nearer_roots) > MAX_SEPARATE_PROBES:
                with suppress(AccessDenied):  # a writer may lack the collector's right to write probes
                    await range_listing.probe_order(PROBES_PREFIX)
            mount = (await read_mount_table(bucket)).find_mount(get_parent_prefix(self._absolute_root))
            self._known = _KnownLocation(location, mount, nearer_roots)
        return self._known

    async def _is_current(self, known: _KnownLocation) -> bool:
        """Whether every collector of the scopes still uses a control directory in `known`."""
        nearest = known.location.nearest
        with suppress(AccessDenied):
            # If this one has been removed, the next run creates one further up, which `known` lacks.
            may_move_up = bool(nearest.root) and not nearest.outer
            if may_move_up and not await nearest.files.list_prefix(IDENTITY_KEY, limit=1):
                return False
            return await has_no_control_directory(
                self._target.bucket,
                known.nearer_roots,
                shares_listing=len(known.nearer_roots) > MAX_SEPARATE_PROBES,
            )
        return False


async def _write_pin(control: ControlDirectory, absolute_keys: Sequence[str]) -> Lease:
    """Write the record create-only, which verifies the store's support before anything depends on it."""
    keys = [control.relativize_key(key) for key in absolute_keys]
    hold, record = await prepare_hold(control, generate_hold_id(), "pin", keys, ttl=PIN_TTL_SECONDS)
    with refuse_without_create_only():
        try:
            result = await control.files.put(hold.record_key, records.encode(record), create_only=True)
        except CreateOnlyUnsupported:
            async with shielded_cleanup():
                await control.files.discard([hold.record_key])
            raise
    return Lease(
        control,
        hold,
        PIN_TTL_SECONDS,
        write_result=result,
        confirm_from=hold.created_at + UNCONFIRMED_PIN_SECONDS,
    )
