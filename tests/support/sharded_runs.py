"""Sharded runs without a Dask cluster."""

from contextlib import asynccontextmanager
from unittest.mock import patch

import anyio
import anyio.lowlevel

from asyncret.operations.collector_factory import create_run_executor
from asyncret.operations.distributed.coordinator import Coordinator
from asyncret.operations.distributed.jobs import InProcessExecutor
from asyncret.operations.distributed.sharded_run import ShardedRun
from asyncret.sources.shard import exchange
from asyncret.sources.shard.board import ListingBoard
from asyncret_backends.tasks import map_concurrently


class LocalBoardClient:
    """The `BoardClient` of a board in this process."""

    def __init__(self, board):
        self.board = board

    async def call(self, method, *arguments):
        await anyio.lowlevel.checkpoint()
        return method(self.board, *arguments)


class FourWorkerExecutor(InProcessExecutor):
    """Runs four jobs at a time, which share their listings as they would on a cluster."""

    worker_count = 4
    board_client_class = LocalBoardClient

    async def count_workers(self):
        return self.worker_count

    @asynccontextmanager
    async def open_board(self, job_count):
        with patch.object(exchange, "POLL_INTERVAL_SECONDS", 0.001):
            yield self.board_client_class(ListingBoard(job_count, self.worker_count))

    async def run_jobs(self, jobs, stop, on_result):
        async def run_job(job):
            result = await job.run(self._context, self._planner, stop)
            on_result(result)
            return result

        return await map_concurrently(run_job, jobs, limit=self.worker_count)


async def collect_in_shards(store, run_id, job_executor_class=InProcessExecutor):
    """Start or resume `run_id` on the open `store` as a sharded run, with details."""
    executor, index = await create_run_executor(store.context)
    job_executor = job_executor_class(store.context, executor.planner)
    coordinator = Coordinator(executor.planner, job_executor, anyio.Event())
    run_journal = executor.create_run_journal(run_id, details=True)
    return await executor.execute(ShardedRun(coordinator, index, run_journal))
