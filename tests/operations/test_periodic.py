"""`Store.collect_every`."""

from contextlib import AsyncExitStack

import anyio
import pytest

import asyncret
from asyncret.events import RunFailed, RunFinished, RunStarted
from tests.support.fake_bucket import HOUR

pytestmark = pytest.mark.anyio
FILES_POLICY = {"layout": "files", "max_age": "1d"}


async def wait_for_event(events, event_type):
    async for event in events:
        if isinstance(event, event_type):
            return event
    raise AssertionError("the stream ended")


async def test_collect_every_with_several_replicas_runs_once_per_interval(fake_bucket):
    events = asyncret.EventStream()
    started = []

    def record_event(event):
        if isinstance(event, RunStarted):
            started.append(event)
        events(event)

    async with AsyncExitStack() as stack, anyio.create_task_group() as group:
        for _ in range(4):
            store = await stack.enter_async_context(fake_bucket.open(listener=record_event, **FILES_POLICY))
            group.start_soon(store.collect_every(0.02))
        for run_count in range(1, 4):
            await wait_for_event(events, RunFinished)
            await anyio.sleep(0.06)  # the store's clock is stopped, so the others wake in the same interval
            assert len(started) == run_count
            fake_bucket.time += HOUR
        group.cancel_scope.cancel()


async def test_collect_every_after_failure_logs_and_continues(fake_bucket, caplog):
    def raise_error():
        raise RuntimeError("broken")

    fake_bucket.add_blob("old")
    fake_bucket.before("put", "~registered", raise_error)
    events = asyncret.EventStream()
    async with fake_bucket.open(listener=events, **FILES_POLICY) as store, anyio.create_task_group() as group:
        group.start_soon(store.collect_every(0.02))
        assert str((await wait_for_event(events, RunFailed)).error) == "broken"
        fake_bucket.time += HOUR
        assert (await wait_for_event(events, RunFinished)).report.totals.deleted == 1
        group.cancel_scope.cancel()
    assert "broken" in caplog.text


async def test_collect_every_cancelled_during_wave_leaves_no_live_record(fake_bucket):
    fake_bucket.add_blob("old")
    async with fake_bucket.open(**FILES_POLICY) as store, anyio.create_task_group() as group:
        fake_bucket.before("remove", "old", group.cancel_scope.cancel)
        group.start_soon(store.collect_every("1h"))
    assert not fake_bucket.get_data_keys()
    assert not [key for key in fake_bucket.keys() if "/live/" in key or key.endswith("/busy")]


async def test_collect_every_without_policy_is_refused_before_task_starts(fake_bucket):
    async with fake_bucket.open() as store:
        with pytest.raises(asyncret.InvalidInput):
            store.collect_every("1h")
