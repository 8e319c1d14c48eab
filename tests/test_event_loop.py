"""Long computations yield to the host's tasks. `bench.stalls` has the timings."""

import gc
import random
import time
from functools import partial
from operator import itemgetter

import anyio
import pytest

import asyncret
from asyncret.core.offload import (
    MAX_INLINE_ITEMS,
    SORT_BATCH_SIZE,
    iter_cooperatively,
    run_cpu_bound,
    sort_cooperatively,
)
from asyncret_backends.time_slices import TIME_SLICE_SECONDS, yield_if_slice_expired

pytestmark = pytest.mark.anyio
OFFLOADED_ITEM_COUNT = MAX_INLINE_ITEMS + 1


def exhaust_time_slice():
    time.sleep(TIME_SLICE_SECONDS * 1.1)


async def test_ready_tasks_with_expired_time_slice_yield_to_host():
    order = []

    async def run_work():
        await yield_if_slice_expired()
        exhaust_time_slice()
        order.append("w")

    async def run_host():
        while order.count("w") < 10:
            order.append("h")
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as group:
        group.start_soon(run_host)
        for _ in range(10):
            group.start_soon(run_work)

    assert "ww" not in "".join(order)


async def test_offloaded_work_with_busy_loop_pauses():
    completed = []

    def run_work():
        for item in iter_cooperatively(range(20)):
            exhaust_time_slice()
            completed.append(item)

    async with anyio.create_task_group() as group:
        group.start_soon(run_cpu_bound, run_work, OFFLOADED_ITEM_COUNT)
        while not completed:
            await anyio.lowlevel.checkpoint()
        count_before = len(completed)
        time.sleep(TIME_SLICE_SECONDS * 10)
        assert len(completed) <= count_before + 1
    assert completed == list(range(20))


async def test_offloaded_work_of_two_tasks_runs_serially():
    order = []

    def run_work(name):
        for _ in iter_cooperatively(range(3)):
            exhaust_time_slice()
            order.append(name)

    async with anyio.create_task_group() as group:
        for name in "ab":
            group.start_soon(run_cpu_bound, partial(run_work, name), OFFLOADED_ITEM_COUNT)

    assert "".join(order) in ("aaabbb", "bbbaaa")


async def test_sort_cooperatively_with_equal_keys_is_stable():
    generator = random.Random(1)
    items = [(str(generator.randrange(500)), index) for index in range(2 * SORT_BATCH_SIZE + 1)]

    result = await run_cpu_bound(lambda: sort_cooperatively(items, itemgetter(0)), OFFLOADED_ITEM_COUNT)
    assert result == sorted(items, key=itemgetter(0))


@pytest.fixture
def default_thresholds():
    original_thresholds = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    yield gc.get_threshold()
    gc.set_threshold(*original_thresholds)


async def test_collect_leaves_gc_thresholds_unchanged(default_thresholds, tmp_path):
    (tmp_path / "log").write_text("kept")
    observed_thresholds = set()

    def record_thresholds(event):
        observed_thresholds.add(gc.get_threshold())

    async with asyncret.open(tmp_path, layout="files", max_age="30d", listener=record_thresholds) as store:
        await store.collect()
    assert observed_thresholds == {default_thresholds}
    assert gc.get_threshold() == default_thresholds
