"""Active, finished and idle tasks, through a `Store`."""

import time

import pytest

import asyncret
from asyncret_backends.memory import MemoryStore
from tests.support.fake_bucket import DAY, EXPIRED_AGE, get_dcp_keys

pytestmark = pytest.mark.anyio
DCP_OPTIONS = {"layout": "torch-dcp", "max_age": "7d"}


async def get_task_states(store):
    return {task.id: task.state for task in await store.tasks()}


async def test_task_finished_from_any_target_loses_its_latest_checkpoint(fake_bucket):
    for task in "team/a", "team/a-2", "team/b":
        fake_bucket.add_dcp_checkpoint(f"{task}/step-1")
    async with fake_bucket.open("team/a/") as inner, fake_bucket.open("team/") as store:
        await inner.finish_task(".")
        await store.finish_task("b/")
        assert await get_task_states(store) == {"a": "finished", "a-2": "active", "b": "finished"}
        assert (await store.reopen_task("b")).state == "active"
    await fake_bucket.collect(**DCP_OPTIONS)
    assert fake_bucket.get_prefixes() == {"team/a-2/step-1", "team/b/step-1"}


async def test_finished_task_that_is_written_or_reopened_is_kept(fake_bucket):
    fake_bucket.add_dcp_checkpoint("written/step-1")
    fake_bucket.add_dcp_checkpoint("reopened/step-1")
    async with fake_bucket.open() as store:
        await store.finish_task("written")
        await store.finish_task("reopened")
        fake_bucket.add("written/logs/out.txt")
        fake_bucket.before_first_wave(lambda: store.reopen_task("reopened"))
        report = await fake_bucket.collect(**DCP_OPTIONS)
        assert await get_task_states(store) == {"written": "active", "reopened": "active"}
    assert (report.totals.deleted, report.totals.skipped) == (0, 3)


async def test_task_finished_in_the_second_of_its_last_write_is_finished():
    bucket = MemoryStore(lambda: float(int(time.time())))
    for key in get_dcp_keys("run/step-1"):
        bucket.add(key)
    async with asyncret.open(bucket) as store:
        await store.finish_task("run")
        assert await get_task_states(store) == {"run": "finished"}


async def test_task_with_a_write_in_the_future_cannot_be_finished(fake_bucket):
    fake_bucket.add_dcp_checkpoint("run/step-1", age=-DAY)
    async with fake_bucket.open() as store:
        with pytest.raises(asyncret.RetentionRefused, match="has not passed"):
            await store.finish_task("run")
    assert set(fake_bucket.keys()) == fake_bucket.get_data_keys()


async def test_native_task_name_is_resolved_only_if_unique(fake_bucket):
    for corpus, task in ("swarm", "t"), ("swarm", "both"), ("personal", "both"):
        fake_bucket.add_manifest(task, 1, [], corpus=corpus)
    async with fake_bucket.open(layout="native") as store:
        assert (await store.finish_task("t")).id == "swarm/manifests/t"
        for name, message in (
            ("both", "could be 2 training runs"),
            ("swarm", "no training run"),
            ("", "no training run"),
        ):
            with pytest.raises(asyncret.InvalidInput, match=message):
                await store.finish_task(name)
        await store.finish_task("personal/manifests/both")
    await fake_bucket.collect(layout="native", max_age="7d")
    assert fake_bucket.get_data_keys() == {"swarm/manifests/both/1.json"}


async def test_idle_task_remains_idle_when_reopened(fake_bucket):
    fake_bucket.add_dcp_checkpoint("run/step-1", age=EXPIRED_AGE)
    async with fake_bucket.open(**DCP_OPTIONS, idle_after="14d") as store:
        assert (await store.reopen_task("run")).state == "idle"
