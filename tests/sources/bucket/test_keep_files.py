"""`.asyncret-keep` files, in plans, waves, shards, purges and trims."""

import math

import pytest

import asyncret
from asyncret.collector.planner import Planner
from asyncret.operations.collector_factory import create_planner
from asyncret.sources.bucket.keep_files import parse_expiry
from asyncret.sources.shard.key_range import Shard
from asyncret.sources.shard.scope import ShardScope
from asyncret_backends.errors import AccessDenied
from tests.sources.protection.helpers import POLICY, add_training_run, get_steps
from tests.support import cli
from tests.support.fake_bucket import DAY, EXPIRED_AGE, HOUR, START_TIME, FakeBucket, get_dcp_keys

pytestmark = pytest.mark.anyio
ALL_STEPS = {1, 2, 3, 4}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"2027-01-15", START_TIME + 12 * HOUR),
        (b"\xef\xbb\xbf 2027-01-15\r\n", START_TIME + 12 * HOUR),
        (b"2027-01-15T12:00:00Z", START_TIME),
        (b"2027-01-15 14:00+02:00", START_TIME),
        (b"2027-01-15 12:00", START_TIME),
    ],
)
def test_expiry_iso_date_is_parsed(body, expected):
    assert parse_expiry(body) == expected


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"01/02/2020",
        b"20200102",
        b"2020",
        b"2020-13-45",
        b"2020-01-02 paper",
        b"2020-01-02\n2030-01-02",
        b"\xff",
    ],
)
def test_expiry_other_text_is_unlimited(body):
    assert parse_expiry(body) == math.inf


@pytest.mark.parametrize(
    ("directory", "body", "expected_steps"),
    [
        ("team/x/run-a/step-2/", b"", {2, 4}),
        ("team/x/run-a/step-2/notes/", b"for the paper", {2, 4}),
        ("team/x/run-a/step-2/", b"9999-12-31", {2, 4}),
        ("team/x/run-a/step-2/", b"2027-01-15", {2, 4}),
        ("team/x/run-a/step-2/", b"2027-01-14", {4}),
        ("team/x/run-a/", b"", ALL_STEPS),
        ("team/x/", b"x" * 1000, ALL_STEPS),
        ("team/", b"x" * 1000, ALL_STEPS),
        ("", b"", ALL_STEPS),
        ("", b"2020-01-01", {4}),
        ("team/x/run/", b"", {4}),
    ],
)
@pytest.mark.parametrize("is_after_plan", [False, True])
async def test_keep_file_protects_its_directory(fake_bucket, directory, body, expected_steps, is_after_plan):
    add_training_run(fake_bucket, "team/x/run-a")
    key = f"{directory}.asyncret-keep"
    if is_after_plan:
        fake_bucket.before_first_wave(lambda: fake_bucket.add(key, body))
    else:
        fake_bucket.add(key, body)
    report = await fake_bucket.collect(prefix="team/x/", **POLICY)
    assert get_steps(fake_bucket, "team/x/run-a") == expected_steps
    assert key in fake_bucket.get_data_keys()
    assert set(report.skipped.values()) <= {"evidence_hold"}
    assert bool(report.skipped) == (is_after_plan and expected_steps != {4})


@pytest.mark.parametrize("directory", ["a/", "a/run-a/", "a/run-a/step-1/"])
@pytest.mark.parametrize("rank_count", [2, 300])
async def test_wave_of_several_tasks_honours_new_keep_file(fake_bucket, directory, rank_count):
    for task in "a/run-a", "b/run-b":
        for step in ALL_STEPS:
            fake_bucket.add_dcp_checkpoint(f"{task}/step-{step}", ranks=rank_count)
    fake_bucket.before_first_wave(lambda: fake_bucket.add(f"{directory}.asyncret-keep", b""))
    await fake_bucket.collect(**POLICY)
    assert 1 in get_steps(fake_bucket, "a/run-a")
    assert get_steps(fake_bucket, "b/run-b") == {4}


@pytest.mark.parametrize(
    ("directory", "deleted_count"), [("logs/a/", 1), ("logs/a/x/", 2), ("logs/", 0), ("", 0)]
)
async def test_wave_of_plain_objects_honours_new_keep_file(fake_bucket, directory, deleted_count):
    for key in "logs/a/x/1", "logs/a/2", "logs/b/3":
        fake_bucket.add(key, b"x", age=EXPIRED_AGE)
    fake_bucket.before_first_wave(lambda: fake_bucket.add(f"{directory}.asyncret-keep", b""))
    report = await fake_bucket.collect(layout="files", max_age="7d")
    assert report.totals.deleted == deleted_count


async def test_extended_date_is_honoured_by_wave(fake_bucket):
    add_training_run(fake_bucket)
    fake_bucket.add("run-a/step-1/.asyncret-keep", b"2027-01-01")
    fake_bucket.before_first_wave(lambda: fake_bucket.add("run-a/step-1/.asyncret-keep", b"2028-01-01"))
    await fake_bucket.collect(**POLICY)
    assert get_steps(fake_bucket) == {1, 4}


async def test_keep_file_does_not_reopen_idle_task(fake_bucket):
    add_training_run(fake_bucket)
    fake_bucket.add("run-a/step-2/.asyncret-keep", b"")
    await fake_bucket.collect(**POLICY, idle_after="14d")
    assert get_steps(fake_bucket) == {2}


async def test_checkpoint_with_keep_file_can_be_restored_and_is_idle(fake_bucket):
    add_training_run(fake_bucket)
    fake_bucket.add("run-a/step-4/.asyncret-keep", b"")
    async with fake_bucket.open("run-a/", layout="torch-dcp") as store, store.hold("step-4"):
        assert (await store.latest()).rstrip("/").endswith("step-4")
    fake_bucket.time += 10 * DAY
    fake_bucket.add("run-a/step-4/.asyncret-keep", b"")
    async with fake_bucket.open() as store:
        totals = (await store.usage()).totals
    assert totals.idle_bytes == totals.bytes > 0


