"""The S3 store against a simulator that throttles, drops and corrupts responses."""

import gc
import socket
import sys
import threading
import time

import anyio
import pytest

from asyncret_backends.errors import (
    AccessDenied,
    AlreadyExists,
    ClockSkew,
    DeadlinePassed,
    NotSupported,
    StoreError,
)
from asyncret_backends.s3 import executor, open_s3
from asyncret_backends.s3.clock import StoreClock
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import Removal
from tests.backends.helpers import get_keys, put_keys, remove_entries
from tests.backends.stores import open_server_bucket
from tests.support.launch import bind_socket
from tests.support.s3sim import Response, build_document, build_error

pytestmark = pytest.mark.anyio


def inject_fault(sim, operation, fault, times=1):
    """Apply `fault` to the next requests of one kind. It is a response, or a function of the request."""
    remaining = iter(range(times))

    def hook(request):
        if request.operation == operation and next(remaining, None) is not None:
            return fault(request) if callable(fault) else fault
        return None

    sim.hook = hook


def drop_response(request):
    request.drop_response = True


async def test_scan_small_prefix_sends_one_request(s3_store, sim):
    sim.load((f"a/{index}", 0) for index in range(999))
    assert len(await s3_store.scan_sorted(["a/"])) == 999
    assert sim.requests == {"list": 1}


async def test_concurrent_scans_share_one_request_limit(sim, sim_server):
    sim.load((f"{index % 8}/{index}", 0) for index in range(80))
    running = set()
    counts = []

    def hook(request):
        running.add(threading.get_ident())
        counts.append(len(running))
        time.sleep(0.02)
        running.discard(threading.get_ident())

    sim.hook = hook
    async with open_server_bucket(sim_server, "bench", concurrency=3) as store:
        await map_concurrently(lambda index: store.scan_sorted([f"{index}/"]), range(8))
    assert 2 <= max(counts) <= 3


@pytest.mark.parametrize(
    "fault",
    [
        Response(200),
        Response(200, b"<html></html>"),
        build_error(500, "InternalError"),
        Response(200, build_error(500, "InternalError").body),
        build_error(409, "OperationAborted"),
        build_error(400, "ExpiredToken"),
        drop_response,
    ],
)
async def test_list_transient_fault_is_retried_and_persistent_fault_raises(s3_store, sim, fault):
    sim.put("a")
    inject_fault(sim, "list", fault)
    assert get_keys(await s3_store.list_prefix("")) == ["a"]
    sim.requests.clear()
    inject_fault(sim, "list", fault, times=100)
    with pytest.raises(StoreError):
        await s3_store.list_prefix("")
    assert sim.requests["list"] == executor.MAX_FAILURES


@pytest.mark.parametrize(
    "response", [Response(404, b"<html>no</html>"), Response(200, b"<html>log in</html>")]
)
async def test_get_html_response_is_neither_an_object_nor_its_absence(s3_store, sim, response):
    sim.hook = lambda request: response
    with pytest.raises(StoreError, match="S3 API"):
        await s3_store.get("a")


async def test_get_object_that_resembles_an_error_is_returned(s3_store):
    await s3_store.put("a", build_error(500, "InternalError").body)
    assert await s3_store.get("a")


async def test_put_empty_key_sends_no_request(s3_store, sim):
    with pytest.raises(StoreError, match="empty"):
        await s3_store.put("", b"")
    assert not sim.requests


async def test_remove_denied_key_fails_alone_and_transient_keys_are_retried(s3_store, sim):
    entries = await put_keys(s3_store, "abcd")
    error_codes = {"a": "AccessDenied", "b": "SlowDown", "c": "InternalError"}
    inject_fault(sim, "delete", lambda request: request.refuse_keys.update(error_codes))
    result = await remove_entries(s3_store, entries)
    assert result.outcomes == {"a": Removal.FAILED, **dict.fromkeys("bcd", Removal.DELETED)}
    assert {key: str(error) for key, error in result.errors.items()} == {"a": "AccessDenied"}
    assert isinstance(result.errors["a"], AccessDenied)
    assert not result.in_flight
    assert result.fatal_error is None


@pytest.mark.parametrize("key", ["a", "a\x01"], ids=["batch", "single"])
@pytest.mark.parametrize(
    ("status", "code", "error_class"),
    [(501, "NotImplemented", NotSupported), (403, "AccessDenied", AccessDenied)],
)
async def test_remove_rejected_request_has_typed_error_with_code(
    s3_store, sim, key, status, code, error_class
):
    entries = await put_keys(s3_store, [key])
    sim.hook = lambda request: build_error(status, code) if request.operation == "delete" else None
    error = (await remove_entries(s3_store, entries)).errors[key]
    assert isinstance(error, error_class)
    assert error.code == code


