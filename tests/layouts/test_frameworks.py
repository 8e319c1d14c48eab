"""The built-in framework layouts, each selected by name."""

import math
from contextlib import suppress

import pytest

import asyncret
from asyncret.layouts.registry import FRAMEWORKS
from tests.layouts.listings import (
    INCOMPLETE,
    LATEST,
    LISTINGS,
    LOGS,
    RAY_LISTED,
    UNVERIFIED,
    build_accelerate,
    build_bucket,
    build_dcp,
    build_deepspeed,
    build_each,
    build_files,
    build_nemo,
    build_tensorflow,
    build_tensorflow_state,
    build_trainer,
    format_lightning_name,
    format_nemo_path,
    format_ray_name,
    get_keep_reasons,
    populate_bucket,
)
from tests.support.fake_bucket import DAY

pytestmark = pytest.mark.anyio
EVERYTHING_EXPIRES = {"max_age": "7d", "idle_after": "1d"}


def is_in_checkpoint(key, checkpoint):
    suffix = key.removeprefix(checkpoint)
    return suffix != key and (
        checkpoint[-1] == "/" or suffix[:1] in "./" or suffix.startswith(("-EMA", "-unfin"))
    )


@pytest.mark.parametrize("order", ["write", "key"])
@pytest.mark.parametrize("name", LISTINGS)
async def test_collect_keeps_expected_checkpoints_for_expected_reasons(name, order):
    layout, objects, expected, key_order_changes, unknown_prefixes = LISTINGS[name]
    if order == "key":
        objects = dict(sorted(objects.items()))
        expected = {
            checkpoint: reason for checkpoint, reason in (expected | key_order_changes).items() if reason
        }
    fake_bucket = build_bucket(objects, page_size=3)
    report = await fake_bucket.collect(layout=layout, max_age="7d")
    assert get_keep_reasons(report) == expected
    unknown_keys = {key for key in objects if key.startswith(unknown_prefixes)}
    assert {key for key, reason in report.decisions.items() if reason == "unknown_class"} == unknown_keys
    assert fake_bucket.get_data_keys() == unknown_keys | {
        key for key in objects if any(is_in_checkpoint(key, checkpoint) for checkpoint in expected)
    }
    assert report.totals.scanned == len(objects)
    assert (await fake_bucket.plan(layout=layout, max_age="7d")).totals.eligible == 0


@pytest.mark.parametrize("name", LISTINGS)
async def test_layout_on_output_of_another_framework_deletes_nothing(name):
    listing = LISTINGS[name]
    fake_bucket = build_bucket(listing.objects)
    for layout in FRAMEWORKS.keys() - {listing.layout}:
        report = await fake_bucket.plan(layout=layout, **EVERYTHING_EXPIRES)
        assert report.retention_protected_objects == {"unknown_class": len(listing.objects)}, layout


async def test_shards_nested_in_checkpoint_of_another_framework_are_not_checkpoints():
    nested = "checkpoint-1/optimizer_0", "step_1/pytorch_model_fsdp_0", f"{format_ray_name(0)}/step-1"
    fake_bucket = build_bucket(build_each(lambda directory: build_dcp(directory, ".metadata"), *nested))
    assert (await fake_bucket.plan(layout="torch-dcp", **EVERYTHING_EXPIRES)).totals.eligible == 0


