"""Holds, checkpoints, file histories and named data that version 0.1.0 stored."""

import pytest

from asyncret.operations.audit.run_archive import RunArchive
from tests.formats.buckets import load_bucket
from tests.support.fake_bucket import DAY, HOUR

pytestmark = pytest.mark.anyio

DCP = {"layout": "torch-dcp", "max_age": "7d"}


async def test_holds_and_finished_mark_decide_a_run():
    fake_bucket = load_bucket("holds", elapsed_seconds=400)  # the lease is in force only by its renewal
    report = await fake_bucket.collect(**DCP)
    assert {row.id: row.reason for row in report.checkpoints} == {
        "a/step-1/": "evidence_hold",
        "a/step-2/": "active_restore",
        "a/step-3/": "active_restore",
        "a/step-4/": "eligible",
        "a/step-5/": "latest_checkpoint",
        "ended/step-1/": "eligible",
    }
    assert fake_bucket.get_prefixes() == {
        "a/step-1",
        "a/step-2",
        "a/step-3",
        "a/step-5",
        "swarm/native_resume",
    }


@pytest.mark.parametrize(("elapsed_seconds", "expected_reason"), [(60, "referenced"), (HOUR, "eligible")])
async def test_pin_protects_until_it_lapses(elapsed_seconds, expected_reason):
    fake_bucket = load_bucket("holds", elapsed_seconds=elapsed_seconds)
    fake_bucket.add_manifest("other", 1, [])
    report = await fake_bucket.plan(layout="native", max_age="7d")
    assert report.decisions["swarm/native_resume/pinned"] == expected_reason


async def test_holds_are_renewed_and_released_and_a_task_reopened():
    fake_bucket = load_bucket("holds")
    async with fake_bucket.open(**DCP) as store:
        hold_ids = {hold.keys[0]: hold.id for hold in await store.holds()}
        events = await (await RunArchive.open(store.context)).list_hold_events()
        assert [event.what for event in events] == ["placed"] * 3
        await store.release_hold(hold_ids["a/step-1"])
        await store.renew_hold(hold_ids["a/step-2/.metadata"], ttl="3d")
        await store.reopen_task("ended")
    fake_bucket.time += 2 * DAY
    await fake_bucket.collect(**DCP)
    assert fake_bucket.get_prefixes() == {"a/step-2", "a/step-5", "ended/step-1", "swarm/native_resume"}


async def test_checkpoints_are_restored_extended_and_collected():
    fake_bucket = load_bucket("checkpoints")
    best = {"metric": "loss", "mode": "min"}
    async with fake_bucket.open(layout="native", max_age="7d", keep_best=best) as store:
        async with store.restore("t", 1) as restored:
            assert await restored.get("model/weights.bin") == b"weights 1"
        async with store.checkpoint("t", metrics={"loss": 9}) as checkpoint:
            await checkpoint.put("config.json", b"{}")
            await checkpoint.put("model/weights.bin", b"weights 3")
        assert (checkpoint.committed.sequence, checkpoint.uploaded_bytes) == (3, len(b"weights 3"))
        fake_bucket.time += 8 * DAY
        assert (await store.collect()).totals.deleted == 2
        for sequence in 2, 3:
            async with store.restore("t", sequence) as restored:
                assert await restored.get("model/weights.bin") == b"weights %d" % sequence
                assert await restored.get("config.json") == b"{}"


async def test_history_is_restored_extended_and_trimmed():
    async with load_bucket("history").open() as store, store.history(keep=2) as history:
        assert [boundary.id for boundary in await history.boundaries("session")] == ["turn-1", "turn-2"]
        await history.commit("session", {"app.py": b"turn 3"}, id="turn-3")
        assert [boundary.id for boundary in await history.boundaries("session")] == ["turn-2", "turn-3"]
        async with history.restore("session", "turn-2") as restored:
            assert (await restored.get("app.py"), await restored.get("same.py")) == (b"turn 2", b"same")
        assert await history.first_version("session", "app.py") == b"turn 0"
        assert await history.is_base_unavailable("session", "new.py")


async def test_history_is_extended_with_batched_trims():
    async with load_bucket("history").open() as store, store.history(keep=10) as history:
        for turn in range(3, 14):
            await history.commit("session", {"app.py": b"turn %d" % turn, "same.py": b"same"})
        assert len(await history.boundaries("session")) == 10
        assert len(await history.boundaries("session", include_expired=True)) == 11
        assert await history.first_version("session", "app.py") == b"turn 0"
        assert (await store.verify()).ok


async def test_named_data_is_read_extended_and_trimmed():
    async with load_bucket("data").open() as store, store.data() as data:
        [item] = await data.search(tags=["daily", "a=b"])
        assert (item.name, item.owner, item.version) == ("revenue", "etl", 2)
        assert (item.tags, item.content_type) == (("a=b", "daily"), "text/csv")
        assert await data.get("sales", 1) == b"v1"
        await data.put("sales", b"v3", owner="etl", tags={"type": "report"})
        versions = [(item.version, item.tags) for item in await data.versions("revenue")]
        assert versions == [(2, ("a=b", "daily")), (3, {"type": "report"})]


async def test_named_data_is_indexed_shared_with_an_owner_and_extended_in_a_transaction():
    fake_bucket = load_bucket("data")
    async with fake_bucket.open() as store, store.data() as data:
        assert [item.name for item in await data.list()] == ["revenue", "scratch"]
        async with data.transaction():
            await data.put("sales", b"v3", owner="etl", if_version=2)
            await data.put("revenue", b"other", owner="ml", if_version=0)
        await data.collect()
    async with fake_bucket.open() as store, store.data() as data:
        listed = [(item.name, item.owner, item.version) for item in await data.list()]
        assert listed == [("revenue", "etl", 3), ("revenue", "ml", 1), ("scratch", "etl", 1)]
        assert (await data.get("sales"), await data.get("revenue", owner="ml")) == (b"v3", b"other")


async def test_named_data_of_a_job_stays_until_its_record_is_removed():
    async with load_bucket("data").open() as store, store.data() as data:
        assert (await data.collect()).items == 0
        assert await data.runs.remove("job", "1042", owner="etl")
        assert (await data.collect()).items == 1
        assert [item.name for item in await data.list()] == ["revenue"]
