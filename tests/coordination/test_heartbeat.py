"""Heartbeats and the background task that sends them."""

import anyio
import pytest

from asyncret import MemoryStore, StoreError
from asyncret.coordination.heartbeat import run_in_background, send_heartbeats

pytestmark = pytest.mark.anyio


class FirstPutFailsStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.put_count = 0
        self.written = anyio.Event()

    async def put(self, key, body, **options):
        self.put_count += 1
        if self.put_count == 1:
            raise StoreError("down")
        result = await super().put(key, body, **options)
        self.written.set()
        return result


async def test_heartbeats_after_failed_write_continue_until_block_ends():
    store = FirstPutFailsStore()
    with anyio.fail_after(20):
        async with send_heartbeats(store, "beat", b"alive", interval_seconds=0.001):
            await store.written.wait()
    put_count_at_exit = store.put_count
    await anyio.sleep(0.02)
    assert (await store.get("beat")).body == b"alive"
    assert store.put_count == put_count_at_exit >= 2


async def test_background_task_that_raises_cancels_block_with_its_error():
    async def raise_store_error():
        raise StoreError("down")

    with pytest.raises(StoreError, match="down"), anyio.fail_after(20):
        async with run_in_background(raise_store_error):
            await anyio.sleep_forever()
