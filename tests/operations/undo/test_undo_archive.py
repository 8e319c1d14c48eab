"""`undo` from an archive, and of single checkpoints."""

import pytest

from asyncret import InvalidInput, RetentionRefused
from asyncret_backends.errors import AccessDenied
from tests.collector.archive.helpers import (
    DCP,
    EXPIRED_KEYS,
    FIRST_KEYS,
    NATIVE,
    TARGET,
    create_bucket,
    create_native_bucket,
)
from tests.support.fake_bucket import DAY, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio

SHARD, OTHER_SHARD, MARKER = FIRST_KEYS
NO_ARCHIVE = {**DCP, "archive_to": None}


async def collect_new_bucket(options=DCP, **bucket_options):
    bucket = create_bucket(**bucket_options)
    await bucket.collect("r", TARGET, **options)
    bucket.copied.clear()
    bucket.time += DAY
    return bucket


def get_first_results(report):
    return [report.results[key] for key in FIRST_KEYS]


async def test_undo_on_unversioned_bucket_copies_back_marker_last_and_holds():
    bucket = await collect_new_bucket()

    report = await bucket.undo()

    assert bucket.read_objects(TARGET) == create_bucket().read_objects(TARGET)
    assert (report.restored, report.restored_bytes) == (6, len("".join(EXPIRED_KEYS)))
    assert [key for key in bucket.copied if "step-1" in key][-1] == TARGET + MARKER
    bucket.time += DAY
    assert (await bucket.collect(None, TARGET, **DCP)).totals.eligible == 0
    repeated = await bucket.undo()
    assert (repeated.restored, repeated.in_place, repeated.hold_id) == (0, 6, report.hold_id)


async def test_restored_checkpoint_after_its_hold_is_deleted_without_another_copy():
    bucket = await collect_new_bucket()
    await bucket.undo(key="t/step-1")
    bucket.time += 8 * DAY
    bucket.add_dcp_checkpoint(f"{TARGET}t/step-4", age=DAY, size=30)
    bucket.copied.clear()
    assert set(FIRST_KEYS) <= set((await bucket.collect(None, TARGET, **DCP)).deleted)
    assert not [key for key in bucket.copied if "step-1" in key]


@pytest.mark.parametrize("is_purged", [False, True])
async def test_undo_on_versioned_bucket_copies_only_what_was_purged(is_purged):
    bucket = await collect_new_bucket(versioned=True)
    if is_purged:
        await bucket.discard([TARGET + SHARD])
    assert (await bucket.undo()).restored == 6
    assert sorted(bucket.copied) == sorted(TARGET + key for key in FIRST_KEYS if is_purged)


@pytest.mark.parametrize("is_during_undo", [False, True])
async def test_undo_with_newer_object_keeps_it_and_restores_no_marker(is_during_undo):
    bucket = await collect_new_bucket()

    def overwrite():
        bucket.add(TARGET + SHARD, b"newer")

    bucket.before("copy", SHARD, overwrite) if is_during_undo else overwrite()
    report = await bucket.undo()
    assert (report.results[SHARD], report.results[MARKER]) == ("overwritten", "incomplete")
    assert bucket.read_objects(TARGET)[SHARD] == b"newer"
    assert MARKER not in bucket.read_objects(TARGET)


@pytest.mark.parametrize("replacement", [None, SHARD.upper().encode()])
async def test_undo_with_missing_or_replaced_copy_restores_none_of_its_checkpoint(replacement):
    bucket = await collect_new_bucket()
    await bucket.discard([f"cold/{SHARD}"])
    if replacement:
        bucket.add(f"cold/{SHARD}", replacement)
    report = await bucket.undo()
    assert (get_first_results(report), report.restored) == (["gone", "incomplete", "incomplete"], 3)


async def test_undo_with_failed_copy_reports_it_and_can_be_repeated():
    def deny():
        raise AccessDenied("denied")

    bucket = await collect_new_bucket()
    bucket.before("copy", SHARD, deny)
    report = await bucket.undo()
    assert (report.errors, report.results[MARKER]) == ({SHARD: "denied"}, "incomplete")
    await bucket.undo()
    assert bucket.read_objects(TARGET) == create_bucket().read_objects(TARGET)


