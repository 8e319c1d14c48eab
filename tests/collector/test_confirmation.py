"""The `confirm` argument of `Store.collect`."""

import anyio
import pytest

from asyncret.coordination import attempts
from asyncret.events import Scanned
from tests.support.fake_bucket import HOUR

pytestmark = pytest.mark.anyio

OPTIONS = {"layout": "torch-dcp", "max_age": "7d"}


async def test_confirmation_after_an_hour_honours_holds_and_scans_once(fake_bucket, monkeypatch):
    monkeypatch.setattr(attempts, "HEARTBEAT_INTERVAL_SECONDS", 0.001)
    for step in 1, 2, 3:
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}")
    events = []

    async def confirm_after_an_hour(report):
        assert report.totals.eligible == 6
        fake_bucket.time += HOUR
        heartbeat = anyio.Event()
        fake_bucket.before("put", "~beat", heartbeat.set)
        await heartbeat.wait()
        await anyio.wait_all_tasks_blocked()
        await fake_bucket.collect(layout="torch-dcp", max_age="1y")  # clears the attempts that look dead
        async with fake_bucket.open() as holder:
            await holder.add_hold("run/step-1", kind="evidence", wait=0)
        events.clear()
        return True

    async with fake_bucket.open(**OPTIONS, listener=events.append) as store:
        report = await store.collect(confirm=confirm_after_an_hour)
    assert (report.totals.deleted, report.totals.skipped) == (3, 3)
    assert fake_bucket.get_prefixes() == {"run/step-1", "run/step-3"}
    assert not any(isinstance(event, Scanned) for event in events)


async def test_stop_during_confirmation_declines_even_if_the_answer_is_yes(fake_bucket):
    for step in 1, 2:
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}")
    stop = anyio.Event()

    async def stop_and_confirm(report):
        stop.set()
        return True

    async with fake_bucket.open(**OPTIONS) as store:
        report = await store.collect("first", stop=stop, confirm=stop_and_confirm)
    assert report.declined
    assert not report.needs_resume
    assert not fake_bucket.removed
    assert await fake_bucket.read_journal("first") == []
