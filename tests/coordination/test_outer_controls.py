"""Holds and runs when a control directory appears below another, as when a directory is synced."""

import shutil

import pytest

import asyncret
from asyncret import HoldPending, RetentionRefused
from asyncret_backends.errors import AccessDenied
from tests.coordination.helpers import DCP_POLICY, RestrictedBucket, add_checkpoints
from tests.support import cli
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, get_dcp_keys
from tests.support.sharded_runs import collect_in_shards

pytestmark = pytest.mark.anyio
HELD = "team/run/step-1"
NEWEST = "team/run/step-20"
IDENTITY_BODIES = {
    "with-location": b'{"format": 1, "locations": [{"url": "s3://laptop/"}]}',
    "without-location": b'{"format": 1}',
}


@pytest.fixture(params=IDENTITY_BODIES)
def identity_body(request):
    return IDENTITY_BODIES[request.param]


def sync_control(fake_bucket, identity_body=IDENTITY_BODIES["with-location"], root="team/"):
    fake_bucket.add(f"{root}.asyncret/control.json", identity_body)


async def add_hold(fake_bucket, key=HELD, kind="evidence", **options):
    async with fake_bucket.open() as store:
        return await store.add_hold(key, kind=kind, **options)


@pytest.mark.parametrize("kind", ["restore", "evidence"])
async def test_outer_hold_after_sync_keeps_checkpoint(bucket, identity_body, kind):
    await add_hold(bucket, kind=kind)
    sync_control(bucket, identity_body)
    sync_control(bucket, identity_body, "team/run/")
    async with bucket.open("team/run/", **DCP_POLICY) as store:
        assert [hold.keys for hold in await store.holds()] == [("step-1",)]
        assert (await store.plan()).totals.eligible == 3
        assert (await store.explain("step-1")).reason in ("evidence_hold", "active_restore")
        with pytest.raises(RetentionRefused):
            await store.delete("step-1")
        await store.collect()
    assert bucket.get_prefixes() == {HELD, NEWEST}


async def test_outer_hold_on_parent_directory_keeps_everything(bucket, identity_body):
    await add_hold(bucket, "team")
    sync_control(bucket, identity_body, "team/run/")
    assert (await bucket.collect(prefix="team/run/", **DCP_POLICY)).deleted == []


async def test_outer_hold_on_sibling_prefix_keeps_nothing(bucket):
    bucket.add("team-2/run/step-1/a")
    await add_hold(bucket, "team-2/run/step-1")
    sync_control(bucket)
    await bucket.collect(prefix="team/", **DCP_POLICY)
    assert HELD not in bucket.get_prefixes()


async def test_outer_hold_binds_sharded_run(bucket, identity_body):
    await add_hold(bucket)
    sync_control(bucket, identity_body)
    async with bucket.open("team/", **DCP_POLICY) as store:
        await collect_in_shards(store, "sharded")
    assert bucket.get_prefixes() == {HELD, NEWEST}


async def test_outer_hold_keeps_old_versions_from_purge(identity_body):
    fake_bucket = FakeBucket(versioned=True)
    for key in "team/held", "team/free":
        fake_bucket.add(key, b"old", age=2 * EXPIRED_AGE)
        fake_bucket.add(key, b"new", age=EXPIRED_AGE)
    await add_hold(fake_bucket, "team/held")
    sync_control(fake_bucket, identity_body)
    await fake_bucket.collect(prefix="team/", layout="files", max_age="365d", purge_after="1d")
    versions = await fake_bucket.list_versions(["team/held", "team/free"])
    assert {key: len(history) for key, history in versions.items()} == {"team/held": 2, "team/free": 1}


async def test_outer_hold_keeps_history_from_trim(fake_bucket, identity_body):
    async with fake_bucket.open("team/") as store, store.history(keep=1) as history:
        await history.commit("session", {"a.txt": b"1"})
        [record] = [key for key in fake_bucket.get_data_keys() if "/records/" in key]
        await add_hold(fake_bucket, record, "restore")
        sync_control(fake_bucket, identity_body)
        for content in b"2", b"3":
            await history.commit("session", {"a.txt": content})
    assert record in fake_bucket.get_data_keys()
    assert len([key for key in fake_bucket.get_data_keys() if "/records/" in key]) == 2


async def test_outer_pin_keeps_object_until_manifest_is_written(fake_bucket, identity_body):
    key = fake_bucket.add("team/swarm/native_resume/shared", b"x", age=EXPIRED_AGE).key
    fake_bucket.add("team/swarm/native_resume/garbage", b"x", age=EXPIRED_AGE)

    async def sync_and_collect():
        sync_control(fake_bucket, identity_body)
        await fake_bucket.collect(prefix="team/", layout="native", max_age="7d")

    async with fake_bucket.open("team/") as store:
        await store.commit("other", [])
        fake_bucket.before("put", "manifests/task/", sync_and_collect)
        await store.commit("task", [key.removeprefix("team/")])
    assert [data_key for data_key in fake_bucket.get_data_keys() if "native_resume" in data_key] == [key]


