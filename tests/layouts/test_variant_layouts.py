"""Variants of the Trainer's, Accelerate's and Ray's output, and kohya's state directories."""

import json

import pytest

from tests.layouts.listings import (
    INCOMPLETE,
    build_accelerate,
    build_bucket,
    build_dcp,
    build_deepspeed,
    build_each,
    build_files,
    build_ray_snapshot,
    build_trainer,
    format_ray_name,
    get_keep_reasons,
)
from tests.support.fake_bucket import DAY, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio
EVERYTHING_EXPIRES = {"max_age": "7d", "idle_after": "1d"}
SAVED_MODEL = "config.json", "model.safetensors", "training_args.bin"
STATE_FILES = "optimizer.bin", "scheduler.bin", "random_states_0.pkl"
TRIAL = "experiment/train_1a2b3_00000_0"


def build_llamafactory_v1(directory, is_complete=True):
    state_files = "optimizer/state_dict.pt", "dataloader/rank_0.pt", "rng_state/rank_0.pt"
    objects = build_files(directory, "metadata.json", "model/model.safetensors", *state_files)
    return objects | ({f"{directory}/CHECKPOINT_COMPLETE": b""} if is_complete else {})


def build_diffusers(directory):
    weights = "unet/config.json", "unet/diffusion_pytorch_model.safetensors", "unet_ema/config.json"
    return build_files(directory, *weights, *STATE_FILES)


def build_diffusers_lora(directory):
    return build_files(directory, "pytorch_lora_weights.safetensors", *STATE_FILES)


def build_diffusers_deepspeed(directory):
    objects = build_deepspeed(f"{directory}/pytorch_model") | {f"{directory}/latest": b"pytorch_model"}
    return objects | build_files(directory, "random_states_0.pkl", "random_states_1.pkl")


def build_diffusers_fsdp(directory):
    parts = f"{directory}/pytorch_model_fsdp_0", f"{directory}/optimizer_0"
    shards = build_each(lambda part: build_dcp(part, ".metadata"), *parts)
    return shards | build_files(directory, "random_states_0.pkl")


def build_kohya(directory):
    return build_files(directory, "train_state.json") | build_accelerate(directory)


def build_trial(losses, checkpoint_count=None):
    """`result.json` lists one checkpoint for each of `losses`, and one result without a checkpoint."""
    results = [
        {"val_loss": loss, "checkpoint_dir_name": f"checkpoint_{index:06}", "config": {"val_loss": 0}}
        for index, loss in enumerate(losses)
    ]
    results.append({"val_loss": 0.0, "checkpoint_dir_name": None})
    names = [f"checkpoint_{index:06}/model.pt" for index in range(checkpoint_count or len(losses))]
    lines = "".join(json.dumps(result) + "\n" for result in results)
    names += "params.json", "params.pkl", "progress.csv", "error.pkl", "events.out.tfevents.1799327772.vm"
    objects = build_files("experiment", "tuner.pkl", "experiment_state-2027-01-07_13-16-01.json")
    return objects | build_files(TRIAL, *names) | {f"{TRIAL}/result.json": lines.encode()}


async def collect_keys(objects, layout, **policy):
    return set((await build_bucket(objects).collect(layout=layout, **policy)).deleted)


SAVE_FORMATS = {
    "llamafactory-ppo": ("huggingface", "checkpoint-{}", lambda name: build_files(name, *SAVED_MODEL)),
    "llamafactory-v1": ("huggingface", "checkpoint-{}", build_llamafactory_v1),
    "llamafactory-v1-deepspeed": (
        "huggingface",
        "checkpoint-{}",
        lambda name: build_diffusers_deepspeed(name) | build_files(name, "CHECKPOINT_COMPLETE"),
    ),
    "trainer-with-save-state": (
        "huggingface",
        "checkpoint-{}",
        lambda name: build_accelerate(name) | build_trainer(name),
    ),
    "diffusers": ("accelerate", "checkpoint-{}", build_diffusers),
    "diffusers-lora": ("accelerate", "checkpoint-{}", build_diffusers_lora),
    "diffusers-deepspeed": ("accelerate", "checkpoint-{}", build_diffusers_deepspeed),
    "diffusers-fsdp": ("accelerate", "checkpoint-{}", build_diffusers_fsdp),
    "kohya-epochs": ("kohya", "my-style-{:06}-state", build_kohya),
    "kohya-steps": ("kohya", "at-step{:08}-state", build_kohya),
    "kohya-fine-tuning": ("kohya", "epoch-{:06}-state", build_accelerate),
}


