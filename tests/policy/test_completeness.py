"""Complete, incomplete and unverified checkpoints, and what is kept when the latest saves are broken."""

import json

import pytest

from tests.layouts import listings
from tests.policy.helpers import DEFAULT_OPTIONS, FIRST_SAVE_AGE, add_save, collect_steps
from tests.support import cli
from tests.support.fake_bucket import DAY, HOUR, build_policy

pytestmark = pytest.mark.anyio
IDLE_OPTIONS = {"idle_after": "1d"}


def build_dcp(step, ranks=range(4), size=1000, marker=True):
    shards = {f"run/step-{step}/__{rank}_0.distcp": b"x" * size for rank in ranks}
    return shards | ({f"run/step-{step}/.metadata": b"m"} if marker else {})


def build_trainer(step, **options):
    return listings.build_trainer(f"run/checkpoint-{step}", **options)


BROKEN_SAVES = {
    "empty": (build_dcp, lambda step: build_dcp(step, size=0)),
    "truncated": (build_dcp, lambda step: build_dcp(step, size=700)),
    "half the shards": (build_dcp, lambda step: build_dcp(step, range(2))),
    "last of many shards": (lambda step: build_dcp(step, range(64)), lambda step: build_dcp(step, range(63))),
    "weights only": (build_trainer, lambda step: build_trainer(step, optimizer=False)),
    "empty file": (
        lambda step: listings.build_files("run", listings.format_lightning_name(step * 10)),
        lambda step: listings.build_files("run", listings.format_lightning_name(step * 10), size=0),
    ),
    "no marker defined": (
        lambda step: listings.build_deepspeed(f"run/global_step{step}", 4),
        lambda step: listings.build_deepspeed(f"run/global_step{step}", 2),
    ),
}


@pytest.mark.parametrize("task_options", [{}, IDLE_OPTIONS])
@pytest.mark.parametrize("broken_count", [3, 20])
@pytest.mark.parametrize("damage", BROKEN_SAVES)
async def test_last_intact_checkpoint_is_kept_when_later_saves_are_broken(
    fake_bucket, damage, broken_count, task_options
):
    build_intact, build_broken = BROKEN_SAVES[damage]
    for step in range(1, 6 + broken_count):
        add_save(fake_bucket, (build_intact if step <= 5 else build_broken)(step), step)
    steps = await collect_steps(fake_bucket, **DEFAULT_OPTIONS, **task_options)
    assert build_intact(5).keys() <= fake_bucket.get_data_keys()
    assert not build_intact(1).keys() & fake_bucket.get_data_keys()
    if task_options or not damage.startswith("empty"):
        assert len(steps) <= (6 if damage == "no marker defined" else 4)


async def test_fallback_before_shrinking_saves_is_kept_by_repeated_runs(fake_bucket):
    for step, size in enumerate([1000, 850, 700], 1):
        add_save(fake_bucket, build_dcp(step, size=size), step)
    assert await collect_steps(fake_bucket, keep_last=1) == {1, 2, 3}


@pytest.mark.parametrize(
    "build_damaged",
    [
        lambda step: build_dcp(step, marker=False),
        lambda step: build_dcp(step, [0, 1, 3]),
        lambda step: build_dcp(step, range(2), marker=False),
    ],
)
async def test_damaged_saves_do_not_count_towards_keep_last(fake_bucket, build_damaged):
    for step in range(1, 9):
        add_save(fake_bucket, (build_dcp if step <= 5 else build_damaged)(step), step)
    assert await collect_steps(fake_bucket, keep_last=3) == {3, 4, 5, 6, 7, 8}


async def test_gap_in_numbered_directories_makes_a_checkpoint_unverified(fake_bucket):
    for step in range(1, 7):
        processes = (0, 1, 2, 3) if step <= 3 else (0, 2, 3)
        chunks = (f"params/ocdbt.process_{index}/manifest.ocdbt" for index in processes)
        add_save(fake_bucket, listings.build_files(f"run/{step}00", *chunks, "commit_success.txt"), step)
    assert await collect_steps(fake_bucket, keep_last=2) == {200, 300, 500, 600}


async def test_missing_numbered_shard_makes_a_checkpoint_incomplete(fake_bucket):
    for step in range(1, 5):
        shards = [f"model-0000{index}-of-00002.safetensors" for index in ((1, 2) if step < 3 else (1,))]
        add_save(
            fake_bucket, build_trainer(step) | listings.build_files(f"run/checkpoint-{step}", *shards), step
        )
    assert await collect_steps(fake_bucket, keep_last=2, **IDLE_OPTIONS) == {1, 2}