@pytest.mark.parametrize("name", LISTINGS)
async def test_restore_hold_is_refused_only_for_incomplete_checkpoints(name):
    listing = LISTINGS[name]
    fake_bucket = build_bucket(listing.objects)
    refused = set()
    for row in (await fake_bucket.plan(layout=listing.layout, max_age="7d")).checkpoints:
        checkpoint = row.id
        key = (
            checkpoint
            if checkpoint[-1] == "/"
            else next(key for key in listing.objects if is_in_checkpoint(key, checkpoint))
        )
        refused.add(checkpoint)
        with suppress(asyncret.RetentionRefused):
            async with fake_bucket.open() as store:
                await store.add_hold(key, kind="restore")
            refused.remove(checkpoint)
    incomplete_reasons = INCOMPLETE, UNVERIFIED
    incomplete = {
        checkpoint for checkpoint, reason in listing.keep_reasons.items() if reason in incomplete_reasons
    }
    if name == "megatron":
        incomplete.add("old/iter_0000900/")  # above the tracker
    if name == "ray-train":
        incomplete.add(f"v2/{format_ray_name(0)}/")  # no longer listed
    # With no marker, one checkpoint alone does not show what it lacks.
    assert refused == (set() if name in ("accelerate", "deepspeed") else incomplete)
    rows_after_holds = (await fake_bucket.plan(layout=listing.layout, max_age="7d")).checkpoints
    assert {row.id for row in rows_after_holds if row.reason != "active_restore"} == refused


@pytest.mark.parametrize(
    ("name", "metric", "best"),
    [
        ("lightning", "val_loss", f"{LOGS}/checkpoints/epoch=1-step=20.ckpt"),
        ("lightning", "val_loss", "metric/epoch=1-step=20-val_loss=0.10.ckpt"),
        ("orbax", "loss", "rename/200/"),
        ("nemo", "val_loss", format_nemo_path(1.2, 1600)),
    ],
)
async def test_plan_without_keep_best_warns_that_best_checkpoint_is_eligible(name, metric, best):
    fake_bucket = build_bucket(LISTINGS[name].objects)
    warnings = (await fake_bucket.plan(layout=name, max_age="7d")).warnings
    assert any(
        line.startswith(f"the plan deletes {best},") and f"{metric}:min:1" in line for line in warnings
    )
    report = await fake_bucket.plan(layout=name, max_age="7d", keep_best={"metric": metric, "mode": "min"})
    assert get_keep_reasons(report)[best] == "kept_by_rule: keep_best"
    assert not any("the plan deletes" in line for line in report.warnings)


async def test_keep_best_ignores_nan_metric():
    losses = {1: math.nan, 2: 0.3, 3: 0.5, 4: math.nan}
    fake_bucket = build_bucket(
        build_each(lambda step: build_trainer(f"checkpoint-{step}", loss=losses[step]), *losses)
    )
    await fake_bucket.collect(
        layout="huggingface", keep_last=1, keep_best={"metric": "eval_loss", "mode": "min"}
    )
    assert fake_bucket.get_prefixes() == {"checkpoint-2", "checkpoint-4"}


async def test_best_path_matching_only_by_name_keeps_no_other_runs_checkpoint():
    objects = build_each(
        build_trainer, "a/checkpoint-1", "a/checkpoint-2", "b/checkpoint-1", "b/checkpoint-10"
    )
    objects |= build_trainer("a/checkpoint-3", r"C:\out\checkpoint-1")
    objects |= build_trainer("b/checkpoint-30", "b/checkpoint-20")
    fake_bucket = build_bucket(objects)
    report = await fake_bucket.collect(layout="huggingface", max_age="7d")
    assert fake_bucket.get_prefixes() == {"a/checkpoint-1", "a/checkpoint-3", "b/checkpoint-30"}
    assert report.warnings == [
        "the best checkpoint of training run b, 'b/checkpoint-20', is not in the target"
    ]


async def test_trainer_checkpoint_includes_nested_files_and_is_unverified_with_incomplete_file():
    objects = build_each(
        lambda step: (
            build_deepspeed(f"checkpoint-{step}/global_step{step}") | build_trainer(f"checkpoint-{step}")
        ),
        1,
        2,
        3,
    )
    fake_bucket = build_bucket(objects | build_files("checkpoint-3", "checkpoint-is-incomplete.txt"))
    report = await fake_bucket.collect(layout="auto", max_age="7d")
    assert get_keep_reasons(report) == {"checkpoint-2/": LATEST, "checkpoint-3/": UNVERIFIED}
    assert fake_bucket.removed[0] == "checkpoint-1/trainer_state.json"
    assert not any(key.startswith("checkpoint-1/") for key in fake_bucket.get_data_keys())


