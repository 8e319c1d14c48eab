"""Sharded runs combined with other features, on the in-process executor."""

import pickle
from contextlib import suppress

import anyio
import pytest

import asyncret
from asyncret.core.errors import RunTakenOver
from asyncret.operations.audit.run_archive import RunArchive
from asyncret.operations.collector_factory import create_planner
from asyncret.operations.distributed.coordinator import Coordinator
from asyncret.operations.distributed.jobs import InProcessExecutor
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import Upload
from tests.layouts.listings import (
    build_bucket,
    build_deepspeed,
    build_each,
    build_files,
    build_tensorflow,
    build_tensorflow_state,
    build_trainer,
    format_lightning_name,
)
from tests.operations.distributed.buckets import BUCKETS, build_dcp_runs, build_native_objects
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, SimulatedCrash, raise_crash
from tests.support.sharded_runs import FourWorkerExecutor, collect_in_shards

pytestmark = pytest.mark.anyio
FILES = {"layout": "files", "max_age": "7d"}
NATIVE = {"layout": "native", "max_age": "7d"}


async def collect_sharded(fake_bucket, job_executor_class=InProcessExecutor, **options):
    async with asyncret.open(fake_bucket, **options) as store:
        return await collect_in_shards(store, "r", job_executor_class)


async def assert_matches_local_run(objects, *, expects_deletes=True, **options):
    """Assert that a sharded run equals a local one. Returns the sharded run's report."""
    local_bucket = build_bucket(objects)
    sharded_bucket = build_bucket(objects)
    local_report = await local_bucket.collect(**options)
    sharded_report = await collect_sharded(sharded_bucket, FourWorkerExecutor, **options)
    assert sharded_report.shards > 1
    assert (sharded_report.totals.deleted > 0) is expects_deletes
    assert sharded_bucket.get_data_keys() == local_bucket.get_data_keys()
    assert (sharded_report.totals, sharded_report.decisions) == (local_report.totals, local_report.decisions)
    return sharded_report


def list_run_keys(fake_bucket):
    return [key for key in fake_bucket.keys() if "/r%40" in key or "/r/" in key or "shards/" in key]


@pytest.mark.parametrize("name", BUCKETS)
@pytest.mark.parametrize("is_auto", [False, True])
async def test_sharded_run_each_layout_matches_local_run(name, is_auto):
    layout, objects = BUCKETS[name]
    if name == "tensorflow":  # its listing is one task, and no shard boundary falls inside a task
        objects = TENSORFLOW | objects
    is_unrecognized = name == "flink" or (is_auto and name == "files")
    options = {"layout": "auto" if is_auto else layout, "max_age": "7d"}
    await assert_matches_local_run(objects, expects_deletes=not is_unrecognized, **options)


def build_tasks(build_checkpoint, build_pointer):
    objects = build_each(
        lambda task: build_each(lambda step: build_checkpoint(f"{task}/", step), 1, 2, 3), *"abcdefgh"
    )
    return objects | build_each(build_pointer, *"abcdefgh")


DEEPSPEED = build_tasks(
    lambda task, number: build_deepspeed(f"{task}global_step{number}"),
    lambda task: {f"{task}/latest": b"global_step3"},
)
TENSORFLOW = build_tasks(
    lambda task, number: build_tensorflow(f"{task}ckpt-{number}"),
    lambda task: {f"{task}/checkpoint": build_tensorflow_state("ckpt-3")},
)


@pytest.mark.parametrize(
    ("layout", "objects", "pointer_objects"),
    [
        ("deepspeed", DEEPSPEED, {"h/latest": b"../a/global_step1"}),
        ("deepspeed", DEEPSPEED, {"z/alone/latest": b"..\\..\\a\\global_step1"}),
        ("tensorflow", TENSORFLOW, {"h/checkpoint": build_tensorflow_state("/mnt/a/ckpt-1", "ckpt-3")}),
        (
            "auto",
            DEEPSPEED | build_dcp_runs(),
            build_trainer("z/checkpoint-1", best="/mnt/a/global_step1"),
        ),
    ],
)
async def test_shards_decide_on_their_own_ranges_unless_a_pointer_crosses_shards(
    layout, objects, pointer_objects
):
    range_report = await assert_matches_local_run(objects, layout=layout, max_age="7d")
    full_scan_report = await assert_matches_local_run(objects | pointer_objects, layout=layout, max_age="7d")
    assert full_scan_report.totals.deleted < range_report.totals.deleted
    assert (range_report.shards > 4, range_report.warnings) == (True, [])
    assert full_scan_report.shards <= 5  # one for each worker, and one for manifests