async def test_unmarked_save_with_missing_files_is_skipped_by_keep_rules(fake_bucket):
    for step in range(1, 5):
        add_save(fake_bucket, build_dcp(step, range(2), marker=False) if step == 2 else build_dcp(step), step)
    assert await collect_steps(fake_bucket, keep_every=2) == {4}


def add_slow_save(fake_bucket, step):
    add_save(fake_bucket, build_dcp(step), step)
    add_save(fake_bucket, {f"run/step-{step}/__3_0.distcp": b"x" * 1000}, step, delay=80 * 60)


async def test_slowly_uploaded_checkpoint_is_selected_by_keep_every(fake_bucket):
    for step in 1, 3, 4, 5:
        add_save(fake_bucket, build_dcp(step), step)
    add_slow_save(fake_bucket, 2)
    assert await collect_steps(fake_bucket, keep_every=2) == {2, 4, 5}


async def test_finished_task_of_slow_uploads_keeps_exactly_keep_last(fake_bucket):
    for step in range(1, 7):
        add_slow_save(fake_bucket, step)
    async with fake_bucket.open() as store:
        await store.finish_task("run")
    assert await collect_steps(fake_bucket, keep_last=3) == {4, 5, 6}


async def test_stale_unfinished_file_beside_marker_does_not_lose_the_checkpoint(fake_bucket):
    for step in 1, 2, 3:
        add_save(fake_bucket, build_trainer(step), step)
    add_save(fake_bucket, {"run/checkpoint-3/checkpoint-is-incomplete.txt": b""}, 3)
    assert await collect_steps(fake_bucket, keep_last=1, **IDLE_OPTIONS) == {2, 3}


@pytest.mark.parametrize("keep_rule", [{"keep_every": 1000}, {"keep_last": 1}, {"keep_daily": 1}])
@pytest.mark.parametrize("suffix", ["", ".orbax-checkpoint-tmp"])
async def test_ended_task_with_a_keep_rule_keeps_its_newest_checkpoint(fake_bucket, keep_rule, suffix):
    for step in 1, 2:
        add_save(fake_bucket, listings.build_orbax(f"run/{step}{suffix}"), step)
    assert await collect_steps(fake_bucket, **keep_rule, **IDLE_OPTIONS) == {2}


def build_orbax_without_marker(step, commit_time):
    record = json.dumps({"commit_timestamp_nsecs": commit_time}).encode()
    return listings.build_files(f"run/{step}", "default/_METADATA") | {
        f"run/{step}/_CHECKPOINT_METADATA": record
    }


async def test_commit_record_completes_a_checkpoint_and_is_deleted_first(fake_bucket):
    for step in 100, 200, 300, 400:
        add_save(fake_bucket, build_orbax_without_marker(step, 17 if step < 400 else None), step)
    assert await collect_steps(fake_bucket, keep_last=2, **IDLE_OPTIONS) == {200, 300, 400}
    assert fake_bucket.removed[0] == "run/100/_CHECKPOINT_METADATA"
    async with fake_bucket.open() as store:
        await store.add_hold("run/300", kind="restore")
        with pytest.raises(Exception, match="not a complete checkpoint"):
            await store.add_hold("run/400", kind="restore")


async def test_commit_record_alone_does_not_replace_checkpoints_that_have_the_marker(fake_bucket):
    for step in 100, 200, 300:
        marker = listings.build_files(f"run/{step}", "commit_success.txt") if step == 100 else {}
        add_save(fake_bucket, build_orbax_without_marker(step, 17) | marker, step)
    assert await collect_steps(fake_bucket, keep_last=1) == {100, 300}


async def test_plan_reports_stalled_incomplete_saves_and_finishing_releases_them(fake_bucket):
    add_save(fake_bucket, build_dcp(1), 1)
    for step in range(2, 26):
        add_save(fake_bucket, build_dcp(step, [0], marker=False), step)
    [warning] = (await fake_bucket.plan(layout="auto", **DEFAULT_OPTIONS)).warnings
    assert "24 expired incomplete saves of 24.0 kB" in warning
    assert "task finish" in warning
    async with fake_bucket.open() as store:
        await store.finish_task("run")
    assert await collect_steps(fake_bucket, **DEFAULT_OPTIONS) == {1}


def add_native_save(fake_bucket, step, size):
    name = f"swarm/native_resume/{step}"
    if size is not None:
        fake_bucket.add(name, b"x" * size, age=FIRST_SAVE_AGE - step)
    return fake_bucket.add_manifest("t", step, [name], age=FIRST_SAVE_AGE - step)


