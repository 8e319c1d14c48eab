"""A run races with a commit, or with a manifest that is written without one."""

import pytest

from asyncret import HoldLost, HoldPending, RetentionRefused
from tests.collector.helpers import NATIVE_OPTIONS
from tests.collector.races.helpers import create_minio_like_bucket, delay_put
from tests.support.fake_bucket import EXPIRED_AGE, HOUR, build_manifest

pytestmark = pytest.mark.anyio


@pytest.fixture
def blob(fake_bucket):
    fake_bucket.add_manifest("other", 1, [])
    return fake_bucket.add_blob("early")


async def commit_objects(fake_bucket, objects, **options):
    async with fake_bucket.open() as store:
        return await store.commit("t", objects, wait=0, **options)


async def test_commit_after_planning_keeps_its_expired_blob(fake_bucket, blob):
    fake_bucket.before_first_wave(lambda: commit_objects(fake_bucket, [blob]))
    assert (await fake_bucket.collect(**NATIVE_OPTIONS)).skipped == {blob: "latest_checkpoint"}


async def test_external_manifest_written_after_planning_keeps_its_blob(fake_bucket, blob):
    fake_bucket.before_first_wave(lambda: fake_bucket.add_manifest("t", 1, [blob], age=0))
    assert (await fake_bucket.collect(**NATIVE_OPTIONS)).deleted == []


async def test_commit_pin_protects_blob_until_manifest_is_written(fake_bucket, blob):
    fake_bucket.before("put", "manifests/t/", lambda: fake_bucket.collect(**NATIVE_OPTIONS))
    await commit_objects(fake_bucket, [blob])
    assert blob in fake_bucket.get_data_keys()


async def test_commit_during_wave_is_pending_then_needs_new_upload(fake_bucket, blob):
    async def try_to_commit():
        with pytest.raises(HoldPending):
            await commit_objects(fake_bucket, [blob])

    fake_bucket.before("remove", blob, try_to_commit)
    assert (await fake_bucket.collect(**NATIVE_OPTIONS)).deleted == [blob]
    with pytest.raises(RetentionRefused, match="upload it again"):
        await commit_objects(fake_bucket, [blob])
    checkpoint = await commit_objects(fake_bucket, {blob: b"early"})
    assert {blob, checkpoint.checkpoint_id} <= fake_bucket.get_data_keys()


@pytest.mark.parametrize(("pause_seconds", "is_blob_deleted"), [(600, False), (HOUR, True)])
async def test_commit_paused_past_its_pin_writes_no_manifest(
    fake_bucket, blob, pause_seconds, is_blob_deleted
):
    async def run_concurrent_steps():
        fake_bucket.time += pause_seconds
        await fake_bucket.collect(**NATIVE_OPTIONS)

    fake_bucket.before("put", "manifests/t/", run_concurrent_steps)
    with pytest.raises(HoldLost):
        await commit_objects(fake_bucket, [blob])
    assert not [key for key in fake_bucket.get_data_keys() if "manifests/t/" in key]
    assert (blob not in fake_bucket.get_data_keys()) is is_blob_deleted


async def test_skipped_expired_manifest_keeps_its_references(fake_bucket, blob):
    expired_manifest = fake_bucket.add_manifest("t", 1, [blob])
    fake_bucket.add_manifest("t", 2, [])
    fake_bucket.before_first_wave(lambda: fake_bucket.add_manifest("t", 1, [blob], age=EXPIRED_AGE + 1))
    assert (await fake_bucket.collect(**NATIVE_OPTIONS)).skipped == {
        expired_manifest: "changed",
        blob: "referenced",
    }


async def test_commit_pin_outlasts_delayed_first_write_of_manifest(fake_bucket, blob, monkeypatch):
    land_put = delay_put(fake_bucket, monkeypatch, "manifests/t/")
    checkpoint = await commit_objects(fake_bucket, [blob])
    await fake_bucket.discard([checkpoint.checkpoint_id])
    fake_bucket.time += 600
    await fake_bucket.collect(**NATIVE_OPTIONS)
    assert {land_put().key, blob} <= fake_bucket.get_data_keys()


async def test_commit_of_manifest_key_in_open_wave_is_pending():
    fake_bucket = create_minio_like_bucket()
    expired_manifest = fake_bucket.add(
        "swarm/manifests/t/000000000001.json", build_manifest("t", 1, []), age=EXPIRED_AGE
    ).key
    fake_bucket.add_manifest("t", 2, [])

    async def collect_then_reuse_sequence():
        await fake_bucket.collect(**NATIVE_OPTIONS)
        with pytest.raises(HoldPending):
            await commit_objects(fake_bucket, [], sequence=1)

    fake_bucket.before("remove", expired_manifest, collect_then_reuse_sequence)
    await fake_bucket.collect(**NATIVE_OPTIONS)
    assert (await commit_objects(fake_bucket, [], sequence=1)).checkpoint_id == expired_manifest