async def test_cross_shard_pointer_written_after_dry_run_keeps_its_checkpoint():
    fake_bucket = build_bucket(DEEPSPEED)
    options = {"layout": "deepspeed", "max_age": "7d"}
    assert (await collect_sharded(fake_bucket, **options, dry_run=True)).shards > 4
    fake_bucket.add("h/latest", b"../a/global_step1", age=EXPIRED_AGE)
    report = await fake_bucket.collect("r", **options)
    assert fake_bucket.get_data_keys() >= report.skipped.keys() >= build_deepspeed("a/global_step1").keys()


async def test_shard_boundary_between_task_and_metrics_loses_no_metric():
    objects = build_files("v0/checkpoints", *map(format_lightning_name, (10, 20, 30)))
    objects |= build_files("v0", "events", "hparams.yaml")
    objects["v0/metrics.csv"] = b"step,loss\n9,0.5\n19,0.1\n29,0.9\n"
    keep_best = {"metric": "loss", "mode": "min", "count": 1}
    report = await assert_matches_local_run(objects, layout="lightning", max_age="7d", keep_best=keep_best)
    assert report.deleted == [f"v0/checkpoints/{format_lightning_name(10)}"]


async def test_shard_boundary_is_never_inside_a_checkpoint():
    """The three sampled prefixes of this task are not checkpoints, and step-2 contains names like some."""
    objects = build_each(lambda step: build_files(f"t/step-{step}", "notes"), 1, 3, 4, 5)
    objects |= build_files("t/step-2", ".metadata", "__0_0.distcp", "a", "b")
    objects |= {f"t/step-2/inner/{key}": body for key, body in build_dcp_runs(1).items()}
    await assert_matches_local_run(objects | build_dcp_runs(1), layout="torch-dcp", max_age="7d")


class DuplicatingExecutor(InProcessExecutor):
    """Runs each job twice at once, and then once more as Dask would retry the one that lost."""

    async def run_jobs(self, jobs, stop, on_result):
        async def run_duplicate(job):
            with suppress(RunTakenOver):
                await job.run(self._context, self._planner, stop)

        await map_concurrently(run_duplicate, [job for job in jobs for _ in range(2)])
        return await super().run_jobs(jobs, stop, on_result)


async def test_job_executed_twice_matches_local_run():
    local_bucket = build_bucket(build_native_objects())
    sharded_bucket = build_bucket(build_native_objects())
    local_report = await local_bucket.collect(**NATIVE)
    sharded_report = await collect_sharded(sharded_bucket, DuplicatingExecutor, **NATIVE)
    assert sharded_bucket.get_data_keys() == local_bucket.get_data_keys()
    assert sharded_report.totals.deleted + sharded_report.totals.absent == local_report.totals.deleted


async def test_coordinator_report_without_details_has_no_referenced_keys():
    async with asyncret.open(build_bucket(build_native_objects()), **NATIVE) as store:
        planner = await create_planner(store.context)
        report = await Coordinator(planner, InProcessExecutor(store.context, planner), anyio.Event()).plan(
            details=False
        )
    assert len(report.checkpoints) == 9
    assert b"native_resume/a11" not in pickle.dumps(report)


class CountingBucket(FakeBucket):
    """Counts the versions that listings give, and the uploads whose parts would be asked for."""

    versions_listed = uploads_examined = 0

    async def fetch_version_page(self, query):
        page = await super().fetch_version_page(query)
        self.versions_listed += len(page.keys)
        return page

    async def list_uploads(self, prefix, key_filter):
        self.uploads_examined += len(uploads := await super().list_uploads(prefix, key_filter))
        return uploads


async def test_shard_lists_only_its_own_versions_and_uploads():
    fake_bucket = CountingBucket(versioned=True, page_size=10)
    for number in range(400):
        fake_bucket.add(key := f"{number // 20:02}/{number}", b"1", age=EXPIRED_AGE)
        fake_bucket.add(key, b"2", age=5 * DAY)
        fake_bucket.unfinished_uploads[key] = Upload(key, key, fake_bucket.time - EXPIRED_AGE)
    report = await collect_sharded(
        fake_bucket, **FILES, purge_after="3d", abort_uploads_after="3d", dry_run=True
    )
    assert report.totals.eligible == 800
    assert report.shards > 4
    assert (fake_bucket.versions_listed < 3 * 800, fake_bucket.uploads_examined) == (True, 400)


@pytest.mark.parametrize("layout", ["native", "auto"])
async def test_sharded_run_collects_scopes_by_their_own_policy(fake_bucket, layout):
    async with fake_bucket.open() as store, store.data(lifetime="1d") as data:
        for number in range(3):
            await data.put(f"item-{number}", b"%d" % number, owner="me")
    fake_bucket.time += EXPIRED_AGE
    await collect_sharded(fake_bucket, layout=layout, max_age="7d")
    assert fake_bucket.get_data_keys() == set()


