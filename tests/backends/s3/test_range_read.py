"""Streaming a range: from the socket itself over HTTP, and through aiohttp over HTTPS."""

import errno
import random
from io import BytesIO

import anyio
import pytest

from asyncret_backends.errors import StoreError, TooLarge
from asyncret_backends.s3 import executor
from asyncret_backends.s3.body import MIN_DIRECT_BYTES
from tests.backends.s3.tls import CertificateAuthority
from tests.backends.stores import open_server_bucket
from tests.support.s3sim import BUCKET, Response, Sim, build_error, serve
from tests.support.servers import SimServer

pytestmark = pytest.mark.anyio
BODY_BYTES = MIN_DIRECT_BYTES + 1000
BODY = random.Random(1).randbytes(BODY_BYTES)


class RangeServer:
    """Serves ranges of `BODY`. Each of `faults` sets attributes of one request."""

    def __init__(self):
        self.sim = Sim(latency=False, hook=self._respond)
        self.faults = []
        self.starts = []

    def _respond(self, request):
        start, last = map(int, request.headers["range"].removeprefix("bytes=").split("-"))
        self.starts.append(start)
        vars(request).update(self.faults.pop(0) if self.faults else {})
        return (
            Response(206, BODY[start : last + 1]) if start < BODY_BYTES else build_error(416, "InvalidRange")
        )


@pytest.fixture
def server():
    return RangeServer()


@pytest.fixture(params=["http", "https"])
async def range_store(request, server, tmp_path, monkeypatch, fast_retries):
    tls = None
    if request.param == "https":
        authority = CertificateAuthority(tmp_path)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(authority.bundle))
        tls = authority.create_server_context()
    with serve(server.sim, tls=tls) as endpoint:
        async with open_server_bucket(SimServer(server.sim, endpoint), BUCKET) as store:
            yield store


async def read_stream(store, start=0, stop=BODY_BYTES):
    buffer = BytesIO()
    assert await store.stream_range("key", start, stop, buffer.writelines)
    return buffer.getvalue()


async def test_stream_range_delivers_each_range_in_one_request(range_store, server):
    ranges = [(0, BODY_BYTES), (3, BODY_BYTES + 5), (5, 9), (BODY_BYTES, BODY_BYTES + 1)]
    for start, stop in ranges:
        assert await read_stream(range_store, start, stop) == BODY[start:stop]
    assert server.starts == [start for start, _ in ranges]
    assert await range_store.get_range("key", BODY_BYTES, BODY_BYTES + 1) == []


@pytest.mark.parametrize("stall_seconds", [0, 30])
async def test_stream_range_after_lost_or_stalled_connection_resumes(
    range_store, server, monkeypatch, stall_seconds
):
    monkeypatch.setattr(executor, "MAX_FAILURES", 1)  # an attempt that made progress is not counted
    if stall_seconds:
        monkeypatch.setattr(executor, "FIRST_REQUEST_TIMEOUT_SECONDS", 0.3)
        monkeypatch.setattr(executor, "REQUEST_TIMEOUT_SECONDS", 0.3)
        monkeypatch.setattr(executor, "MAX_FAILURES", 8)
    server.faults = [{"body_limit": BODY_BYTES - 10, "stall_seconds": stall_seconds}]
    with anyio.fail_after(10):
        assert await read_stream(range_store) == BODY
    assert server.starts[-1] > 0


async def test_stream_range_without_progress_exhausts_retries(range_store, server):
    server.faults = [{"body_limit": 0}] * executor.MAX_FAILURES
    with pytest.raises(StoreError, match="lost its connection"):
        await read_stream(range_store)


async def test_stream_range_with_failing_sink_raises_its_error_without_retry(range_store, server):
    def raise_disk_full(chunks):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        await range_store.stream_range("key", 0, BODY_BYTES, raise_disk_full)
    assert server.starts == [0]


async def test_stream_range_from_server_that_ignores_range_is_refused(range_store, server):
    server.sim.hook = lambda request: Response(200, BODY)
    with pytest.raises(TooLarge):
        await read_stream(range_store, start=1)
