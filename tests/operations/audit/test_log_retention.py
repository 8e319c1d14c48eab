"""The expiry of run records and hold events after `keep_runs`."""

import pytest

from asyncret import RetentionRefused
from asyncret.operations.audit.run_archive import RunArchive
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio

FILES = {"layout": "files", "max_age": "7d"}


def find_control_keys(fake_bucket, name):
    return [key for key in fake_bucket.keys() if f"/{name}" in key and "/expired/" not in key]


async def test_finished_run_expires_after_90_days_and_its_id_cannot_be_reused(fake_bucket):
    fake_bucket.add("a", b"x", age=EXPIRED_AGE)
    await fake_bucket.collect("march", **FILES)
    generated_ids = [(await fake_bucket.collect(**FILES)).run_id for _ in range(2)]
    fake_bucket.time += 89 * DAY
    await fake_bucket.collect(**FILES)
    assert len(find_control_keys(fake_bucket, "march")) >= 4

    fake_bucket.time += 2 * DAY
    await fake_bucket.collect(**FILES)
    fake_bucket.add("b", b"x", age=EXPIRED_AGE)
    for run_id in "march", *generated_ids:
        assert find_control_keys(fake_bucket, run_id) == []
        with pytest.raises(RetentionRefused, match="past keep_runs"):
            await fake_bucket.collect(run_id, **FILES)
    assert fake_bucket.get_data_keys() == {"b"}


async def test_control_directory_size_is_bounded_under_daily_runs(fake_bucket):
    key_counts = []
    for _ in range(40):
        fake_bucket.add("a", b"x", age=EXPIRED_AGE)
        async with fake_bucket.open() as store:
            await store.release_hold((await store.add_hold("a", kind="evidence")).id)
        await fake_bucket.collect(config={"keep_runs": "5d"}, **FILES)
        fake_bucket.time += DAY
        key_counts.append(len(list(fake_bucket.keys())))
    assert max(key_counts[25:]) <= max(key_counts[:25])


@pytest.mark.parametrize(
    "options", [{"config": {"keep_runs": "keep"}}, {"dry_run": True}, {"prefix": "other/"}]
)
async def test_run_records_survive_unless_destructive_run_of_same_target_expires_them(fake_bucket, options):
    await fake_bucket.collect("march", **FILES)
    fake_bucket.time += 100 * DAY
    await fake_bucket.collect(**FILES, **options)
    assert len(find_control_keys(fake_bucket, "march")) == 4


async def test_unfinished_run_does_not_expire_and_can_be_resumed(fake_bucket):
    fake_bucket.add("a", b"x", age=EXPIRED_AGE)
    fake_bucket.before("remove", "a", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect(**FILES)
    fake_bucket.time += DAY
    await fake_bucket.collect(**FILES)
    fake_bucket.time += 100 * DAY
    await fake_bucket.collect(**FILES)
    async with fake_bucket.open() as store:
        runs, _ = await (await RunArchive.open(store.context)).list_runs()
    (unfinished,) = (run for run in runs if run.state == "unfinished")
    assert (await fake_bucket.collect(unfinished.run_id, **FILES)).totals.absent == 1


async def test_run_with_noncurrent_versions_expires_only_after_they_are_purged():
    fake_bucket = FakeBucket(versioned=True)
    fake_bucket.add("a", b"x", age=EXPIRED_AGE)
    assert (await fake_bucket.collect("march", **FILES)).hidden_bytes == 1
    fake_bucket.time += 100 * DAY
    await fake_bucket.collect(**FILES)
    assert await fake_bucket.read_journal("march")

    await fake_bucket.remove_versions((await fake_bucket.list_versions(["a"]))["a"])
    fake_bucket.time += 2 * DAY
    await fake_bucket.collect(**FILES)
    assert find_control_keys(fake_bucket, "march") == []


async def test_dry_run_executed_during_its_expiry_keeps_its_journal(fake_bucket):
    fake_bucket.add("a", b"x", age=EXPIRED_AGE)
    await fake_bucket.collect("march", **FILES, dry_run=True)
    fake_bucket.time += 100 * DAY
    fake_bucket.before("put", "expired/named/march", lambda: fake_bucket.collect("march", **FILES))
    await fake_bucket.collect(**FILES)
    assert (await fake_bucket.collect("march", **FILES)).already_finished


async def test_event_of_existing_hold_does_not_expire(fake_bucket):
    fake_bucket.add("a", b"x")
    async with fake_bucket.open() as store:
        await store.add_hold("a", kind="evidence")
        await store.release_hold((await store.add_hold("a", kind="evidence")).id)
    fake_bucket.time += 100 * DAY
    await fake_bucket.collect(**FILES)
    assert len(find_control_keys(fake_bucket, "hold-events")) == 1
