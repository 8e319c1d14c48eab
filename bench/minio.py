"""A versioned bucket on a local MinIO, filled once and restored before each client."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import anyio

from asyncret_backends.s3 import open_s3
from asyncret_backends.tasks import map_concurrently
from bench.audit import audit_keys
from bench.buckets import Bucket, Trial
from bench.clients import CLIENTS
from bench.shapes import MARKER, ROOT
from bench.workloads import WORKLOADS
from tests.support.launch import run_server
from tests.support.servers import Server

# Objects cannot be backdated here, so the old ones are really older. A client must end within this time.
GAP_SECONDS = 40
SETTLE_SECONDS = 3


async def fill_bucket(server: Server, bucket: str, keys: list[str]) -> None:
    """Write the shards first and the markers last, as a trainer does."""
    async with open_s3(bucket, session=server.session(), endpoint_url=server.endpoint) as store:
        for is_marker in False, True:
            batch = [key for key in keys if key.endswith(MARKER) == is_marker]
            await map_concurrently(lambda key: store.put(key, b"x"), batch)


async def remove_delete_markers(server: Server, bucket: str) -> None:
    """Remove every delete marker. The listing also warms the server's caches equally for each client."""
    async with open_s3(bucket, session=server.session(), endpoint_url=server.endpoint) as store:
        versioning = store.require_versioning()
        histories = await versioning.list_versions([ROOT])
        await versioning.remove_versions(
            [version for history in histories.values() for version in history if version.is_marker]
        )


@contextmanager
def load_minio(workload: str, objects: int) -> Iterator[Callable[[Trial], AbstractContextManager[Bucket]]]:
    items = list(WORKLOADS[workload].items(objects))
    with run_server("minio") as server:
        name = server.create_bucket(versioned=True)
        anyio.run(fill_bucket, server, name, [item.key for item in items if item.is_old])
        old_before = time.time() + 1
        time.sleep(GAP_SECONDS)
        anyio.run(fill_bucket, server, name, [item.key for item in items if not item.is_old])

        @contextmanager
        def restore_bucket(trial: Trial) -> Iterator[Bucket]:
            anyio.run(remove_delete_markers, server, name)
            time.sleep(SETTLE_SECONDS)
            should_delete, max_age = CLIENTS[trial.client].should_delete, f"{int(time.time() - old_before)}s"
            yield Bucket(server, name, lambda: audit_keys(items, server.keys(name), should_delete), max_age)

        yield restore_bucket