async def test_orbax_checkpoint_with_only_markers_includes_its_numbered_items():
    parts = "state_0/commit_success.txt", "state_1/commit_success.txt", "commit_success.txt"
    fake_bucket = build_bucket(build_each(lambda step: build_files(f"run/{step}", *parts), 1, 2))
    await fake_bucket.collect(layout="orbax", max_age="7d")
    assert fake_bucket.get_data_keys() == set(build_files("run/2", *parts))


async def test_nemo_ended_task_deletes_unfinished_file_last_and_keeps_newest_alias():
    unfinished = format_nemo_path(1, 100, "-unfinished")
    names = (
        format_nemo_path(1, 100),
        format_nemo_path(1, 100, "-last"),
        format_nemo_path(1, 200),
        format_nemo_path(1, 200, "-last"),
    )
    fake_bucket = build_bucket({unfinished: b""} | build_each(build_nemo, *names))
    report = await fake_bucket.collect(layout="nemo", **EVERYTHING_EXPIRES)
    assert fake_bucket.removed[-1] == unfinished
    assert get_keep_reasons(report) == {names[-1]: "kept_by_rule: the last checkpoint"}


async def test_ended_task_keeps_only_ray_latest_and_tensorflow_listed_checkpoints():
    ray_report = await build_bucket(LISTINGS["ray-train"].objects).plan(
        layout="ray-train", **EVERYTHING_EXPIRES
    )
    assert get_keep_reasons(ray_report) == {f"v2/{format_ray_name(30)}/": RAY_LISTED}
    report = await build_bucket(LISTINGS["tensorflow"].objects).plan(
        layout="tensorflow", **EVERYTHING_EXPIRES
    )
    assert get_keep_reasons(report) == dict.fromkeys(
        ["a/ckpt-2", "a/ckpt-11"], "kept_by_rule: named by a/checkpoint"
    )


async def test_pointer_keeps_checkpoint_of_another_task_by_path_but_not_by_name():
    objects = build_each(
        build_tensorflow, *(f"{run}/ckpt-{step}" for run in ("é", "b", "c") for step in (1, 2, 3))
    )
    objects |= {f"{run}/checkpoint": build_tensorflow_state("ckpt-3") for run in ("é", "c")}
    objects["tuned/checkpoint"] = build_tensorflow_state(r"/mnt/\303\251/ckpt-1")
    objects["b/checkpoint"] = build_tensorflow_state("/scratch/out/ckpt-2")
    report = await build_bucket(objects).collect(layout="tensorflow", max_age="7d")
    assert get_keep_reasons(report).keys() == {"é/ckpt-1", "é/ckpt-3", "b/ckpt-2", "b/ckpt-3", "c/ckpt-3"}


STATE_FILES = {
    "huggingface": ("a/checkpoint-90/trainer_state.json", b'{"global_step": 9, "best_model_checkpoint": 7}'),
    "lightning": (f"{LOGS}/metrics.csv", b"epoch;step;val_loss\n0;9;0,3\n"),
    "orbax": ("rename/900/metrics/metrics", b"[0.5]"),
    "deepspeed": ("a/latest", b"global_step100\nglobal_step200"),
    "megatron": ("a/latest_checkpointed_iteration.txt", b"-1"),
    "tensorflow": ("a/checkpoint", b'all_model_checkpoint_paths: "ckpt-2"\n'),
    "ray-train": ("v2/checkpoint_manager_snapshot.json", b'{"checkpoint_results": [3]}'),
}


