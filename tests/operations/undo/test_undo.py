"""Restoring what a run hid under delete markers."""

import anyio
import pytest

import asyncret
from asyncret.core.errors import HoldPending
from tests.operations.undo.helpers import DCP, FILES, NATIVE, add_three_checkpoints, undo_run
from tests.support.fake_bucket import (
    DAY,
    EXPIRED_AGE,
    HOUR,
    FakeBucket,
    SimulatedCrash,
    get_dcp_keys,
    raise_crash,
)
from tests.support.versions import before_purge, hide_key

pytestmark = pytest.mark.anyio


def record_restore_order(bucket):
    """Return a list to which the key of each removed delete marker is appended."""
    restored_keys = []
    purge_versions = bucket.purge_versions

    def purge_and_record(versions, **options):
        restored_keys.extend(version.key for version in versions)
        return purge_versions(versions, **options)

    bucket.purge_versions = purge_and_record
    return restored_keys


async def test_undo_native_run_restores_in_reverse_plan_order_and_is_idempotent(versioned_bucket):
    blob = versioned_bucket.add_blob("x")
    inner = versioned_bucket.add_manifest("t", 1, [blob])
    outer = versioned_bucket.add_manifest("t", 2, [inner])
    versioned_bucket.add_manifest("t", 3, [])
    await versioned_bucket.collect("r", **NATIVE)
    order = record_restore_order(versioned_bucket)
    assert (await undo_run(versioned_bucket)).restored == 3
    assert order == [blob, inner, outer]
    repeated = await undo_run(versioned_bucket)
    assert (repeated.restored, repeated.in_place) == (0, 3)


async def test_undo_file_overwritten_keeps_newer_write_and_checkpoint_hidden(versioned_bucket):
    add_three_checkpoints(versioned_bucket)
    await versioned_bucket.collect("r", **DCP)
    versioned_bucket.add("t/step-1/__0_0.distcp", b"new")
    order = record_restore_order(versioned_bucket)
    report = await undo_run(versioned_bucket)
    assert report.not_restored == {"overwritten": 1, "incomplete": 2}
    assert order == get_dcp_keys("t/step-2")
    assert (await versioned_bucket.get("t/step-1/__0_0.distcp")).body == b"new"


async def test_undo_write_just_before_restore_stays_current_and_marker_stays_hidden(
    versioned_bucket,
):
    add_three_checkpoints(versioned_bucket)
    await versioned_bucket.collect("r", **DCP)
    before_purge(versioned_bucket, lambda: versioned_bucket.add("t/step-1/__0_0.distcp", b"new"))
    await undo_run(versioned_bucket)
    assert (await versioned_bucket.get("t/step-1/__0_0.distcp")).body == b"new"
    assert "t/step-1/.metadata" not in versioned_bucket.get_data_keys()


async def test_undo_file_lost_during_listing_keeps_checkpoint_hidden(versioned_bucket):
    add_three_checkpoints(versioned_bucket)
    versioned_bucket.add("t/step-2/stale", age=EXPIRED_AGE)
    await hide_key(versioned_bucket, "t/step-2/stale")
    versioned_bucket.time += HOUR
    await hide_key(
        versioned_bucket, "t/step-1/__1_0.distcp"
    )  # as by another run, between two pages of this one's listing
    await versioned_bucket.collect("r", **DCP)
    assert (await undo_run(versioned_bucket)).not_restored == {"incomplete": 2}
    assert versioned_bucket.get_data_keys() == {*get_dcp_keys("t/step-2"), *get_dcp_keys("t/step-3")}


async def test_undo_directory_object_without_version_restores_checkpoint(versioned_bucket):
    file_keys = add_three_checkpoints(versioned_bucket)
    versioned_bucket.add("t/step-1/", b"", age=EXPIRED_AGE)
    await versioned_bucket.collect("r", **DCP)
    await versioned_bucket.remove_versions((await versioned_bucket.list_versions(["t/step-1/"]))["t/step-1/"])
    assert (await undo_run(versioned_bucket)).not_restored == {"gone": 1}
    assert versioned_bucket.get_data_keys() == file_keys


async def test_undo_named_object_purged_keeps_manifest_hidden(versioned_bucket):
    blob = versioned_bucket.add_blob("x")
    manifest = versioned_bucket.add_manifest("t", 1, [blob])
    versioned_bucket.add_manifest("t", 2, [])
    await versioned_bucket.collect("r", **NATIVE)
    await versioned_bucket.remove_versions((await versioned_bucket.list_versions([blob]))[blob])
    assert (await undo_run(versioned_bucket)).results == {blob: "gone", manifest: "incomplete"}