def build_saves(format_name, *steps):
    _, name_template, build_save = SAVE_FORMATS[format_name]
    return build_each(build_save, *(f"run/{name_template.format(step)}" for step in steps))


@pytest.mark.parametrize("format_name", SAVE_FORMATS)
async def test_collect_deletes_only_superseded_saves_and_only_by_their_layout(format_name):
    objects = build_saves(format_name, 5, 10, 90, 100) | build_files("run", "model.safetensors")
    for layout in "auto", "huggingface", "accelerate", "kohya":
        is_selected = layout in ("auto", SAVE_FORMATS[format_name][0])
        expected = set(build_saves(format_name, 5, 10)) if is_selected else set()
        assert await collect_keys(objects, layout, keep_last=2) == expected, layout


@pytest.mark.parametrize("format_name", SAVE_FORMATS)
async def test_killed_run_resumes_without_identifying_files(format_name):
    fake_bucket = build_bucket(build_saves(format_name, 1, 2))
    fake_bucket.before("remove", "", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("run", layout="auto", keep_last=1)
    await fake_bucket.discard(list(build_saves(format_name, 1))[1:])
    fake_bucket.time += DAY / 24
    await fake_bucket.collect("run", layout="auto", keep_last=1)
    assert fake_bucket.get_data_keys() == build_saves(format_name, 2).keys()


@pytest.mark.parametrize("layout", ["huggingface", "auto"])
async def test_staging_directory_is_incomplete_even_with_trainer_state(layout):
    names = "checkpoint-100", "tmp-checkpoint-200", "checkpoint-200", "checkpoint-300", "tmp-checkpoint-400"
    report = await build_bucket(build_each(build_trainer, *names)).collect(layout=layout, keep_last=2)
    assert set(report.deleted) == build_each(build_trainer, *names[:2]).keys()
    assert get_keep_reasons(report)["tmp-checkpoint-400/"] == INCOMPLETE


@pytest.mark.parametrize(
    ("layout", "build_save", "crashed_save"),
    [
        ("huggingface", build_llamafactory_v1, build_llamafactory_v1("run/checkpoint-3", is_complete=False)),
        ("accelerate", build_diffusers_lora, build_files("run/checkpoint-3", "optimizer.bin")),
    ],
)
async def test_crashed_save_does_not_count_toward_keep_last(layout, build_save, crashed_save):
    objects = build_each(build_save, "run/checkpoint-1", "run/checkpoint-2") | crashed_save
    assert await collect_keys(objects, layout, keep_last=1) == build_save("run/checkpoint-1").keys()


async def test_ended_task_without_trainer_state_keeps_its_floor():
    objects = build_saves("llamafactory-ppo", 1, 2, 3)
    deleted = await collect_keys(objects, "auto", keep_last=2, **EVERYTHING_EXPIRES)
    assert deleted == build_saves("llamafactory-ppo", 1).keys()


@pytest.mark.parametrize("layout", ["huggingface", "accelerate", "auto"])
@pytest.mark.parametrize(
    "file_names",
    [
        ("config.json", "model.safetensors", "tokenizer.json"),
        ("adapter_config.json", "adapter_model.safetensors"),
        ("modules.json", "config.json", "model.safetensors", "1_Pooling/config.json"),
        ("model_index.json", "unet/diffusion_pytorch_model.safetensors"),
    ],
)
async def test_exports_named_like_checkpoints_are_kept(layout, file_names):
    objects = build_each(lambda step: build_files(f"models/checkpoint-{step}", *file_names), 1, 2, 3)
    assert await collect_keys(objects, layout, **EVERYTHING_EXPIRES) == set()


@pytest.mark.parametrize(
    ("format_name", "weights_name", "export_name"),
    [
        ("diffusers", "unet/diffusion_pytorch_model.safetensors", "model_index.json"),
        ("trainer-with-save-state", "model.safetensors", "tokenizer_config.json"),
    ],
)
async def test_export_beside_checkpoints_is_kept_unlike_crashed_save(format_name, weights_name, export_name):
    export = build_files("run/checkpoint-1", weights_name, export_name)
    saves = build_files("run/checkpoint-2", weights_name) | build_saves(format_name, 3, 4)
    fake_bucket = build_bucket(export | saves, page_size=1)
    await fake_bucket.collect(layout="auto", **EVERYTHING_EXPIRES)
    assert fake_bucket.get_data_keys() == export.keys()


@pytest.mark.parametrize("layout", ["kohya", "auto"])
async def test_kohya_keeps_products_final_states_and_latest_of_each_series(layout):
    old_names = "a-000001", "a-step00000100", "b-000001"
    kept_names = "a-000002", "a-step00000200", "b-000002", "a", "b-240115", "b-240220"
    objects = build_each(lambda name: build_kohya(f"out/{name}-state"), *old_names, *kept_names)
    objects |= build_files("out", *(f"{name}.safetensors" for name in (*old_names, *kept_names)))
    objects |= build_files("out", "epoch-000001.ckpt", "epoch-000002.ckpt", "c-000001/model_index.json")
    expected = build_each(lambda name: build_kohya(f"out/{name}-state"), *old_names)
    assert await collect_keys(objects, layout, keep_last=1) == expected.keys()


async def test_state_directories_without_accelerate_files_are_kept():
    objects = build_files("out", "db-000001-state/data.bin", "db-000002-state/data.bin")
    assert await collect_keys(objects, "kohya", **EVERYTHING_EXPIRES) == set()


@pytest.mark.parametrize("last_line", [b"", b'{"val_loss": 0.1, "checkpoint_dir'])
async def test_tune_trial_is_ranked_by_its_results(last_line):
    objects = build_trial([0.9, 0.2, 0.5, 0.6])
    objects[f"{TRIAL}/result.json"] += last_line
    deleted = await collect_keys(objects, "ray-train", keep_last=1, keep_best="auto")
    assert deleted == {f"{TRIAL}/checkpoint_{index:06}/model.pt" for index in (0, 2)}


async def test_tune_trial_keeps_last_reported_checkpoint_if_results_lag():
    deleted = await collect_keys(build_trial([0.9, 0.8], checkpoint_count=5), "ray-train", keep_last=1)
    assert deleted == {f"{TRIAL}/checkpoint_{index:06}/model.pt" for index in (0, 2, 3)}


async def test_unreported_save_is_not_compared_with_checkpoint_that_lacks_ranks():
    objects = build_trial([0.9, 0.8, 0.7, 0.6])
    results = objects[f"{TRIAL}/result.json"].splitlines(keepends=True)
    objects = {f"{TRIAL}/result.json": b"".join(results[:2] + results[3:])}
    for index, rank_count in enumerate([4, 2, 3, 4]):
        names = (f"model-{rank}.pt" for rank in range(rank_count))
        objects |= build_files(f"{TRIAL}/checkpoint_{index:06}", *names)
    report = await build_bucket(objects).collect(layout="ray-train", keep_last=2)
    assert get_keep_reasons(report).keys() == {f"{TRIAL}/checkpoint_{index:06}/" for index in (0, 1, 3)}


async def test_ended_tune_trial_keeps_last_reported_checkpoint():
    deleted = await collect_keys(build_trial([0.9, 0.8]), "ray-train", **EVERYTHING_EXPIRES)
    assert deleted == {f"{TRIAL}/checkpoint_000000/model.pt"}


async def test_tune_trial_without_results_is_collected_by_its_counter():
    objects = build_trial([0.9, 0.8])
    del objects[f"{TRIAL}/result.json"]
    assert await collect_keys(objects, "ray-train", keep_last=1) == {f"{TRIAL}/checkpoint_000000/model.pt"}


async def test_auto_collects_train_v2_run_and_only_suggests_tune_trial():
    objects = build_trial([0.9, 0.8, 0.7])
    objects |= build_each(lambda minute: build_files(f"v2/{format_ray_name(minute)}", "model.pt"), 0, 10, 20)
    objects["v2/checkpoint_manager_snapshot.json"] = build_ray_snapshot(10, 20)
    report = await build_bucket(objects).collect(layout="auto", keep_last=1)
    assert report.deleted == [f"v2/{format_ray_name(0)}/model.pt"]
    assert any(TRIAL in warning and "ray-train" in warning for warning in report.warnings)
