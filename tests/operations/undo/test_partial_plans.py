"""Undo of a run that listed a checkpoint while it lost a file, for each way of naming its files."""

import anyio
import pytest

import asyncret
from tests.operations.undo.helpers import undo_run
from tests.support.fake_bucket import EXPIRED_AGE
from tests.support.versions import hide_key

pytestmark = pytest.mark.anyio
PARTS = "_config", "_weights.bin", "_done"


def build_layout(step="[0-9]+", part="_.+"):
    pattern = f"model-(?P<step>{step})(?P<part>{part})"
    return asyncret.Framework(name="mine", pattern=pattern, as_files=True, as_folders=False, markers="_done")


def add_checkpoints(fake_bucket, steps, parts=PARTS, name="model-"):
    for step in steps:
        for part in parts:
            fake_bucket.add(f"t/{name}{step}{part}", age=EXPIRED_AGE - step)
    return fake_bucket.get_data_keys()


@pytest.mark.parametrize(
    ("layout", "name", "parts"),
    [
        (build_layout(), "model-", ("_weights.bin", "_done")),
        (build_layout(part="w.+|_done"), "model-", ("weights.bin", "_done")),
        (build_layout("[0-9]{3}", "[0-9]|_done"), "model-", ("0", "_done")),
        ("nemo", "asr--epoch=", ("-EMA.ckpt", ".ckpt")),
    ],
    ids=["underscore", "no separator", "digit", "nemo"],
)
async def test_undo_file_missed_by_listing_restores_no_marker(versioned_bucket, layout, name, parts):
    complete_keys = add_checkpoints(versioned_bucket, [200, 300], parts, name)
    add_checkpoints(versioned_bucket, [100], parts, name)
    await hide_key(versioned_bucket, lost_key := f"t/{name}100{parts[0]}")
    await versioned_bucket.collect("r", layout=layout, keep_last=1)

    report = await undo_run(versioned_bucket)

    assert versioned_bucket.get_data_keys() == complete_keys
    assert report.not_restored == {"incomplete": 1}
    assert [lost_key in warning for warning in report.warnings] == [True]


async def test_undo_missed_file_restored_externally_restores_checkpoint(versioned_bucket):
    all_keys = add_checkpoints(versioned_bucket, [1, 2])
    await hide_key(versioned_bucket, lost_key := "t/model-1_weights.bin")
    await versioned_bucket.collect("r", layout=build_layout(), keep_last=1)
    assert (await undo_run(versioned_bucket)).restored == 0
    await versioned_bucket.remove_versions((await versioned_bucket.list_versions([lost_key]))[lost_key][:1])
    assert ((await undo_run(versioned_bucket)).warnings, versioned_bucket.get_data_keys()) == ([], all_keys)


@pytest.mark.parametrize("part", ["0", "0_weights.bin"])
async def test_undo_digit_joined_file_hidden_again_later_restores_no_marker(versioned_bucket, part):
    complete_keys = add_checkpoints(versioned_bucket, [200], (part, "_done"))
    add_checkpoints(versioned_bucket, [100], (part, "_done"))
    await hide_key(versioned_bucket, lost_key := f"t/model-100{part}")
    await versioned_bucket.collect("r", layout=build_layout("[0-9]{3}", "[0-9].*|_done"), keep_last=1)
    await versioned_bucket.remove_versions((await versioned_bucket.list_versions([lost_key]))[lost_key][:1])
    versioned_bucket.time += 60
    await hide_key(versioned_bucket, lost_key)

    assert ((await undo_run(versioned_bucket)).not_restored, versioned_bucket.get_data_keys()) == (
        {"incomplete": 1},
        complete_keys,
    )


async def test_undo_longer_name_in_another_batch_is_another_checkpoint(versioned_bucket, monkeypatch):
    monkeypatch.setattr("asyncret.collector.plan.PLAN_BATCH_SIZE", 1)
    monkeypatch.setattr("asyncret.operations.undo.command.RESTORE_BATCH_SIZE", 1)
    all_keys = add_checkpoints(versioned_bucket, [1, 10, 11, 100, 200])
    await versioned_bucket.collect("r", layout=build_layout(), keep_last=1)
    assert ((await undo_run(versioned_bucket)).restored, versioned_bucket.get_data_keys()) == (12, all_keys)


async def test_undo_higher_step_deleted_by_later_run_is_another_checkpoint(versioned_bucket):
    expected_keys = add_checkpoints(versioned_bucket, [1, 20])
    add_checkpoints(versioned_bucket, [10])
    await versioned_bucket.collect("r", layout=build_layout(), keep_last=2)
    versioned_bucket.time += 60
    await versioned_bucket.collect("later", layout=build_layout(), keep_last=1)
    assert ((await undo_run(versioned_bucket)).restored, versioned_bucket.get_data_keys()) == (
        3,
        expected_keys,
    )


async def test_undo_higher_step_deleted_after_stopped_run_is_another_checkpoint(
    versioned_bucket, monkeypatch
):
    monkeypatch.setattr("asyncret.collector.plan_executor.FIRST_WAVE_SIZE", 1)
    expected_keys = add_checkpoints(versioned_bucket, [1, 2, 20])
    add_checkpoints(versioned_bucket, [10])
    versioned_bucket.before("remove", "model-1_", (stop := anyio.Event()).set)
    async with versioned_bucket.open(layout=build_layout(), keep_last=2) as store:
        assert (await store.collect("r", stop=stop)).pending == 3
    versioned_bucket.time += 60
    for part in PARTS:
        await hide_key(versioned_bucket, f"t/model-10{part}")
    assert ((await undo_run(versioned_bucket)).restored, versioned_bucket.get_data_keys()) == (
        3,
        expected_keys,
    )
