"""Checkpoints that are kept by recorded paths, adapters and pointers."""

import json

import anyio
import pytest

import asyncret
from asyncret_backends.errors import ObjectOffline, StoreError
from asyncret_backends.s3.errors import TransientError
from tests.layouts.listings import (
    build_bucket,
    build_dcp,
    build_deepspeed,
    build_each,
    build_files,
    build_tensorflow,
    build_tensorflow_state,
    build_trainer,
    populate_bucket,
)
from tests.policy.helpers import list_checkpoint_directories
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE

pytestmark = pytest.mark.anyio
MAX_AGE_OPTIONS = {"layout": "auto", "max_age": "7d"}


def build_run(directory, best=None, steps=(1, 2, 3)):
    return build_each(lambda step: build_trainer(f"{directory}/checkpoint-{step}", best), *steps)


def build_adapter(directory, base):
    return {f"{directory}/adapter_config.json": json.dumps({"base_model_name_or_path": base}).encode()}


async def test_renamed_run_keeps_its_best_when_a_new_run_has_its_old_name():
    fake_bucket = build_bucket(build_run("results_v1", "./results/checkpoint-1") | build_run("results"))
    await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert {"results_v1/checkpoint-1", "results_v1/checkpoint-3"} <= fake_bucket.get_prefixes()
    assert "results_v1/checkpoint-2" not in fake_bucket.get_prefixes()


@pytest.mark.parametrize("subdirectory", ["", "/checkpoints"])
async def test_jobs_that_record_the_same_directory_each_keep_only_their_own_best(subdirectory):
    runs = {f"job-{number}{subdirectory}": number for number in range(1, 6)}
    objects = build_each(
        lambda run: build_run(run, f"/opt/ml/checkpoints/checkpoint-{runs[run]}", range(1, 8)), *runs
    )
    fake_bucket = build_bucket(objects)
    await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert fake_bucket.get_prefixes() == {
        f"{run}/checkpoint-{step}" for run, best in runs.items() for step in (best, 7)
    }


@pytest.mark.parametrize(
    "base", ["/data/sft/checkpoint-1", "sft/checkpoint-1/merged/", "../sft/checkpoint-1"]
)
@pytest.mark.parametrize("adapter", ["lora/checkpoint-3", "lora/checkpoint-3/policy", "lora", "final"])
async def test_kept_adapter_in_any_directory_keeps_its_base(adapter, base):
    fake_bucket = build_bucket(build_run("sft") | build_run("lora", steps=[3]) | build_adapter(adapter, base))
    await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert list_checkpoint_directories(fake_bucket) == {
        "sft/checkpoint-1",
        "sft/checkpoint-3",
        "lora/checkpoint-3",
    }


@pytest.mark.parametrize("base", ["./checkpoint-1", "/out/old_name/checkpoint-1"])
async def test_adapter_below_a_run_keeps_that_runs_checkpoint_by_name(base):
    fake_bucket = build_bucket(build_run("sft") | build_adapter("sft/lora", base))
    await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert list_checkpoint_directories(fake_bucket) == {"sft/checkpoint-1", "sft/checkpoint-3"}


async def test_deleted_adapter_releases_its_base_in_the_same_run():
    adapter = build_adapter("lora/checkpoint-5", "sft/checkpoint-1")
    fake_bucket = build_bucket(build_run("sft") | adapter | build_run("lora", steps=[5]))
    await fake_bucket.collect(**MAX_AGE_OPTIONS, idle_after="1d")
    assert fake_bucket.get_data_keys() == set()


async def test_adapter_written_after_the_plan_keeps_its_base_of_any_layout():
    saves = build_each(lambda step: build_dcp(f"sft/step-{step}", ".metadata", "hf/config.json"), 1, 2)
    fake_bucket = build_bucket(saves)
    fake_bucket.before_first_wave(
        lambda: populate_bucket(fake_bucket, build_adapter("lora", "/data/sft/step-1/hf"), age=0)
    )
    assert (await fake_bucket.collect(layout="torch-dcp", max_age="7d")).deleted == []


def fail_reads(monkeypatch, fake_bucket, failing_key, error):
    get = fake_bucket.get

    async def get_or_fail(key, **options):
        if key == failing_key:
            raise error
        return await get(key, **options)

    monkeypatch.setattr(fake_bucket, "get", get_or_fail)


@pytest.mark.parametrize(
    "objects",
    [
        build_trainer("fork/checkpoint-5", best="/mnt/base/checkpoint-1"),
        build_deepspeed("fork/global_step5") | {"fork/latest": b"../base/global_step1"},
        {"fork/latest": b"../base/global_step1"},
    ],
    ids=["best", "pointer", "pointer without checkpoints"],
)
async def test_state_file_that_fails_transiently_keeps_what_it_may_name(monkeypatch, objects):
    base = build_run("base") | build_each(lambda step: build_deepspeed(f"base/global_step{step}"), 1, 2)
    fake_bucket = build_bucket(base | objects)
    failing_key = list(objects)[-1]
    fail_reads(monkeypatch, fake_bucket, failing_key, TransientError("503"))
    report = await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert report.deleted == []
    assert any(f"{failing_key} cannot be read now" in warning for warning in report.warnings)

    monkeypatch.undo()
    await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert len({"base/checkpoint-1", "base/global_step1"} & fake_bucket.get_prefixes()) == 1


