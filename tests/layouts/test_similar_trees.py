"""Trees that resemble a layout's series, or mix two layouts, and what `auto` must keep of them."""

import tomllib

import pytest

from tests.layouts.listings import (
    build_accelerate,
    build_bucket,
    build_dcp,
    build_deepspeed,
    build_each,
    build_files,
    build_orbax,
    build_tensorflow,
    build_trainer,
)

pytestmark = pytest.mark.anyio
STEPS = (100, 200, 300, 400, 500)
TRACKER = "latest_checkpointed_iteration.txt"


def build_config(**fields):
    """Under this rule, every task of `build_bucket` has ended."""
    rule = {"match": "**", "max_age": "7d", "idle_after": "7d", "keep_last": 2, "keep_best": "auto"}
    return {"rules": [rule], **fields}


def build_marked_dcp(directory):
    return build_dcp(directory, ".metadata")


async def collect_keys(objects, **fields):
    """Return the keys that a collection of `objects` deletes."""
    return set((await build_bucket(objects).collect(config=build_config(**fields))).deleted)


def select_keys(objects, *prefixes):
    return {key for key in objects if key.startswith(prefixes)}


@pytest.mark.parametrize(
    ("template", "pointer_name", "text"),
    [
        ("run/iter_{:07}/model", TRACKER, b"200"),
        ("run/global_step_{}", TRACKER, b"200\n"),
        ("run/step-{}", "latest", b"step-200"),
        ("run/step_{}", "last_checkpoint", b"/mnt/run/step_200"),
    ],
)
async def test_pointer_of_another_layout_keeps_its_checkpoint(template, pointer_name, text):
    objects = build_each(lambda step: build_marked_dcp(template.format(step)), *STEPS)
    deleted = await collect_keys(objects | {f"run/{pointer_name}": text})
    assert deleted == select_keys(objects, template.format(100), template.format(300))


@pytest.mark.parametrize("text", [b"", b"release", b"900", b"\xff\x00"])
async def test_pointer_of_another_layout_that_names_no_checkpoint_keeps_nothing(text):
    objects = build_each(lambda step: build_marked_dcp(f"run/step-{step}"), 100, 200, 300)
    assert await collect_keys(objects | {f"run/{TRACKER}": text}) == select_keys(objects, "run/step-100")


@pytest.mark.parametrize("rank_count", [2, 400])
async def test_pointer_of_another_layout_written_after_the_plan_keeps_its_checkpoint(fake_bucket, rank_count):
    for step in (100, 200, 300):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", ranks=rank_count)
    fake_bucket.before_first_wave(lambda: fake_bucket.add(f"run/{TRACKER}", b"100"))
    await fake_bucket.collect(layout="auto", max_age="7d")
    assert fake_bucket.get_prefixes() == {"run", "run/step-100", "run/step-300"}


async def test_declared_layout_that_outranks_huggingface_keeps_its_best_checkpoints():
    objects = build_each(
        lambda step: build_trainer(f"run/checkpoint-{step}", "/mnt/run/checkpoint-200", loss=step), *STEPS
    )
    layout = {"name": "mine", "pattern": "checkpoint-{step}", "marker": "model.safetensors"}
    assert await collect_keys(objects, layouts=[layout]) == select_keys(objects, "run/checkpoint-300")


async def test_declared_layout_that_outranks_deepspeed_keeps_its_tag():
    objects = build_each(lambda step: build_deepspeed(f"run/global_step{step}"), *STEPS)
    layout = {"name": "mine", "pattern": "global_step{step}", "marker": "mp_rank_00_model_states.pt"}
    deleted = await collect_keys(objects | {"run/latest": b"global_step200"}, layouts=[layout])
    assert deleted == select_keys(objects, "run/global_step100", "run/global_step300")


@pytest.mark.parametrize(
    ("template", "build_model"),
    [
        ("sweep/max_iter_{}", build_marked_dcp),
        ("sweep/lr0.1-maxEpoch{}", build_marked_dcp),
        ("sweep/warmup_step_{}", build_orbax),
        ("sweep/num_epoch-{}", build_tensorflow),
        ("folds/epoch=9-step=90-v{}.ckpt", lambda key: {key: b"weights"}),
        ("folds/epoch=9-v{}.ckpt", lambda key: {key: b"weights"}),
        ("sweep/epoch=9-step=90-alpha=0.{}.ckpt", lambda key: {key: b"weights"}),
        ("sweep/test_ratio=0.{}-epoch=9.ckpt", lambda key: {key: b"weights"}),
        ("sweep/epoch=9-warmup_steps={}.ckpt", lambda key: {key: b"weights"}),
        ("sweep/lora-ba{}-rank8.pt", lambda key: {key: b"weights"}),
        ("sweep/ep{}-rank16.pt", lambda key: {key: b"weights"}),
    ],
)
async def test_final_models_of_a_sweep_are_kept(template, build_model):
    assert await collect_keys(build_each(lambda value: build_model(template.format(value)), *STEPS)) == set()


@pytest.mark.parametrize("template", ["run/yolov8n_epoch_{}", "run/softmax_step_{}", "run/max_len_8_step_{}"])
async def test_step_word_after_a_model_name_is_a_step(template):
    objects = build_each(lambda step: build_marked_dcp(template.format(step)), 100, 200, 300)
    assert await collect_keys(objects) == select_keys(objects, template.format(100))


