"""The hold that undo leaves on what it restored."""

import pytest

import asyncret
from asyncret_backends.types import DeleteResult
from tests.operations.undo.helpers import DCP, FILES, NATIVE, add_three_checkpoints, undo_run
from tests.support.fake_bucket import DAY, EXPIRED_AGE, HOUR, SimulatedCrash, get_dcp_keys, raise_crash
from tests.support.versions import before_purge

pytestmark = pytest.mark.anyio


def add_files(fake_bucket):
    fake_bucket.add("logs/a", age=EXPIRED_AGE)
    fake_bucket.add("logs/b", age=EXPIRED_AGE)


def add_manifests(fake_bucket):
    for sequence in 1, 2:
        fake_bucket.add_manifest("t", sequence, [fake_bucket.add_blob(str(sequence))])


def add_file_checkpoints(fake_bucket):
    for step in 1, 2:
        for suffix in ".index", ".data-00000-of-00001":
            fake_bucket.add(f"t/ckpt-{step}{suffix}", age=EXPIRED_AGE - step)


async def list_holds(fake_bucket):
    async with fake_bucket.open() as store:
        return await store.holds()


@pytest.mark.parametrize(
    ("add_objects", "options"),
    [
        (add_three_checkpoints, DCP),
        (add_files, FILES),
        (add_manifests, NATIVE),
        (add_file_checkpoints, {"layout": "tensorflow", "keep_last": 1}),
    ],
    ids=["directories", "files", "native", "file checkpoints"],
)
async def test_undo_then_scheduled_runs_keep_restored_objects_for_seven_days(
    versioned_bucket, add_objects, options
):
    add_objects(versioned_bucket)
    all_keys = versioned_bucket.get_data_keys()
    await versioned_bucket.collect("r", **options)
    retained_keys = versioned_bucket.get_data_keys()
    assert (await undo_run(versioned_bucket)).restored == len(all_keys - retained_keys) > 0

    for elapsed in HOUR, 7 * DAY - 2 * HOUR:
        versioned_bucket.time += elapsed
        await versioned_bucket.collect(**options)
        assert versioned_bucket.get_data_keys() == all_keys
    versioned_bucket.time += 2 * HOUR
    await versioned_bucket.collect(**options)
    assert versioned_bucket.get_data_keys() == retained_keys


async def test_undo_hold_in_a_subtarget_binds_a_run_on_the_parent(versioned_bucket):
    all_keys = add_three_checkpoints(versioned_bucket)
    await versioned_bucket.collect("r", prefix="t/", **DCP)
    async with versioned_bucket.open("t/") as store:
        await store.undo("r")
    await versioned_bucket.collect(**DCP)
    assert versioned_bucket.get_data_keys() == all_keys


async def test_undo_hold_covers_only_restored_keys_and_can_be_released(versioned_bucket):
    add_files(versioned_bucket)
    await versioned_bucket.collect("r", **FILES)
    versioned_bucket.add("logs/b", b"new")
    versioned_bucket.add("logs/c", age=EXPIRED_AGE)
    report = await undo_run(versioned_bucket, hold_for="30d")

    [hold] = await list_holds(versioned_bucket)
    assert (hold.id, hold.keys, hold.ends_at) == (
        report.hold_id,
        ("logs/a",),
        versioned_bucket.time + 30 * DAY,
    )
    assert (await versioned_bucket.collect(**FILES)).deleted == ["logs/c"]
    async with versioned_bucket.open() as store:
        await store.release_hold(report.hold_id)
    assert (await versioned_bucket.collect(**FILES)).deleted == ["logs/a"]


async def test_undo_repeated_extends_its_one_hold_and_never_shortens_it(versioned_bucket):
    add_three_checkpoints(versioned_bucket)
    await versioned_bucket.collect("r", **DCP)
    for hold_for, expected_days in ("1d", 1), ("30d", 30), ("7d", 30):
        await undo_run(versioned_bucket, hold_for=hold_for)
        assert [hold.ends_at for hold in await list_holds(versioned_bucket)] == [
            versioned_bucket.time + expected_days * DAY
        ]


async def test_undo_killed_midway_leaves_the_restored_objects_held(versioned_bucket):
    add_three_checkpoints(versioned_bucket)
    await versioned_bucket.collect("r", **DCP)
    before_purge(versioned_bucket, lambda: before_purge(versioned_bucket, raise_crash))
    with pytest.raises(SimulatedCrash):
        await undo_run(versioned_bucket)
    restored_keys = versioned_bucket.get_data_keys()
    assert restored_keys > set(get_dcp_keys("t/step-3"))

    versioned_bucket.time += DAY
    await versioned_bucket.collect(**DCP)
    assert versioned_bucket.get_data_keys() == restored_keys


async def test_resume_after_undo_of_another_run_deletes_no_key_that_it_has_settled(versioned_bucket):
    all_keys = add_three_checkpoints(versioned_bucket)
    remove = versioned_bucket.remove

    async def remove_only_markers(entries, **conditions):
        if not entries[0].key.endswith(".distcp"):
            return await remove(entries, **conditions)
        keys = [entry.key for entry in entries]
        return DeleteResult(dict.fromkeys(keys, asyncret.Removal.FAILED), dict.fromkeys(keys, "AccessDenied"))

    await versioned_bucket.collect("other", **DCP, dry_run=True)
    versioned_bucket.remove = remove_only_markers
    for run_id in "r", "other":
        assert (await versioned_bucket.collect(run_id, **DCP)).needs_resume
    del versioned_bucket.remove
    await undo_run(versioned_bucket, hold_for="1h")
    versioned_bucket.time += DAY

    report = await versioned_bucket.collect("other", **DCP)

    assert (report.needs_resume, set(report.skipped.values()), versioned_bucket.get_data_keys()) == (
        False,
        {"changed"},
        all_keys,
    )


async def test_undo_of_a_dry_run_holds_nothing(versioned_bucket):
    add_three_checkpoints(versioned_bucket)
    await versioned_bucket.collect("r", **DCP, dry_run=True)
    assert ((await undo_run(versioned_bucket)).hold_id, await list_holds(versioned_bucket)) == (None, [])


@pytest.mark.parametrize("hold_for", ["soon", 0, -1, None])
async def test_undo_invalid_hold_for_is_refused_before_any_change(versioned_bucket, hold_for):
    add_three_checkpoints(versioned_bucket)
    await versioned_bucket.collect("r", **DCP)
    keys = versioned_bucket.keys()
    with pytest.raises(asyncret.InvalidInput, match="hold_for"):
        await undo_run(versioned_bucket, hold_for=hold_for)
    assert versioned_bucket.keys() == keys
