"""`Store.latest` selects the checkpoint that a trainer should resume from."""

import pytest

from asyncret import InvalidInput, RetentionRefused
from tests.layouts.listings import (
    build_accelerate,
    build_dcp,
    build_deepspeed,
    build_each,
    build_files,
    build_megatron,
    build_orbax,
    build_tensorflow,
    build_tensorflow_state,
    build_trainer,
    populate_bucket,
)
from tests.support.fake_bucket import DAY, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio


def build_dcp_steps(*steps, directory="run", size=100):
    return build_each(lambda step: build_dcp(f"{directory}/step-{step}", ".metadata", size=size), *steps)


def drop_keys(objects, suffix):
    return {key: body for key, body in objects.items() if not key.endswith(suffix)}


async def find_latest(bucket, prefix="run/", task=None, **options):
    """Return the result relative to the bucket, and check that nothing was written."""
    keys = set(bucket.keys())
    async with bucket.open(prefix, **options) as store:
        location = await store.latest(task=task)
    assert set(bucket.keys()) == keys
    return location and location.removeprefix(bucket.url)


TRAINER_RUN = build_trainer("run/checkpoint-1") | build_trainer("run/checkpoint-2")
DEEPSPEED_RUN = build_deepspeed("run/global_step1") | build_deepspeed("run/global_step2")
EPOCH_FILE = "epoch=1-step=20.ckpt"
# The objects in write order, and the expected result.
CASES = {
    "empty": ({}, None),
    "only_logs": (build_files("run", "train.log"), None),
    "highest_step": (build_dcp_steps(1, 2, 10), "run/step-10"),
    "first_save_in_progress": (build_dcp("run/step-1"), None),
    "missing_marker": (build_dcp_steps(1, 2) | build_dcp("run/step-3"), "run/step-2"),
    "marker_before_shard": (drop_keys(build_dcp_steps(1, 2), "2/__1_0.distcp"), "run/step-1"),
    "weights_only_shards": (build_dcp_steps(1, 2) | build_dcp_steps(3, size=20), "run/step-2"),
    "lasting_size_change": (build_dcp_steps(1) | build_dcp_steps(2, 3, 4, 5, size=20), "run/step-5"),
    "no_optimizer": (TRAINER_RUN | build_trainer("run/checkpoint-3", optimizer=False), "run/checkpoint-2"),
    "merged_model_in_earlier_save": (
        build_files("run/checkpoint-1", "merged/model.bin", size=9000)
        | TRAINER_RUN
        | build_trainer("run/checkpoint-3"),
        "run/checkpoint-3",
    ),
    "unfinished_file": (
        TRAINER_RUN | build_files("run/checkpoint-2", "checkpoint-is-incomplete.txt"),
        "run/checkpoint-1",
    ),
    "staging": (build_orbax("run/1") | build_orbax("run/2.orbax-checkpoint-tmp-1"), "run/1"),
    "no_marker_defined": (build_each(build_accelerate, "run/step_1", "run/step_2"), "run/step_2"),
    "no_marker_defined_in_progress": (
        drop_keys(build_each(build_accelerate, "run/step_1", "run/step_2"), "2/random_states_0.pkl"),
        "run/step_1",
    ),
    "pointer": (DEEPSPEED_RUN | {"run/latest": b"global_step1"}, "run/global_step1"),
    "dangling_pointer": (DEEPSPEED_RUN | {"run/latest": b"global_step3"}, "run/global_step2"),
    "pointer_to_tag": (DEEPSPEED_RUN | build_deepspeed("run/final") | {"run/latest": b"final"}, "run/final"),
    "truncated_marker": (TRAINER_RUN | {"run/checkpoint-2/trainer_state.json": b'{"glo'}, "run/checkpoint-1"),
    "suggested_layout": (
        build_each(build_megatron, "run/iter_0000001", "run/iter_0000002")
        | {"run/latest_checkpointed_iteration.txt": b"1"},
        "run/iter_0000001",
    ),
    "stem_of_several_files": (
        build_tensorflow("run/ckpt-1") | {"run/checkpoint": build_tensorflow_state("ckpt-1")},
        "run/ckpt-1",
    ),
    "file_with_companion": (
        build_files("run", "rl_10_steps.zip") | build_files("run", "rl_replay_buffer_10_steps.pkl", size=900),
        "run/rl_10_steps.zip",
    ),
    "file_in_container": (
        build_files("run/epoch=1-step=20", EPOCH_FILE) | {"run/epoch=1-step=20/aliases.txt": b"['latest']"},
        f"run/epoch=1-step=20/{EPOCH_FILE}",
    ),
    "newer_alias": (build_files("run", EPOCH_FILE, "last.ckpt"), "run/last.ckpt"),
    "stale_alias": (build_files("run", "last.ckpt", EPOCH_FILE), f"run/{EPOCH_FILE}"),
    "weights_only_series": (
        build_files("run", EPOCH_FILE) | build_files("run", "weights-step=30.ckpt", size=30),
        f"run/{EPOCH_FILE}",
    ),
    "several_series": (build_each(build_accelerate, "run/step_90", "run/epoch_1"), "run/epoch_1"),
    "rewind": (build_dcp_steps(100, 200, 300, 150), "run/step-150"),
    "copy_in_key_order": (build_dcp_steps(100, 1000, 200, 900), "run/step-1000"),
    "subdirectory": (
        build_dcp_steps(1, directory="run/checkpoints") | build_dcp_steps(2, directory="run/best"),
        "run/checkpoints/step-1",
    ),
    "exports": (
        build_dcp_steps(1, directory="run/saves") | build_dcp_steps(2, directory="run/exports"),
        "run/saves/step-1",
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
async def test_latest_selects_expected_checkpoint(fake_bucket, objects, expected):
    populate_bucket(fake_bucket, objects, age=len(objects))
    assert await find_latest(fake_bucket) == expected


async def test_hold_on_stem_that_latest_prints_keeps_every_part(fake_bucket):
    objects = build_tensorflow("run/ckpt-1")
    populate_bucket(fake_bucket, objects | build_tensorflow("run/ckpt-10", shards=1))
    async with fake_bucket.open("run/") as store:
        stem = await store.latest()
        async with store.hold(stem):
            assert [len(hold.keys) for hold in await store.holds()] == [len(objects)]
        hold = await store.add_hold(stem, kind="evidence")
        assert {f"run/{key}" for key in hold.keys} == set(objects)
        with pytest.raises(RetentionRefused, match="nothing to hold"):
            await store.add_hold("ckpt-2", kind="evidence")


async def test_latest_after_rewind_in_key_order_selects_last_written(fake_bucket, caplog):
    fake_bucket.add_dcp_checkpoint("run/step-1000", age=2 * DAY)
    fake_bucket.add_dcp_checkpoint("run/step-500", age=DAY)
    assert await find_latest(fake_bucket) == "run/step-500"
    assert "skipped step-1000" in caplog.text and "rewound" in caplog.text


async def test_latest_with_several_runs_needs_task(fake_bucket):
    populate_bucket(fake_bucket, build_dcp_steps(1, directory="run/a") | build_dcp("run/b/step-2"))
    with pytest.raises(InvalidInput, match="2 training runs: a, b"):
        await find_latest(fake_bucket)
    assert await find_latest(fake_bucket, task="a") == "run/a/step-1"
    assert await find_latest(fake_bucket, task="b") is None


async def test_latest_with_declared_layout_uses_its_marker(fake_bucket):
    populate_bucket(fake_bucket, build_files("run/s1", "w", "DONE") | build_files("run/s2", "w"))
    config = {"layouts": [{"name": "mine", "pattern": "s{step}", "marker": "DONE"}]}
    assert await find_latest(fake_bucket, config=config) == "run/s1"


async def test_latest_native_task_skips_incomplete_and_damaged_manifests(fake_bucket):
    blob = fake_bucket.add_blob("weights")
    expected = fake_bucket.add_manifest("a", 1, [blob])
    fake_bucket.add_manifest("a", 2, [blob], complete=False)
    fake_bucket.add_manifest("a", 3, ["swarm/native_resume/missing"])
    assert await find_latest(fake_bucket, "") == expected
    fake_bucket.add_manifest("b", 9, [blob])
    assert await find_latest(fake_bucket, "", task="a") == expected
    assert await find_latest(fake_bucket, "swarm/manifests/a/") == expected


async def test_latest_skips_half_deleted_checkpoint_without_marker(fake_bucket):
    populate_bucket(fake_bucket, build_accelerate("run/step_1"))
    remove = fake_bucket.remove

    async def remove_one_and_crash(entries, **conditions):
        if weights := [entry for entry in entries if entry.key.endswith("model.safetensors")]:
            await remove(weights, **conditions)
            raise_crash()
        return await remove(entries, **conditions)

    fake_bucket.remove = remove_one_and_crash
    with pytest.raises((SimulatedCrash, ExceptionGroup)):
        await fake_bucket.collect(layout="auto", max_age="1d", idle_after="1d")
    assert "run/step_1/optimizer.bin" in fake_bucket.keys()
    assert await find_latest(fake_bucket) is None
