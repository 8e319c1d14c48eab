"""The synchronous store."""

import inspect
import signal
import threading
import time

import anyio
import pytest

import asyncret
from asyncret.core.blocking import BlockingProxy
from tests.support.fake_bucket import FakeBucket

DCP = {"layout": "torch-dcp", "max_age": "7d"}
ASYNC_ONLY_METHODS = {"collect_every", "stream", "keep_alive"}


@pytest.fixture
def three_steps(fake_bucket):
    for step in 1, 2, 3:
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}")
    return fake_bucket


@pytest.mark.parametrize(
    "proxy_class",
    [value for value in vars(asyncret.sync).values() if BlockingProxy in getattr(value, "__mro__", ())[1:]],
)
def test_proxy_has_every_public_method_of_its_async_class(proxy_class):
    (async_class,) = proxy_class.__orig_bases__[0].__args__
    methods = {name for name, _ in inspect.getmembers(async_class, inspect.isfunction) if name[0] != "_"}
    assert methods - ASYNC_ONLY_METHODS <= vars(proxy_class).keys()


def test_collect_inside_hold_keeps_the_held_checkpoint(three_steps):
    with asyncret.sync.open(three_steps, **DCP) as store:
        with store.hold("run/step-1") as lease:
            assert [hold.id for hold in store.holds()] == [lease.id]
            store.collect()
        assert store.holds() == []
    assert three_steps.get_prefixes() == {"run/step-1", "run/step-3"}


def test_hold_outlasts_its_ttl_while_the_caller_blocks(tmp_path):
    (tmp_path / "file").write_text("data")
    with asyncret.sync.open(tmp_path) as store, store.hold("file", ttl=1) as lease:
        time.sleep(1.5)
        lease.confirm()


def test_hold_released_elsewhere_raises_when_the_block_ends(three_steps):
    with (
        asyncret.sync.open(three_steps) as store,
        pytest.raises(asyncret.HoldLost),
        store.hold("run") as lease,
    ):
        store.release_hold(lease.id)


def test_errors_keep_their_types(three_steps):
    with (
        pytest.raises(asyncret.InvalidInput, match="keep_last"),
        asyncret.sync.open(three_steps, keep_lats=1),
    ):
        pass
    with asyncret.sync.open(three_steps, **DCP) as store:
        with pytest.raises(asyncret.RetentionRefused):
            store.delete("run/step-3")
        with pytest.raises(asyncret.RetentionRefused), store.hold("missing"):
            pass
        with pytest.raises(AttributeError, match=r"asyncret\.open"):
            store.collect_every("1h")


def test_checkpoint_block_commits_only_if_it_ends_normally(fake_bucket):
    with asyncret.sync.open(fake_bucket) as store:
        with store.checkpoint("task") as checkpoint:
            checkpoint.put("state", b"first")
        with pytest.raises(KeyboardInterrupt), store.checkpoint("task") as failed:
            failed.put("state", b"second")
            raise KeyboardInterrupt
        with store.restore("task") as restored:
            assert (restored.sequence, restored.get("state")) == (checkpoint.committed.sequence, b"first")


def test_history_and_named_data_round_trip(fake_bucket):
    with (
        asyncret.sync.open(fake_bucket) as store,
        store.history(keep=2) as history,
        store.data(lifetime="1d") as data,
    ):
        history.commit("session", {"a.py": b"1"})
        with history.restore("session") as boundary:
            assert boundary.get("a.py") == b"1"
        data.put("report", b"2", owner="etl")
        data.runs.add("job", "job-1", owner="etl")
        assert (data.get("report"), data.runs.exists("job", "job-1", owner="etl")) == (b"2", True)


def test_keyboard_interrupt_during_collect_stops_the_run(three_steps):
    async def interrupt_and_wait():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await anyio.sleep(0.3)

    three_steps.before_first_wave(interrupt_and_wait)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with asyncret.sync.open(three_steps, **DCP) as store:
            with pytest.raises(KeyboardInterrupt):
                store.collect("interrupted")
            time.sleep(0.5)
            assert three_steps.removed == []
            store.collect("interrupted")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert three_steps.get_prefixes() == {"run/step-3"}


@pytest.mark.anyio
async def test_open_inside_a_running_event_loop_works():
    with asyncret.sync.open(FakeBucket(), **DCP) as store:
        assert store.plan().totals.scanned == 0
