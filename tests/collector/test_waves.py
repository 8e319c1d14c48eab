"""The first wave of a run, which is small and runs alone until a delete has succeeded."""

import anyio
import pytest

from asyncret.collector.plan_executor import FIRST_WAVE_SIZE
from tests.collector.helpers import FILES_OPTIONS
from tests.support.fake_bucket import EXPIRED_AGE, FakeBucket, SimulatedCrash

pytestmark = pytest.mark.anyio
KEYS = [f"{number:05}" for number in range(7000)]


def add_expired_keys(fake_bucket):
    for key in KEYS:
        fake_bucket.add(key, age=EXPIRED_AGE)
    return fake_bucket


def list_open_waves(fake_bucket):
    return [key for key in fake_bucket.keys() if "~wave-" in key]


def run_during_slow_first_wave(fake_bucket, key, action):
    async def run_when_idle():
        await anyio.wait_all_tasks_blocked()
        action()

    fake_bucket.before("remove", key, run_when_idle)


async def test_first_wave_with_fault_fails_before_another_is_announced(fake_bucket):
    def crash_with_one_open_wave():
        assert len(list_open_waves(fake_bucket)) == 1
        raise SimulatedCrash

    run_during_slow_first_wave(add_expired_keys(fake_bucket), KEYS[0], crash_with_one_open_wave)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("r", **FILES_OPTIONS)

    assert fake_bucket.get_data_keys() == set(KEYS)
    async with fake_bucket.open() as store:
        await store.add_hold(KEYS[-1], kind="restore", wait=0)
    assert (await fake_bucket.collect("r", **FILES_OPTIONS)).totals.deleted == len(KEYS) - 1


async def test_stop_during_first_wave_ends_run_after_it(fake_bucket):
    run_during_slow_first_wave(add_expired_keys(fake_bucket), KEYS[0], (stop := anyio.Event()).set)
    async with fake_bucket.open(**FILES_OPTIONS) as store:
        report = await store.collect("r", stop=stop)

    assert (report.interrupted, report.totals.deleted, list_open_waves(fake_bucket)) == (
        True,
        FIRST_WAVE_SIZE,
        [],
    )


async def test_overwrite_during_first_wave_under_recheck_guard_is_kept():
    fake_bucket = add_expired_keys(FakeBucket(honours_conditions=False))
    run_during_slow_first_wave(fake_bucket, KEYS[0], lambda: fake_bucket.add(KEYS[FIRST_WAVE_SIZE], b"new"))
    await fake_bucket.collect(**FILES_OPTIONS, guard="recheck")

    assert fake_bucket.get_data_keys() == {KEYS[FIRST_WAVE_SIZE]}


async def test_checkpoint_that_becomes_latest_during_first_wave_is_kept(fake_bucket):
    for task in "ab":
        for step in 1, 2:
            fake_bucket.add_dcp_checkpoint(
                f"{task}/step-{step}", ranks=FIRST_WAVE_SIZE, age=EXPIRED_AGE - step
            )

    async def delete_latest_checkpoint():
        await anyio.wait_all_tasks_blocked()
        await fake_bucket.discard([key for key in fake_bucket.get_data_keys() if key.startswith("b/step-2/")])

    fake_bucket.before("remove", "a/step-1/", delete_latest_checkpoint)
    await fake_bucket.collect(layout="torch-dcp", max_age="7d")

    assert fake_bucket.get_prefixes() == {"a/step-2", "b/step-1"}
