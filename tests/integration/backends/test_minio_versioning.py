"""Versioning behaviour that is specific to MinIO: excluded prefixes, and locked versions."""

import pytest

from asyncret_backends.errors import StoreError
from asyncret_backends.types import VersioningStatus
from tests.backends.stores import open_server_bucket

pytestmark = pytest.mark.anyio


async def test_get_versioning_status_reports_excluded_prefixes(minio_server):
    def add_exclusion(params, **_):
        rule = b"<ExcludedPrefixes><Prefix>tmp/*/x</Prefix></ExcludedPrefixes>"
        params["body"] = params["body"].replace(b"</Status>", b"</Status>" + rule)

    events = minio_server.client.meta.events
    events.register("before-call.s3.PutBucketVersioning", add_exclusion)
    try:
        bucket = minio_server.create_bucket(versioned=True)
    finally:
        events.unregister("before-call.s3.PutBucketVersioning", add_exclusion)
    async with open_server_bucket(minio_server, bucket) as store:
        assert await store.require_versioning().get_versioning_status() == VersioningStatus(
            True, ("tmp/*/x",)
        )
        assert (await store.put("tmp/a/x", b"")).version_id is None


async def test_discard_with_locked_version_keeps_its_delete_marker(minio_server):
    bucket = "locked-versions"
    minio_server.client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    async with open_server_bucket(minio_server, bucket) as store:
        await store.put("a", b"")
        minio_server.client.put_object_legal_hold(Bucket=bucket, Key="a", LegalHold={"Status": "ON"})
        await store.discard(["a"])
        assert await store.get("a") is None
        with pytest.raises(StoreError, match="Cannot delete"):
            await store.require_versioning().remove_versions(
                (await store.require_versioning().list_versions(["a"]))["a"][1:]
            )
