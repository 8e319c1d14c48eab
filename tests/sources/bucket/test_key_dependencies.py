"""`explain`, `delete`, `latest` and `hold` list one task wherever that gives the result of a plan."""

import pytest

import asyncret
from asyncret.coordination.restored_times import record_restored_times
from tests.layouts.listings import (
    build_dcp,
    build_deepspeed,
    build_each,
    build_files,
    build_trainer,
    format_lightning_name,
    populate_bucket,
)
from tests.support.fake_bucket import DAY
from tests.support.recording_bucket import RecordingBucket

pytestmark = pytest.mark.anyio
AUTO = {"layout": "auto", "max_age": "7d"}
UNRELATED = build_each(lambda step: build_trainer(f"unrelated/checkpoint-{step}"), 1, 2)


def build_trainer_run(task, best=None):
    return build_each(lambda step: build_trainer(f"{task}/checkpoint-{step}", best), 1, 2, 3)


def build_deepspeed_run(task):
    return build_each(lambda step: build_deepspeed(f"{task}/global_step{step}"), 1, 2, 3)


def build_dcp_run(task):
    return build_each(lambda step: build_dcp(f"{task}/step-{step}", ".metadata"), 1, 2, 3)


def build_recording_bucket(objects):
    return populate_bucket(RecordingBucket(), objects | UNRELATED)


LIGHTNING = build_files("a/checkpoints", *map(format_lightning_name, (10, 20, 30)))
LIGHTNING["a/metrics.csv"] = b"step,val_loss\n9,0.1\n19,0.5\n29,0.9\n"
FOREIGN_POINTER = build_deepspeed_run("b") | {"b/latest": b"../a/step-1"}
ADAPTER = {"b/adapter_config.json": b'{"base_model_name_or_path": "/mnt/a/step-1"}'}
SPLIT_PART = build_files("b/step-1", "__2_0.distcp")
TASK_LOCAL_CASES = {
    "latest": (build_trainer_run("a"), {}, "a/checkpoint-3", "latest_checkpoint"),
    "file": (build_trainer_run("a"), {}, "a/checkpoint-3/optimizer.pt", "latest_checkpoint"),
    "young": (build_dcp_run("a"), {"max_age": "90d"}, "a/step-1", "not_expired"),
    "keep-last": (build_trainer_run("a"), {"keep_last": 2}, "a/checkpoint-2", "kept_by_rule"),
    "own-best": (build_trainer_run("a", "/mnt/a/checkpoint-1"), {}, "a/checkpoint-1", "kept_by_rule"),
    "outer-metrics": (
        LIGHTNING,
        {"keep_best": "auto"},
        f"a/checkpoints/{format_lightning_name(10)}",
        "kept_by_rule",
    ),
    "own-pointer": (
        build_deepspeed_run("a") | {"a/latest": b"global_step1"},
        {},
        "a/global_step1",
        "latest_checkpoint",
    ),
    "young-and-named": (build_dcp_run("a") | FOREIGN_POINTER, {"max_age": "90d"}, "a/step-1", "not_expired"),
    "plain": (build_trainer_run("a") | {"a/notes.txt": b""}, {}, "a/notes.txt", "unknown_class"),
}
WHOLE_TARGET_CASES = {
    "eligible": (build_trainer_run("a"), {}, "a/checkpoint-1", "eligible"),
    "foreign-best": (
        build_trainer_run("a") | build_trainer_run("b", "/mnt/a/checkpoint-1"),
        {},
        "a/checkpoint-1",
        "kept_by_rule",
    ),
    "foreign-pointer": (build_dcp_run("a") | FOREIGN_POINTER, {}, "a/step-1", "latest_checkpoint"),
    "adapter": (build_dcp_run("a") | ADAPTER, {"layout": "torch-dcp"}, "a/step-1", "kept_by_rule"),
    "split": (build_dcp_run("a") | SPLIT_PART, {"layout": "torch-dcp"}, "a/step-1", "kept_by_rule"),
    "pointer-to-other-task": (build_dcp_run("a") | FOREIGN_POINTER, {}, "b/global_step1", "eligible"),
    "sibling-pointer": (
        build_deepspeed_run("a") | build_deepspeed_run("b") | {"b/latest": b"global_step1"},
        {"max_age": "90d"},
        "a/global_step1",
        "latest_checkpoint",
    ),
}


