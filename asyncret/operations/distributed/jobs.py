"""The units of work on one shard, and the executor that runs them without a cluster.

Every job is idempotent: a second execution resumes or reports the first.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol, TypeVar

import anyio

from asyncret.collector.limits import DeleteLimits
from asyncret.collector.planner import Planner
from asyncret.collector.run_executor import RunExecutor
from asyncret.core.errors import InvalidInput
from asyncret.core.report import Report
from asyncret.operations.collector_factory import prepare_control_directory
from asyncret.operations.context import TargetContext
from asyncret.sources.bucket.source import BucketSource
from asyncret.sources.shard.board import BoardClient
from asyncret.sources.shard.exchange import RangeExchange, ShardPeers
from asyncret.sources.shard.key_range import Shard
from asyncret.sources.shard.pointer_scan import CrossShardPointer, find_cross_shard_pointer
from asyncret.sources.shard.scope import ShardScope

ResultT = TypeVar("ResultT")
ResultT_co = TypeVar("ResultT_co", covariant=True)


class Job(Protocol[ResultT_co]):
    """A picklable unit of work."""

    async def run(self, context: TargetContext, planner: Planner, stop: anyio.Event) -> ResultT_co:
        """Run in the executing process, with its `context` and its `planner` over the whole target."""


@dataclass(frozen=True)
class PointerScanJob:
    """Searches a shard for a pointer that could name a checkpoint in another shard."""

    shard: Shard

    async def run(
        self, context: TargetContext, planner: Planner, stop: anyio.Event
    ) -> CrossShardPointer | None:
        source = get_bucket_source(planner)
        return await find_cross_shard_pointer(
            source.bucket_target, source.settings.rules, self.shard, stop.is_set
        )


@dataclass(frozen=True, kw_only=True)
class ShardJob(ABC):
    """A job that evaluates a shard. `peers` is None if it has no other job to share listings with."""

    shard: Shard
    requires_full_scan: bool
    details: bool
    peers: ShardPeers | None = None

    async def run(self, context: TargetContext, planner: Planner, stop: anyio.Event) -> Report:
        exchange = None
        if self.peers:
            exchange = RangeExchange(self.shard, self.peers, expects_all_peers=self.requires_full_scan)
        scope = ShardScope(self.shard, requires_full_scan=self.requires_full_scan, exchange=exchange)
        shard_planner = Planner(get_bucket_source(planner).with_scope(scope), planner.policies)
        report = await self._run_on_shard(context, shard_planner, stop)
        if exchange:
            await exchange.finish_job()
        return report

    @abstractmethod
    async def _run_on_shard(self, context: TargetContext, planner: Planner, stop: anyio.Event) -> Report:
        """`planner` has the scope of the shard."""


@dataclass(frozen=True, kw_only=True)
class PreviewJob(ShardJob):
    """Evaluates a shard without writing anything."""

    time_offset_seconds: float

    async def _run_on_shard(self, context: TargetContext, planner: Planner, stop: anyio.Event) -> Report:
        return await planner.plan(details=self.details, time_offset_seconds=self.time_offset_seconds)


@dataclass(frozen=True, kw_only=True)
class RunJob(ShardJob):
    """Executes a shard as a run of its own. A dry run journals the shard's plan, or reports a sealed one."""

    run_id: str  # the shard's own
    destructive: bool = False
    max_rate: float | None = None

    async def _run_on_shard(self, context: TargetContext, planner: Planner, stop: anyio.Event) -> Report:
        control = await prepare_control_directory(context, context.bucket_target)
        executor = RunExecutor(
            planner,
            context.get_journal(control),
            destructive=self.destructive,
            limits=DeleteLimits(max_rate=self.max_rate),
            reevaluates_dry_runs=False,
        )
        return await executor.collect(self.run_id, details=self.details, stop=stop)


class JobExecutor(Protocol):
    """Runs jobs, on a Dask cluster or in this process."""

    async def count_workers(self) -> int:
        """Return how many jobs can run at once."""

    def open_board(self, job_count: int) -> AbstractAsyncContextManager[BoardClient | None]:
        """Create a board for the `job_count` jobs that the block runs. None means that they cannot share."""

    async def run_jobs(
        self, jobs: Sequence[Job[ResultT]], stop: anyio.Event, on_result: Callable[[ResultT], None]
    ) -> list[ResultT]:
        """Return the results in the order of `jobs`. `on_result` is called as each job finishes."""


class InProcessExecutor:
    """A `JobExecutor` that runs one job at a time, to resume a sharded run without a cluster."""

    def __init__(self, context: TargetContext, planner: Planner) -> None:
        self._context = context
        self._planner = planner

    async def count_workers(self) -> int:
        return 1

    def open_board(self, job_count: int) -> AbstractAsyncContextManager[BoardClient | None]:
        return nullcontext()

    async def run_jobs(
        self, jobs: Sequence[Job[ResultT]], stop: anyio.Event, on_result: Callable[[ResultT], None]
    ) -> list[ResultT]:
        results = []
        for job in jobs:
            result = await job.run(self._context, self._planner, stop)
            on_result(result)
            results.append(result)
        return results


def get_bucket_source(planner: Planner) -> BucketSource:
    """Return the planner's source as a bucket, the only kind of source that can be sharded."""
    if not isinstance(planner.source, BucketSource):
        raise InvalidInput(f"{planner.source.target} is not a bucket, so it has no sharded runs")
    return planner.source
