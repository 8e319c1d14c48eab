"""Under `auto`, `purge_after` destroys the old versions of checkpoints, and of nothing else."""

import pytest

from tests.layouts.listings import build_dcp, build_deepspeed, build_each, build_trainer, populate_bucket
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket
from tests.support.versions import hide_key

pytestmark = pytest.mark.anyio

CONFIG = {"keep_last": 1, "purge_after": "1d"}


async def count_versions_after_purge(keys, config=CONFIG):
    """Overwrite each of `keys` once, collect, and return how many versions each has left."""
    fake_bucket = FakeBucket(versioned=True)
    for key in keys:
        for body in b"old", b"new":
            fake_bucket.add(key, body, age=EXPIRED_AGE)
    await fake_bucket.collect(config=config)
    histories = await fake_bucket.list_versions([""])
    return [len(histories[key]) for key in keys]


@pytest.mark.parametrize(
    "key",
    [
        "evals/step_100/scores.json",
        "evals/checkpoint-500/predictions.jsonl",
        "datasets/epoch_1/part-0.parquet",
        "labels/iter_0000002/labels.csv",
        "samples/global_step10/a.txt",
        "embeddings/epoch_3.pth",
        "features/model_0000999.pth",
        "dumps/backup_100_steps.zip",
    ],
)
async def test_purge_with_only_a_checkpoint_name_keeps_old_versions(key):
    assert await count_versions_after_purge([key]) == [2]


async def test_purge_in_a_run_named_like_a_step_keeps_old_versions():
    keys = ["llama-epoch3/model/__0_0.distcp", "llama-epoch3/train.log"]
    assert await count_versions_after_purge(keys) == [2, 2]


async def test_purge_of_another_series_beside_checkpoints_keeps_old_versions():
    keys = ["run/step_100/__0_0.distcp", "run/eval_step_100/scores.json"]
    assert await count_versions_after_purge(keys) == [1, 2]


@pytest.mark.parametrize(
    "keys",
    [
        ["run/epoch_3.pth", "run/last_checkpoint"],
        ["run/ppo_100_steps.zip", "run/ppo_replay_buffer_100_steps.pkl"],
    ],
)
async def test_purge_with_a_confirmed_suggested_layout_destroys_old_versions(keys):
    assert (await count_versions_after_purge(keys))[0] == 1


async def test_purge_with_a_named_layout_needs_only_the_name():
    config = {"rules": [{"match": "**", "layout": "mmengine", **CONFIG}]}
    assert await count_versions_after_purge(["run/epoch_3.pth"], config) == [1]


@pytest.mark.parametrize(
    "objects",
    [
        build_each(build_trainer, "run/checkpoint-1", "run/checkpoint-2"),
        build_each(build_dcp, "run/step-1", "run/step-2"),
        build_each(build_deepspeed, "run/global_step1", "run/global_step2"),
    ],
)
async def test_purge_of_a_wholly_deleted_task_leaves_no_version(objects):
    fake_bucket = FakeBucket(versioned=True)
    populate_bucket(fake_bucket, objects)
    for key in list(fake_bucket.get_data_keys()):
        await hide_key(fake_bucket, key)
    fake_bucket.time += 2 * DAY
    await fake_bucket.collect(config=CONFIG)
    assert not await fake_bucket.list_versions(["run/"])
