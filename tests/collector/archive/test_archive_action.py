"""`archive_to` in a run: what is copied, in which order, and what keeps the source."""

import anyio
import pytest

from asyncret import JournalError
from asyncret.collector import run_journal
from asyncret.sources.bucket.wave import WAVE_TIMEOUT_SECONDS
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
from tests.support.fake_bucket import EXPIRED_AGE, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio

SHARD, _, MARKER = FIRST_KEYS


@pytest.fixture
def bucket():
    return create_bucket()


def assert_first_checkpoint_is_kept(bucket):
    assert bucket.read_objects(TARGET).keys() >= set(FIRST_KEYS)
    assert "t/step-2/.metadata" not in bucket.read_objects(TARGET)


@pytest.mark.parametrize("options", [{}, {"versioned": True, "honours_conditions": False}])
async def test_run_copies_exactly_what_it_deletes_and_reports_it(options):
    bucket = create_bucket(**options)

    report = await bucket.collect("r", TARGET, **DCP)

    assert bucket.read_objects("cold/") == {key: key.encode() for key in EXPIRED_KEYS}
    assert bucket.read_objects(TARGET).keys().isdisjoint(EXPIRED_KEYS)
    assert bucket.copied.index(f"cold/{MARKER}") > max(
        bucket.copied.index(f"cold/{key}") for key in FIRST_KEYS[:2]
    )
    totals = report.summary()["totals"]
    assert (totals["deleted"], totals["archived"], totals["archived_bytes"]) == (
        6,
        6,
        len("".join(EXPIRED_KEYS)),
    )
    assert (await bucket.collect("r", TARGET, **DCP)).totals == report.totals
    assert (await bucket.collect(None, TARGET, **DCP)).totals.eligible == 0


async def test_plan_and_dry_run_write_nothing_to_the_archive(bucket):
    await bucket.plan(TARGET, **DCP)
    await bucket.collect("r", TARGET, **DCP, dry_run=True)
    assert not [key for key in bucket.keys() if key.startswith("cold/")]


