"""Leases whose owner blocks its event loop, on real clocks."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import anyio
import pytest

import asyncret
from asyncret import HoldLost, MemoryStore
from asyncret.coordination.hold_records import CLOCK_MARGIN_SECONDS

pytestmark = [pytest.mark.anyio, pytest.mark.integration]


@pytest.fixture(params=["memory", "local", "moto"])
def open_store(request, tmp_path):
    if request.param != "moto":
        return partial(asyncret.open, MemoryStore() if request.param == "memory" else tmp_path)
    server = request.getfixturevalue("moto_server")
    url = f"s3://{server.create_bucket()}"
    return lambda **options: asyncret.open(
        url, endpoint_url=server.endpoint, session=server.session(), **options
    )


def block_loop(seconds):
    time.sleep(seconds)


async def test_hold_with_blocked_loop_binds_other_collector(open_store):
    async def collect_keys():
        async with open_store(layout="files", max_age=1, settle=1) as store:
            return (await store.collect(details=True)).deleted

    async with open_store() as store:
        for key in "held", "free":
            await store.context.bucket_target.store.put(key, b"x")
        async with store.hold("held", ttl=3):
            block_loop(3 + CLOCK_MARGIN_SECONDS + 0.2)
            with ThreadPoolExecutor(1) as pool:
                assert pool.submit(anyio.run, collect_keys).result() == ["free"]
        assert await store.holds() == []


async def test_save_and_restore_with_blocked_loop_succeed(tmp_path):
    async with asyncret.open(tmp_path) as store:
        async with store.checkpoint("task", ttl=1) as writer:
            await writer.put("weights", b"x")
            await anyio.sleep(0.2)
            block_loop(1.3)
        async with store.restore("task", ttl=1) as checkpoint:
            block_loop(1.3)
            assert await checkpoint.get("weights") == b"x"


async def test_hold_released_during_blocked_loop_raises_hold_lost():
    bucket = MemoryStore()
    bucket.add("a")
    async with asyncret.open(bucket) as store:
        with pytest.raises(HoldLost):
            async with store.hold("a", ttl=0.5) as lease:
                await store.release_hold(lease.id)
                block_loop(0.6)
        assert await store.holds() == []


async def hold_and_block(seconds):
    bucket = MemoryStore()
    bucket.add("a")
    async with asyncret.open(bucket) as store, store.hold("a", ttl=1):
        block_loop(seconds)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_hold_in_forked_child_is_renewed():
    anyio.run(hold_and_block, 0)
    child = multiprocessing.get_context("fork").Process(target=anyio.run, args=(hold_and_block, 1.3))
    child.start()
    child.join()
    assert child.exitcode == 0
