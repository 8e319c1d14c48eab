"""A delete races with an overwrite: the guards, their probe, and the repair of wrong markers."""

import pytest

from asyncret import Removal, RetentionRefused, StoreError
from tests.collector.helpers import DCP_OPTIONS, FILES_OPTIONS, NATIVE_OPTIONS
from tests.collector.races.helpers import (
    STEP_1_KEYS,
    add_hold,
    add_two_checkpoints,
    create_minio_like_bucket,
    delay_put,
)
from tests.support.fake_bucket import EXPIRED_AGE, HOUR, FakeBucket, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("bucket_options", "guard"),
    [({}, "etag"), ({"honours_conditions": False, "versioned": True}, "versioned")],
)
async def test_exact_guard_with_overwrite_before_delete_keeps_new_object(bucket_options, guard):
    fake_bucket = FakeBucket(**bucket_options)
    fake_bucket.add("a", b"old", age=EXPIRED_AGE)
    fake_bucket.add("b", b"old", age=EXPIRED_AGE)
    fake_bucket.before("remove", "a", lambda: fake_bucket.add("a", b"new"))
    report = await fake_bucket.collect(**FILES_OPTIONS)
    assert (report.guard, report.deleted, report.skipped) == (guard, ["b"], {"a": "changed"})
    assert (await fake_bucket.get("a")).body == b"new"
    assert (report.totals.freed_bytes, report.hidden_bytes) == ((0, 3) if bucket_options else (3, 0))


