"""`drop_optimizer_after` through the collector: the plan, the journal, a resume, undo and the records."""

import anyio
import pytest

import asyncret
from asyncret import RetentionRefused
from tests.collector.strip.helpers import (
    OPTIMIZER_SIZE,
    OPTIONS,
    add_dcp_run,
    add_trainer_checkpoint,
    add_trainer_run,
    finish_task,
    get_steps,
    list_records,
)
from tests.support.fake_bucket import DAY, FakeBucket, SimulatedCrash, raise_crash
from tests.support.sharded_runs import collect_in_shards

pytestmark = pytest.mark.anyio


@pytest.fixture
def bucket(versioned_bucket):
    return versioned_bucket


async def find_latest(bucket):
    async with bucket.open("run/") as store:
        latest = await store.latest()
    return latest and latest.rpartition("/")[2]


async def add_hold(bucket, key, kind="restore"):
    async with bucket.open() as store:
        return await store.add_hold(key, kind=kind, wait=0)


async def test_collect_with_old_checkpoints_strips_all_but_the_latest(bucket):
    add_trainer_run(bucket)
    plan = await bucket.plan(**OPTIONS)
    dry_run = await bucket.collect(**OPTIONS, dry_run=True)
    assert (plan.totals, list_records(bucket)) == (dry_run.totals, [])

    report = await bucket.collect("r", **OPTIONS)

    assert (get_steps(bucket, "optimizer"), get_steps(bucket, "model")) == ({4}, {1, 2, 3, 4})
    totals = report.totals
    assert (totals.scanned, totals.eligible, totals.deleted, totals.stripped) == (12, 3, 3, 3)
    assert totals.stripped_bytes == plan.totals.eligible_strip_bytes == 3 * OPTIMIZER_SIZE
    assert totals.stripped_checkpoints == plan.totals.stripped_checkpoints == 3
    assert (await bucket.collect("r", **OPTIONS)).totals == totals
    planned, *outcomes = await bucket.read_journal("r")
    assert (planned["format"], {entry["action"] for entry in outcomes}) == (2, {"strip"})
    second = await bucket.collect(**OPTIONS)
    assert (second.totals.eligible, second.warnings, len(list_records(bucket))) == (0, [], 3)


async def test_collect_with_young_checkpoint_leaves_it_whole(bucket):
    add_trainer_run(bucket)
    await bucket.collect(layout="auto", drop_optimizer_after="23d")
    assert get_steps(bucket, "optimizer") == {3, 4}


async def test_collect_with_keep_last_deletes_and_strips_in_one_run(bucket):
    add_trainer_run(bucket)
    report = await bucket.collect(**OPTIONS, keep_last=3)
    assert (get_steps(bucket), get_steps(bucket, "optimizer")) == ({2, 3, 4}, {4})
    assert (report.totals.deleted, report.totals.stripped) == (5, 2)
    assert (await bucket.collect(**OPTIONS, keep_last=3)).totals.eligible == 0


async def test_stripped_checkpoint_without_the_setting_keeps_its_rank(bucket):
    add_dcp_run(bucket)
    rules = {"layout": "auto", "keep_last": 1, "keep_every": 2, "keep_daily": 2}
    before = await bucket.plan(**rules)
    bucket.before("remove", "optimizer/__0_0.distcp", raise_crash)
    with pytest.raises(SimulatedCrash):  # without its marker, the optimizer's save looks unfinished
        await bucket.collect(**OPTIONS)

    after = await bucket.plan(**rules)

    assert [item.verdict for item in after.checkpoints] == [item.verdict for item in before.checkpoints]
    assert [item.is_stripped for item in sorted(after.checkpoints)] == [True, True, True, False]


