"""The hold that `undo` leaves. Restored objects keep their age, so the next run would delete them again."""

import hashlib
from collections.abc import Collection, Iterable

from asyncret.collector.model import DeletionUnit
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.handshake import notify_attempts
from asyncret.coordination.hold_events import record_hold_event
from asyncret.coordination.hold_records import (
    Hold,
    discard_holds,
    get_hold_prefix,
    read_own_holds,
    write_hold,
)
from asyncret_backends.types import ObjectInfo

DEFAULT_HOLD_FOR = "7d"


def get_hold_keys(unit: DeletionUnit, entries: Collection[ObjectInfo]) -> list[str]:
    """Return the keys that cover these `entries` of `unit`: its checkpoint's prefix, or else their own."""
    if entries and unit.checkpoint_id and unit.checkpoint_id.endswith("/"):
        return [unit.checkpoint_id.removesuffix("/")]
    return [entry.key for entry in entries]


class UndoHold:
    """A restore hold with one id for each run and selection of `keys`, so that a repeated undo replaces it.

    Call both methods while the target is pinned. The pin has already waited for open waves, so the
    handshake needs only its notices. `prefix` is the target, relative to the root of `control`.
    """

    def __init__(
        self, control: ControlDirectory, prefix: str, run_id: str, keys: Collection[str], ttl: float
    ) -> None:
        self._control = control
        self._prefix = prefix
        self._ttl = ttl
        name = "\0".join(["undo", prefix, run_id, *sorted(keys)])
        self._hold_id = hashlib.sha256(name.encode()).hexdigest()[:16]
        self._superseded_holds: list[Hold] = []

    async def cover_plan(self, keys: Iterable[str]) -> None:
        """Hold all that may be restored, in advance, so that a killed undo leaves nothing unprotected."""
        self._superseded_holds = await read_own_holds(self._control, get_hold_prefix(self._hold_id))
        now = self._control.bucket.now()
        remaining_ttls = [hold.ends_at - now for hold in self._superseded_holds if hold.ends_at]
        self._ttl = max([self._ttl, *remaining_ttls])
        hold = await self._write_record(keys)
        if hold:
            self._superseded_holds.append(hold)

    async def narrow_to(self, keys: Iterable[str]) -> Hold | None:
        """Replace the earlier records with one for `keys`. Returns None if there are no keys."""
        hold = await self._write_record(keys)
        await discard_holds(self._control, self._superseded_holds)
        if hold:
            await record_hold_event(self._control, "placed", hold)
        return hold

    async def _write_record(self, keys: Iterable[str]) -> Hold | None:
        held_keys = sorted(self._prefix + key for key in keys)
        if not held_keys:
            return None
        hold = await write_hold(self._control, self._hold_id, "restore", held_keys, ttl=self._ttl)
        # A collector may have listed only the pin or an earlier record, and find it deleted when it reads it.
        await notify_attempts(self._control, "restore", held_keys)
        return hold