async def test_undo_while_a_delete_can_land_defers_the_checkpoint():
    bucket = create_bucket()
    bucket.before("remove", SHARD, raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect("r", TARGET, **DCP)

    assert get_first_results(await bucket.undo()) == ["in_place", "in_place", "deferred"]
    bucket.time += DAY
    assert get_first_results(await bucket.undo()) == ["in_place", "in_place", "restored"]


async def test_undo_of_dry_run_restores_nothing_that_another_run_archived():
    bucket = create_bucket()
    await bucket.collect("r", TARGET, **DCP, dry_run=True)
    await bucket.collect("other", TARGET, **DCP)
    assert (await bucket.undo()).not_restored == {"not_ours": 6}


async def test_undo_without_versions_or_archive_is_refused():
    bucket = await collect_new_bucket(NO_ARCHIVE)
    with pytest.raises(RetentionRefused, match="not versioned"):
        await bucket.undo()


@pytest.mark.parametrize("key", ["t/step-1", "t/step-1/", SHARD, f"memory://{TARGET}t/step-1"])
@pytest.mark.parametrize("versioned", [False, True])
async def test_undo_key_restores_and_holds_only_its_checkpoint(key, versioned):
    bucket = await collect_new_bucket(NO_ARCHIVE if versioned else DCP, versioned=versioned)
    report = await bucket.undo(key=key)
    assert report.results == dict.fromkeys(FIRST_KEYS, "restored")
    assert bucket.read_objects(TARGET).keys() & EXPIRED_KEYS == set(FIRST_KEYS)
    async with bucket.open(TARGET) as store:
        assert [list(hold.keys) for hold in await store.holds()] == [["t/step-1"]]


async def test_undo_of_second_key_keeps_the_first_hold():
    bucket = await collect_new_bucket(NO_ARCHIVE, versioned=True)
    await bucket.undo(key="t/step-1")
    await bucket.undo(key="t/step-2")
    assert (await bucket.plan(TARGET, **DCP)).totals.eligible == 0


@pytest.mark.parametrize("key", ["t/step-3", "t/step", "t/step-10", []])
async def test_undo_key_outside_the_plan_is_invalid(key):
    bucket = await collect_new_bucket()
    with pytest.raises(InvalidInput, match=r"did not plan|is empty"):
        await bucket.undo(key=key)
    assert bucket.copied == []


async def test_undo_key_of_unfinished_run_lets_it_resume():
    bucket = create_bucket()
    bucket.add("cold/t/step-2/.metadata", b"other")
    await bucket.collect("r", TARGET, **DCP)
    await bucket.undo(key="t/step-1")
    await bucket.discard(["cold/t/step-2/.metadata"])
    await bucket.collect("r", TARGET, **DCP)
    assert bucket.read_objects(TARGET).keys() & EXPIRED_KEYS == set(FIRST_KEYS)


@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize(("sequence", "names"), [(1, {"1.json", "a"}), (2, {"1.json", "2.json", "a", "b"})])
async def test_undo_key_of_manifest_restores_what_it_names(versioned, sequence, names):
    bucket = create_native_bucket()
    bucket.versioned = versioned
    await bucket.collect("r", **NATIVE)
    report = await bucket.undo(prefix="", key=f"swarm/manifests/t/{sequence}.json")
    assert {key.rpartition("/")[2]: result for key, result in report.results.items()} == dict.fromkeys(
        names, "restored"
    )


async def test_undo_of_manifest_without_its_payload_leaves_it_in_the_archive():
    bucket = create_native_bucket()
    await bucket.collect("r", **NATIVE)
    await bucket.discard(["cold/swarm/native_resume/b"])
    report = await bucket.undo(prefix="")
    assert report.results["swarm/manifests/t/2.json"] == "incomplete"
    assert report.results["swarm/manifests/t/1.json"] == "restored"


async def test_latest_after_undo_is_not_the_restored_checkpoint_until_it_is_saved_again():
    async def find_latest():
        async with bucket.open(f"{TARGET}t/") as store:
            return await store.latest()

    bucket = await collect_new_bucket()
    await bucket.undo(key="t/step-1")
    assert await find_latest() == f"memory://{TARGET}t/step-3"

    bucket.time += DAY
    for key in FIRST_KEYS:
        bucket.add(TARGET + key, key.upper().encode())
    assert await find_latest() == f"memory://{TARGET}t/step-1"


async def test_journal_outlives_keep_runs_until_its_copies_are_deleted():
    bucket = await collect_new_bucket()
    bucket.time += 100 * DAY
    await bucket.collect(None, TARGET, **DCP)
    assert await bucket.read_journal("r")

    await bucket.discard([f"cold/{key}" for key in EXPIRED_KEYS])
    bucket.time += 2 * DAY
    await bucket.collect(None, TARGET, **DCP)
    assert not await bucket.read_journal("r")


async def test_record_of_restored_times_is_removed_once_no_copy_can_return():
    async def count_records_after_run(**options):
        bucket.time += 100 * DAY
        await bucket.collect(None, TARGET, **NO_ARCHIVE | options)
        return sum(".asyncret/restored/" in key for key in bucket.keys())

    bucket = await collect_new_bucket()
    await bucket.undo(key="t/step-1")
    assert [await count_records_after_run(keep_last=9) for _ in range(3)] == [1, 1, 1]

    await bucket.discard([f"cold/{key}" for key in EXPIRED_KEYS])
    bucket.add_dcp_checkpoint(f"{TARGET}t/step-4", age=0, size=30)
    assert [await count_records_after_run() for _ in range(2)] == [1, 0]
