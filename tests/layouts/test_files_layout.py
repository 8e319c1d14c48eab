"""The `files` layout beside checkpoints."""

import pytest

import asyncret
from tests.layouts.listings import (
    LISTINGS,
    build_accelerate,
    build_bucket,
    build_dcp,
    build_deepspeed,
    build_files,
    build_megatron,
    build_trainer,
)
from tests.support.fake_bucket import build_policy

pytestmark = pytest.mark.anyio
FILES_OPTIONS = {"layout": "files", "max_age": "7d"}
RULE = {"layout": "files", "corpus": "swarm", "data_class": "operational_log"}
UNCLAIMED_CHECKPOINTS = [
    build_dcp("run/step-100/model", ".metadata") | build_files("run/step-100", "config.yaml"),
    build_accelerate("run/checkpoint-100") | build_deepspeed("run/checkpoint-100/global_step100"),
    build_deepspeed("run/best"),
    build_megatron("release"),
]


@pytest.mark.parametrize("name", sorted(LISTINGS.keys() - {"flink"}))
async def test_files_layout_keeps_checkpoints_and_suggests_their_layout(name):
    listing = LISTINGS[name]
    fake_bucket = build_bucket(listing.objects | {"logs/old.txt": b"x"}, page_size=3)
    report = await fake_bucket.collect(**FILES_OPTIONS)
    assert "logs/old.txt" in report.deleted
    assert all(key.startswith((*listing.unknown_prefixes, "logs/")) for key in report.deleted)
    assert not any(key.endswith(("a/latest", "a/checkpoint", "snapshot.json")) for key in report.deleted)
    assert any(f"--layout {listing.layout} " in warning for warning in report.warnings)


async def test_include_checkpoints_expires_their_files():
    fake_bucket = build_bucket(build_trainer("run/checkpoint-1"))
    await fake_bucket.collect(**FILES_OPTIONS, include_checkpoints=True)
    assert fake_bucket.get_data_keys() == set()


async def test_files_rule_matching_only_payload_keeps_checkpoint():
    fake_bucket = build_bucket(build_trainer("run/checkpoint-1") | {"tmp/optimizer.pt": b"x"})
    report = await fake_bucket.collect(
        config={"rules": [{"match": "**/*.pt", **RULE}], "policies": [build_policy()]}
    )
    assert report.deleted == ["tmp/optimizer.pt"]


@pytest.mark.parametrize("key", ["run/global_step1/mp_rank_00_model_states.pt", "run/latest"])
async def test_delete_of_one_checkpoint_file_is_refused(key):
    fake_bucket = build_bucket(build_deepspeed("run/global_step1") | {"run/latest": b"global_step1"})
    async with fake_bucket.open(**FILES_OPTIONS) as store:
        with pytest.raises(asyncret.RetentionRefused, match="unknown_class"):
            await store.delete(key)


@pytest.mark.parametrize("objects", UNCLAIMED_CHECKPOINTS)
async def test_directory_with_checkpoint_files_is_kept_without_matching_layout(objects):
    fake_bucket = build_bucket(
        objects | build_files("samples/step-100", "image.png") | build_files("logs/latest", "out")
    )
    await fake_bucket.collect(**FILES_OPTIONS)
    assert fake_bucket.get_data_keys() == objects.keys()


@pytest.mark.parametrize(
    "objects",
    [
        *UNCLAIMED_CHECKPOINTS,
        build_files("run/best", "model.safetensors", "trainer_state.json"),
        build_files("run/step_100", "model.safetensors", "trainer_state.json"),
        build_dcp("run/100", ".metadata"),
    ],
)
async def test_delete_of_file_in_checkpoint_without_matching_layout_is_refused(objects):
    fake_bucket = build_bucket(objects | build_files("samples/step-100", "image.png"))
    async with fake_bucket.open(**FILES_OPTIONS) as store:
        for key in objects:
            with pytest.raises(asyncret.RetentionRefused, match="unknown_class"):
                await store.delete(key)
        await store.delete("samples/step-100/image.png")
    assert fake_bucket.get_data_keys() == objects.keys()
