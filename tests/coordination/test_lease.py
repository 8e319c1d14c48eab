"""Renewal and loss of a lease."""

import anyio
import pytest

import asyncret
from asyncret import HoldLost, MemoryStore, StoreError
from tests.support.fake_bucket import HOUR

pytestmark = pytest.mark.anyio


class UnreliableStore(MemoryStore):
    is_down = False

    async def before_request(self, operation):
        await super().before_request(operation)
        if self.is_down:
            raise StoreError("down")


async def test_lease_during_block_is_renewed():
    bucket = UnreliableStore()
    bucket.add("a")
    async with asyncret.open(bucket) as store:
        async with store.hold("a", ttl=1) as lease:
            initial_end = lease.ends_at
            await anyio.sleep(1.2)
            assert lease.ends_at > initial_end
        assert await store.holds() == []


@pytest.mark.parametrize("cause", ["outage", "released"])
async def test_lease_with_failing_renewal_raises_hold_lost(cause):
    bucket = UnreliableStore()
    bucket.add("a")
    async with asyncret.open(bucket) as store:
        with pytest.raises(HoldLost), anyio.fail_after(20):
            async with store.hold("a", ttl=0.5) as lease:
                if cause == "released":
                    await store.release_hold(lease.id)
                bucket.is_down = cause == "outage"
                await anyio.sleep_forever()


async def test_lease_expired_during_pause_raises_hold_lost_on_exit(bucket):
    async with bucket.open() as store:
        with pytest.raises(HoldLost):
            async with store.hold("team/run/step-1"):
                bucket.time += HOUR
