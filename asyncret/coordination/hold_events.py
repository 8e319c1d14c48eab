"""The audit log of holds, at `hold-events/<time>-<hold id>-<event type>.json`. No decision reads it."""

from contextlib import suppress
from typing import Literal

import anyio

from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.hold_records import Hold
from asyncret.core.process import get_process_identity
from asyncret_backends.errors import StoreError

HOLD_EVENTS_PREFIX = "hold-events/"
WRITE_TIMEOUT_SECONDS = 5
HoldEventType = Literal["placed", "renewed", "released"]


class HoldEvent(records.Record, kw_only=True):
    """One change of a hold."""

    what: HoldEventType
    at: float  # epoch seconds, by the store's clock
    by: str  # the identity of the process that made the change
    hold_id: str
    kind: str
    keys: list[str]
    ends_at: float | None
    owner: str = ""
    reason: str = ""


async def record_hold_event(control: ControlDirectory, event_type: HoldEventType, hold: Hold) -> None:
    """Write an event in one request, whose failure never fails the hold. Pins are not logged."""
    if hold.kind == "pin":
        return
    now = control.bucket.now()
    event = HoldEvent(
        what=event_type,
        at=now,
        by=get_process_identity(),
        hold_id=hold.id,
        kind=hold.kind,
        keys=list(hold.keys),
        ends_at=hold.ends_at,
        owner=hold.owner,
        reason=hold.reason,
    )
    key = f"{HOLD_EVENTS_PREFIX}{now * 1000:.0f}-{hold.id}-{event_type}.json"
    with anyio.move_on_after(WRITE_TIMEOUT_SECONDS), suppress(StoreError):
        await records.write(control.files, key, event)