@pytest.mark.parametrize("name", TASK_LOCAL_CASES | WHOLE_TARGET_CASES)
async def test_explain_agrees_with_plan_and_lists_other_tasks_only_if_they_matter(name):
    objects, options, key, reason = (TASK_LOCAL_CASES | WHOLE_TARGET_CASES)[name]
    bucket = build_recording_bucket(objects)
    async with bucket.open(**AUTO | options) as store:
        explanation = await store.explain(key)
        assert bucket.has_accessed("unrelated/") is (name in WHOLE_TARGET_CASES)
        report = await store.plan(details=True)
    assert {verdict for path, verdict in report.decisions.items() if path.startswith(key)} == {reason}
    details = {row.id: row.detail for row in report.checkpoints}
    assert (explanation.reason, explanation.detail) == (reason, details.get(explanation.checkpoint, ""))


async def test_explain_in_subtarget_lists_outer_target_only_for_expired_checkpoint(tmp_path):
    bucket = build_recording_bucket(build_dcp_run("a") | ADAPTER)
    (config := tmp_path / "asyncret.toml").write_text(f'target = "{bucket.url}"\nmax_age = "7d"')
    async with bucket.open("a/", config=config) as store:
        assert (await store.explain("step-3")).reason == "latest_checkpoint"
        assert not bucket.has_accessed("unrelated/")
        assert (await store.explain("step-1")).reason == "referenced"


async def test_delete_of_checkpoint_kept_by_its_task_is_refused_without_listing_others():
    bucket = build_recording_bucket(build_trainer_run("a"))
    async with bucket.open(**AUTO) as store:
        with pytest.raises(asyncret.RetentionRefused, match="latest_checkpoint"):
            await store.delete("a/checkpoint-3")
    assert not bucket.has_accessed("unrelated/")


async def test_delete_of_checkpoint_named_after_the_scan_is_refused():
    bucket = build_recording_bucket(build_trainer_run("a"))
    bucket.before_first_wave(lambda: populate_bucket(bucket, build_trainer_run("b", "/mnt/a/checkpoint-1")))
    async with bucket.open(**AUTO) as store:
        with pytest.raises(asyncret.RetentionRefused, match="kept_by_rule"):
            await store.delete("a/checkpoint-1")
    assert bucket.removed == []


async def test_latest_by_task_id_and_hold_list_only_that_task():
    bucket = build_recording_bucket(build_trainer_run("team/a"))
    async with bucket.open() as store:
        async with store.hold(await store.latest(task="team/a")):
            assert not bucket.has_accessed("unrelated/")
        assert await store.latest(task="a") == f"{bucket.url}team/a/checkpoint-3"


async def test_latest_of_task_without_pointer_follows_its_sibling():
    objects = build_deepspeed_run("a") | build_deepspeed_run("b") | {"b/latest": b"global_step1"}
    async with build_recording_bucket(objects).open() as store:
        assert (await store.latest(task="a")).endswith("a/global_step1")


async def test_latest_reads_only_restore_records_from_the_time_of_a_save():
    bucket = RecordingBucket()
    async with bucket.open("a/") as store:
        control = await store.context.bucket_target.get_or_create_control_directory()
        for checkpoint_id in "b/step-1/", "a/step-2/", "a/step-1/", "b/step-2/":
            bucket.time += 3 * DAY
            saved_times = {control.relativize_key(checkpoint_id): 1.0} if "step-1" in checkpoint_id else {}
            async with record_restored_times(control, saved_times or {"other/step-1/": 1.0}):
                bucket.add_dcp_checkpoint(checkpoint_id.rstrip("/"), age=0)
        bucket.read_keys.clear()
        assert (await store.latest()).endswith("a/step-2")
    assert sum("restored/" in key for key in bucket.read_keys) == 2