async def test_wrong_marker_of_dead_wave_is_repaired_by_later_run():
    fake_bucket = FakeBucket(honours_conditions=False, versioned=True)
    fake_bucket.add("a", b"old", age=EXPIRED_AGE)

    async def overwrite_delete_and_crash():
        entry = fake_bucket.add("a", b"new")
        await fake_bucket.remove([entry], conditional=False, deadline=fake_bucket.time)
        raise SimulatedCrash

    fake_bucket.before("remove", "a", overwrite_delete_and_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect(**FILES_OPTIONS)
    assert fake_bucket.get_data_keys() == set()
    await fake_bucket.collect(**FILES_OPTIONS)
    assert (await fake_bucket.get("a")).body == b"new"


async def test_store_without_exact_guard_is_refused_unless_recheck_is_allowed():
    fake_bucket = FakeBucket(honours_conditions=False)
    fake_bucket.add("a", b"same", age=EXPIRED_AGE)
    fake_bucket.add("b", age=EXPIRED_AGE)
    with pytest.raises(RetentionRefused, match=r"(?s)Enable versioning.*--guard recheck"):
        await fake_bucket.collect(**FILES_OPTIONS)
    assert (await fake_bucket.collect(**FILES_OPTIONS, dry_run=True)).totals.eligible == 2
    fake_bucket.before_first_wave(lambda: fake_bucket.add("a", b"same"))
    report = await fake_bucket.collect(**FILES_OPTIONS, guard="recheck")
    assert (report.guard, report.deleted, report.skipped) == ("recheck", ["b"], {"a": "changed"})


async def add_delete_markers(fake_bucket, *keys):
    await FakeBucket.remove(
        fake_bucket, await fake_bucket.scan_sorted(keys), conditional=False, deadline=fake_bucket.time
    )


@pytest.fixture
def bucket():
    return add_two_checkpoints(create_minio_like_bucket())


async def test_checkpoint_contested_by_dead_wave_is_not_deleted_until_it_lapses(bucket):
    short_age_options = {"layout": "torch-dcp", "max_age": "1min", "settle": "1m"}
    bucket.before("remove", ".metadata", raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect("dead", **short_age_options)
    bucket.add_dcp_checkpoint("run/step-1", age=0, size=11)
    bucket.add_dcp_checkpoint("run/step-3", age=0, size=11)
    bucket.time += 120

    assert set((await bucket.collect("next", **short_age_options)).errors) == {"run/step-1/.metadata"}
    assert set(STEP_1_KEYS) <= bucket.get_data_keys()
    bucket.time += HOUR
    await bucket.collect("next", **short_age_options)
    assert bucket.get_prefixes() == {"run/step-3"}


async def test_checkpoint_with_same_versions_in_dead_wave_is_deleted(bucket):
    bucket.before("remove", ".metadata", raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect("dead", **DCP_OPTIONS)
    report = await bucket.collect("next", **DCP_OPTIONS)
    assert (report.errors, bucket.get_prefixes()) == ({}, {"run/step-2"})


async def test_dead_wave_of_outdated_plan_restores_nothing():
    fake_bucket = create_minio_like_bucket()
    expired_manifest = fake_bucket.add_manifest("t", 1, [], age=EXPIRED_AGE + 60)
    blob = fake_bucket.add_blob("b")
    fake_bucket.add_manifest("t", 2, [])
    await fake_bucket.collect("outdated", **NATIVE_OPTIONS, dry_run=True)
    fake_bucket.add_manifest("t", 1, [blob], age=EXPIRED_AGE + 30)

    async def collect_and_crash():
        with pytest.raises(SimulatedCrash):
            await fake_bucket.collect("outdated", **NATIVE_OPTIONS)

    async def crash_with_wave_open(keys):
        if any("outdated~" in key for key in keys):
            raise SimulatedCrash
        await FakeBucket.discard(fake_bucket, keys)

    fake_bucket.discard = crash_with_wave_open
    fake_bucket.before("remove", expired_manifest, collect_and_crash)
    assert (await fake_bucket.collect(**NATIVE_OPTIONS)).deleted == [expired_manifest, blob]
    del fake_bucket.discard
    await fake_bucket.collect(**FILES_OPTIONS | {"max_age": "1y"})
    assert expired_manifest not in fake_bucket.get_data_keys()


async def test_paused_collector_keeps_markers_of_later_runs(bucket):
    async def save_again_and_collect(prefixes):
        del bucket.list_versions
        bucket.add_dcp_checkpoint("run/step-1", age=0, size=11)
        bucket.add_dcp_checkpoint("run/step-3", age=0, size=11)
        bucket.time += EXPIRED_AGE
        await bucket.collect(**DCP_OPTIONS)
        return await bucket.list_versions(prefixes)

    bucket.list_versions = save_again_and_collect
    assert (await bucket.collect(**DCP_OPTIONS)).deleted == ["run/step-1/.metadata"]
    assert bucket.get_prefixes() == {"run/step-3"}


@pytest.mark.parametrize(
    ("lost_keys", "hidden_keys"),
    [([], STEP_1_KEYS[:1]), (STEP_1_KEYS[2:], STEP_1_KEYS[:2])],
    ids=["one", "all"],
)
async def test_hold_on_checkpoint_hidden_by_dead_wave_is_refused_until_repair(bucket, lost_keys, hidden_keys):
    async def save_again_delete_and_crash():
        bucket.add_dcp_checkpoint("run/step-1", age=0, size=11)
        await add_delete_markers(bucket, *hidden_keys)
        raise SimulatedCrash

    bucket.before_first_wave(lambda: bucket.discard(lost_keys))
    bucket.before("remove", ".distcp", save_again_delete_and_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect(**DCP_OPTIONS)
    bucket.time += HOUR
    with pytest.raises(RetentionRefused, match="begun to delete"):
        await add_hold(bucket, "run/step-1")
    await bucket.collect(**DCP_OPTIONS)
    await add_hold(bucket, "run/step-1")
    assert set(STEP_1_KEYS) <= bucket.get_data_keys()


@pytest.mark.parametrize(("honours_conditions", "guard"), [(False, "versioned"), (True, "etag")])
async def test_probe_with_delayed_write_selects_correct_guard(monkeypatch, honours_conditions, guard):
    fake_bucket = FakeBucket(honours_conditions=honours_conditions, versioned=True)
    delayed_puts = [delay_put(fake_bucket, monkeypatch, "probes/")]

    async def remove_and_land(entries, **conditions):
        result = await FakeBucket.remove(fake_bucket, entries, **conditions)
        if delayed_puts and Removal.DELETED in result.outcomes.values():
            delayed_puts.pop()()
        return result

    fake_bucket.remove = remove_and_land
    assert (await fake_bucket.collect(**FILES_OPTIONS)).guard == guard


async def test_probe_past_its_deadline_raises_store_error(fake_bucket):
    async def pause_and_remove(entries, **conditions):
        fake_bucket.time += 300
        return await FakeBucket.remove(fake_bucket, entries, **conditions)

    fake_bucket.remove = pause_and_remove
    with pytest.raises(StoreError, match="took too long"):
        await fake_bucket.collect(**FILES_OPTIONS, guard="recheck")


async def test_overwrite_under_failed_delete_is_skipped_as_changed():
    fake_bucket = create_minio_like_bucket()
    fake_bucket.add("a", b"old", age=EXPIRED_AGE)

    async def remove_but_fail(entries, **conditions):
        result = await FakeBucket.remove(fake_bucket, entries, **conditions)
        if "a" in result.outcomes:
            result.record_failure("a", StoreError("timed out"))
        return result

    fake_bucket.remove = remove_but_fail
    fake_bucket.before("remove", "a", lambda: fake_bucket.add("a", b"new"))
    assert (await fake_bucket.collect(**FILES_OPTIONS)).skipped == {"a": "changed"}


def run_after_delete(fake_bucket, key, action):
    """Run `action` once, between the delete of this key and the check of its markers."""

    async def remove(entries, **conditions):
        result = await FakeBucket.remove(fake_bucket, entries, **conditions)
        if key in result.outcomes:
            del fake_bucket.remove
            await action()
        return result

    fake_bucket.remove = remove


async def write_again_and_hide(fake_bucket, key):
    """As a trainer would, and then a delayed delete of another attempt."""
    oldest_version = (await fake_bucket.list_versions([key]))[key][-1]
    fake_bucket.add(key, (await fake_bucket.get_version(oldest_version)).body + b" ")
    await add_delete_markers(fake_bucket, key)


async def test_deleted_marker_file_with_hidden_rewrite_is_journaled_and_keeps_shards(bucket):
    run_after_delete(bucket, STEP_1_KEYS[2], lambda: write_again_and_hide(bucket, STEP_1_KEYS[2]))
    report = await bucket.collect(**DCP_OPTIONS)
    assert (report.deleted, report.skipped) == (STEP_1_KEYS[2:], dict.fromkeys(STEP_1_KEYS[:2], "changed"))
    assert set(STEP_1_KEYS) <= bucket.get_data_keys()


async def test_deleted_manifest_that_is_rewritten_keeps_rest_of_its_chain():
    fake_bucket = create_minio_like_bucket()
    inner = fake_bucket.add_manifest("t", 1, [])
    outer = fake_bucket.add_manifest("t", 2, [inner])
    fake_bucket.add_manifest("t", 3, [])
    run_after_delete(fake_bucket, outer, lambda: write_again_and_hide(fake_bucket, outer))
    report = await fake_bucket.collect(**NATIVE_OPTIONS)
    assert (report.deleted, report.skipped) == ([outer], {inner: "referenced"})


async def test_overwrite_repaired_by_another_run_is_journaled_as_changed(bucket):
    bucket.before("remove", STEP_1_KEYS[2], lambda: bucket.add(STEP_1_KEYS[2], b"new"))
    run_after_delete(bucket, STEP_1_KEYS[2], lambda: bucket.collect(**DCP_OPTIONS | {"max_age": "1y"}))
    assert (await bucket.collect(**DCP_OPTIONS)).skipped == dict.fromkeys(STEP_1_KEYS, "changed")
    assert set(STEP_1_KEYS) <= bucket.get_data_keys()


async def test_version_purged_before_paused_run_checks_delete_is_absent():
    fake_bucket = create_minio_like_bucket()
    fake_bucket.add("a", b"old", age=EXPIRED_AGE)

    async def repair_and_purge():
        fake_bucket.time += HOUR
        await fake_bucket.collect(**FILES_OPTIONS, purge_after="1min")

    fake_bucket.before("remove", "a", lambda: fake_bucket.add("a", b"new"))
    run_after_delete(fake_bucket, "a", repair_and_purge)
    totals = (await fake_bucket.collect(**FILES_OPTIONS)).totals
    assert (totals.absent, totals.deleted, (await fake_bucket.get("a")).body) == (1, 0, b"new")
