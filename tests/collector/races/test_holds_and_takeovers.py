"""A run races with a hold, a change to its checkpoints, or another attempt at itself."""

import pytest

from asyncret import HoldPending, RetentionRefused
from asyncret.sources.bucket import partial_listing
from tests.collector.helpers import DCP_OPTIONS
from tests.collector.races.helpers import (
    STEP_1_KEYS,
    add_hold,
    add_two_checkpoints,
    delay_put,
)
from tests.support.fake_bucket import DAY, EXPIRED_AGE, HOUR, SimulatedCrash, get_dcp_keys, raise_crash

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["whole tasks", "picked checkpoints"])
def bucket(request, fake_bucket, monkeypatch):
    if request.param == "picked checkpoints":
        monkeypatch.setattr(partial_listing, "MAX_FULLY_LISTED_TASK_KEYS", 0)
    return add_two_checkpoints(fake_bucket)


async def test_checkpoint_delete_removes_marker_before_shards(bucket):
    await bucket.collect(**DCP_OPTIONS)
    assert bucket.removed[0] == "run/step-1/.metadata"
    assert bucket.get_prefixes() == {"run/step-2"}


@pytest.mark.parametrize("key", ["run/step-1", "run/step-1/__1_0.distcp", "run"])
async def test_hold_after_planning_keeps_whole_checkpoint(bucket, key):
    bucket.before_first_wave(lambda: add_hold(bucket, key))
    assert (await bucket.collect(**DCP_OPTIONS)).skipped == dict.fromkeys(STEP_1_KEYS, "active_restore")


async def test_notice_after_hold_release_still_binds_attempt(bucket):
    async def hold_briefly():
        async with bucket.open() as store, store.hold("run/step-1"):
            pass

    bucket.before_first_wave(hold_briefly)
    assert (await bucket.collect(**DCP_OPTIONS)).deleted == []


async def test_hold_between_revalidation_and_delete_is_refused(bucket):
    async def try_to_hold():
        with pytest.raises(HoldPending):
            await add_hold(bucket, "run/step-1")

    bucket.before("remove", ".metadata", try_to_hold)
    assert (await bucket.collect(**DCP_OPTIONS)).totals.deleted == 3
    assert not [key for key in bucket.keys() if "holds/" in key]


@pytest.mark.parametrize("key", ["run/step-1/__0_0.distcp", "run/step-1/late.pt"])
async def test_checkpoint_with_changed_or_new_file_is_skipped_whole(bucket, key):
    bucket.before_first_wave(lambda: bucket.add(key, b"new", age=EXPIRED_AGE + 60))
    assert (await bucket.collect(**DCP_OPTIONS)).skipped == dict.fromkeys(STEP_1_KEYS, "changed")


async def test_marker_overwritten_before_delete_keeps_its_shards(bucket):
    bucket.before("remove", ".metadata", lambda: bucket.add("run/step-1/.metadata", b"new"))
    assert (await bucket.collect(**DCP_OPTIONS)).skipped == dict.fromkeys(STEP_1_KEYS, "changed")
    assert set(STEP_1_KEYS) <= bucket.get_data_keys()


@pytest.mark.parametrize(
    "lost_keys", [["run/step-2/.metadata"], ["run/step-2/__1_0.distcp"], get_dcp_keys("run/step-2")]
)
async def test_checkpoint_with_successor_damaged_after_planning_is_kept(bucket, lost_keys):
    bucket.before_first_wave(lambda: bucket.discard(lost_keys))
    assert (await bucket.collect(**DCP_OPTIONS)).skipped == dict.fromkeys(STEP_1_KEYS, "latest_checkpoint")


async def test_revalidation_lists_successors_before_relying_on_them(bucket):
    bucket.add_dcp_checkpoint("run/step-3", age=DAY)
    bucket.add_dcp_checkpoint("run/step-4", age=DAY)
    bucket.before_first_wave(lambda: bucket.discard([f"run/step-{step}/.metadata" for step in (3, 4)]))
    assert set((await bucket.collect(**DCP_OPTIONS)).skipped) == set(get_dcp_keys("run/step-2"))