@pytest.mark.parametrize("run_prefix", ["", "team/"])
async def test_hold_granted_during_run_after_sync_keeps_checkpoint(bucket, identity_body, run_prefix):
    await bucket.collect(layout="files", max_age="365d")
    if run_prefix:
        sync_control(bucket, identity_body)

    async def sync_and_hold():
        sync_control(bucket, identity_body)
        await add_hold(bucket)

    bucket.before_first_wave(sync_and_hold)
    await bucket.collect(prefix=run_prefix, **DCP_POLICY)
    assert HELD in bucket.get_prefixes()


async def test_hold_during_outer_wave_is_not_granted(bucket, identity_body):
    async def sync_and_hold():
        sync_control(bucket, identity_body)
        with pytest.raises(HoldPending):
            await add_hold(bucket, kind="restore", wait=0)

    bucket.before("remove", HELD + "/", sync_and_hold)
    await bucket.collect(**DCP_POLICY)


async def test_hold_under_copy_survives_next_sync(bucket):
    await bucket.collect(layout="files", max_age="365d")
    sync_control(bucket)
    await add_hold(bucket)
    await bucket.discard([key for key in bucket.keys() if key.startswith("team/.asyncret/")])
    sync_control(bucket)
    await bucket.collect(prefix="team/", **DCP_POLICY)
    assert bucket.get_prefixes() == {HELD, NEWEST}


async def test_outer_hold_can_be_renewed_and_released_after_sync(bucket, identity_body):
    hold = await add_hold(bucket, kind="restore", ttl="1h")
    sync_control(bucket, identity_body)
    async with bucket.open("team/") as store:
        assert (await store.renew_hold(hold.id, ttl="2d")).keys == ("run/step-1",)
        bucket.time += DAY
        await bucket.collect(prefix="team/", **DCP_POLICY)
        assert bucket.get_prefixes() == {HELD, NEWEST}
        await store.release_hold(hold.id)
        assert await store.holds() == []


async def test_copy_is_reported_until_adopted(bucket):
    hold = await add_hold(bucket)
    sync_control(bucket)
    async with bucket.open("team/", **DCP_POLICY) as store:
        for report in await store.plan(), await store.collect():
            assert any("is a copy from s3://laptop/" in warning for warning in report.warnings)
        with pytest.raises(RetentionRefused, match=hold.id):
            await store.create_control()
        await store.release_hold(hold.id)
        await store.create_control()
        assert not any("copy" in warning for warning in (await store.plan()).warnings)


@pytest.mark.parametrize("denied_operations", [("list", "get", "put"), ("get", "put")])
async def test_copy_below_denied_control_is_refused(denied_operations):
    fake_bucket = add_checkpoints(RestrictedBucket())
    await add_hold(fake_bucket)
    sync_control(fake_bucket)
    fake_bucket.denied_operations = denied_operations
    with pytest.raises((RetentionRefused, AccessDenied)):
        await fake_bucket.collect(prefix="team/", **DCP_POLICY)
    assert fake_bucket.removed == []


@pytest.mark.parametrize("denied_operations", [("list", "get", "put"), ("get", "put"), ("put",)])
async def test_own_control_below_denied_control_allows_holds_and_runs(denied_operations):
    fake_bucket = add_checkpoints(RestrictedBucket())
    fake_bucket.add("other-team/log")
    await add_hold(fake_bucket, "other-team/log")
    fake_bucket.add(".asyncret/live/outer~01~registered", b'{"format": 1, "target": "", "owner": "cron"}')
    sync_control(fake_bucket, IDENTITY_BODIES["without-location"])
    fake_bucket.denied_operations = denied_operations
    await add_hold(fake_bucket)
    await fake_bucket.collect(prefix="team/", **DCP_POLICY)
    assert fake_bucket.get_prefixes() == {HELD, NEWEST, "other-team"}


@pytest.mark.parametrize(("transfer", "is_copy"), [(shutil.copytree, True), (shutil.move, False)])
async def test_local_control_is_a_copy_only_when_copied(tmp_path, transfer, is_copy):
    cli.write_files(tmp_path / "source", get_dcp_keys("run/step-1"), EXPIRED_AGE)
    async with asyncret.open(tmp_path / "source") as store:
        hold = await store.add_hold("run/step-1", kind="evidence")
    transfer(tmp_path / "source", tmp_path / "destination")
    async with asyncret.open(tmp_path / "destination", **DCP_POLICY) as store:
        assert any("is a copy" in warning for warning in (await store.collect()).warnings) == is_copy
        assert [listed.id for listed in await store.holds()] == [hold.id]
