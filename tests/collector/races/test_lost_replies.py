"""Holds and commits after a finished run in which a delete got no answer, and so can still land."""

import json

import pytest

from asyncret.core.errors import HoldPending
from tests.collector.helpers import DCP_OPTIONS, FILES_OPTIONS, NATIVE_OPTIONS
from tests.collector.races.helpers import (
    add_hold,
    add_two_checkpoints,
    create_minio_like_bucket,
    delay_delete,
)
from tests.support.fake_bucket import DAY, EXPIRED_AGE, HOUR, FakeBucket, SimulatedCrash, get_dcp_keys

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[FakeBucket, create_minio_like_bucket], ids=["etag", "versioned"])
def fake_bucket(request):
    return request.param()


async def collect_with_lost_reply(fake_bucket, key_substring=".distcp", options=DCP_OPTIONS):
    land_delete = delay_delete(fake_bucket, key_substring)
    report = await fake_bucket.collect(**options)
    assert report.totals.deleted and not report.needs_resume
    return land_delete


@pytest.mark.parametrize("elapsed", [0, HOUR])
@pytest.mark.parametrize("kind", ["restore", "evidence"])
async def test_hold_on_task_directory_after_lost_reply_is_granted_at_once(fake_bucket, kind, elapsed):
    land_delete = await collect_with_lost_reply(add_two_checkpoints(fake_bucket))
    fake_bucket.time += elapsed
    await add_hold(fake_bucket, "run", kind)
    await land_delete()
    assert fake_bucket.get_data_keys() == set(get_dcp_keys("run/step-2"))


async def test_hold_on_directory_of_plain_objects_after_lost_reply_is_granted_at_once(fake_bucket):
    fake_bucket.add("logs/old", age=EXPIRED_AGE)
    fake_bucket.add("logs/old.1")
    await collect_with_lost_reply(fake_bucket, "logs/old", FILES_OPTIONS)
    assert (await add_hold(fake_bucket, "logs", "evidence")).keys == ("logs",)


async def test_hold_on_task_directory_with_a_key_saved_again_waits(fake_bucket):
    await collect_with_lost_reply(add_two_checkpoints(fake_bucket))
    fake_bucket.add_dcp_checkpoint("run/step-1", age=0)
    with pytest.raises(HoldPending):
        await add_hold(fake_bucket, "run")


async def test_hold_on_task_directory_with_a_key_not_yet_deleted_waits(fake_bucket):
    delay_delete(add_two_checkpoints(fake_bucket), ".distcp", "killed")
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect(**DCP_OPTIONS)
    with pytest.raises(HoldPending):
        await add_hold(fake_bucket, "run")


@pytest.mark.parametrize("key", ["run/step-1", "run/step-1/__0_0.distcp"])
async def test_hold_on_the_deleted_checkpoint_waits_since_it_may_be_saved_again(fake_bucket, key):
    await collect_with_lost_reply(add_two_checkpoints(fake_bucket))
    with pytest.raises(HoldPending):
        await add_hold(fake_bucket, key)


async def test_commit_of_the_deleted_object_waits(fake_bucket):
    blob = fake_bucket.add_blob("x")
    fake_bucket.add_manifest("t", 1, [])
    await collect_with_lost_reply(fake_bucket, blob, NATIVE_OPTIONS)
    async with fake_bucket.open() as store:
        with pytest.raises(HoldPending):
            await store.commit("t", {blob: b"x"}, wait=0)


async def test_hold_on_task_directory_with_a_wave_record_without_checkpoint_ids_waits(fake_bucket):
    await collect_with_lost_reply(add_two_checkpoints(fake_bucket))
    for key in [key for key in fake_bucket.keys() if "~wave-" in key]:
        record = json.loads((await fake_bucket.get(key)).body)
        del record["checkpoint_ids"]
        fake_bucket.add(key, json.dumps(record).encode())
    with pytest.raises(HoldPending):
        await add_hold(fake_bucket, "run")


async def test_hold_on_directory_during_a_purge_of_hidden_keys_waits():
    fake_bucket = create_minio_like_bucket()
    fake_bucket.add("logs/old", age=EXPIRED_AGE)
    fake_bucket.add("logs/new")
    await fake_bucket.collect(**FILES_OPTIONS)
    fake_bucket.time += DAY
    purge, refusals = fake_bucket.purge_versions, []

    async def hold_and_purge(versions, **conditions):
        if any(version.key.startswith("logs/") for version in versions):
            with pytest.raises(HoldPending) as refusal:
                await add_hold(fake_bucket, "logs")
            refusals.append(refusal)
        return await purge(versions, **conditions)

    fake_bucket.purge_versions = hold_and_purge
    await fake_bucket.collect(**FILES_OPTIONS, purge_after="1h")
    assert refusals
