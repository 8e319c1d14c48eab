"""The steps of a sharded run: plan every shard, seal the run, delete manifests, then everything else."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from asyncret.collector.plan import Plan
from asyncret.collector.report_merge import merge_reports
from asyncret.collector.run_journal import RunJournal
from asyncret.collector.shard_ids import get_shard_run_ids, get_shards_key
from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.core.errors import RunTakenOver
from asyncret.core.process import get_process_identity
from asyncret.core.report import Report
from asyncret.events import Settled
from asyncret.operations.distributed.coordinator import Coordinator
from asyncret.operations.distributed.jobs import RunJob
from asyncret.operations.run_index import ControlRunIndex
from asyncret.sources.shard.key_range import Shard
from asyncret_backends.errors import AlreadyExists


class ShardsRecord(records.Record, kw_only=True):
    """The shards of a run. Each has a journal, so they are fixed whatever the number of workers."""

    target: str
    digest: str
    owner: str
    shards: list[Shard]


async def read_shards_record(control: ControlDirectory, run_id: str) -> ShardsRecord | None:
    """Return None unless the run is sharded."""
    return await records.read(control.files, get_shards_key(run_id), ShardsRecord)


class ShardedRun:
    """A `Run` whose shards are runs of their own. Its journal has no keys, and seals the shards' plans."""

    def __init__(self, coordinator: Coordinator, index: ControlRunIndex, run_journal: RunJournal) -> None:
        self.run_journal = run_journal
        self.stop = coordinator.stop
        self._coordinator = coordinator
        self._planner = coordinator.planner
        self._index = index
        self._details = run_journal.report.decisions is not None
        self._jobs: list[RunJob] = []
        self._plan_reports: list[Report] = []  # what each shard decided
        self._latest_reports: dict[str | None, Report] = {}  # what each has done, by its run id

    def get_report(self) -> Report:
        planned = merge_reports(self._plan_reports)
        # A shard that an earlier attempt planned has no lists, which must not end its grace periods.
        has_all_lists = all(report.grace_lists is not None for report in self._plan_reports)
        return replace(
            merge_reports(list(self._latest_reports.values())),
            run_id=self.run_journal.run_id,
            shards=len(self._jobs),
            destructive=self.run_journal.report.destructive,
            abandoned=self.run_journal.report.abandoned,
            grace_lists=planned.grace_lists if has_all_lists else None,
            groups=planned.groups,
            checkpoints=planned.checkpoints,
            decisions=planned.decisions,
            typed_warnings=planned.typed_warnings,
        )

    async def load_progress(self) -> None:
        record = await self._get_or_create_record()
        # A sealed plan is only read, so the pointer scan can wait until there is something to delete.
        await self._plan_shards(record.shards, requires_full_scan=True)

    async def preview(self) -> Report:
        return await self._coordinator.plan(details=self._details)

    @asynccontextmanager
    async def prepare(self) -> AsyncIterator[None]:
        if self.run_journal.plan is None:
            record = await self._get_or_create_record()
            # No journal has the digest yet. Once they are sealed, the run and each shard check their own.
            self._planner.check_run_digest(self.run_journal.run_id, record.digest)
            # A summary is written first, so that the shards' journals expire however the run ends.
            summary = replace(self.run_journal.report, destructive=False, shards=len(record.shards))
            await self._index.record_end(summary, self._planner.digest.value)
            requires_full_scan = await self._coordinator.requires_full_scan(record.shards)
            await self._plan_shards(record.shards, requires_full_scan=requires_full_scan)
        yield

    async def seal(self) -> None:
        report = self.run_journal.report
        report.retention_protected_objects = self.get_report().retention_protected_objects
        await self.run_journal.write_plan(
            Plan(),
            policies=self._planner.policies.versions(),
            digest=self._planner.digest.value,
            guard=None,
            destructive=report.destructive,
            shards=len(self._jobs),
            owner=get_process_identity(),
        )

    async def claim(self) -> None:
        await self.run_journal.claim(self._planner.source.now())

    async def execute_plan(self, max_rate: float | None) -> None:
        if not self._select_pending(self._jobs):
            return
        self._notify_progress()
        requires_full_scan = await self._coordinator.requires_full_scan([job.shard for job in self._jobs])
        jobs = [replace(job, destructive=True, requires_full_scan=requires_full_scan) for job in self._jobs]
        manifest_jobs = [job for job in jobs if job.shard.has_manifests]
        await self._execute_stage(manifest_jobs, max_rate)
        # While a planned manifest is pending, the objects that it names must stay pending too.
        if not self._select_pending(manifest_jobs):
            await self._execute_stage([job for job in jobs if not job.shard.has_manifests], max_rate)

    async def _get_or_create_record(self) -> ShardsRecord:
        control = self._index.control
        run_id = self.run_journal.run_id
        record = await read_shards_record(control, run_id)
        if record is None:
            record = ShardsRecord(
                target=self._planner.source.target,
                digest=self._planner.digest.value,
                owner=get_process_identity(),
                shards=await self._coordinator.create_shards(),
            )
            try:
                await control.files.put(get_shards_key(run_id), records.encode(record), create_only=True)
            except AlreadyExists:
                raise RunTakenOver(run_id) from None
        self._planner.check_run_target(run_id, record.target)
        return record

    async def _plan_shards(self, shards: list[Shard], *, requires_full_scan: bool) -> None:
        """Journal each shard's plan, or read it if it is sealed."""
        run_ids = get_shard_run_ids(self.run_journal.run_id, len(shards))
        self._jobs = [
            RunJob(shard=shard, run_id=run_id, requires_full_scan=requires_full_scan, details=self._details)
            for shard, run_id in zip(shards, run_ids, strict=True)
        ]
        self._plan_reports = await self._coordinator.run_scan_jobs(self._jobs)
        self._latest_reports = {report.run_id: report for report in self._plan_reports}

    async def _execute_stage(self, jobs: list[RunJob], max_rate: float | None) -> None:
        """Run those of `jobs` that have pending objects. Concurrent shards share `max_rate`."""
        job_executor = self._coordinator.job_executor
        await self.run_journal.confirm_ownership()
        jobs = self._select_pending(jobs)
        if jobs and max_rate:
            concurrency = min(len(jobs), await job_executor.count_workers())
            jobs = [replace(job, max_rate=max_rate / concurrency) for job in jobs]
        await self._coordinator.run_shard_jobs(jobs, [job.shard for job in self._jobs], self._update_progress)

    def _select_pending(self, jobs: list[RunJob]) -> list[RunJob]:
        return [job for job in jobs if self._latest_reports[job.run_id].pending]

    def _update_progress(self, report: Report) -> None:
        self._latest_reports[report.run_id] = report
        self._notify_progress()

    def _notify_progress(self) -> None:
        reports = self._latest_reports.values()
        planned_count = sum(report.totals.eligible for report in reports)
        settled_count = planned_count - sum(report.pending for report in reports)
        self._planner.notify(Settled(self.run_journal.run_id, settled_count, planned_count))
