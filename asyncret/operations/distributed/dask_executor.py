"""Running jobs as Dask tasks. Dask schedules and retries them."""

import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
import distributed
from anyio.to_thread import run_sync

from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.operations.collector_factory import create_planner
from asyncret.operations.connect import open_context
from asyncret.operations.context import OpenArguments, Scheduler
from asyncret.operations.distributed.dask_board import open_dask_board
from asyncret.operations.distributed.jobs import Job, ResultT
from asyncret.sources.shard.board import BoardClient
from asyncret_backends.errors import StoreError
from asyncret_backends.tasks import map_concurrently, open_task_group

MAX_TASK_RETRIES = 3
CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
STOP_POLL_INTERVAL_SECONDS = 0.5


def run_asyncret_job(
    arguments: OpenArguments, digest: str, job: Job[ResultT], stop_event_name: str
) -> ResultT:
    """Run `job` on a worker, which opens the target with its own credentials."""
    cluster_stop = distributed.Event(stop_event_name, client=distributed.get_client())  # type: ignore[no-untyped-call]

    async def forward_stop(stop: anyio.Event) -> None:
        while not await run_sync(cluster_stop.is_set):  # noqa: ASYNC110 - it is another process's event
            await anyio.sleep(STOP_POLL_INTERVAL_SECONDS)
        stop.set()

    async def run_job() -> ResultT:
        stop = anyio.Event()
        async with open_context(arguments) as context, open_task_group() as group:
            planner = await create_planner(context)
            if planner.digest.value != digest:
                raise RetentionRefused(
                    RefusalReason.CONFIGURATION_CHANGED,
                    "a worker computes another configuration digest; install this version of asyncret on it",
                )
            group.start_soon(forward_stop, stop)
            result = await job.run(context, planner, stop)
            group.cancel_scope.cancel()
        return result

    return anyio.run(run_job)


class DaskExecutor:
    """A `JobExecutor` on a Dask cluster. Each worker's configuration must have the digest `digest`."""

    def __init__(self, client: Any, worker_arguments: OpenArguments, digest: str) -> None:
        self._client = client
        self._worker_arguments = worker_arguments
        self._digest = digest
        self._stop_event_name = f"asyncret-stop-{secrets.token_hex(8)}"

    async def count_workers(self) -> int:
        try:
            await self._client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise StoreError(f"the Dask cluster has had no worker for {WORKER_TIMEOUT_SECONDS} s") from None
        return sum((await self._client.nthreads()).values())

    @asynccontextmanager
    async def open_board(self, job_count: int) -> AsyncIterator[BoardClient | None]:
        async with open_dask_board(self._client, job_count, await self.count_workers()) as board:
            yield board

    async def run_jobs(
        self, jobs: Sequence[Job[ResultT]], stop: anyio.Event, on_result: Callable[[ResultT], None]
    ) -> list[ResultT]:
        async def forward_stop() -> None:
            await stop.wait()
            await distributed.Event(self._stop_event_name, client=self._client).set()  # type: ignore[no-untyped-call]

        async def submit_job(job: Job[ResultT]) -> ResultT:
            task = partial(run_asyncret_job, self._worker_arguments, self._digest, job, self._stop_event_name)
            try:
                result: ResultT = await self._client.submit(task, pure=False, retries=MAX_TASK_RETRIES)
            except (distributed.KilledWorker, ImportError, CancelledError) as error:
                raise StoreError(f"the Dask cluster could not run a shard: {error}") from None
            on_result(result)
            return result

        async with open_task_group() as group:
            group.start_soon(forward_stop)
            results = await map_concurrently(submit_job, jobs, limit=len(jobs))
            group.cancel_scope.cancel()
        return results


@asynccontextmanager
async def open_dask_executor(scheduler: Scheduler, digest: str) -> AsyncIterator[DaskExecutor]:
    """Connect to `scheduler` for the duration of the block."""
    try:
        client = await distributed.Client(  # type: ignore[no-untyped-call]
            scheduler.address, asynchronous=True, set_as_default=False, timeout=CONNECT_TIMEOUT_SECONDS
        )
    except (OSError, ValueError) as error:
        raise StoreError(f"cannot reach the Dask scheduler at {scheduler.address}: {error}") from None
    try:
        yield DaskExecutor(client, scheduler.worker_arguments, digest)
    finally:
        with anyio.move_on_after(CONNECT_TIMEOUT_SECONDS, shield=True):
            await client.close()
