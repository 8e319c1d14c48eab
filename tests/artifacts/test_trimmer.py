"""Trims: their guard, failures, races and journals."""

import pytest

import asyncret
from tests.artifacts.helpers import commit_steps, is_stored, list_steps
from tests.support.fake_bucket import DAY, FakeBucket

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("runs_full_collection", [False, True])
async def test_failed_trim_is_logged_and_next_trim_completes_it(
    memory_store, fake_bucket, caplog, runs_full_collection
):
    def raise_store_error():
        raise asyncret.StoreError("down")

    history = memory_store.history(keep=2)
    await commit_steps(history, range(3))
    fake_bucket.before("put", "~wave-", raise_store_error)
    await commit_steps(history, [3])
    assert "down" in caplog.text
    assert await list_steps(history) == [1, 2, 3]
    fake_bucket.time += 400 * DAY
    if runs_full_collection:
        assert (await memory_store.collect()).totals.deleted == 2
    await commit_steps(history, [4])
    assert await list_steps(history) == [3, 4]
    assert not is_stored(fake_bucket, b"a1")


async def test_trim_during_restore_keeps_held_boundary(memory_store):
    history = memory_store.history(keep=1)
    await commit_steps(history, [0, 1])
    async with history.restore("s") as boundary:
        await commit_steps(history, [2, 3])
        assert await boundary.get("a.py") == b"a1"
    await commit_steps(history, [4])
    assert await list_steps(history) == [4]


async def test_trim_with_concurrent_commit_keeps_reused_object(memory_store, fake_bucket):
    history = memory_store.history(keep=1)
    await commit_steps(history, [0, 1])
    fake_bucket.before_first_wave(lambda: memory_store.history(keep="unbounded").commit("s", {"a.py": b"a1"}))
    await commit_steps(history, [2])
    assert is_stored(fake_bucket, b"a1")


async def test_open_with_limit_and_no_guard_is_refused():
    fake_bucket = FakeBucket(honours_conditions=False)
    async with fake_bucket.open() as store, store.history(keep="unbounded"), store.data():
        for bounded in store.history(), store.data(history=3):
            with pytest.raises(asyncret.RetentionRefused, match="--guard recheck"):
                await bounded.__aenter__()
        with pytest.raises(asyncret.RetentionRefused):
            await commit_steps(store.history(), [0])
    assert not fake_bucket.get_data_keys()


async def test_trim_with_deleting_switched_off_deletes_nothing(fake_bucket, caplog):
    async with fake_bucket.open(destructive=False) as store, store.history(keep=1) as history:
        await commit_steps(history, range(3))
        assert await list_steps(history) == [0, 1, 2]
        assert "deleting is off" in caplog.text


async def test_trim_after_log_retention_period_expires_trim_journals(fake_bucket):
    async with fake_bucket.open() as store, store.history(keep=1) as history:
        for number in range(12):
            fake_bucket.time += 100 * DAY * (number == 11)
            await history.commit("s", {"f": b"%d" % number})
    assert len([key for key in fake_bucket.keys() if key.startswith(".asyncret/runs/")]) <= 2
    assert not [key for key in fake_bucket.keys() if key.startswith(".asyncret/expired/")]
