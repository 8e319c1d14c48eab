"""Undo of a run that has a delete in flight, which lands afterwards."""

from contextlib import suppress

import pytest

from asyncret.core.errors import HoldPending
from tests.collector.races.helpers import delay_delete
from tests.operations.undo.helpers import DCP, FILES, NATIVE, add_three_checkpoints, undo_run
from tests.support.fake_bucket import EXPIRED_AGE, HOUR, SimulatedCrash, get_dcp_keys

pytestmark = pytest.mark.anyio
parametrize_outcome = pytest.mark.parametrize("outcome", ["killed", "retried"])


async def collect_with_delayed_delete(fake_bucket, key_substring, outcome, options):
    land_delete = delay_delete(fake_bucket, key_substring, outcome)
    with suppress(SimulatedCrash):
        await fake_bucket.collect("r", **options)
    return land_delete


@parametrize_outcome
async def test_undo_payload_delete_in_flight_defers_the_marker(versioned_bucket, outcome):
    all_keys = add_three_checkpoints(versioned_bucket)
    land_delete = await collect_with_delayed_delete(versioned_bucket, ".distcp", outcome, DCP)

    report = await undo_run(versioned_bucket)
    await land_delete()

    assert (report.restored, list(report.not_restored)) == (0, ["deferred"])
    assert versioned_bucket.get_data_keys() == set(get_dcp_keys("t/step-3"))
    versioned_bucket.time = report.repeat_after
    report = await undo_run(versioned_bucket)
    assert (versioned_bucket.get_data_keys(), report.repeat_after, report.warnings) == (all_keys, None, [])


async def test_undo_checkpoint_of_a_closed_wave_is_restored_at_once(versioned_bucket, monkeypatch):
    monkeypatch.setattr("asyncret.collector.plan_executor.FIRST_WAVE_SIZE", 1)
    add_three_checkpoints(versioned_bucket)
    land_delete = await collect_with_delayed_delete(versioned_bucket, "step-2/__", "killed", DCP)

    report = await undo_run(versioned_bucket)
    await land_delete()

    assert (report.restored, report.not_restored) == (3, {"deferred": 1})
    assert versioned_bucket.get_data_keys() == {*get_dcp_keys("t/step-1"), *get_dcp_keys("t/step-3")}


async def test_undo_deferred_checkpoint_keeps_its_remaining_files_in_the_next_run(versioned_bucket):
    all_keys = add_three_checkpoints(versioned_bucket)
    await collect_with_delayed_delete(versioned_bucket, ".distcp", "killed", DCP)
    await undo_run(versioned_bucket)
    versioned_bucket.time += HOUR
    assert (await versioned_bucket.collect(**DCP)).deleted == []
    await undo_run(versioned_bucket)
    assert versioned_bucket.get_data_keys() == all_keys


async def test_undo_layout_without_markers_defers_every_file(versioned_bucket):
    for step in 1, 2:
        for name in "model.safetensors", "optimizer.bin", "random_states_0.pkl":
            versioned_bucket.add(f"t/checkpoints/checkpoint_{step}/{name}", age=EXPIRED_AGE - step)
    options = {"layout": "accelerate", "keep_last": 1}
    await collect_with_delayed_delete(versioned_bucket, "optimizer.bin", "retried", options)
    assert (await undo_run(versioned_bucket)).not_restored == {"deferred": 3}


@parametrize_outcome
async def test_undo_object_delete_in_flight_defers_the_manifests_that_reference_it(versioned_bucket, outcome):
    inner = versioned_bucket.add_manifest("t", 1, [versioned_bucket.add_blob("x")])
    outer = versioned_bucket.add_manifest("t", 2, [inner])
    unrelated = versioned_bucket.add_manifest("t", 3, [])
    latest = versioned_bucket.add_manifest("t", 4, [])
    all_keys = versioned_bucket.get_data_keys()
    land_delete = await collect_with_delayed_delete(versioned_bucket, "native_resume/x", outcome, NATIVE)

    report = await undo_run(versioned_bucket)
    await land_delete()

    assert (report.results[inner], report.results[outer]) == ("deferred", "deferred")
    assert versioned_bucket.get_data_keys() == {unrelated, latest}
    versioned_bucket.time = report.repeat_after
    await undo_run(versioned_bucket)
    assert versioned_bucket.get_data_keys() == all_keys


async def test_undo_key_kept_by_a_later_wave_then_hidden_by_the_delayed_delete_is_restored(versioned_bucket):
    versioned_bucket.add("a", age=EXPIRED_AGE)

    async def place_hold():
        async with versioned_bucket.open() as store:
            with suppress(HoldPending):
                await store.add_hold("a", kind="evidence", wait=0)

    land_delete = delay_delete(versioned_bucket, "a", "late")
    remove = versioned_bucket.remove

    async def remove_and_hold(entries, **conditions):
        result = await remove(entries, **conditions)
        if "a" in result.in_flight:
            await place_hold()
        return result

    versioned_bucket.remove = remove_and_hold
    report = await versioned_bucket.collect("r", **FILES)
    await land_delete()
    versioned_bucket.time += HOUR

    assert (report.skipped, list(report.errors), versioned_bucket.get_data_keys()) == ({}, ["a"], set())
    assert (await undo_run(versioned_bucket)).results == {"a": "restored"}