async def test_explain_names_keep_file_until_its_date(fake_bucket):
    add_training_run(fake_bucket)
    fake_bucket.add("run-a/.asyncret-keep", b"2027-01-20")
    async with fake_bucket.open(**POLICY) as store:
        explanation = await store.explain("run-a/step-1")
        assert explanation.reason == "evidence_hold"
        assert explanation.detail.startswith("the keep file run-a/.asyncret-keep, until 2027-01-21")
        with pytest.raises(asyncret.RetentionRefused, match="asyncret-keep"):
            await store.delete("run-a/step-1")
        later = await store.plan(at="6d", details=True)
    assert later.decisions["run-a/step-1/.metadata"] == "eligible"
    assert later.decisions["run-a/.asyncret-keep"] == "unknown_class"


async def test_keep_file_of_manifests_keeps_payloads_in_every_scope(fake_bucket):
    blobs = [fake_bucket.add_blob(name) for name in "ab"]
    for sequence, blob in enumerate(blobs):
        fake_bucket.add_manifest("t", sequence, [blob])
    fake_bucket.add("swarm/manifests/t/.asyncret-keep", b"")
    async with fake_bucket.open(layout="native", max_age="7d") as store:
        assert (await store.explain(blobs[0])).reason == "referenced"
        planner = await create_planner(store.context)
        for shard in Shard(has_manifests=True), Shard(after="swarm/n"):
            source = planner.source.with_scope(ShardScope(shard, requires_full_scan=False))
            decisions = (await Planner(source, planner.policies).plan(details=True)).decisions
            assert decisions
            assert "eligible" not in decisions.values()


async def test_shard_sees_keep_file_in_another_shard(fake_bucket):
    for name in "abc":
        fake_bucket.add(f"logs/{name}", b"x", age=EXPIRED_AGE)
    fake_bucket.add("logs/.asyncret-keep", b"")
    async with fake_bucket.open(layout="files", max_age="7d") as store:
        planner = await create_planner(store.context)
        source = planner.source.with_scope(ShardScope(Shard(after="logs/a"), requires_full_scan=False))
        report = await Planner(source, planner.policies).plan(details=True)
    assert report.decisions == {"logs/b": "evidence_hold", "logs/c": "evidence_hold"}


@pytest.mark.parametrize("is_after_plan", [False, True])
async def test_purge_keeps_old_versions_below_keep_file(is_after_plan):
    bucket = FakeBucket(versioned=True)
    add_training_run(bucket)
    await bucket.collect(**POLICY)
    bucket.time += 10 * DAY
    if is_after_plan:
        bucket.before_first_wave(lambda: bucket.add("run-a/step-1/.asyncret-keep", b""))
    else:
        bucket.add("run-a/step-1/.asyncret-keep", b"")
    await bucket.collect(**POLICY, purge_after="7d")
    versions = await bucket.list_versions(["run-a/"])
    assert set(get_dcp_keys("run-a/step-1")) <= versions.keys()
    assert versions.keys().isdisjoint(get_dcp_keys("run-a/step-2"))


@pytest.mark.parametrize("is_after_plan", [False, True])
async def test_purge_with_keep_file_in_another_subdirectory_keeps_whole_checkpoint(is_after_plan):
    bucket = FakeBucket(versioned=True)
    for step in 1, 2, 3:
        bucket.add_dcp_checkpoint(f"run/step-{step}/model", age=EXPIRED_AGE - step)
    await bucket.collect(layout="torch-dcp", keep_last=1)
    bucket.time += 10 * DAY

    def add_keep_file():
        bucket.add("run/step-1/notes/.asyncret-keep", b"")

    bucket.before_first_wave(add_keep_file) if is_after_plan else add_keep_file()
    await bucket.collect(layout="torch-dcp", keep_last=1, purge_after="7d")
    versions = await bucket.list_versions(["run/"])
    assert set(get_dcp_keys("run/step-1/model")) <= versions.keys()
    assert versions.keys().isdisjoint(get_dcp_keys("run/step-2/model"))


async def test_trim_deletes_nothing_below_keep_file(fake_bucket):
    fake_bucket.add(".asyncret-keep", b"")
    async with fake_bucket.open() as store:
        history = store.history(keep=1)
        for index in range(3):
            await history.commit("session", {"file": bytes([index])})
    assert fake_bucket.removed == []


async def test_unreadable_keep_file_keeps(fake_bucket, monkeypatch):
    add_training_run(fake_bucket, "team/run-a")
    fake_bucket.add(".asyncret-keep", b"2020-01-01")
    get_object = fake_bucket.get

    async def deny_keep_files(key, **options):
        if key.endswith(".asyncret-keep"):
            raise AccessDenied(key)
        return await get_object(key, **options)

    monkeypatch.setattr(fake_bucket, "get", deny_keep_files)
    await fake_bucket.collect(prefix="team/", **POLICY)
    assert get_steps(fake_bucket, "team/run-a") == ALL_STEPS


def test_local_keep_file_above_target_keeps_even_as_link(tmp_path):
    cli.write_files(tmp_path / "target", ["logs/a"], EXPIRED_AGE)
    (tmp_path / "note").write_text("keep")
    (tmp_path / ".asyncret-keep").symlink_to("note")
    result = cli.run_json("explain", tmp_path / "target", "logs/a", "--layout", "files", "--max-age", "7d")
    assert result["detail"] == f"the keep file {tmp_path}/.asyncret-keep"
