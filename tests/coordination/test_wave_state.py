"""The state and the kind that a stored wave record implies."""

import pytest

from asyncret.coordination.records import WaveRecord
from asyncret.coordination.target import Target
from asyncret.coordination.wave_state import (
    WaveKind,
    WaveState,
    get_wave_kind,
    get_wave_state,
    is_unit_damaged,
)
from asyncret_backends.types import ObjectInfo
from tests.support.fake_bucket import START_TIME

pytestmark = pytest.mark.anyio

MARKER = ObjectInfo("step-1/.metadata", "1", 1, 0)
SHARD = ObjectInfo("step-1/shard", "2", 1, 0)
REWRITTEN_SHARD = ObjectInfo("step-1/shard", "3", 1, 0)


@pytest.mark.parametrize(
    ("guard", "may_hide", "lapses_at", "expected_kind", "expected_state"),
    [
        ("etag", False, START_TIME + 1, WaveKind.DELETE, WaveState.OPEN),
        ("etag", False, START_TIME, WaveKind.DELETE, WaveState.ENDED),
        ("recheck", False, 0, WaveKind.DELETE, WaveState.ENDED),
        ("versioned", False, START_TIME, WaveKind.HIDE, WaveState.ENDED),
        ("versioned", True, START_TIME + 1, WaveKind.REPAIR, WaveState.OPEN),
        ("versioned", True, START_TIME, WaveKind.REPAIR, WaveState.NEEDS_REPAIR),
        ("purge", False, START_TIME + 1, WaveKind.PURGE, WaveState.OPEN),
    ],
)
async def test_wave_record_by_guard_and_lapse_time_has_kind_and_state(
    fake_bucket, guard, may_hide, lapses_at, expected_kind, expected_state
):
    control = await Target(fake_bucket, "").get_or_create_control_directory()
    record = WaveRecord(target="", opened_at=0, lapses_at=lapses_at, guard=guard, units=[], may_hide=may_hide)
    assert get_wave_kind(record) is expected_kind
    assert await get_wave_state(control, "live/r~1~wave-1", record) is expected_state


@pytest.mark.parametrize(
    ("live_entries", "expected_states"),
    [
        ([MARKER, SHARD], set()),
        ([MARKER, REWRITTEN_SHARD], set()),
        ([SHARD], {WaveState.ENDED, WaveState.NEEDS_REPAIR}),
        ([REWRITTEN_SHARD], {WaveState.NEEDS_REPAIR}),
        ([], {WaveState.NEEDS_REPAIR}),
    ],
)
def test_is_unit_damaged_by_live_entries_depends_on_state(live_entries, expected_states):
    live = {entry.key: entry for entry in live_entries}
    states = (WaveState.ENDED, WaveState.NEEDS_REPAIR)
    assert {state for state in states if is_unit_damaged(state, [MARKER, SHARD], live)} == expected_states
