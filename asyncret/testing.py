"""Helpers for your own tests: a store on moto, and a function that makes its objects older.

They need the extra `asyncret[testing]`. The fixtures `asyncret_store`, `asyncret_bucket` and
`asyncret_endpoint` are available in pytest without any set-up.
"""

import secrets
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from asyncret.api import open as open_store
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import is_control_key
from asyncret.core.quantities import Duration, parse_duration_argument
from asyncret.store import Store
from asyncret_backends.local.arrival import backdate_file
from asyncret_backends.memory import MemoryStore
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo

# For a project that disables entry points, and names this module in its own `pytest_plugins`.
pytest_plugins = ["asyncret.pytest_plugin"]

MOTO_ACCOUNT_ID = "123456789012"
DUMMY_SESSION_OPTIONS = {
    "aws_access_key_id": "testing",
    "aws_secret_access_key": "testing",
    "region_name": "us-east-1",
}


@dataclass(frozen=True)
class MotoBucket:
    """A bucket on a moto server. The fixture `asyncret_bucket` returns one.

    Attributes:
        endpoint_url: The URL of the server.
        name: The name of the bucket.
    """

    endpoint_url: str
    name: str

    @property
    def url(self) -> str:
        """The bucket as a target: `s3://<name>`."""
        return f"s3://{self.name}"

    def open(self, **options: Any) -> AbstractAsyncContextManager[Store]:
        """Open the bucket with dummy credentials. Use the result with `async with`.

        Args:
            **options: Any keyword arguments of `asyncret.open` except `endpoint_url` and `session`.

        Raises:
            InvalidInput: An option is invalid.
        """
        import aioboto3

        session = aioboto3.Session(**DUMMY_SESSION_OPTIONS)
        return open_store(self.url, endpoint_url=self.endpoint_url, session=session, **options)


@contextmanager
def moto_server() -> Iterator[str]:
    """Run a moto server on loopback, in a thread of this process, and yield its endpoint URL."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        _, port = server.get_host_and_port()
        yield f"http://127.0.0.1:{port}"
    finally:
        server.stop()


def moto_bucket(endpoint_url: str) -> MotoBucket:
    """Create an empty bucket with a random name.

    Args:
        endpoint_url: The URL of a moto server, such as `moto_server` yields.
    """
    import boto3

    bucket = MotoBucket(endpoint_url, f"asyncret-{secrets.token_hex(8)}")
    with closing(boto3.Session(**DUMMY_SESSION_OPTIONS).client("s3", endpoint_url=endpoint_url)) as client:
        client.create_bucket(Bucket=bucket.name)
    return bucket


async def make_old(store: Store, age: Duration, prefix: str = "") -> int:
    """Move the modification times of objects into the past. Holds and other control records are not aged.

    A local file also counts as having arrived at that time, which `os.utime` cannot achieve.

    Args:
        store: An open store that is from these fixtures, in memory, or on a local directory.
        age: How far to move each time: seconds, or a duration such as "30d".
        prefix: Only the keys that start with this, relative to the target, are aged.

    Returns:
        The number of objects that were aged.

    Raises:
        InvalidInput: `age` is not a duration, or `store` is on an inventory document or on a server other
            than a moto server in this process.
    """
    age_seconds = parse_duration_argument("age", age)
    target = store.context.bucket_target
    listing = await target.bucket.list_prefix(target.prefix + prefix)
    entries = [entry for entry in listing if not is_control_key(entry.key)]
    for entry in entries:
        await _backdate_object(target.bucket, entry, age_seconds)
    return len(entries)


async def _backdate_object(bucket: ObjectStore, entry: ObjectInfo, seconds: float) -> None:
    if isinstance(bucket, MemoryStore):
        if blob := await bucket.get(entry.key):
            bucket.add(entry.key, blob.body, age=bucket.now() - entry.modified + seconds)
    elif bucket.capabilities.file_system:
        backdate_file("/" + entry.key, entry.modified - seconds)
    else:
        _get_moto_object(bucket.url, entry.key).last_modified -= timedelta(seconds=seconds)


def _get_moto_object(bucket_url: str, key: str) -> Any:
    from moto.s3.models import s3_backends

    backend = s3_backends[MOTO_ACCOUNT_ID]["aws"]
    bucket_name = bucket_url.removeprefix("s3://").removesuffix("/")
    if bucket_name not in backend.buckets:
        raise InvalidInput(
            f"{bucket_url} is not on a moto server in this process, so its times cannot be set"
        )
    return backend.get_object(bucket_name, key)
