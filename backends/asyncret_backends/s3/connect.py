"""Opening a bucket."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from asyncret_backends.request_settings import DEFAULT_REQUEST_SETTINGS, RequestSettings
from asyncret_backends.s3.client import open_client
from asyncret_backends.s3.clock import StoreClock
from asyncret_backends.s3.directory_bucket import DirectoryBucketStore
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.store import S3Store
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import Clock, wall_clock

DEFAULT_CONCURRENCY = 64


@asynccontextmanager
async def open_s3(
    bucket: str,
    *,
    session: Any = None,
    endpoint_url: str | None = None,
    concurrency: int | None = None,
    request_settings: RequestSettings = DEFAULT_REQUEST_SETTINGS,
    clock: Clock = wall_clock,
) -> AsyncIterator[ObjectStore]:
    """Open `bucket` without sending a request to it.

    Args:
        bucket: The bucket's name.
        session: An `aioboto3.Session`. By default, a new one with the usual AWS settings.
        endpoint_url: The server's URL. By default, that of the session.
        concurrency: The maximum number of requests in flight.
        request_settings: They also apply to the stores that this one opens, such as an archive.
        clock: The local clock.

    Raises:
        BadEndpoint: The endpoint is malformed.
        StoreError: The AWS settings are invalid.
    """
    if concurrency is None:
        concurrency = DEFAULT_CONCURRENCY
    if concurrency < 1:
        raise ValueError(f"concurrency must be at least 1, not {concurrency}")
    store_clock = StoreClock(clock)

    @asynccontextmanager
    async def connect(name: str) -> AsyncIterator[ObjectStore]:
        async with open_client(name, session, endpoint_url, concurrency, request_settings) as client:
            executor = RequestExecutor(client, store_clock, concurrency)
            store_class = DirectoryBucketStore if executor.is_directory_bucket else S3Store
            yield store_class(executor, connect)

    async with connect(bucket) as store:
        yield store
