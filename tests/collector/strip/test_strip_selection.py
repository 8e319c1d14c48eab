"""Which checkpoints, and which of their files, `drop_optimizer_after` selects."""

import anyio
import pytest

import asyncret
from tests.collector.strip.helpers import (
    OPTIONS,
    add_files,
    add_trainer_checkpoint,
    add_trainer_run,
    finish_task,
    get_steps,
)
from tests.support.fake_bucket import DAY

pytestmark = pytest.mark.anyio

OPTIM_STATES = "zero_pp_rank_0_mp_rank_00_optim_states.pt"
ZERO_2_FILES = ["mp_rank_00_model_states.pt", OPTIM_STATES]
ZERO_3_FILES = ["zero_pp_rank_0_mp_rank_00_model_states.pt", OPTIM_STATES]
DECLARED_LAYOUT = {"name": "own", "pattern": "snap-{step}", "marker": "DONE", "optimizer": "adam*"}


async def list_selected_names(bucket, name, files, **options):
    """Add two steps, and return what is selected of the first and the inseparable bytes."""
    for step in 1, 2:
        add_files(bucket, f"run/{name.format(step)}", dict.fromkeys(files, 20), (25 - step) * DAY)
    plan = await bucket.plan(**(options or OPTIONS))
    assert len(plan.checkpoints) == 2
    keys = [key for key, decision in plan.decisions.items() if decision == "eligible"]
    return sorted(key.removeprefix(f"run/{name.format(1)}/") for key in keys), plan.totals.inseparable_bytes


@pytest.mark.parametrize(
    ("name", "files", "expected_names"),
    [
        ("global_step{}", ZERO_2_FILES, [OPTIM_STATES]),
        ("global_step{}", ZERO_3_FILES, []),
        ("checkpoint_{}", ["random_states_0.pkl", "model.safetensors", "optimizer.bin"], ["optimizer.bin"]),
        ("checkpoint_{}", ["random_states_0.pkl", *(f"pytorch_model/{name}" for name in ZERO_3_FILES)], []),
        ("checkpoint-{}", ["trainer_state.json", "optimizer.pt"], []),
        (
            "checkpoint-{}",
            ["trainer_state.json", "adapter_model.bin", "optimizer.pt", "model_and_optimizer.pt"],
            ["optimizer.pt"],
        ),
        (
            "checkpoint-{}",
            ["trainer_state.json", "model.safetensors", *(f"global_step1/{name}" for name in ZERO_3_FILES)],
            [],
        ),
        ("step-{}", [".metadata", "__0_0.distcp"], []),
        ("step-{}", ["optim/.metadata", "optim/__0_0.distcp"], []),
        ("iter_000000{}", ["metadata.json", "common.pt", "mp_rank_00/distrib_optim.pt"], []),
    ],
)
async def test_built_in_layout_selects_only_separable_files(versioned_bucket, name, files, expected_names):
    names, inseparable_bytes = await list_selected_names(versioned_bucket, name, files)
    assert (names, inseparable_bytes) == (expected_names, 0 if expected_names else 20 * len(files))


@pytest.mark.parametrize(
    ("fields", "expected_names"),
    [
        ({}, ["adam.pt"]),
        ({"strip": {"files": []}}, []),
        ({"strip": {"files": "**", "unless": "weights.pt"}}, []),
        ({"optimizer": "*.pt"}, []),
        ({"optimizer": ["adam*", "DONE"]}, []),
    ],
)
async def test_declared_layout_selects_its_optimizer_files(versioned_bucket, fields, expected_names):
    config = {
        "layouts": [DECLARED_LAYOUT | fields],
        "rules": [{"match": "**", "drop_optimizer_after": "14d"}],
    }
    files = ["DONE", "weights.pt", "adam.pt"]
    assert (await list_selected_names(versioned_bucket, "snap-{}", files, config=config))[0] == expected_names


