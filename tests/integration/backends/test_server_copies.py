"""Server-side copies between two buckets: metadata, tags, multipart objects and storage classes."""

import random
from contextlib import asynccontextmanager

import pytest

from asyncret_backends.errors import AlreadyExists, SourceChanged, StoreError
from asyncret_backends.s3 import copying as s3_copying
from asyncret_backends.s3 import open_s3
from tests.backends.stores import open_server_bucket

pytestmark = pytest.mark.anyio

PART_BYTES = 5 << 20  # the least that S3 accepts
LARGE_BODY = random.Random(0).randbytes(PART_BYTES + 1000)
ATTRIBUTES = {
    "ContentType": "application/x-weights",
    "CacheControl": "no-cache",
    "Metadata": {"owner": "ada"},
}
TAGGING = "team=vision%20lab&tier=2"


@pytest.fixture(params=["moto", "minio"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def low_threshold(monkeypatch):
    monkeypatch.setattr(s3_copying, "MAX_SINGLE_COPY_BYTES", PART_BYTES)
    monkeypatch.setattr(s3_copying, "COPY_PART_BYTES", PART_BYTES)


@asynccontextmanager
async def open_copy(server, source_bucket, archive_bucket):
    """Yield the archive, and the only object of `source_bucket` as the source of a copy."""
    async with open_server_bucket(server, source_bucket) as store:
        [entry] = await store.scan_sorted([""])
        async with store.open_peer(f"s3://{archive_bucket}/") as archive:
            yield archive, store.require_copying().locate(entry)


def upload_in_one_part(server, bucket, body):
    client = server.client
    location = {"Bucket": bucket, "Key": "key"}
    location["UploadId"] = client.create_multipart_upload(**location, **ATTRIBUTES, Tagging=TAGGING)[
        "UploadId"
    ]
    etag = client.upload_part(**location, PartNumber=1, Body=body)["ETag"]
    client.complete_multipart_upload(**location, MultipartUpload={"Parts": [{"PartNumber": 1, "ETag": etag}]})


@pytest.mark.parametrize("method", ["whole", "multipart source", "in parts", "exclusive", "exclusive large"])
async def test_copy_keeps_metadata_and_tags_and_is_recognised(server, low_threshold, method):
    source_bucket, archive_bucket = server.create_bucket(), server.create_bucket()
    body = LARGE_BODY if method in ("in parts", "exclusive large") else b"weights"
    if method == "multipart source":
        upload_in_one_part(server, source_bucket, body)
    else:
        server.client.put_object(Bucket=source_bucket, Key="key", Body=body, **ATTRIBUTES, Tagging=TAGGING)

    async with open_copy(server, source_bucket, archive_bucket) as (archive, source):
        copying = archive.require_copying()
        etag = await copying.copy_object(source, "copy", exclusive=method.startswith("exclusive"))
        [copy] = await archive.scan_sorted([""])
        assert await copying.is_copy_of(copy, source.entry)

    assert copy.etag == etag
    assert etag.endswith("-2") == (body is LARGE_BODY)
    assert server.get(archive_bucket, "copy") == body
    head = server.client.head_object(Bucket=archive_bucket, Key="copy")
    metadata = {name.lower(): value for name, value in head["Metadata"].items()}
    label = metadata.pop("asyncret-source-etag", None)
    assert label == (None if method in ("whole", "exclusive") else source.entry.etag)
    assert {name: head[name] for name in ATTRIBUTES} | {"Metadata": metadata} == ATTRIBUTES
    tags = server.client.get_object_tagging(Bucket=archive_bucket, Key="copy")["TagSet"]
    assert {tag["Key"]: tag["Value"] for tag in tags} == {"team": "vision lab", "tier": "2"}


@pytest.mark.parametrize(("bucket_index", "error"), [(0, SourceChanged), (1, AlreadyExists)])
async def test_copy_in_parts_after_a_write_raises_and_aborts(server, low_threshold, bucket_index, error):
    buckets = server.create_bucket(), server.create_bucket()
    server.put(buckets[0], {"key": LARGE_BODY})
    async with open_copy(server, *buckets) as (archive, source):
        server.put(buckets[bucket_index], {"key": b"newer"})
        with pytest.raises(error):
            await archive.require_copying().copy_object(source, "key")
    assert server.get(buckets[bucket_index], "key") == b"newer"
    assert not server.client.list_multipart_uploads(Bucket=buckets[1]).get("Uploads")


@pytest.mark.parametrize(("body", "expected"), [(b"weights", True), (b"WEIGHTS", False)])
async def test_has_same_content_with_multipart_etag_compares_bytes(server, body, expected):
    source_bucket, archive_bucket = server.create_bucket(), server.create_bucket()
    upload_in_one_part(server, source_bucket, b"weights")
    server.put(archive_bucket, {"key": body})
    async with open_copy(server, source_bucket, archive_bucket) as (archive, source):
        [existing] = await archive.scan_sorted([""])
        assert await archive.require_copying().has_same_content(existing, source) is expected


async def test_copy_of_directory_object_creates_it(server):
    source_bucket, archive_bucket = server.create_bucket(), server.create_bucket()
    server.put(source_bucket, {"step-1/": b""})
    async with open_copy(server, source_bucket, archive_bucket) as (archive, source):
        await archive.require_copying().copy_object(source, "step-1/")
    assert server.keys(archive_bucket) == {"step-1/"}


async def test_copy_in_offline_class_is_recognised_but_cannot_be_copied_back(moto_server):
    source_bucket, archive_bucket = moto_server.create_bucket(), moto_server.create_bucket()
    upload_in_one_part(moto_server, source_bucket, b"weights")
    async with open_copy(moto_server, source_bucket, archive_bucket) as (archive, source):
        copying = archive.require_copying()
        await copying.copy_object(source, "key", storage_class="GLACIER")
        [copy] = await archive.scan_sorted([""])
        assert await copying.has_same_content(copy, source)
        with pytest.raises(StoreError, match=r"offline \(archive\) storage class"):
            await source.owner.copy_object(copying.locate(copy), "restored", exclusive=True)
    assert moto_server.client.head_object(Bucket=archive_bucket, Key="key")["StorageClass"] == "GLACIER"


@pytest.mark.parametrize(("has_application_hook", "expected_call_count"), [(False, 1), (True, 5)])
async def test_repeated_copies_use_botocore_only_for_an_application_hook(
    minio_server, has_application_hook, expected_call_count
):
    """MinIO checks signatures. A rejected request would be sent again by botocore, and counted."""
    names = ["first", "a b+c%20?versionId=é&", "dir/~tilde=(1)*", "two  spaces"]
    bucket = minio_server.create_bucket()
    minio_server.put(bucket, {f"source/{name}": name.encode() for name in names})
    session = minio_server.session()
    calls = []
    # The last event is not one of those that make a call go through botocore.
    event = "before-call" if has_application_hook else "before-parse"
    session.events.register(f"{event}.s3.CopyObject", lambda **_: calls.append(1))

    async with open_s3(bucket, session=session, endpoint_url=minio_server.endpoint) as store:
        copying = store.require_copying()
        entries = await store.scan_sorted(["source/"])
        for entry in entries:
            await copying.copy_object(copying.locate(entry), entry.key.replace("source", "copy"))
        await store.put(entries[0].key, b"newer")
        with pytest.raises(SourceChanged):
            await copying.copy_object(copying.locate(entries[0]), "stale")

    assert len(calls) == expected_call_count
    assert [minio_server.get(bucket, f"copy/{name}").decode() for name in names] == names
    assert not minio_server.keys(bucket, "stale")
