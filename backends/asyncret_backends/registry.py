"""The backends by URL scheme. Each is imported on first use, since importing botocore is slow."""

import pkgutil
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from asyncret_backends.request_settings import DEFAULT_REQUEST_SETTINGS, RequestSettings
from asyncret_backends.store import ObjectStore

# By lower-case scheme, the import path of a `BucketFactory`.
SCHEMES = {"s3": "asyncret_backends.s3:open_s3"}


class BucketFactory(Protocol):
    """Opens a bucket with the fields of `ConnectionOptions`. Raises `BadEndpoint` for a malformed URL."""

    def __call__(
        self,
        bucket: str,
        *,
        session: Any,
        endpoint_url: str | None,
        concurrency: int | None,
        request_settings: RequestSettings,
    ) -> AbstractAsyncContextManager[ObjectStore]: ...


@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    """How to reach a bucket. None selects the backend's default."""

    session: Any = None  # a session of the backend's client library
    endpoint_url: str | None = None
    concurrency: int | None = None  # the maximum number of requests in flight
    request_settings: RequestSettings = DEFAULT_REQUEST_SETTINGS


def open_bucket(
    scheme: str, bucket: str, options: ConnectionOptions
) -> AbstractAsyncContextManager[ObjectStore]:
    """Open `bucket` with the backend for `scheme`, which must be in `SCHEMES`."""
    factory: BucketFactory = pkgutil.resolve_name(SCHEMES[scheme])
    return factory(
        bucket,
        session=options.session,
        endpoint_url=options.endpoint_url,
        concurrency=options.concurrency,
        request_settings=options.request_settings,
    )