async def test_undo_crashed_run_prevents_deletes_by_recovery_and_resume(versioned_bucket):
    all_keys = add_three_checkpoints(versioned_bucket)
    versioned_bucket.before("remove", "distcp", raise_crash)
    with pytest.raises(SimulatedCrash):
        await versioned_bucket.collect("r", **DCP)
    assert versioned_bucket.get_data_keys() < all_keys

    report = await undo_run(versioned_bucket)

    assert "undo it again" in report.warnings[0]
    assert (await versioned_bucket.collect("r", **DCP)).abandoned
    versioned_bucket.time = report.repeat_after
    await undo_run(versioned_bucket)
    for _ in range(2):
        async with versioned_bucket.open(layout="torch-dcp", keep_last=3) as store:
            await store.collect(resume=True)
        assert versioned_bucket.get_data_keys() == all_keys
        versioned_bucket.time += HOUR
    async with versioned_bucket.open() as store:
        await store.add_hold("t/step-1", kind="restore", wait=0)


async def test_undo_live_run_with_slow_wave_waits_and_restores_everything(versioned_bucket):
    all_keys = add_three_checkpoints(versioned_bucket)
    reports = []
    remove = versioned_bucket.remove
    between_steps = anyio.Event()

    async def remove_slowly(entries, **conditions):
        if entries[0].key.endswith(".distcp"):
            between_steps.set()
            for _ in range(3):
                await anyio.sleep(0.1)
                versioned_bucket.time += 10
        return await remove(entries, **conditions)

    async def undo_between_steps():
        await between_steps.wait()
        async with versioned_bucket.open() as store:
            reports.append(await store.undo("r"))

    versioned_bucket.remove = remove_slowly
    async with anyio.create_task_group() as group:
        group.start_soon(undo_between_steps)
        await versioned_bucket.collect("r", **DCP)
    assert (versioned_bucket.get_data_keys(), reports[0].warnings) == (all_keys, [])


async def test_undo_keys_deleted_by_other_clients_stay_hidden(versioned_bucket):
    for key in "before", "ours", "skipped":
        versioned_bucket.add(key, age=EXPIRED_AGE)
    await versioned_bucket.collect("r", **FILES, dry_run=True)
    await hide_key(versioned_bucket, "before")
    versioned_bucket.time += HOUR
    async with versioned_bucket.open() as store:
        await store.add_hold("skipped", kind="evidence")
    await versioned_bucket.collect("r", **FILES)
    await hide_key(versioned_bucket, "skipped")
    assert (await undo_run(versioned_bucket)).results == {
        "before": "not_ours",
        "ours": "restored",
        "skipped": "not_ours",
    }


async def test_undo_wave_crashed_long_after_last_journal_entry_is_restored(versioned_bucket):
    all_keys = add_three_checkpoints(versioned_bucket)
    versioned_bucket.before_first_wave(
        lambda: setattr(versioned_bucket, "time", versioned_bucket.time + HOUR)
    )
    versioned_bucket.before("remove", "distcp", raise_crash)
    with pytest.raises(SimulatedCrash):
        await versioned_bucket.collect("r", **DCP)
    versioned_bucket.time += HOUR
    assert (await undo_run(versioned_bucket)).restored == 2
    assert versioned_bucket.get_data_keys() == all_keys


async def test_undo_and_purge_concurrent_exclude_each_other(versioned_bucket):
    versioned_bucket.add("a", age=EXPIRED_AGE)
    await versioned_bucket.collect("r", **FILES)
    versioned_bucket.time += DAY

    async def purge_during_undo():
        assert (await versioned_bucket.collect(**FILES, purge_after="1h")).totals.deleted == 0

    before_purge(versioned_bucket, purge_during_undo)
    assert (await undo_run(versioned_bucket, hold_for="1h")).restored == 1

    versioned_bucket.time += DAY
    await versioned_bucket.collect("s", **FILES)
    versioned_bucket.time += DAY

    async def undo_during_purge():
        with pytest.raises(HoldPending):
            await undo_run(versioned_bucket, "s")

    before_purge(versioned_bucket, undo_during_purge)
    assert (await versioned_bucket.collect(**FILES, purge_after="1h")).purged_versions == 2


async def test_undo_other_runs_wave_may_delete_named_object_raises_hold_pending(versioned_bucket):
    blob = versioned_bucket.add_blob("x", age=DAY)
    manifest = versioned_bucket.add_manifest("t", 1, [blob])
    versioned_bucket.add_manifest("t", 2, [])
    assert (await versioned_bucket.collect("r", **NATIVE)).deleted == [manifest]
    versioned_bucket.time += EXPIRED_AGE
    versioned_bucket.before("remove", blob, raise_crash)
    with pytest.raises(SimulatedCrash):
        await versioned_bucket.collect("later", **NATIVE)

    with pytest.raises(HoldPending, match="run later"):
        await undo_run(versioned_bucket)
    versioned_bucket.time += HOUR
    assert (await undo_run(versioned_bucket)).restored == 1


async def test_undo_unknown_run_or_unversioned_bucket_is_refused():
    fake_bucket = FakeBucket()
    with pytest.raises(asyncret.InvalidInput, match="no run r"):
        await undo_run(fake_bucket)
    assert fake_bucket.keys() == []
    await fake_bucket.collect("r", **FILES)
    with pytest.raises(asyncret.RetentionRefused, match="not versioned"):
        await undo_run(fake_bucket)