async def test_journal_names_the_action_and_is_refused_by_a_reader_of_format_1(bucket, monkeypatch):
    bucket.before("remove", SHARD, raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect("r", TARGET, **DCP, archive_storage_class="glacier_ir")

    [planned] = await bucket.read_journal("r")
    assert planned["format"] == 2
    assert planned["units"][0][7:] == ["archive", ["memory://cold/", "", "GLACIER_IR"]]
    monkeypatch.setattr(run_journal, "SUPPORTED_FORMATS", (1,))
    with pytest.raises(JournalError, match="journal format 2"):
        await bucket.collect("r", TARGET, **DCP, archive_storage_class="glacier_ir")


@pytest.mark.parametrize("hook", [("copy", SHARD), ("copy", MARKER), ("remove", MARKER), ("remove", SHARD)])
async def test_resume_after_crash_copies_each_object_once(bucket, hook):
    bucket.before(*hook, raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect("r", TARGET, **DCP)
    archived_keys = bucket.read_objects("cold/").keys()
    assert MARKER not in archived_keys or archived_keys >= set(FIRST_KEYS)

    report = await bucket.collect("r", TARGET, **DCP)

    assert not report.needs_resume
    assert sorted(bucket.copied) == sorted(f"cold/{key}" for key in EXPIRED_KEYS)
    assert bucket.read_objects(TARGET).keys().isdisjoint(EXPIRED_KEYS)


@pytest.mark.parametrize("key", [SHARD, MARKER])
async def test_different_content_in_archive_keeps_both_until_it_is_moved(bucket, key):
    bucket.add(f"cold/{key}", key.upper().encode())

    report = await bucket.collect("r", TARGET, **DCP)

    assert_first_checkpoint_is_kept(bucket)
    assert bucket.read_objects("cold/t/step-1/") == {key.removeprefix("t/step-1/"): key.upper().encode()}
    assert list(report.errors) == [key]
    assert f"memory://cold/{key} exists and differs" in report.errors[key]
    await bucket.discard([f"cold/{key}"])
    assert (await bucket.collect("r", TARGET, **DCP)).totals.archived == 6


async def test_different_content_written_during_the_copy_is_not_overwritten(bucket):
    bucket.before("copy", SHARD, lambda: bucket.add(f"cold/{SHARD}", b"other") and None)
    await bucket.collect("r", TARGET, **DCP)
    assert_first_checkpoint_is_kept(bucket)
    assert bucket.read_objects("cold/")[SHARD] == b"other"


async def test_failed_copy_of_one_file_keeps_its_checkpoint_and_withholds_its_marker(bucket):
    def deny():
        raise AccessDenied("denied")

    bucket.before("copy", SHARD, deny)
    report = await bucket.collect("r", TARGET, **DCP)
    assert_first_checkpoint_is_kept(bucket)
    assert MARKER not in bucket.read_objects("cold/")
    assert (report.errors, report.needs_resume) == ({SHARD: "denied"}, True)


@pytest.mark.parametrize("is_deleted", [False, True])
async def test_source_changed_before_its_copy_is_skipped_without_a_marker(bucket, is_deleted):
    async def change_source():
        await bucket.discard([TARGET + SHARD])
        if not is_deleted:
            bucket.add(TARGET + SHARD, b"newer", age=EXPIRED_AGE)

    bucket.before("copy", SHARD, change_source)
    report = await bucket.collect("r", TARGET, **DCP)
    assert report.skipped[MARKER] == "changed"
    assert MARKER in bucket.read_objects(TARGET).keys() - bucket.read_objects("cold/").keys()


async def test_copy_deleted_before_the_wave_is_made_again(bucket):
    bucket.before_first_wave(lambda: bucket.discard([f"cold/{SHARD}"]))
    report = await bucket.collect("r", TARGET, **DCP)
    assert bucket.copied.count(f"cold/{SHARD}") == 2
    assert (report.totals.archived, bucket.read_objects("cold/")[SHARD]) == (6, SHARD.encode())


async def test_copy_overwritten_before_the_wave_keeps_the_source(bucket):
    bucket.before_first_wave(lambda: bucket.add(f"cold/{SHARD}", b"other") and None)
    await bucket.collect("r", TARGET, **DCP)
    assert_first_checkpoint_is_kept(bucket)


async def test_hold_during_a_copy_is_granted_at_once_and_keeps_the_checkpoint(bucket):
    async def add_hold():
        async with bucket.open(TARGET) as store:
            await store.add_hold("t/step-1", kind="restore", wait=0)

    bucket.before("copy", MARKER, add_hold)
    report = await bucket.collect("r", TARGET, **DCP)
    assert report.skipped == dict.fromkeys(FIRST_KEYS, "active_restore")


async def test_copy_longer_than_a_wave_does_not_exhaust_its_deadline(bucket):
    def advance_clock():
        bucket.time += 2 * WAVE_TIMEOUT_SECONDS

    bucket.before("copy", SHARD, advance_clock)
    report = await bucket.collect("r", TARGET, **DCP)
    assert (report.totals.archived, len(bucket.removed)) == (6, 6)


async def test_stop_cancels_a_copy_in_progress(bucket):
    stop = anyio.Event()

    async def stop_and_block():
        stop.set()
        await anyio.sleep_forever()

    bucket.before("copy", SHARD, stop_and_block)
    async with bucket.open(TARGET, **DCP) as store:
        report = await store.collect(stop=stop)
    assert (report.interrupted, bucket.removed) == (True, [])


async def test_manifest_is_copied_after_everything_that_it_names():
    bucket = create_native_bucket()

    report = await bucket.collect("r", **NATIVE)

    assert (report.totals.archived, report.pending) == (4, 0)
    order = [key.rpartition("/")[2] for key in bucket.copied]
    assert sorted(order) == ["1.json", "2.json", "a", "b", "shared"]
    assert max(order.index("a"), order.index("shared")) < order.index("1.json") < order.index("2.json")
    assert order.index("b") < order.index("2.json")


async def test_manifest_with_conflicting_payload_keeps_its_checkpoint():
    bucket = create_native_bucket()
    bucket.add("cold/swarm/native_resume/b", b"other")
    report = await bucket.collect("r", **NATIVE)
    assert (bucket.removed, report.needs_resume) == ([], True)
    assert "swarm/manifests/t/2.json" not in bucket.read_objects("cold/")
