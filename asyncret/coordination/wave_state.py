"""The states of a wave, as other processes derive them from its `WaveRecord`.

Theory of operation
-------------------

A collector writes a wave's record before it revalidates the wave's keys, and sends no delete after the
record's `deadline`. The record has no state field, because the transition that matters most takes no write:
when the author has died, time alone ends the wave. Readers derive the state with `get_wave_state`.

    no record --announce--> OPEN --close: all answered, no unit partly deleted--> no record
                            OPEN --close: all answered, a unit partly deleted---> ENDED
                            OPEN --`lapses_at` passes, or the lock is released--> ENDED or NEEDS_REPAIR
                    NEEDS_REPAIR --recovery removes the wrong delete markers----> no record
                           ENDED --recovery finds no unit partly deleted--------> no record

| state | a holder of an overlapping key | recovery, by a later run |
| --- | --- | --- |
| `OPEN` | waits | removes wrong delete markers, and keeps the record |
| `NEEDS_REPAIR` | is refused if any planned key is missing | removes them, then the record |
| `ENDED` | is refused if a unit is partly deleted | removes the record unless a unit is partly deleted |

Only the author closes a wave. If a delete got no answer, closing narrows the record to the affected units,
and it stays `OPEN` until `lapses_at`, after which the store rejects the delete's signature. Otherwise closing
sets `lapses_at` to 0.

A local directory has no signatures, so `lapses_at` is always 0, and the author's lock on the record makes it
`OPEN`. The author takes that lock just after the write, so a record can look `ENDED` before it is `OPEN`.
A holder may accept that, because the author reads its inbox only under the lock. Recovery may not, and so
also checks that the author is dead.

`WaveKind` is independent of the state, and never changes.
"""

import enum
from collections.abc import Mapping, Sequence

from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.process_locks import is_record_locked
from asyncret.coordination.records import WaveRecord
from asyncret_backends.types import ObjectInfo

# The values of `WaveRecord.guard` that its readers distinguish.
VERSIONED_GUARD_NAME = "versioned"
PURGE_GUARD_NAME = "purge"  # not a guard: a version is deleted by its id, which no later write has


class WaveState(enum.Enum):
    OPEN = enum.auto()  # a delete of the wave may still take effect
    NEEDS_REPAIR = enum.auto()  # none can, but one of its delete markers may hide a newer write
    ENDED = enum.auto()  # none can, but it may have left a unit partly deleted


class WaveKind(enum.Enum):
    """What a record says about its keys."""

    DELETE = enum.auto()  # their current objects may be deleted
    HIDE = enum.auto()  # likewise, by unconditional delete markers under the versioned guard
    REPAIR = enum.auto()  # the second record of a `HIDE` wave, with only the keys that passed revalidation
    PURGE = enum.auto()  # their noncurrent versions and uploads may be removed, but no current object


_KINDS_BY_GUARD_NAME = {VERSIONED_GUARD_NAME: WaveKind.HIDE, PURGE_GUARD_NAME: WaveKind.PURGE}


def get_wave_kind(record: WaveRecord) -> WaveKind:
    return WaveKind.REPAIR if record.may_hide else _KINDS_BY_GUARD_NAME.get(record.guard, WaveKind.DELETE)


async def get_wave_state(control: ControlDirectory, key: str, record: WaveRecord) -> WaveState:
    """Return the state of `record`, which was read from `key` in `control`."""
    if control.bucket.now() < record.lapses_at or await is_record_locked(control.files, key):
        return WaveState.OPEN
    return WaveState.NEEDS_REPAIR if get_wave_kind(record) is WaveKind.REPAIR else WaveState.ENDED


def is_partially_deleted(planned: Sequence[ObjectInfo], live: Mapping[str, ObjectInfo]) -> bool:
    """Whether some of a unit's `planned` entries are missing from `live`, while others are unchanged."""
    has_missing_entry = any(entry.key not in live for entry in planned)
    return has_missing_entry and any(live.get(entry.key) == entry for entry in planned)


def is_unit_damaged(state: WaveState, planned: Sequence[ObjectInfo], live: Mapping[str, ObjectInfo]) -> bool:
    """Whether a wave that is no longer open has left a unit on which no hold may be granted."""
    if state is WaveState.NEEDS_REPAIR:
        # Until the repair, a delete marker may hide files of a checkpoint that was saved again.
        return any(entry.key not in live for entry in planned)
    return is_partially_deleted(planned, live)
