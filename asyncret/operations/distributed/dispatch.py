"""Choosing between local and sharded execution."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from asyncret.collector.planner import Planner
from asyncret.collector.run_executor import RunExecutor
from asyncret.collector.shard_ids import MAX_SHARDED_RUN_ID_LENGTH
from asyncret.core.errors import InvalidInput
from asyncret.core.report import Report
from asyncret.operations.context import TargetContext
from asyncret.operations.distributed.coordinator import Coordinator
from asyncret.operations.distributed.jobs import InProcessExecutor
from asyncret.operations.distributed.sharded_run import ShardedRun, read_shards_record
from asyncret.operations.run_index import ControlRunIndex


async def dispatch_plan(
    context: TargetContext, planner: Planner, *, details: bool, time_offset_seconds: float
) -> Report:
    """Plan on the cluster if the context has a scheduler, and otherwise in this process."""
    if context.options.scheduler is None:
        return await planner.plan(details=details, time_offset_seconds=time_offset_seconds)
    async with _open_coordinator(context, planner, anyio.Event()) as coordinator:
        return await coordinator.plan(details=details, time_offset_seconds=time_offset_seconds)


async def dispatch_run(
    context: TargetContext,
    executor: RunExecutor,
    index: ControlRunIndex,
    run_id: str | None,
    *,
    details: bool,
    stop: anyio.Event,
) -> Report:
    """Start or resume the run `run_id`, locally or in shards."""
    if not await _is_sharded(context, index, run_id):
        return await executor.collect(run_id, details=details, stop=stop)
    if run_id and len(run_id) > MAX_SHARDED_RUN_ID_LENGTH:
        raise InvalidInput(f"with --scheduler, a run id has at most {MAX_SHARDED_RUN_ID_LENGTH} characters")
    async with _open_coordinator(context, executor.planner, stop) as coordinator:
        run_journal = executor.create_run_journal(run_id, details=details)
        return await executor.execute(ShardedRun(coordinator, index, run_journal))


async def _is_sharded(context: TargetContext, index: ControlRunIndex, run_id: str | None) -> bool:
    """A new run is sharded if there is a scheduler. An existing run continues as it started."""
    has_scheduler = context.options.scheduler is not None
    if run_id is None:
        return has_scheduler
    if await read_shards_record(index.control, run_id):
        return True
    journal = context.get_journal(index.control)
    return has_scheduler and not any([True async for _ in journal.read(run_id)])


@asynccontextmanager
async def _open_coordinator(
    context: TargetContext, planner: Planner, stop: anyio.Event
) -> AsyncIterator[Coordinator]:
    scheduler = context.options.scheduler
    if scheduler is None:
        yield Coordinator(planner, InProcessExecutor(context, planner), stop)
        return
    # Imported here because Dask is optional, and slow to import.
    from asyncret.operations.distributed.dask_executor import open_dask_executor

    async with open_dask_executor(scheduler, planner.digest.value) as job_executor:
        yield Coordinator(planner, job_executor, stop)