async def test_sharded_run_max_delete_percentage_excludes_noncurrent_versions():
    fake_bucket = FakeBucket(versioned=True)
    for number in range(20):
        fake_bucket.add(f"{number}/a", b"1", age=EXPIRED_AGE)
        fake_bucket.add(f"{number}/a", b"2", age=5 * DAY)
    assert (
        await collect_sharded(fake_bucket, **FILES, purge_after="3d", max_delete="10%")
    ).purged_versions == 20


async def test_undo_sharded_run_restores_every_shard_and_manifests_last():
    fake_bucket = FakeBucket(versioned=True)
    for number in range(4):
        fake_bucket.add_manifest("t", number, [fake_bucket.add_blob(f"{part}{number}") for part in "abc"])
    all_keys = fake_bucket.get_data_keys()
    assert (await collect_sharded(fake_bucket, **NATIVE)).totals.deleted == 12
    async with fake_bucket.open() as store:
        assert (await store.undo("r")).restored == 12
        assert (await store.verify()).ok
    assert fake_bucket.get_data_keys() == all_keys


@pytest.mark.parametrize("is_refused", [False, True])
async def test_shard_journals_expire_with_the_run(fake_bucket, is_refused):
    for number in range(20):
        fake_bucket.add(f"{number}/a", age=EXPIRED_AGE)
    if is_refused:
        with pytest.raises(asyncret.RetentionRefused, match="max-delete"):
            await collect_sharded(fake_bucket, **FILES, max_delete=1)
    else:
        await collect_sharded(fake_bucket, **FILES)
    assert list_run_keys(fake_bucket)
    fake_bucket.time += 100 * DAY
    await fake_bucket.collect(**FILES)
    assert list_run_keys(fake_bucket) == []


async def test_sharded_run_abandoned_deletes_nothing_more_and_shard_id_is_rejected(fake_bucket):
    for number in range(20):
        fake_bucket.add(f"{number:02}/a", age=EXPIRED_AGE)
    fake_bucket.before("remove", "10/a", raise_crash)
    with pytest.raises(SimulatedCrash):
        await collect_sharded(fake_bucket, **FILES)
    remaining_keys = fake_bucket.get_data_keys()
    with pytest.raises(asyncret.InvalidInput, match="shards"):
        await fake_bucket.collect("r@9", **FILES)
    async with fake_bucket.open() as store:
        assert (await store.abandon_run("r")).totals.deleted == 20 - len(remaining_keys)
    assert (await fake_bucket.collect("r", **FILES)).already_finished
    assert fake_bucket.get_data_keys() == remaining_keys


@pytest.mark.parametrize("is_sharded", [False, True])
async def test_crash_after_last_wave_keeps_run_in_history(fake_bucket, is_sharded):
    fake_bucket.add("a", age=EXPIRED_AGE)
    fake_bucket.before("remove", "a", lambda: fake_bucket.before("put", "runs/r.json", raise_crash))
    with pytest.raises(SimulatedCrash):
        await (collect_sharded(fake_bucket, **FILES) if is_sharded else fake_bucket.collect("r", **FILES))
    async with fake_bucket.open(**FILES) as store:
        await store.collect(resume=True)
        run = await (await RunArchive.open(store.context)).get_run("r")
    assert (run.state, run.report["totals"]["deleted"]) == ("finished", 1)


async def test_repeated_sharded_dry_run_reports_current_decisions():
    fake_bucket = FakeBucket()
    for index in range(40):
        fake_bucket.add(f"logs-{index}/a", b"x", age=EXPIRED_AGE)
    await collect_sharded(fake_bucket, **FILES, dry_run=True)
    async with asyncret.open(fake_bucket) as store:
        await store.add_hold("logs-7", kind="evidence")
    report = await collect_sharded(fake_bucket, **FILES, dry_run=True)
    assert (report.run_id, report.totals.eligible, report.decisions["logs-7/a"]) == ("r", 39, "evidence_hold")


def build_sibling_pointer():
    names = (f"job/gpu-{node}/global_step{step}" for node in range(8) for step in (1, 2, 3))
    return build_each(build_deepspeed, *names) | {"job/gpu-0/latest": b"global_step1"}


def build_split_task():
    steps = {node: range(1, 6 if node else 4) for node in range(8)}
    return {
        f"node-{number}/step-{step}/__{number}_0.distcp": b"x" for number in steps for step in steps[number]
    }


@pytest.mark.parametrize(
    ("objects", "layout"),
    [
        (build_sibling_pointer(), "deepspeed"),
        (build_split_task(), "torch-dcp"),
        (
            build_dcp_runs() | {"z/adapter_config.json": b'{"base_model_name_or_path": "run-0/step-1"}'},
            "torch-dcp",
        ),
        (build_dcp_runs() | build_files("logs", "old"), "files"),
    ],
)
async def test_evidence_in_another_shard_matches_local_run(objects, layout):
    await assert_matches_local_run(objects, layout=layout, max_age="7d")
