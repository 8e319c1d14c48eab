"""Directory buckets: sessions, checksums, and listings in no order."""

import anyio
import pytest

import asyncret
from asyncret_backends.errors import AccessDenied, AlreadyExists, StoreError
from asyncret_backends.s3 import multipart_write
from asyncret_backends.types import Removal
from tests.backends.helpers import get_keys, put_keys, remove_entries
from tests.backends.stores import open_server_bucket
from tests.layouts.helpers import CASES, add_case_objects, parse_case_options
from tests.support.aws_bucket import build_error
from tests.support.fake_bucket import FakeBucket
from tests.support.s3sim import DAY, SimObject, build_document
from tests.support.sharded_runs import collect_in_shards

pytestmark = pytest.mark.anyio
BUCKET = "ckpt--use1-az4--x-s3"
KEYS = [
    *(f"run/step-{step}/{name}" for step in (1, 10, 2) for name in ("a", "b", "c/d", "\u00e9 f")),
    *(f"run/step-1.{index}" for index in range(9)),
    "run/step-1",
    "run-2/a",
    "top",
]


@pytest.fixture
def bucket(aws):
    return aws.add_bucket(BUCKET)


@pytest.fixture
async def store(bucket, aws_server, fast_retries):
    async with open_server_bucket(aws_server, BUCKET) as opened:
        yield opened


@pytest.mark.parametrize("name", [BUCKET, "point--use1-az4--xa-s3"])
async def test_writes_use_one_session_and_only_crc32(aws, aws_server, name, monkeypatch):
    monkeypatch.setattr(multipart_write, "MIN_PART_BYTES", 4)
    bucket = aws.add_bucket(name)

    async def read_range(start, stop):
        return b"0123456789"[start:stop]

    async with open_server_bucket(aws_server, name) as store:
        entries = await put_keys(store, "abcdefgh")
        with pytest.raises(AlreadyExists):
            await store.put("a", b"other", create_only=True)
        await store.upload("large", 10, read_range)
        await remove_entries(store, entries)
    assert {key: stored.body for key, stored in bucket.objects.items()} == {"large": b"0123456789"}
    assert len(aws.get_requests("CreateSession")) == 1
    for request in aws.get_requests("PutObject", "UploadPart", "DeleteObjects"):
        assert request.checksum_headers == ["x-amz-checksum-crc32"]
    assert {request.status for request in aws.requests} == {200, 412}


async def test_listings_equal_those_of_an_ordered_bucket(store, bucket):
    bucket.load((key, 0) for key in KEYS)
    prefix_sets = [[""], ["run"], ["run/step-1"], ["run/step-1/", "run/step-2/c", "top"], KEYS, ["none/a"]]
    for prefixes in prefix_sets:
        expected = sorted(key for key in KEYS if key.startswith(tuple(prefixes)))
        assert get_keys(await store.scan_sorted(prefixes)) == expected
    for prefix in "", "run", "run/step-1", "run/step-10/", "run/step-2/c", "none":
        expected = sorted(key for key in KEYS if key.startswith(prefix))
        assert get_keys(await store.list_prefix(prefix)) == expected
        assert get_keys(await store.list_after(prefix, "")) == expected
        sample = get_keys(await store.list_prefix(prefix, limit=7))
        assert len(set(sample) & set(expected)) == len(sample) == min(7, len(expected))
    assert get_keys(await store.list_prefix("run/step-1", limit=1)) == ["run/step-1"]
    assert (await store.list_children("run/step-1")).prefixes == ["run/step-1/", "run/step-10/"]


async def test_scan_of_many_keys_lists_their_directory_once(store, bucket, aws):
    keys = [f"logs/{index:03}" for index in range(100)]
    bucket.load((key, 0) for key in keys)
    assert get_keys(await store.scan_sorted(keys[::2])) == keys[::2]
    assert len(aws.get_requests("ListObjectsV2")) == 1 + len(keys) // bucket.page_size


@pytest.mark.parametrize("name", sorted(CASES)[::8])
async def test_collect_unordered_listing_deletes_the_same_keys(bucket, aws_server, name):
    case = CASES[name]
    ordered = FakeBucket()
    add_case_objects(ordered, case)
    offset = bucket.now() - ordered.now()
    for entry in await ordered.list_prefix(""):
        body = (await ordered.get(entry.key)).body
        bucket.objects[entry.key] = SimObject(entry.etag, entry.size, int(entry.modified + offset), body)
    keys = set(bucket.objects)
    bucket.upload_prefixes = (min(keys).split("/")[0] + "/checkpoint-99999/",)
    connection = {"session": aws_server.session(), "endpoint_url": aws_server.endpoint}
    async with asyncret.open(f"s3://{BUCKET}", **connection, **parse_case_options(case)) as store:
        await store.collect()
    assert keys - set(bucket.objects) == set(case["expected_deleted"])


async def test_sharded_run_deletes_every_expired_key(bucket, aws_server):
    bucket.load((key, 40 * DAY) for key in KEYS[:-3])
    connection = {"session": aws_server.session(), "endpoint_url": aws_server.endpoint}
    policy = {"layout": "files", "include_checkpoints": True, "max_age": "30d"}
    async with asyncret.open(f"s3://{BUCKET}/run", **connection, **policy) as store:
        await collect_in_shards(store, "r")
    assert all(key.startswith(".asyncret/") for key in bucket.objects)


async def test_remove_translates_per_key_codes(store, bucket, aws):
    entries = await put_keys(store, "abcd")
    bucket.put("a", b"overwritten")
    assert (await remove_entries(store, entries[:1])).outcomes == {"a": Removal.CHANGED}
    codes = {"b": "404 Not Found", "c": "403 Forbidden", "d": "409 Conflict"}
    rows = "".join(f"<Error><Key>{key}</Key><Code>{code}</Code></Error>" for key, code in codes.items())
    responses = [build_document("DeleteResult", rows)]
    aws.hook = lambda request: responses.pop() if responses else None
    result = await remove_entries(store, entries[1:])
    assert result.outcomes == {"b": Removal.ABSENT, "c": Removal.FAILED, "d": Removal.DELETED}
    assert isinstance(result.errors["c"], AccessDenied)
    assert result.errors["c"].code == "403 Forbidden"


async def test_session_is_renewed_before_it_expires_and_when_rejected(store, aws, bucket):
    await store.put("a", b"")
    aws.session_expiries.clear()
    await store.put("b", b"")
    assert [request.status for request in aws.get_requests("PutObject")] == [200, 400, 200]
    bucket.clock_offset = 250
    await store.put("c", b"")  # its Date header moves the store's clock
    await store.put("d", b"")
    assert len(aws.get_requests("CreateSession")) == 3


@pytest.mark.parametrize(
    ("status", "code", "expected_text"),
    [(403, "AccessDenied", "s3express:CreateSession"), (404, "NoSuchKey", "CreateSession")],
)
async def test_failed_session_is_reported_and_not_cached(store, aws, status, code, expected_text):
    aws.hook = lambda request: build_error(status, code, "the reason")
    with pytest.raises(StoreError, match=expected_text) as error_info:
        await store.get("a")
    assert f"{code} (the reason)" in str(error_info.value)
    aws.hook = None
    assert await store.get("a") is None


async def test_cancelled_session_request_does_not_affect_later_requests(store, aws):
    with anyio.CancelScope() as scope:
        token = anyio.lowlevel.current_token()
        aws.hook = lambda request: anyio.from_thread.run_sync(scope.cancel, token=token)
        await store.get("a")
    assert scope.cancelled_caught
    aws.hook = None
    assert await store.get("a") is None
