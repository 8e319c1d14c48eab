"""The store's own errors, slow responses, and the features that some stores reject."""

import time
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from aiobotocore.credentials import AioDeferredRefreshableCredentials

from asyncret_backends.errors import AccessDenied, StoreError
from asyncret_backends.s3 import executor, multipart_write, open_s3
from asyncret_backends.types import Removal
from tests.backends.helpers import put_keys, remove_entries
from tests.backends.stores import open_server_bucket
from tests.support.aws_bucket import build_error
from tests.support.aws_sim import NOT_IMPLEMENTED

pytestmark = pytest.mark.anyio
MALFORMED_XML = build_error(400, "MalformedXML", "The XML you provided was not well-formed")


@pytest.fixture
def bucket(aws):
    return aws.add_bucket("ckpt")


@pytest.fixture
async def store(bucket, aws_server, fast_retries):
    async with open_server_bucket(aws_server, "ckpt") as opened:
        yield opened


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(executor, "REQUEST_TIMEOUT_SECONDS", 0.7)
    monkeypatch.setattr(executor, "FIRST_REQUEST_TIMEOUT_SECONDS", 0.7)
    monkeypatch.setattr(multipart_write, "MIN_PART_BYTES", 4)


async def read_digits(start, stop):
    return b"0123456789"[start:stop]


async def test_checksum_changes_to_crc32_once_the_store_rejects_md5(store, bucket, aws):
    await store.put("a", b"1")
    bucket.is_directory = True
    await store.put("b", b"2")
    await store.put("c", b"3")
    md5, crc32 = ["content-md5"], ["x-amz-checksum-crc32"]
    assert [request.checksum_headers for request in aws.requests] == [md5, md5, crc32, crc32]


async def test_checksum_stays_md5_if_the_rejection_has_another_cause(store, aws):
    aws.hook = lambda request: NOT_IMPLEMENTED if "if-none-match" in request.headers else None
    with pytest.raises(StoreError, match=r"--journal FILE.*501 NotImplemented \(A header"):
        await store.put("a", b"", create_only=True)
    await store.discard(["a"])
    assert [request.checksum_headers for request in aws.get_requests("DeleteObjects")] == [["content-md5"]]


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (403, "AccessDenied"),
        (403, "InvalidAccessKeyId"),
        (400, "ExpiredToken"),
        (404, "NoSuchBucket"),
        (400, "KMS.DisabledException"),
        (500, "InternalError"),
    ],
)
async def test_error_has_the_code_and_message_of_the_store(store, aws, status, code):
    reason = f"User: {'x' * 300} is not authorized to perform: kms:GenerateDataKey\n\x9b2J"
    aws.hook = lambda request: build_error(status, code, reason)
    with pytest.raises(StoreError) as error_info:
        await store.put("a", b"")
    message = str(error_info.value)
    assert error_info.value.code == code
    assert f"{code} (User: " in message
    assert "kms:GenerateDataKey \\x9b2J)" in message
    assert message.isprintable()


@pytest.mark.parametrize("delay_seconds", [1.0, 60.0])
async def test_slow_credentials_are_not_blamed_on_the_endpoint(
    bucket, aws_server, short_timeouts, monkeypatch, delay_seconds
):
    async def fetch_credentials():
        await anyio.sleep(delay_seconds)
        expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        keys = {"access_key": aws_server.access_key, "secret_key": aws_server.secret_key}
        return {**keys, "token": "token", "expiry_time": expiry}

    session = aws_server.session()
    session._session._credentials = AioDeferredRefreshableCredentials(fetch_credentials, "test")
    async with open_s3("ckpt", session=session, endpoint_url=aws_server.endpoint) as store:
        if delay_seconds == 1.0:
            assert await store.get("a") is None
            return
        monkeypatch.setattr(executor, "CREDENTIALS_TIMEOUT_SECONDS", 0.1)
        monkeypatch.setattr(executor, "RETRY_TIMEOUT_SECONDS", 0)
        with pytest.raises(StoreError, match="Getting the AWS credentials timed out") as error_info:
            await store.get("a")
    assert "endpoint" not in str(error_info.value)


@pytest.mark.parametrize("is_silent", [False, True])
async def test_upload_slow_completion_succeeds_at_the_first_attempt(
    store, bucket, aws, short_timeouts, monkeypatch, is_silent
):
    def delay_completion(request):
        if request.operation == "CompleteMultipartUpload":
            request.keep_alive_seconds = 0 if is_silent else 1.2
            time.sleep(1.2 if is_silent else 0)

    if not is_silent:
        monkeypatch.setattr(multipart_write, "COMPLETION_SECONDS", 0)
    aws.hook = delay_completion
    await store.upload("large", 10, read_digits)
    assert bucket.objects["large"].body == b"0123456789"
    assert len(aws.get_requests("CompleteMultipartUpload")) == 1


async def test_upload_error_after_white_space_is_reported(store, bucket, aws, short_timeouts):
    def fail_completion(request):
        if request.operation != "CompleteMultipartUpload":
            return None
        request.keep_alive_seconds = 0.2
        return build_error(200, "InvalidPart", "One or more parts could not be found")

    aws.hook = fail_completion
    with pytest.raises(StoreError, match=r"InvalidPart \(One or more"):
        await store.upload("large", 10, read_digits)
    assert not bucket.objects
    assert not bucket.uploads


async def test_get_denied_key_is_missing_only_if_a_listing_shows_it(store, bucket, aws):
    bucket.listable_prefix = "runs/"
    bucket.put("runs/a")
    bucket.put("runs/b-2")
    assert await store.get("runs/b") is None
    with pytest.raises(AccessDenied, match="until s3:ListBucket is allowed"):
        await store.get("other/a")
    aws.hook = lambda request: build_error(403, "AccessDenied", "no kms:Decrypt") if request.key else None
    with pytest.raises(AccessDenied, match="no kms:Decrypt"):
        await store.get("runs/a")


async def test_remove_batch_etags_rejected_sends_single_conditional_deletes(store, bucket, aws):
    aws.hook = lambda request: MALFORMED_XML if b"<ETag>" in request.body else None
    entries = await put_keys(store, "abcd")
    bucket.put("b", b"overwritten")
    assert (await remove_entries(store, entries[:2])).outcomes == {"a": Removal.DELETED, "b": Removal.CHANGED}
    await remove_entries(store, entries[2:])
    assert set(bucket.objects) == {"b"}
    assert len(aws.get_requests("DeleteObjects")) == 1


async def test_remove_batch_rejected_after_an_accepted_one_sends_no_unprobed_request(store, bucket, aws):
    entries = await put_keys(store, "ab")
    await remove_entries(store, entries[:1])
    aws.hook = lambda request: MALFORMED_XML if b"<ETag>" in request.body else None
    assert (await remove_entries(store, entries[1:])).errors["b"].code == "MalformedXML"
    assert not aws.get_requests("DeleteObject")