async def test_offline_state_file_keeps_only_its_own_run(monkeypatch):
    fake_bucket = build_bucket(build_run("a") | build_run("b"))
    fail_reads(monkeypatch, fake_bucket, "b/checkpoint-3/trainer_state.json", ObjectOffline("GLACIER"))
    report = await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert {key.partition("/")[0] for key in report.deleted} == {"a"}


async def test_adapter_that_the_store_fails_to_return_keeps_every_checkpoint(monkeypatch):
    fake_bucket = build_bucket(build_run("sft") | build_adapter("lora", "sft/checkpoint-1"))
    fail_reads(monkeypatch, fake_bucket, "lora/adapter_config.json", StoreError("503"))
    report = await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert report.deleted == []
    assert "lora/adapter_config.json cannot be read" in report.warnings[0]


@pytest.mark.parametrize("node", ["gpu-{}", "gpu-{}/ckpt"])
async def test_pointer_covers_same_step_in_sibling_directories_without_pointer(node):
    first, second, other = node.format(0), node.format(1), node.format(2)
    names = (f"{directory}/global_step{step}" for directory in (first, second, other) for step in (1, 2, 3))
    pointers = {f"{first}/latest": b"global_step2", f"{other}/latest": b"global_step3"}
    fake_bucket = build_bucket(build_each(build_deepspeed, *names) | pointers)
    await fake_bucket.collect(**MAX_AGE_OPTIONS)
    expected = {f"{directory}/global_step{step}" for directory in (first, second) for step in (2, 3)}
    assert list_checkpoint_directories(fake_bucket) == expected | {f"{other}/global_step3"}


async def test_first_pointer_to_another_task_written_after_plan_keeps_checkpoint():
    fake_bucket = build_bucket(build_each(build_tensorflow, "a/ckpt-1", "a/ckpt-2"))
    fake_bucket.before_first_wave(
        lambda: fake_bucket.add("b/checkpoint", build_tensorflow_state("/mnt/a/ckpt-1"))
    )
    assert (await fake_bucket.collect(**MAX_AGE_OPTIONS)).deleted == []


async def test_unrelated_file_with_pointer_name_does_not_block_other_layout():
    deepspeed = build_each(build_deepspeed, "ds/global_step1", "ds/global_step2") | {
        "ds/latest": b"global_step2"
    }
    fake_bucket = build_bucket(build_run("hf") | deepspeed | {"hf/latest": b"a\nb"})
    await fake_bucket.collect(**MAX_AGE_OPTIONS)
    assert list_checkpoint_directories(fake_bucket) == {"hf/checkpoint-3", "ds/global_step2"}


def test_latest_symlinks_keep_only_their_targets(tmp_path):
    objects = build_run("hf") | build_each(build_deepspeed, *(f"ds/global_step{step}" for step in (1, 2, 3)))
    cli.write_files(tmp_path, objects, EXPIRED_AGE)
    for key, body in objects.items():
        (tmp_path / key).write_bytes(body)
    (tmp_path / "hf/latest").symlink_to("checkpoint-2")
    (tmp_path / "ds/latest").symlink_to("global_step2")
    report = cli.run_json("plan", tmp_path, "--layout", "auto", "--keep-last", 1, "--at", "+1d", "--details")
    eligible = {key.rpartition("/")[0] for key, reason in report["decisions"].items() if reason == "eligible"}
    assert (eligible, report["warnings"]) == ({"hf/checkpoint-1", "ds/global_step1"}, [])


@pytest.mark.parametrize("reference", ["link", "adapter", "best", "none"])
def test_plan_of_subdirectory_keeps_checkpoints_referenced_from_configured_target(tmp_path, reference):
    objects = build_run("run", "run/checkpoint-3") | build_files("releases", "README")
    if reference == "adapter":
        objects |= build_adapter("releases/lora", "/data/run/checkpoint-1")
    if reference == "best":
        objects |= build_run("fork", "/data/run/checkpoint-1", steps=[9])
    for key, body in objects.items():
        (path := tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(body)
    if reference == "link":
        (tmp_path / "releases/prod").symlink_to("../run/checkpoint-1")
    config = {"target": str(tmp_path), "rules": [{"match": "**", "layout": "auto", "corpus": "swarm"}]}

    async def plan_subdirectory():
        async with asyncret.open(tmp_path / "run", config=config, max_age="7d") as store:
            return await store.plan(at="8d")

    eligible = {row.step for row in anyio.run(plan_subdirectory).checkpoints if row.reason == "eligible"}
    assert eligible == ({1, 2} if reference == "none" else {2})