async def test_write_after_planning_reactivates_idle_task(bucket):
    bucket.before_first_wave(lambda: bucket.add("run/logs/out.txt"))
    await bucket.collect(**DCP_OPTIONS, idle_after="10d")
    assert bucket.get_prefixes() == {"run/step-2", "run/logs"}


async def test_partially_deleted_checkpoint_refuses_holds_and_resume_finishes_it(bucket):
    # A rewind: no complete checkpoint has both a higher step and a later write than step 5.
    bucket.add_dcp_checkpoint("run/step-9", age=EXPIRED_AGE + 120)
    bucket.add_dcp_checkpoint("run/step-5", age=EXPIRED_AGE + 60)
    bucket.before("remove", ".distcp", raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect("r", **DCP_OPTIONS)
    with pytest.raises(HoldPending, match="if that run is dead"):
        await add_hold(bucket, "run/step-5")
    bucket.time += HOUR
    with pytest.raises(RetentionRefused, match="begun to delete"):
        await add_hold(bucket, "run/step-5")

    await bucket.collect("r", **DCP_OPTIONS)

    assert bucket.get_prefixes() == {"run/step-2", "run/step-9"}
    assert not [key for key in bucket.keys() if "/live/" in key]


async def test_evidence_hold_on_dead_wave_stays_recorded_for_resume(bucket):
    bucket.before("remove", ".metadata", raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect("r", **DCP_OPTIONS)
    with pytest.raises(HoldPending) as pending:
        await add_hold(bucket, "run/step-1", kind="evidence")
    assert pending.value.hold_id
    assert (await bucket.collect("r", **DCP_OPTIONS)).skipped == dict.fromkeys(STEP_1_KEYS, "evidence_hold")


async def test_paused_collector_after_resume_of_its_run_stops_and_respects_hold(bucket):
    async def run_concurrent_steps():
        bucket.time += HOUR
        await add_hold(bucket, "run/step-1")
        await bucket.collect("r", **DCP_OPTIONS)

    bucket.before("remove", ".metadata", run_concurrent_steps)
    with pytest.raises(RetentionRefused, match="taken over"):
        await bucket.collect("r", **DCP_OPTIONS)
    assert set(STEP_1_KEYS) <= bucket.get_data_keys()


async def test_collector_with_cleared_registration_stops(bucket):
    async def run_concurrent_steps():
        bucket.time += HOUR
        await bucket.collect("other", prefix="elsewhere/", **DCP_OPTIONS)
        await add_hold(bucket, "run/step-1")  # sees no live attempt, and so leaves no notice

    bucket.before_first_wave(run_concurrent_steps)
    with pytest.raises(RetentionRefused, match="stale"):
        await bucket.collect("r", **DCP_OPTIONS)
    assert bucket.removed == []


async def test_two_processes_starting_one_run_only_one_continues(bucket):
    bucket.before("put", "journals/r/", lambda: bucket.collect("r", **DCP_OPTIONS))
    with pytest.raises(RetentionRefused, match="taken over"):
        await bucket.collect("r", **DCP_OPTIONS)
    assert sorted(bucket.removed) == sorted(STEP_1_KEYS)


async def test_wave_past_its_deadline_is_announced_again(bucket):
    def advance_clock():
        bucket.time += 300

    bucket.before("remove", ".distcp", advance_clock)
    report = await bucket.collect(**DCP_OPTIONS)
    assert (report.totals.deleted, report.totals.absent, bucket.get_prefixes()) == (3, 0, {"run/step-2"})


async def test_registration_recreated_by_delayed_write_stays_cleared(bucket, monkeypatch):
    land_put = delay_put(bucket, monkeypatch, "~registered")

    async def run_concurrent_steps():
        bucket.time += 700
        await bucket.collect("other", prefix="elsewhere/", **DCP_OPTIONS)
        await add_hold(bucket, "run/step-1")
        land_put()

    # Before the wave, whose deadline would otherwise pass.
    bucket.before("put", "journals/r/", run_concurrent_steps)
    with pytest.raises(RetentionRefused, match="stale"):
        await bucket.collect("r", **DCP_OPTIONS)
    assert bucket.removed == []
