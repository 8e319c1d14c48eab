"""Partitioning a target into shards, and evaluating them through a `JobExecutor`."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

import anyio

from asyncret.collector.planner import Planner
from asyncret.collector.report_merge import merge_reports
from asyncret.core.report import Report
from asyncret.core.sanitize import escape_control_characters
from asyncret.events import Scanned
from asyncret.operations.distributed.jobs import (
    JobExecutor,
    PointerScanJob,
    PreviewJob,
    ShardJob,
    get_bucket_source,
)
from asyncret.sources.shard.exchange import ShardPeers
from asyncret.sources.shard.key_range import Shard
from asyncret.sources.shard.partition import partition_target
from asyncret.sources.shard.pointer_scan import (
    CrossShardPointer,
    may_have_cross_shard_pointers,
    sample_cross_shard_pointer,
)

MIN_SHARD_COUNT = 16  # so that a resume can use more workers
SHARDS_PER_WORKER = 4

logger = logging.getLogger("asyncret.shards")


class Coordinator:
    """The driver of one sharded plan, or of one attempt at a sharded run.

    It receives only reports from the shards, and no keys unless `details` asks for them.
    """

    def __init__(self, planner: Planner, job_executor: JobExecutor, stop: anyio.Event) -> None:
        self.planner = planner
        self.job_executor = job_executor
        self.stop = stop
        self._source = get_bucket_source(planner)
        self._scanned_count = 0
        # None until the pointer scan has run.
        self._has_cross_shard_pointer: bool | None = None
        self._is_sampled = False

    async def plan(self, *, details: bool, time_offset_seconds: float = 0.0) -> Report:
        """Evaluate every shard and merge the reports. Writes nothing."""
        shards = await self.create_shards()
        requires_full_scan = await self.requires_full_scan(shards)
        jobs = [
            PreviewJob(
                shard=shard,
                requires_full_scan=requires_full_scan,
                details=details,
                time_offset_seconds=time_offset_seconds,
            )
            for shard in shards
        ]
        return merge_reports(await self.run_scan_jobs(jobs))

    async def create_shards(self) -> list[Shard]:
        """Partition the target for the current number of workers."""
        worker_count = await self.job_executor.count_workers()
        if not await self._has_sampled_pointer():
            shards = await self._partition(max(MIN_SHARD_COUNT, SHARDS_PER_WORKER * worker_count))
            if not await self.requires_full_scan(shards):
                return shards
        # Only shards that run at the same time can share the listings of their waves.
        return await self._partition(worker_count)

    async def requires_full_scan(self, shards: Sequence[Shard]) -> bool:
        """Whether a pointer could cross shards, so that each shard must decide on the whole target.

        Each attempt scans for pointers once, just as each attempt of a local run lists the target once.
        """
        if self._has_cross_shard_pointer is None and not await self._has_sampled_pointer():
            range_shards = [shard for shard in shards if not shard.has_manifests]
            jobs = []
            if len(range_shards) > 1 and may_have_cross_shard_pointers(self._source.settings.rules):
                jobs = [PointerScanJob(shard) for shard in range_shards]
            results = await self.job_executor.run_jobs(jobs, self.stop, lambda result: None)
            self._record_pointer(next(filter(None, results), None))
        return bool(self._has_cross_shard_pointer)

    async def run_scan_jobs(self, jobs: Sequence[ShardJob]) -> list[Report]:
        """Run a job for every shard, and send a `Scanned` event as each finishes."""
        shared_shards = [job.shard for job in jobs if job.requires_full_scan]
        return await self.run_shard_jobs(jobs, shared_shards, self._notify_scanned)

    async def run_shard_jobs(
        self, jobs: Sequence[ShardJob], all_shards: Sequence[Shard], on_result: Callable[[Report], None]
    ) -> list[Report]:
        """Run `jobs`, which divide listings of the whole target into `all_shards`, unless that is empty."""
        ranges = tuple(shard for shard in all_shards if not shard.has_manifests)
        peer_count = sum(job.shard in ranges for job in jobs)
        async with AsyncExitStack() as stack:
            if peer_count > 1 and may_have_cross_shard_pointers(self._source.settings.rules):
                board = await stack.enter_async_context(self.job_executor.open_board(peer_count))
                peers = ShardPeers(board, ranges) if board else None
                jobs = [replace(job, peers=peers) if job.shard in ranges else job for job in jobs]
            return await self.job_executor.run_jobs(jobs, self.stop, on_result)

    async def _has_sampled_pointer(self) -> bool:
        rules = self._source.settings.rules
        if rules.frameworks and not self._is_sampled:
            self._is_sampled = True
            if pointer := await sample_cross_shard_pointer(self._source.bucket_target, rules):
                self._record_pointer(pointer)
        return bool(self._has_cross_shard_pointer)

    def _record_pointer(self, pointer: CrossShardPointer | None) -> None:
        self._has_cross_shard_pointer = pointer is not None
        if pointer and not self.stop.is_set():  # a stopped search is inconclusive
            cause = escape_control_characters(pointer.description)
            logger.info("%s, so each shard decides on the whole target", cause)

    async def _partition(self, shard_count: int) -> list[Shard]:
        return await partition_target(self._source.bucket_target, self._source.settings.rules, shard_count)

    def _notify_scanned(self, report: Report) -> None:
        self._scanned_count += report.totals.scanned
        self.planner.notify(Scanned(self._scanned_count))