async def test_resume_after_crash_finishes_and_counts_each_checkpoint_once(bucket):
    add_dcp_run(bucket)
    await finish_task(bucket)
    bucket.before("remove", "optimizer/__0_0.distcp", raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect("r", **OPTIONS)
    assert {key.rpartition("/")[2] for key in bucket.removed} == {".metadata"}
    assert await find_latest(bucket) is None
    with pytest.raises(RetentionRefused):
        await add_hold(bucket, "run/step-4")
    bucket.time += DAY

    report = await bucket.collect("r", **OPTIONS)

    assert (get_steps(bucket, "optimizer"), get_steps(bucket, "model/.metadata")) == (set(), {1, 2, 3, 4})
    assert (report.totals.stripped_checkpoints, report.needs_resume) == (4, False)


async def test_stripped_checkpoint_is_refused_to_restore_holds_and_latest(bucket):
    add_trainer_run(bucket)
    await finish_task(bucket)
    await add_hold(bucket, "run/checkpoint-2", "evidence")
    await bucket.collect(**OPTIONS)

    assert await find_latest(bucket) == "checkpoint-2"
    with pytest.raises(RetentionRefused, match="stripped") as refusal:
        await add_hold(bucket, "run/checkpoint-4")
    assert refusal.value.reason == "stripped"
    await add_hold(bucket, "run/checkpoint-4", "evidence")


async def test_reopened_task_keeps_its_newest_unstripped_checkpoint(bucket):
    add_trainer_run(bucket)
    await finish_task(bucket)
    hold = await add_hold(bucket, "run/checkpoint-2", "evidence")
    await bucket.collect(**OPTIONS)
    async with bucket.open(layout="auto") as store:
        await store.release_hold(hold.id)
        await store.reopen_task("run")

    await bucket.collect(**OPTIONS, keep_last=1)

    assert (get_steps(bucket), get_steps(bucket, "optimizer")) == ({2, 4}, {2})


async def test_new_save_under_a_stripped_name_is_not_stripped(bucket):
    add_trainer_run(bucket)
    await bucket.collect(**OPTIONS)
    add_trainer_checkpoint(bucket, 3, age=0, files={"model.safetensors": 100})
    await add_hold(bucket, "run/checkpoint-3")
    await bucket.collect(**OPTIONS)
    assert len(list_records(bucket)) == 2


async def test_deleting_stripped_checkpoints_removes_their_records(bucket):
    add_trainer_run(bucket)
    await bucket.collect(**OPTIONS)
    await bucket.collect(layout="auto", keep_last=2)
    assert (get_steps(bucket), len(list_records(bucket))) == ({3, 4}, 1)


@pytest.mark.parametrize("options", [{}, {"archive_to": "memory://cold"}], ids=["versions", "archive"])
async def test_undo_of_deleted_stripped_checkpoint_restores_its_record(options):
    bucket = FakeBucket(versioned=not options)
    add_trainer_run(bucket)
    await bucket.collect(prefix="run/", **OPTIONS)
    bucket.time += DAY
    await bucket.collect("r", "run/", layout="auto", keep_last=2, **options)
    bucket.time += DAY
    async with bucket.open("run/") as store:
        assert (await store.undo("r")).restored == 4
        with pytest.raises(RetentionRefused, match="stripped"):
            await store.add_hold("checkpoint-1", kind="restore")


async def test_killed_undo_of_deleted_stripped_checkpoint_leaves_it_stripped(fake_bucket):
    add_trainer_run(fake_bucket)
    await fake_bucket.collect(prefix="run/", **OPTIONS)
    await fake_bucket.collect("r", "run/", layout="auto", keep_last=3, archive_to="memory://cold")
    fake_bucket.time += DAY
    # The second record is written after the copies.
    fake_bucket.before("put", "stripped/", lambda: fake_bucket.before("put", "stripped/", raise_crash))
    async with fake_bucket.open("run/") as store:
        with pytest.raises(SimulatedCrash):
            await store.undo("r")
        with pytest.raises(RetentionRefused, match="stripped"):
            await store.add_hold("checkpoint-1", kind="restore")


async def test_records_of_deleted_checkpoints_expire_with_their_run(fake_bucket):
    add_trainer_run(fake_bucket)
    await fake_bucket.collect(**OPTIONS)
    for expected_count in 2, 0:
        await fake_bucket.collect(layout="auto", keep_last=2)
        assert len(await fake_bucket.list_prefix(".asyncret/retired/")) == expected_count
        fake_bucket.time += 100 * DAY


async def test_undo_restores_the_files_and_removes_the_records(bucket):
    add_trainer_run(bucket)
    await finish_task(bucket)
    await bucket.collect("r", **OPTIONS)
    async with bucket.open() as store:
        assert (await store.undo("r")).restored == 4
    assert (list_records(bucket), await find_latest(bucket)) == ([], "checkpoint-4")
    assert (await bucket.collect(**OPTIONS)).totals.eligible == 0


@pytest.mark.parametrize(("kind", "reason"), [("restore", "active_restore"), ("evidence", "evidence_hold")])
async def test_hold_after_planning_skips_the_checkpoint(bucket, kind, reason):
    add_trainer_run(bucket)
    bucket.before_first_wave(lambda: add_hold(bucket, "run/checkpoint-2", kind))
    report = await bucket.collect(**OPTIONS)
    assert report.skipped == {"run/checkpoint-2/optimizer.pt": reason}
    assert (report.totals.stripped_checkpoints, len(list_records(bucket))) == (2, 2)


async def test_loss_of_the_latest_after_planning_skips_its_predecessor(bucket):
    async def remove_latest():
        await bucket.discard([key for key in bucket.get_data_keys() if "checkpoint-4" in key])

    add_trainer_run(bucket)
    bucket.before_first_wave(remove_latest)
    await bucket.collect(**OPTIONS)
    assert get_steps(bucket, "optimizer") == {3}


async def test_sharded_run_strips_and_counts_as_a_local_one(bucket):
    add_dcp_run(bucket)
    plan = await bucket.plan(**OPTIONS)
    async with bucket.open(**OPTIONS) as store:
        report = await collect_in_shards(store, "r")
    assert (get_steps(bucket, "optimizer"), report.totals.stripped_checkpoints) == ({4}, 3)
    assert report.totals.stripped_bytes == plan.totals.eligible_strip_bytes


async def test_failed_record_write_deletes_nothing(bucket):
    add_trainer_run(bucket)
    bucket.before("put", ".asyncret/stripped/", raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect(**OPTIONS)
    assert bucket.removed == []


async def test_strip_in_local_directory_with_archive_moves_the_files(tmp_path):
    for step in 1, 2:
        for name in "model/__0_0.distcp", "model/.metadata", "optim/__0_0.distcp", "optim/.metadata":
            path = tmp_path / f"target/run/step-{step}/{name}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("data")
    options = {
        "layout": "auto",
        "drop_optimizer_after": 0.001,
        "settle": 0.001,
        "archive_to": tmp_path / "cold",
    }
    await anyio.sleep(0.02)
    async with asyncret.open(tmp_path / "target", **options) as store:
        report = await store.collect()
        totals = report.totals
        assert [path.name for path in (tmp_path / "target/run/step-1").iterdir()] == ["model"]
        assert (tmp_path / "cold/run/step-1/optim/__0_0.distcp").read_text() == "data"
        assert (totals.stripped_checkpoints, totals.stripped_bytes, totals.archived_bytes) == (1, 0, 8)
        assert (await store.undo(report.run_id)).restored == 2