async def test_remove_error_class_does_not_depend_on_the_message(s3_store, sim):
    entries = await put_keys(s3_store, ["NotImplemented"])
    inject_fault(sim, "delete", build_error(400, "InvalidRequest"))
    error = (await remove_entries(s3_store, entries, conditional=False)).errors["NotImplemented"]
    assert "NotImplemented" in str(error)
    assert not isinstance(error, NotSupported)


async def test_discard_denied_key_raises_access_denied(s3_store, sim):
    inject_fault(sim, "delete", lambda request: request.refuse_keys.update(a="AccessDenied"))
    with pytest.raises(AccessDenied, match="Cannot delete s3://bench/a"):
        await s3_store.discard(["a"])


async def test_remove_throttled_with_progress_deletes_every_key(s3_store, sim):
    sim.load((f"{index:04}", 0) for index in range(2500))
    sim.hook = lambda request: request.refuse_keys.update(dict.fromkeys(request.keys[40:], "SlowDown"))
    result = await remove_entries(s3_store, await s3_store.scan_sorted([""]))
    assert list(result.outcomes.values()) == [Removal.DELETED] * 2500
    assert (
        s3_store._executor.throttle.slots.total_tokens == s3_store.scan_concurrency
    )  # other prefixes and reads are not affected


async def test_list_throttled_lowers_the_limit_on_all_requests(s3_store, sim):
    inject_fault(sim, "list", lambda request: build_error(503, "SlowDown"))
    assert await s3_store.list_prefix("") == []
    assert s3_store._executor.throttle.slots.total_tokens < s3_store.scan_concurrency


async def test_remove_throttled_without_progress_times_out(s3_store, sim, monkeypatch):
    monkeypatch.setattr(executor, "STALL_TIMEOUT_SECONDS", 0.1)
    entries = await put_keys(s3_store, "a")
    sim.hook = lambda request: build_error(503, "SlowDown")
    result = await remove_entries(s3_store, entries)
    assert (result.outcomes, result.in_flight) == ({"a": Removal.FAILED}, set())
    assert "SlowDown" in str(result.fatal_error)


@pytest.mark.parametrize("key", ["a", "a\x01"])
@pytest.mark.parametrize(
    ("fault", "outcome", "in_flight"),
    [
        (drop_response, Removal.ABSENT, True),
        (Response(502), Removal.DELETED, True),
        (build_error(504, "GatewayTimeout"), Removal.DELETED, True),
        (build_document("DeleteResult"), Removal.DELETED, True),
        (build_error(500, "InternalError"), Removal.DELETED, False),
        (build_error(503, "SlowDown"), Removal.DELETED, False),
    ],
)
async def test_remove_unanswered_request_remains_in_flight_after_its_retry(
    s3_store, sim, key, fault, outcome, in_flight
):
    entries = await put_keys(s3_store, [key])
    inject_fault(sim, "delete", fault)
    result = await remove_entries(s3_store, entries)
    assert (result.outcomes, result.in_flight) == ({key: outcome}, {key} if in_flight else set())


async def test_remove_timed_out_is_not_retried_after_the_deadline(s3_store, sim, monkeypatch):
    entries = await put_keys(s3_store, "a")
    monkeypatch.setattr(executor, "REQUEST_TIMEOUT_SECONDS", 0.6)
    inject_fault(sim, "delete", lambda request: time.sleep(1))
    result = await s3_store.remove(entries, conditional=True, deadline=s3_store.now() + 0.5)
    assert (result.outcomes, result.in_flight) == ({"a": Removal.LATE}, {"a"})
    assert sim.requests["delete"] == 1


async def test_put_deadline_is_checked_after_signing(sim, sim_server):
    session = sim_server.session()
    delays = []
    session.events.register("before-sign.s3", lambda **_: delays.append(100))
    options = {"session": session, "endpoint_url": sim_server.endpoint}
    async with open_s3("bench", clock=lambda: time.time() + sum(delays), **options) as store:
        with pytest.raises(DeadlinePassed):
            await store.put("a", b"", deadline=store.now() + 50)
    assert not sim.requests


@pytest.mark.parametrize("code", ["ExpiredToken", "NoSuchBucket", "AccessDenied"])
async def test_remove_rejected_batch_is_fatal_and_never_absent(s3_store, sim, code):
    entries = await put_keys(s3_store, "ab")
    sim.hook = lambda request: build_error({"ExpiredToken": 400, "NoSuchBucket": 404}.get(code, 403), code)
    result = await remove_entries(s3_store, entries)
    assert result.outcomes == dict.fromkeys("ab", Removal.FAILED)
    assert result.fatal_error and not result.in_flight


async def test_remove_refused_connection_leaves_nothing_in_flight(s3_store, sim_server):
    entries = await put_keys(s3_store, "a")
    with bind_socket() as closed:
        endpoint = f"http://127.0.0.1:{closed.getsockname()[1]}"
        async with open_s3("bench", session=sim_server.session(), endpoint_url=endpoint) as store:
            result = await remove_entries(store, entries)
    assert not result.in_flight
    assert f"Cannot connect to {endpoint}" in str(result.fatal_error)


