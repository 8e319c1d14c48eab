"""Reading and writing hold records: `holds/<id>.<generation>.json`, and a lease's heartbeat, `.beat`."""

import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.identity import ignore_denied_outer
from asyncret.coordination.lapse_time import calibrate_lapse_time
from asyncret.coordination.process_locks import is_record_locked
from asyncret.coordination.records import HoldKind, HoldRecord
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import relativize_keys
from asyncret.core.process import get_process_identity
from asyncret.core.quantities import format_time
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

HOLDS_PREFIX = "holds/"
# Some stores round a modification time down to the second, and their clock is known to a second.
CLOCK_MARGIN_SECONDS = 2.0


@dataclass(frozen=True, kw_only=True)
class Hold:
    """A record that prevents the deletion of keys and of everything below them.

    Times are epoch seconds, by the store's clock.

    Attributes:
        id: The id to pass to `Store.renew_hold` and `Store.release_hold`.
        kind: "restore", "evidence", or "pin" for a hold that a commit or an undo takes for itself.
        keys: The held keys. `Store` returns them relative to its target, with "." for the whole target.
        covers: The other keys of the checkpoints that `keys` name, relative to the control directory's root.
        owner: Whom to ask about the hold. By default, the user, host and process that placed it.
        reason: Why the hold was placed, or "".
        created_at: When the record was written.
        ttl: The seconds for which the hold lasts after each renewal, or None if it lasts until released.
        ends_at: When the hold expires unless it is renewed, or None if it lasts until released.
        in_force: False once the hold has expired.
        record_key: The key of the record in its control directory.
        is_inherited: Whether the record is in an outer control directory.
    """

    id: str
    kind: HoldKind
    keys: tuple[str, ...]
    covers: tuple[str, ...] = ()
    owner: str
    reason: str = ""
    created_at: float
    ttl: float | None
    ends_at: float | None
    in_force: bool = True
    record_key: str
    is_inherited: bool = False

    @property
    def beat_key(self) -> str:
        """The key of the heartbeat that renews the hold, in its control directory."""
        return _get_heartbeat_key(self.record_key)

    def describe(self) -> str:
        """Return the hold's id, with its owner, end and reason if it has them."""
        owner = f" of {self.owner}" if self.owner else ""
        end = f", until {format_time(self.ends_at)}" if self.ends_at else ""
        return f"{self.id}{owner}{end}" + (f": {self.reason}" if self.reason else "")


class HoldLabel(NamedTuple):
    """What a user says about a hold. No decision reads it."""

    reason: str = ""
    owner: str = ""  # "" for the process that writes the record


NO_LABEL = HoldLabel()


def generate_hold_id() -> str:
    return secrets.token_hex(8)


def get_hold_prefix(hold_id: str) -> str:
    """Return the prefix of every record of `hold_id`. Raises `InvalidInput` if the id is malformed."""
    if not re.fullmatch(r"[0-9a-f]{1,64}", hold_id):
        raise InvalidInput(f"{hold_id!r} is not a valid hold id; `asyncret hold list` shows the ids")
    return f"{HOLDS_PREFIX}{hold_id}."


async def write_hold(
    control: ControlDirectory,
    hold_id: str,
    kind: HoldKind,
    keys: Sequence[str],
    *,
    ttl: float | None,
    covers: Sequence[str] = (),
    label: HoldLabel = NO_LABEL,
) -> Hold:
    """Write a new record of `hold_id`. The hold is not granted until the handshake has completed."""
    hold, record = await prepare_hold(control, hold_id, kind, keys, ttl=ttl, covers=covers, label=label)
    await records.write(control.files, hold.record_key, record)
    return hold


async def prepare_hold(
    control: ControlDirectory,
    hold_id: str,
    kind: HoldKind,
    keys: Sequence[str],
    *,
    ttl: float | None,
    covers: Sequence[str] = (),
    label: HoldLabel = NO_LABEL,
) -> tuple[Hold, HoldRecord]:
    """Build a new record of `hold_id`, for the caller to write at the hold's `record_key`.

    Each write has a unique key, so that deleting an expired record can never delete its renewal.
    """
    record_key = f"{get_hold_prefix(hold_id)}{secrets.token_hex(4)}.json"
    if kind == "pin":
        await calibrate_lapse_time(control)
    sent_at = control.bucket.now()
    record = HoldRecord(
        kind=kind,
        keys=list(keys),
        covers=list(covers),
        created_at=sent_at,
        owner=label.owner or get_process_identity(),
        reason=label.reason,
        ttl=ttl,
        # A request that was signed just before the pin expired can take effect long afterwards.
        grace=max(control.bucket.get_lapse_time(sent_at) - sent_at, 0) if kind == "pin" else 0,
    )
    return _make_hold(record_key, record, renewed_at=sent_at, in_force=True), record


async def read_holds(control: ControlDirectory) -> list[Hold]:
    """Read the holds of `control` and of its outer control directories, with keys relative to its root."""
    holds = await read_own_holds(control)
    for outer in control.outer:
        prefix = outer.relativize_key(control.root)
        async with ignore_denied_outer(control):
            for hold in await read_own_holds(outer):
                keys = tuple(relativize_keys(prefix, hold.keys))
                covers = tuple(relativize_keys(prefix, hold.covers))
                if keys or covers:
                    holds.append(replace(hold, keys=keys, covers=covers, is_inherited=True))
    return holds


async def read_own_holds(control: ControlDirectory, prefix: str = HOLDS_PREFIX) -> list[Hold]:
    """Read the holds in `control` itself whose record keys start with `prefix`."""
    # The time is read before the listing: a lease has expired only if a later read shows no renewal.
    now = control.bucket.now()
    entries = {entry.key: entry for entry in await control.files.list_prefix(prefix)}

    async def read_hold(entry: ObjectInfo) -> Hold | None:
        record = await records.read(control.files, entry.key, HoldRecord)
        if record is None:
            return None
        renewed_at = entries.get(_get_heartbeat_key(entry.key), entry).modified
        in_force = (
            record.ttl is None
            or now < renewed_at + record.ttl + record.grace + CLOCK_MARGIN_SECONDS
            or await is_record_locked(control.files, entry.key)
        )
        return _make_hold(entry.key, record, renewed_at=renewed_at, in_force=in_force)

    record_entries = [entry for key, entry in entries.items() if key.endswith(".json")]
    return [hold for hold in await map_concurrently(read_hold, record_entries) if hold]


async def discard_holds(control: ControlDirectory, holds: Iterable[Hold]) -> None:
    """Delete the records and heartbeats of `holds`."""
    keys = []
    for hold in holds:
        keys.append(hold.record_key)
        if hold.ends_at:
            keys.append(hold.beat_key)
    if keys:
        await control.files.discard(keys)


def _get_heartbeat_key(record_key: str) -> str:
    return record_key.removesuffix(".json") + ".beat"


def _make_hold(record_key: str, record: HoldRecord, *, renewed_at: float, in_force: bool) -> Hold:
    return Hold(
        id=record_key.removeprefix(HOLDS_PREFIX).partition(".")[0],
        kind=record.kind,
        keys=tuple(record.keys),
        covers=tuple(record.covers),
        owner=record.owner,
        reason=record.reason,
        created_at=record.created_at,
        ttl=record.ttl,
        ends_at=None if record.ttl is None else renewed_at + record.ttl,
        in_force=in_force,
        record_key=record_key,
    )