@pytest.mark.parametrize(
    ("template", "saved_names", "other_names"),
    [
        (
            "run/global_step_{}",
            ["actor/model_world_size_1_rank_0.pt", "data.pt"],
            ["actor/huggingface/model.safetensors", "data.pt"],
        ),
        (
            "run/step_{}",
            ["policy/weights/__0_0.distcp", "policy/weights/.metadata"],
            ["hf/model.safetensors", "train_dataloader.pt"],
        ),
        ("run/step{}", ["config.yaml", "rank0.pt"], ["model/config.json", "model/model.safetensors"]),
        ("run/step-{}", ["d/a", "manifest.ocdbt", "metadata.json"], ["metadata.json", "model.safetensors"]),
        (
            "run/{}",
            ["checkpoint_metadata.json", "config.yaml", "model_config.json", "random/tp-0-of-1.pt"],
            ["config.yaml", "results.csv"],
        ),
    ],
    ids=["verl", "nemo-rl", "olmo", "levanter", "nanotron"],
)
@pytest.mark.parametrize("other_step", [50, 900])
async def test_export_or_job_output_in_a_series_is_kept(template, saved_names, other_names, other_step):
    objects = build_each(lambda step: build_files(template.format(step), *saved_names), 100, 200, 300)
    deleted = await collect_keys(objects | build_files(template.format(other_step), *other_names, size=10))
    assert deleted == select_keys(objects, template.format(100))


@pytest.mark.parametrize(
    ("name", "is_deleted"),
    [
        ("model.gguf", False),
        ("onnx/model.onnx", False),
        ("predictions.parquet", False),
        ("model.safetensors", True),
        ("model.safetensors.tmp", True),
        (".tmpa1b2c3", True),
    ],
)
async def test_hinted_directory_is_deleted_only_with_the_file_types_of_its_series(name, is_deleted):
    hinted = build_files("run/checkpoint-50", "config.json", name)
    objects = hinted | build_each(lambda step: build_trainer(f"run/checkpoint-{step}"), 100, 200)
    assert await collect_keys(objects) == (set(hinted) if is_deleted else set())


@pytest.mark.parametrize(
    "build_save",
    [
        lambda directory: build_files(directory, "model.safetensors", "optimizer.bin", "random_states_0.pkl"),
        lambda directory: build_marked_dcp(directory) | build_files(directory, "config.json"),
    ],
    ids=["accelerate", "torch-dcp"],
)
async def test_checkpoints_of_another_framework_are_not_interrupted_trainer_saves(build_save):
    trainer = build_each(lambda step: build_trainer(f"run/checkpoint-{step}"), 100, 200)
    trainer |= build_files("run/checkpoint-200", "callbacks.pkl", "pytorch_model_fsdp_0/__0_0.distcp")
    other = build_each(lambda step: build_save(f"run/checkpoint-{step}"), 300, 400, 500)
    assert await collect_keys(trainer | other) == select_keys(other, "run/checkpoint-300")


async def test_export_without_tokenizer_beside_accelerate_states_is_kept():
    export = build_files("run/epoch_0", "config.json", "model.safetensors")
    states = build_each(lambda epoch: build_accelerate(f"run/epoch_{epoch}"), 1, 2, 3)
    assert await collect_keys(export | states) == select_keys(states, "run/epoch_1")


@pytest.mark.parametrize(
    ("names", "expected_glob"),
    [
        (["model_100.pt", "model_200.pt", "model_300.pt"], "model_{number}.pt"),
        (["w100.h5", "w200.h5", "w300.h5"], "w{number}.h5"),
        (["af.pt", "bc.pt", "de.pt"], "**.pt"),
        (["state.dat"] * 3, "state.dat"),
    ],
)
async def test_suggested_declaration_does_not_match_samples_with_the_same_directory_names(
    names, expected_glob
):
    objects = {}
    for step, name in zip((100, 200, 300), names, strict=True):
        objects |= build_files(f"run/step_{step}", "args.json", name)
        objects |= build_files(f"samples/step_{step}", "args.json", "1.png")
    [warning] = (await build_bucket(objects).plan(config=build_config())).warnings
    [layout] = tomllib.loads(warning.partition("\n")[2])["layouts"]
    assert layout["identified_by"] == expected_glob
    assert await collect_keys(objects, layouts=[layout]) == select_keys(objects, "run/step_100")


@pytest.mark.parametrize(
    ("step", "names", "is_kept"),
    [
        (550, ("config.json", "model.safetensors", "training_args.bin"), True),
        (550, ("config.json", "model.safetensors"), False),
        (350, ("config.json", "model.safetensors", "training_args.bin"), False),
    ],
)
async def test_model_saved_alone_stays_only_if_whole_and_newest(step, names, is_kept):
    saved_model = build_files(f"run/checkpoint-{step}", *names, size=1000)
    objects = {}
    for each_step in sorted([*STEPS, step]):
        objects |= saved_model if each_step == step else build_trainer(f"run/checkpoint-{each_step}")
    deleted_keys = await collect_keys(objects)
    assert deleted_keys & saved_model.keys() == (set() if is_kept else saved_model.keys())
    assert select_keys(deleted_keys, "run/checkpoint-400/", "run/checkpoint-500/") == set()