@pytest.mark.parametrize(
    "rule",
    [
        {"match": "run/checkpoint-2/**", "retention": "retain-until-deleted"},
        {"match": "**/checkpoint-2/model.safetensors", "retention": "retain-until-deleted"},
        {"match": "run/**", "keep_if": "step == 2"},
    ],
)
async def test_protecting_rule_hidden_by_a_keep_rule_prevents_stripping(versioned_bucket, rule):
    add_trainer_run(versioned_bucket)
    rules = [rule] if "keep_if" in rule else [rule, {"match": "**"}]
    await versioned_bucket.collect(config={"keep_last": 4, "drop_optimizer_after": "14d", "rules": rules})
    assert get_steps(versioned_bucket, "optimizer") == {2, 4}


async def test_manifest_that_names_a_file_prevents_stripping(versioned_bucket):
    add_trainer_run(versioned_bucket)
    versioned_bucket.add_manifest("task", 1, ["run/checkpoint-2/optimizer.pt"])
    await versioned_bucket.collect(**OPTIONS)
    assert get_steps(versioned_bucket, "optimizer") == {2, 4}


async def test_keep_file_and_protection_list_prevent_stripping(versioned_bucket, tmp_path):
    add_trainer_run(versioned_bucket)
    (tmp_path / "models.txt").write_text("run/checkpoint-1\n")
    versioned_bucket.before_first_wave(lambda: versioned_bucket.add("run/checkpoint-2/.asyncret-keep", b""))
    await versioned_bucket.collect(**OPTIONS, protect=[tmp_path / "models.txt"])
    assert get_steps(versioned_bucket, "optimizer") == {1, 2, 4}


async def test_link_to_an_optimizer_file_prevents_stripping(tmp_path):
    for step in 1, 2, 3:
        (tmp_path / f"run/global_step{step}").mkdir(parents=True)
        for name in ZERO_2_FILES:
            (tmp_path / f"run/global_step{step}/{name}").write_text("data")
    (tmp_path / "state.pt").symlink_to(f"run/global_step1/{OPTIM_STATES}")
    await anyio.sleep(0.02)
    async with asyncret.open(tmp_path, layout="auto", drop_optimizer_after=0.001, settle=0.001) as store:
        assert (await store.collect(details=True)).deleted == [f"run/global_step2/{OPTIM_STATES}"]


async def test_unverified_or_incomplete_checkpoint_is_left_whole(versioned_bucket):
    add_trainer_run(versioned_bucket)
    await versioned_bucket.discard(["run/checkpoint-1/trainer_state.json"])
    versioned_bucket.add("run/checkpoint-2/checkpoint-is-incomplete.txt", b"", age=23 * DAY)
    await finish_task(versioned_bucket)
    await versioned_bucket.collect(**OPTIONS)
    assert get_steps(versioned_bucket, "optimizer") == {1, 2}


async def test_fallback_of_an_active_task_is_left_whole(versioned_bucket):
    add_trainer_run(versioned_bucket)
    add_trainer_checkpoint(versioned_bucket, 5, 20 * DAY, files={"model.safetensors": 100})
    await versioned_bucket.collect(**OPTIONS)
    assert get_steps(versioned_bucket, "optimizer") == {4}


async def test_pointer_of_an_active_task_prevents_stripping(versioned_bucket):
    for step in range(1, 4):
        add_files(
            versioned_bucket, f"run/global_step{step}", dict.fromkeys(ZERO_2_FILES, 10), (25 - step) * DAY
        )
    versioned_bucket.add("run/latest", b"global_step1", age=20 * DAY)
    await versioned_bucket.collect(**OPTIONS)
    assert versioned_bucket.removed == [f"run/global_step2/{OPTIM_STATES}"]


@pytest.mark.parametrize(("uses_deepspeed", "expected_steps"), [(False, {4}), (True, {2, 4})])
async def test_best_checkpoint_is_left_whole_if_the_trainer_reloads_its_optimizer(
    versioned_bucket, uses_deepspeed, expected_steps
):
    files = {f"global_step1/{name}": 10 for name in ZERO_2_FILES} if uses_deepspeed else None
    add_trainer_run(versioned_bucket, best=2, files=files)
    await versioned_bucket.collect(**OPTIONS)
    assert get_steps(versioned_bucket, "optim") == expected_steps