async def test_list_unresponsive_endpoint_fails_after_one_timeout(sim_server, monkeypatch):
    monkeypatch.setattr(executor, "FIRST_REQUEST_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(executor, "RETRY_TIMEOUT_SECONDS", 0.15)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive:
        endpoint = f"http://127.0.0.1:{unresponsive.getsockname()[1]}"
        async with open_s3("bench", session=sim_server.session(), endpoint_url=endpoint) as store:
            with anyio.fail_after(5), pytest.raises(StoreError, match="timed out"):
                await store.list_prefix("")


async def test_put_create_only_retry_recognises_its_own_write(s3_store, sim):
    inject_fault(sim, "put", drop_response)
    assert (await s3_store.put("a", b"mine", create_only=True)).etag == sim.objects["a"].etag
    inject_fault(sim, "put", drop_response)
    with pytest.raises(AlreadyExists):
        await s3_store.put("a", b"also mine", create_only=True)


async def test_delete_batch_has_content_md5_and_no_version_id(sim_server):
    session = sim_server.session()
    sent = []
    session.events.register("before-send.s3.DeleteObjects", lambda request, **_: sent.append(request))
    async with open_s3("bench", session=session, endpoint_url=sim_server.endpoint) as store:
        await store.discard(get_keys(await put_keys(store, "a")))
    [request] = sent
    assert request.headers["Content-MD5"] and b"VersionId" not in request.body


@pytest.mark.parametrize(
    ("response", "error_class", "message"),
    [
        (build_error(404, "NoSuchBucket"), StoreError, "no bucket 'bench'"),
        (build_error(403, "AccessDenied"), AccessDenied, "GetObject on s3://bench/a"),
        (build_error(403, "InvalidAccessKeyId"), StoreError, "AWS_ACCESS_KEY_ID"),
        (build_error(400, "ExpiredToken"), StoreError, "expired"),
        (build_error(403, "RequestTimeTooSkewed"), ClockSkew, "UTC and the store's"),
    ],
)
async def test_get_rejected_request_names_its_cause(
    s3_store, sim, sim_server, response, error_class, message
):
    sim.hook = lambda request: response
    with pytest.raises(error_class, match=message) as raised:
        await s3_store.get("a")
    assert len(str(raised.value).splitlines()) <= 2
    assert sim_server.secret_key not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "no complete S3 credentials"),
        ({"AWS_SECRET_ACCESS_KEY": None}, "no complete S3 credentials"),
        ({"AWS_PROFILE": "nobody"}, "no AWS profile 'nobody'"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:{port}"}, "malformed"),
        ({"AWS_ENDPOINT_URL": "http://me:hunter2@127.0.0.1:{port}"}, "malformed"),
    ],
)
async def test_open_with_invalid_settings_names_the_fix(sim_server, monkeypatch, settings, message):
    monkeypatch.setenv("AWS_ENDPOINT_URL", sim_server.endpoint)
    for name, value in settings.items():
        if value is None:
            monkeypatch.delenv(name)
        else:
            monkeypatch.setenv(name, value.format(port=sim_server.endpoint.rpartition(":")[2]))
    with pytest.raises(StoreError, match=message) as raised:
        async with open_s3("bench") as store:
            await store.get("a")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("offset", [-200, 200])
async def test_now_follows_store_clock_and_lapse_time_covers_the_skew(s3_store, sim, offset):
    sim.clock_offset = offset
    await s3_store.get("a")
    assert abs(s3_store.now() - sim.now()) < 2
    assert s3_store.get_lapse_time(0) >= 900 + 200


async def test_excessive_clock_skew_raises_and_deletes_nothing(s3_store, sim):
    entries = await put_keys(s3_store, "a")
    sim.clock_offset = -30 * 86_400
    with pytest.raises(ClockSkew):
        await s3_store.list_prefix("")
    assert isinstance((await remove_entries(s3_store, entries)).fatal_error, ClockSkew)
    assert not sim.deleted


async def test_clock_slow_response_does_not_change_the_offset():
    clock = StoreClock(lambda: 5000.0)
    clock.observe_date("Thu, 01 Jan 1970 00:00:10 GMT", sent_at=10.9)
    assert clock.now() == 5000.0


async def test_probe_order_failure_disables_range_scans(s3_store, sim, monkeypatch):
    page = sim.list_page
    monkeypatch.setattr(sim, "list_page", lambda query: page({**query, "start-after": ""}))
    await s3_store.probe_order("scratch/")
    assert not s3_store.uses_ranges and not sim.objects


async def test_put_through_botocore_does_not_retain_its_body(s3_store):
    body = bytes(1 << 20)
    reference_count = sys.getrefcount(body)
    await s3_store.put("key", body)
    gc.collect()
    assert sys.getrefcount(body) == reference_count