@pytest.mark.parametrize(("size", "expected"), [(None, {2, 3, 5, 6}), (0, {2, 3, 5, 6}), (500, {3, 5, 6})])
async def test_native_saves_with_missing_or_small_objects_supersede_no_intact_one(
    fake_bucket, size, expected
):
    for step in range(1, 7):
        add_native_save(fake_bucket, step, 2000 if step <= 3 else size)
    assert await collect_steps(fake_bucket, "native", keep_last=2) == expected
    assert "swarm/native_resume/3" in fake_bucket.get_data_keys()


async def test_native_manifest_that_references_a_damaged_manifest_is_not_complete(fake_bucket):
    intact_key = add_native_save(fake_bucket, 1, 2000)
    inner = fake_bucket.add_manifest("other", 1, ["swarm/native_resume/missing"])
    fake_bucket.add_manifest(
        "t", 2, [inner, fake_bucket.add("swarm/native_resume/2", b"x" * 2000, age=DAY).key], age=HOUR
    )
    async with fake_bucket.open(layout="native", max_age="7d") as store:
        assert (await store.explain(intact_key)).reason == "latest_checkpoint"
        report = await store.collect()
    assert report.totals.deleted == 0
    assert any("t/2.json names swarm/native_resume/missing" in warning for warning in report.warnings)


def test_document_checkpoint_that_references_a_missing_object_supersedes_none(tmp_path):
    common = {"corpus": "swarm", "data_class": "native_resume", "created_at": 1e9}
    document = {
        "policies": [build_policy()],
        "objects": [{"object_id": name, **common} for name in ("c1", "c2", "blob1")],
        "checkpoints": [
            {
                "checkpoint_id": f"c{sequence}",
                "task_id": "t",
                "sequence": sequence,
                "complete": True,
                "objects": [f"blob{sequence}"],
            }
            for sequence in (1, 2)
        ],
        "holds": {"restoring": [], "evidence": [], "active_tasks": ["t"]},
    }
    path = tmp_path / "inventory.json"
    path.write_text(json.dumps(document))
    assert cli.run_json("plan", path)["totals"]["eligible"] == 0


async def test_node_directory_without_rank_zero_keeps_its_part_of_the_latest_complete_checkpoint(fake_bucket):
    for step in 1, 2, 3:
        add_save(fake_bucket, build_dcp(step, [2, 3], marker=False), step)
    assert await collect_steps(fake_bucket, keep_last=1) == {1, 2, 3}


async def test_checkpoint_that_lacks_only_its_commit_record_is_unverified(fake_bucket):
    for step in 100, 200, 300, 400:
        add_save(fake_bucket, build_orbax_without_marker(step, 17), step)
    await fake_bucket.discard(["run/300/_CHECKPOINT_METADATA"])
    assert await collect_steps(fake_bucket, keep_last=2) == {200, 300, 400}


async def test_marker_written_long_after_the_commit_record_is_not_a_slow_upload(fake_bucket):
    for step in 100, 200:
        add_save(fake_bucket, build_orbax_without_marker(step, 17), step)
        add_save(
            fake_bucket,
            listings.build_files(f"run/{step}", "commit_success.txt"),
            step,
            delay=step // 200 * DAY,
        )
    assert await collect_steps(fake_bucket, keep_last=1) == {200}


async def test_marked_saves_without_weights_do_not_displace_intact_ones(fake_bucket):
    for step in range(1, 11):
        objects = build_trainer(step, loss=abs(step - 4.4))
        if step in (4, 8, 9):
            objects = {key: body for key, body in objects.items() if key.endswith(".json")}
        add_save(fake_bucket, objects, step)
    assert await collect_steps(fake_bucket, **DEFAULT_OPTIONS) == {4, 5, 6, 7, 8, 9, 10}


async def test_broken_save_with_a_stray_file_does_not_displace_the_last_intact_one(fake_bucket):
    for step in range(1, 11):
        names = {7: [".DS_Store"]}.get(step, ["scheduler.pt"] if step <= 5 else [])
        extra = listings.build_files(f"run/checkpoint-{step}", *names, size=1 if step == 7 else 100)
        add_save(fake_bucket, build_trainer(step) | extra, step)
    assert 5 in await collect_steps(fake_bucket, keep_last=2)


async def test_folds_in_one_directory_are_separate_series(fake_bucket):
    objects = listings.build_files(
        "cv", *(listings.format_lightning_name(100, f"-fold={fold}-val_loss=0.{fold}") for fold in range(5))
    )
    add_save(fake_bucket, objects, 1)
    await collect_steps(fake_bucket, keep_last=1, **IDLE_OPTIONS)
    assert fake_bucket.get_data_keys() == objects.keys()