@pytest.mark.parametrize(
    "damage", ["oversized", "truncated", "wrong schema", "empty", "binary", "deeply nested"]
)
@pytest.mark.parametrize("name", STATE_FILES)
async def test_damaged_state_file_keeps_its_task_with_warning(name, damage):
    objects = LISTINGS[name].objects
    key, wrong_schema = STATE_FILES[name]
    valid_body = objects[key]
    truncated_length = {"tensorflow": 29, "deepspeed": 7, "lightning": 26}.get(name, len(valid_body) // 2)
    body = {
        "oversized": valid_body.ljust((64 << 20) + 1) if damage == "oversized" else b"",
        "truncated": valid_body[:truncated_length],
        "wrong schema": wrong_schema,
        "empty": b"",
        "binary": b"\x80\x04\x95",
        "deeply nested": b"[" * 100_000,
    }[damage]
    fake_bucket = build_bucket(objects | {key: body})
    report = await fake_bucket.collect(layout=name, **EVERYTHING_EXPIRES)
    task = key.partition("/")[0] + "/"
    assert {
        path for path in objects if path.startswith(task) and "non_persistent" not in path
    } <= fake_bucket.get_data_keys()
    assert any(
        line.startswith(key) and line.endswith("its whole training run is kept") for line in report.warnings
    )


async def test_checkpoint_named_by_pointer_after_plan_is_skipped():
    fake_bucket = build_bucket(LISTINGS["deepspeed"].objects)
    fake_bucket.before_first_wave(lambda: fake_bucket.add("a/latest", b"global_step100"))
    report = await fake_bucket.collect(layout="deepspeed", max_age="7d")
    assert report.skipped == dict.fromkeys(build_deepspeed("a/global_step100"), "latest_checkpoint")


@pytest.mark.parametrize("layout", ["huggingface", "auto"])
async def test_checkpoint_recorded_as_best_by_new_task_after_plan_is_skipped(layout):
    fake_bucket = build_bucket(build_each(build_trainer, "a/checkpoint-1", "a/checkpoint-2"))
    fake_bucket.before_first_wave(
        lambda: populate_bucket(fake_bucket, build_trainer("new/checkpoint-5", "a/checkpoint-1"), age=60)
    )
    report = await fake_bucket.collect(layout=layout, max_age="7d")
    assert (report.deleted, set(report.skipped.values())) == ([], {"kept_by_rule"})


async def test_checkpoint_with_best_metric_after_plan_is_skipped():
    fake_bucket = build_bucket(
        build_files("run", *map(format_lightning_name, (10, 20, 30)))
        | {"run/metrics.csv": b"step,loss\n29,2\n"}
    )
    fake_bucket.before_first_wave(lambda: fake_bucket.add("run/metrics.csv", b"step,loss\n9,1\n29,2\n"))
    report = await fake_bucket.collect(
        layout="lightning", max_age="7d", keep_best={"metric": "loss", "mode": "min"}
    )
    assert report.skipped == {f"run/{format_lightning_name(10)}": "kept_by_rule"}
    assert report.deleted == [f"run/{format_lightning_name(20)}"]


async def test_only_checkpoint_of_layout_without_markers_is_latest(fake_bucket):
    populate_bucket(fake_bucket, build_deepspeed("alone/global_step1"), age=DAY)
    assert get_keep_reasons(await fake_bucket.plan(layout="deepspeed", max_age="1s")) == {
        "alone/global_step1/": LATEST
    }


@pytest.mark.parametrize("ranks", [(2, 4), (4, 2)])
async def test_kept_checkpoint_without_marker_survives_deletion_of_similar_checkpoints(ranks):
    fake_bucket = build_bucket(
        build_each(lambda step: build_accelerate(f"step_{step}", ranks[step > 6]), *range(4, 14))
    )
    for _ in range(2):
        await fake_bucket.collect(layout="accelerate", keep_last=2, keep_every=5)
        larger = {"step_6"} if ranks[0] > ranks[1] else set()
        assert fake_bucket.get_prefixes() == {"step_5", "step_10", "step_12", "step_13"} | larger


async def test_last_checkpoint_with_optimizer_state_is_kept_without_similar_checkpoints():
    saves = build_deepspeed("global_step1") | build_each(
        lambda step: build_deepspeed(f"global_step{step}", 0), 2, 3, 4
    )
    fake_bucket = build_bucket(saves)
    await fake_bucket.collect(layout="deepspeed", keep_last=1)
    assert fake_bucket.get_prefixes() == {"global_step1", "global_step4"}
