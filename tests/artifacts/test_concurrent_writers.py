"""Many writers and readers of checkpoints beside a collector, on MinIO."""

import json

import anyio
import pytest

import asyncret

pytestmark = pytest.mark.anyio
WRITER_COUNT = 25
READER_COUNT = 25
TASK_COUNT = 5
ROUND_COUNT = 2


@pytest.mark.parametrize("guard", ["versioned", "recheck"])
async def test_fifty_writers_and_readers_with_running_collector_lose_nothing(minio_server, guard):
    bucket = minio_server.create_bucket(versioned=guard == "versioned")
    committed = []
    restored = []
    deleted = []
    done = anyio.Event()

    def open_store():
        connection = {"endpoint_url": minio_server.endpoint, "session": minio_server.session()}
        policy = {"layout": "native", "max_age": "1s", "max_checkpoints": 1}
        return asyncret.open(
            f"s3://{bucket}", guard=None if guard == "versioned" else guard, **connection, **policy
        )

    async def write_checkpoints(store, number, rounds):
        for step in range(rounds):
            async with store.checkpoint(f"t{number % TASK_COUNT}") as checkpoint:
                await checkpoint.put("shared", b"%d" % ((number + step) % 7))
                await checkpoint.put("own", b"%d %d %d" % (number, step, rounds))
            committed.append(checkpoint.committed.checkpoint_id)

    async def read_checkpoints(store, number):
        for _ in range(ROUND_COUNT):
            async with store.restore(f"t{number % TASK_COUNT}") as checkpoint:
                restored.append([await checkpoint.get(name) for name in ("shared", "own")])

    async def collect_until_done():
        async with open_store() as store:
            while not done.is_set():
                deleted.append((await store.collect()).totals.deleted)
            deleted.append((await store.collect()).totals.deleted)

    async with open_store() as store, anyio.create_task_group() as background:
        for number in range(TASK_COUNT):
            await write_checkpoints(store, number, 3)
        background.start_soon(collect_until_done)
        async with anyio.create_task_group() as clients:
            for number in range(WRITER_COUNT):
                clients.start_soon(write_checkpoints, store, number, ROUND_COUNT)
            for number in range(READER_COUNT):
                clients.start_soon(read_checkpoints, store, number)
        done.set()

    assert len(restored) == READER_COUNT * ROUND_COUNT
    assert len(set(committed)) == len(committed) == WRITER_COUNT * ROUND_COUNT + 3 * TASK_COUNT
    assert sum(deleted[:-1]) > 0
    keys = minio_server.keys(bucket, "swarm/")
    manifests = [json.loads(minio_server.get(bucket, key)) for key in keys if "/manifests/" in key]
    assert len(manifests) >= TASK_COUNT
    assert all(keys >= set(manifest["objects"]) for manifest in manifests)
