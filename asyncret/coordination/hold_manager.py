"""Granting a hold: write its record, perform the handshake, then check that its objects exist."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from asyncret.coordination.cleanup import shielded_cleanup
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.handshake import synchronize_with_all_collectors
from asyncret.coordination.hold_events import record_hold_event
from asyncret.coordination.hold_lookup import choose_hold_location, find_hold_controls
from asyncret.coordination.hold_records import (
    NO_LABEL,
    Hold,
    HoldLabel,
    discard_holds,
    generate_hold_id,
    get_hold_prefix,
    read_holds,
    read_own_holds,
    write_hold,
)
from asyncret.coordination.lease import Lease
from asyncret.coordination.records import HoldKind
from asyncret.coordination.restore_check import RestoreCheck
from asyncret.coordination.target import Target
from asyncret.core.errors import HoldLost, HoldPending, InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.keys import CONTROL_PREFIX, KeySet, is_control_key, relativize_keys

HANDSHAKE_TIMEOUT_SECONDS = 30.0


@dataclass(frozen=True, kw_only=True)
class _HoldRequest:
    """A hold whose record is written, but which is not yet granted."""

    control: ControlDirectory
    hold: Hold
    absolute_keys: Sequence[str]
    restore_check: RestoreCheck


class HoldManager:
    """Adds, lists, renews and releases the holds of a target.

    Keys are relative to the target, and `wait` is the handshake's timeout in seconds. The methods of `Store`
    that call these document the errors.
    """

    def __init__(self, target: Target) -> None:
        self._target = target

    async def add_hold(
        self,
        keys: Sequence[str],
        kind: HoldKind,
        ttl: float | None,
        *,
        wait: float,
        label: HoldLabel = NO_LABEL,
    ) -> Hold:
        """Grant a hold that lasts for `ttl` seconds, or until it is released if `ttl` is None."""
        request = await self._write_request(self._to_absolute_keys(keys), kind, ttl, label)
        await self._grant_or_withdraw(request, wait=wait)
        await record_hold_event(request.control, "placed", request.hold)
        return self._relativize_hold(request.control, request.hold)

    @asynccontextmanager
    async def acquire_lease(
        self, keys: Sequence[str], kind: HoldKind, ttl: float, *, wait: float, label: HoldLabel = NO_LABEL
    ) -> AsyncIterator[Lease]:
        """Grant a hold for the block. Renewal starts before the handshake, which may outlast `ttl`."""
        request = await self._write_request(self._to_absolute_keys(keys), kind, ttl, label)
        lease = Lease(request.control, request.hold, ttl)
        is_granted = False
        try:
            async with lease.keep_alive():
                await self._grant(request, wait=wait)
                await record_hold_event(request.control, "placed", request.hold)
                is_granted = True
                lease.check()
                yield lease
        finally:
            if is_granted and lease.is_released:
                async with shielded_cleanup():
                    await record_hold_event(request.control, "released", request.hold)

    async def list_holds(self) -> list[Hold]:
        """Return the holds that overlap the target, oldest first, expired ones included."""
        lookup = await self._target.find_control_directory()
        if lookup.denied_root is not None:
            raise await self._target.make_access_error(lookup.denied_root)
        if lookup.control is None:
            return []
        holds = [self._relativize_hold(lookup.control, hold) for hold in await read_holds(lookup.control)]
        return sorted((hold for hold in holds if hold.keys), key=lambda hold: hold.created_at)

    async def renew_hold(self, hold_id: str, ttl: float | None, *, wait: float) -> Hold:
        """Grant a hold with a TTL again, with a new handshake: it may have expired since it was granted."""
        control = (await find_hold_controls(self._target, hold_id))[0]
        previous_holds = await read_own_holds(control, get_hold_prefix(hold_id))
        if not previous_holds:
            raise HoldLost(f"hold {hold_id} was released by another process")
        latest = max(previous_holds, key=lambda hold: hold.ends_at or 0)
        if latest.kind == "pin" or latest.ttl is None:
            raise InvalidInput(
                f"hold {hold_id} has kind {latest.kind!r}; "
                "only a restore hold, or an evidence hold with a ttl, can be renewed"
            )
        label = HoldLabel(latest.reason, latest.owner)
        absolute_keys = _get_absolute_keys(control, latest)
        try:
            request = await self._write_request(
                absolute_keys, latest.kind, ttl or latest.ttl, label, hold_id=hold_id
            )
            request.restore_check.requires_online = False
            await self._grant_or_withdraw(request, wait=wait)
        except RetentionRefused as refusal:
            if latest.in_force:
                raise
            raise HoldLost(f"hold {hold_id} has expired and cannot be renewed: {refusal}") from None
        await discard_holds(control, previous_holds)
        await record_hold_event(request.control, "renewed", request.hold)
        return self._relativize_hold(request.control, request.hold)

    async def release_hold(self, hold_id: str) -> None:
        """Delete every record of the hold: damaged ones too, and duplicates in a copied control directory."""
        prefix = get_hold_prefix(hold_id)
        for control in await find_hold_controls(self._target, hold_id):
            try:
                holds = await read_own_holds(control, prefix)
            except RetentionRefused:
                holds = []
            await control.files.discard([entry.key for entry in await control.files.list_prefix(prefix)])
            if holds:
                await record_hold_event(control, "released", holds[0])

    def _to_absolute_keys(self, keys: Iterable[str]) -> list[str]:
        absolute_keys = [self._target.prefix + key for key in keys]
        if any(is_control_key(key + "/") for key in absolute_keys):
            raise InvalidInput("a key in a control directory cannot be held, since no rule applies to it")
        return absolute_keys

    def _relativize_hold(self, control: ControlDirectory, hold: Hold) -> Hold:
        keys = relativize_keys(self._target.prefix, _get_absolute_keys(control, hold))
        return replace(hold, keys=tuple(key or "." for key in keys))

    async def _write_request(
        self,
        absolute_keys: Sequence[str],
        kind: HoldKind,
        ttl: float | None,
        label: HoldLabel,
        *,
        hold_id: str | None = None,
    ) -> _HoldRequest:
        control = (await choose_hold_location(self._target, absolute_keys, kind)).control
        hold_id = hold_id or generate_hold_id()
        restore_check = await RestoreCheck.prepare(self._target, absolute_keys if kind == "restore" else ())
        governed_keys = [key for key in sorted(restore_check.related_keys) if key.startswith(control.root)]
        hold = await write_hold(
            control,
            hold_id,
            kind,
            [control.relativize_key(key) for key in absolute_keys],
            ttl=ttl,
            covers=[control.relativize_key(key) for key in governed_keys],
            label=label,
        )
        return _HoldRequest(
            control=control, hold=hold, absolute_keys=absolute_keys, restore_check=restore_check
        )

    async def _grant_or_withdraw(self, request: _HoldRequest, *, wait: float) -> None:
        """Call `_grant`. If it fails, delete the record, unless it is of a pending evidence hold."""
        control = request.control
        hold = request.hold
        try:
            await self._grant(request, wait=wait)
            if hold.ttl:
                Lease(control, hold, hold.ttl).check()
        except BaseException as error:
            if isinstance(error, HoldPending) and hold.kind == "evidence":
                await record_hold_event(control, "placed", hold)
                raise HoldPending(
                    f"{error}.\nThe hold is not granted, but stays recorded as {hold.id}, "
                    "so no later wave deletes its keys",
                    hold.id,
                ) from None
            async with shielded_cleanup():
                await discard_holds(control, [hold])
            raise

    async def _grant(self, request: _HoldRequest, *, wait: float) -> None:
        """Perform the handshake, and check the held objects. The hold is granted if this returns."""
        kind = request.hold.kind
        # Whoever creates a nearer control directory looks for this hold afterwards.
        location = await choose_hold_location(self._target, request.absolute_keys, kind)
        if location.control != request.control:
            raise RetentionRefused(
                RefusalReason.CONTROL_MOVED, "a nearer control directory was just created; try again"
            )
        covered_keys = [*request.absolute_keys, *request.restore_check.related_keys]
        deleting_run_id = await synchronize_with_all_collectors(
            location.nearest, kind, covered_keys, timeout=wait
        )
        if kind == "pin":  # its keys need not exist yet
            return
        if deleting_run_id and kind == "restore":
            raise RetentionRefused(
                RefusalReason.BEING_DELETED,
                f"run {deleting_run_id} has begun to delete that checkpoint; use another",
            )
        if mount_points := await self._target.find_foreign_mounts(key + "/" for key in request.absolute_keys):
            raise self._target.make_mount_refusal(mount_points[0])
        # The other related keys are guesses, which need not exist or even be valid on this store.
        required_keys = [*request.absolute_keys, *request.restore_check.required_keys]
        entries = await self._target.bucket.scan_sorted(required_keys)
        existing = KeySet(entry.key for entry in entries)
        self._require_held_keys(request, existing)
        self._reject_nested_controls(request, existing, location.nearest)
        await request.restore_check.verify(existing.keys, location.nearest)
        await request.restore_check.verify_named_objects(entries)

    def _require_held_keys(self, request: _HoldRequest, existing: KeySet) -> None:
        for key in request.absolute_keys:
            if not (existing.has_key_within(key) or key in request.restore_check.checkpoint_ids):
                raise RetentionRefused(
                    RefusalReason.ABSENT, f"there is nothing to hold at {self._target.bucket.url}{key}"
                )

    def _reject_nested_controls(
        self, request: _HoldRequest, existing: KeySet, nearest: ControlDirectory
    ) -> None:
        held = KeySet(request.absolute_keys)
        for key in existing.keys:
            root, separator, _ = key.rpartition("/" + CONTROL_PREFIX)
            if separator and root + "/" != nearest.root and held.covers(root):
                raise RetentionRefused(
                    RefusalReason.NESTED_CONTROL,
                    f"{self._target.bucket.url}{root} has its own control directory; hold it separately",
                )


def _get_absolute_keys(control: ControlDirectory, hold: Hold) -> list[str]:
    return [(control.root + key).removesuffix("/") for key in hold.keys]
