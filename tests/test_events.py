"""`EventStream`."""

import pytest

import asyncret
from asyncret.events import Trimmed

pytestmark = pytest.mark.anyio


async def test_event_stream_over_limit_drops_oldest_without_blocking(fake_bucket):
    events = asyncret.EventStream(limit=1)
    async with fake_bucket.open(listener=events) as store:
        for body in b"1", b"2", b"3":
            await store.history(keep=1).commit("s", {"a": body})
    events.close()
    assert [event async for event in events] == [Trimmed("swarm/asyncret-scopes/history-s/", 2)]
