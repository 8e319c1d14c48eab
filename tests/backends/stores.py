"""The stores that the contract tests run against. A new backend adds one entry to `STORE_FACTORIES`."""

import uuid
from contextlib import asynccontextmanager, nullcontext
from functools import cache

from asyncret_backends.local import LocalStore
from asyncret_backends.memory import MemoryStore
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.s3 import open_s3
from tests.support.servers import Server

SERVER_NAMES = ["moto", "minio", "seaweedfs"]
_get_session = cache(Server.session)  # loading botocore's models takes longer than most tests
_get_shared_bucket = cache(Server.create_bucket)


def open_server_bucket(server, bucket, **options):
    return open_s3(bucket, session=_get_session(server), endpoint_url=server.endpoint, **options)


def _open_memory_store(request, *, versioned):
    return nullcontext(MemoryStore(versioned=versioned, page_size=7))


def _open_local_store(request, *, versioned):
    return nullcontext(PrefixedStore(LocalStore(), f"{request.getfixturevalue('tmp_path').resolve()}/"[1:]))


@asynccontextmanager
async def _open_s3_store(request, *, versioned):
    server = request.getfixturevalue(f"{request.param}_server")
    async with open_server_bucket(server, _get_shared_bucket(server, versioned)) as bucket:
        yield PrefixedStore(bucket, f"{uuid.uuid4().hex}/")


# Each opens an empty store that no other test uses.
STORE_FACTORIES = {
    "memory": _open_memory_store,
    "local": _open_local_store,
    **dict.fromkeys(SERVER_NAMES, _open_s3_store),
}
