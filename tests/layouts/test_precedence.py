"""Checkpoints that several layouts recognize, and checkpoints inside each other."""

import tomllib
from importlib.resources import files

import pytest

from asyncret.layouts.registry import FRAMEWORKS
from tests.layouts.listings import (
    build_accelerate,
    build_bucket,
    build_dcp,
    build_each,
    build_files,
    build_tensorflow,
    build_trainer,
)
from tests.support.fake_bucket import build_policy

pytestmark = pytest.mark.anyio
EVERYTHING_EXPIRES = {"max_age": "7d", "idle_after": "1d"}
KEEP_LATEST = {"max_age": "7d"}


def build_marked_dcp(name):
    return build_dcp(name, ".metadata")


def build_config(layouts, *layout_by_glob):
    rules = [{"match": glob, "layout": layout, "corpus": "swarm"} for glob, layout in layout_by_glob]
    return {"layouts": layouts, "rules": rules, "policies": [build_policy()]}


def test_precedence_table_lists_each_built_in_layout_once():
    tiers = tomllib.loads(files("asyncret.layouts").joinpath("precedence.toml").read_text())["tiers"]
    assert sorted(name for tier in tiers for name in tier) == sorted(FRAMEWORKS)


@pytest.mark.parametrize(
    "build_checkpoint",
    [
        lambda name: build_marked_dcp(name) | build_files(name, "mp_rank_00_model_states.pt"),
        lambda name: build_marked_dcp(name) | build_trainer(f"{name}/finetune/checkpoint-1"),
        lambda name: (
            build_files(name, "mp_rank_00_model_states.pt")
            | build_each(build_tensorflow, f"{name}/finetune/ckpt-1", f"{name}/finetune/ckpt-2")
        ),
    ],
    ids=["same tier", "higher tier inside", "series of a lower tier inside"],
)
async def test_auto_without_a_winner_keeps_every_key(build_checkpoint):
    objects = build_each(build_checkpoint, "run/global_step1", "run/global_step2")
    report = await build_bucket(objects).plan(layout="auto", **EVERYTHING_EXPIRES)
    assert report.retention_protected_objects == {"unknown_class": len(objects)}


@pytest.mark.parametrize("layout", ["auto", "accelerate"])
@pytest.mark.parametrize("build_inner", [build_marked_dcp, lambda name: build_tensorflow(f"{name}/ckpt-1")])
async def test_higher_tier_owns_the_whole_checkpoint(layout, build_inner):
    def build_checkpoint(name):
        return build_accelerate(name) | build_inner(name)

    fake_bucket = build_bucket(build_each(build_checkpoint, "run/step_1", "run/step_2"))
    await fake_bucket.collect(layout=layout, **KEEP_LATEST)
    assert fake_bucket.get_data_keys() == build_checkpoint("run/step_2").keys()


@pytest.mark.parametrize(
    "objects",
    [
        build_each(build_marked_dcp, "run/iter_0000001", "run/iter_0000002"),
        build_each(build_marked_dcp, "run/checkpoint_000001", "run/checkpoint_000002"),
        build_each(build_marked_dcp, *(f"run/checkpoint_2026-01-01_10-00-00/step-{step}" for step in (1, 2))),
        build_each(
            lambda name: build_marked_dcp(name) | build_trainer(name), "run/checkpoint-1", "run/checkpoint-2"
        ),
    ],
    ids=["megatron", "ray-train", "inside ray-train", "huggingface"],
)
async def test_named_layout_keeps_checkpoints_of_a_higher_tier(objects):
    report = await build_bucket(objects).plan(layout="torch-dcp", **EVERYTHING_EXPIRES)
    assert report.retention_protected_objects == {"unknown_class": len(objects)}


async def test_named_layout_wins_within_its_tier():
    objects = build_each(
        lambda name: build_marked_dcp(name) | build_files(name, "mp_rank_00_model_states.pt"),
        "run/global_step1",
        "run/global_step2",
    )
    report = await build_bucket(objects).plan(layout="torch-dcp", **EVERYTHING_EXPIRES)
    assert report.totals.eligible == len(objects)


async def test_auto_with_declared_layout_collects_it_beside_built_in_ones():
    objects = build_each(lambda name: build_files(name, "0/weights", "DONE"), "a/snap-1", "a/snap-2")
    objects |= build_each(build_marked_dcp, "b/step-1", "b/step-2")
    fake_bucket = build_bucket(objects)
    layouts = [{"name": "mine", "pattern": "snap-{step}", "marker": "DONE"}]
    await fake_bucket.collect(config=build_config(layouts, ("**", "auto")))
    assert fake_bucket.get_data_keys() == {key for key in objects if "-2/" in key}


async def test_auto_with_name_only_layout_keeps_run_directories_that_match_it():
    objects = build_each(build_trainer, "1001/checkpoint-1", "1002/checkpoint-1")
    config = build_config([{"name": "mine", "pattern": "{step}"}], ("**", "auto"))
    assert (await build_bucket(objects).plan(config=config)).totals.eligible == 0


async def test_name_only_layout_that_a_rule_names_applies_only_there():
    objects = build_each(
        lambda name: build_files(name, "data"), "a/snap-1", "a/snap-2", "b/snap-1", "b/snap-2"
    )
    config = build_config([{"name": "mine", "pattern": "snap-{step}"}], ("a/**", "mine"), ("**", "auto"))
    assert (await build_bucket(objects).collect(config=config)).deleted == ["a/snap-1/data"]
