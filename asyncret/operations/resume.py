"""The runs that one `collect` call executes: the target's unfinished runs, then the requested one."""

from contextlib import suppress
from dataclasses import dataclass, replace

import anyio

from asyncret.collector.redundancy import find_redundant_runs, get_pending_keys
from asyncret.collector.run_executor import RunExecutor
from asyncret.collector.shard_journals import load_run_journals
from asyncret.core.errors import RunTakenOver
from asyncret.core.report import Report
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.events import Warned
from asyncret.operations.context import TargetContext
from asyncret.operations.distributed.dispatch import dispatch_run
from asyncret.operations.past_runs import abandon_run, find_run_record
from asyncret.operations.run_index import ControlRunIndex, RunRecord


@dataclass(frozen=True)
class RunSequence:
    """Executes a run, and resumes or warns about the target's other unfinished runs."""

    context: TargetContext
    executor: RunExecutor
    index: ControlRunIndex
    details: bool
    stop: anyio.Event

    async def execute(self, run_id: str | None, *, resume: bool) -> Report:
        """Return the report of the run `run_id`, or of an earlier run that was interrupted first."""
        record = None if run_id is None else await find_run_record(self.context, self.index, run_id)
        unfinished_runs = await self.index.list_unfinished(self.context.target, self.executor.journal)
        warnings = []
        pending_counts = {}
        for run in unfinished_runs:
            if run.run_id == run_id:
                continue
            if not self._is_compatible(run):
                warnings.append(RunWarning(WarningCode.INCOMPATIBLE_UNFINISHED_RUN, run_id=run.run_id))
            elif not (resume and self.executor.destructive):
                warnings.append(RunWarning(WarningCode.UNFINISHED_RUN, run_id=run.run_id))
            else:
                resumed = await self._execute_run(run.run_id, run)
                if resumed.interrupted:
                    return resumed
                warnings.append(
                    RunWarning(
                        WarningCode.RUN_RESUMED,
                        run_id=run.run_id,
                        deleted=resumed.totals.deleted,
                        pending=resumed.pending,
                    )
                )
                # An object that can never be deleted must not block later runs, so this is no error.
                if resumed.needs_resume:
                    pending_counts[run.run_id] = resumed.pending
                await self._close_stale_record(run, resumed)

        warnings += self.index.warnings
        if warnings and self.executor.destructive:
            self.executor.planner.notify(Warned(tuple(warnings)))
        report = await self._execute_run(run_id, record)
        for run in unfinished_runs:
            if run.run_id == run_id:
                await self._close_stale_record(run, report)
        report.typed_warnings += warnings
        report.unfinished_runs = pending_counts
        if pending_counts and not report.interrupted:
            await self._abandon_redundant_runs(report, is_named=run_id is not None)
        return report

    def _is_compatible(self, run: RunRecord) -> bool:
        """Whether `run` was planned with this configuration and this journal."""
        has_same_journal = run.journal == self.context.options.journal_url
        return has_same_journal and self.executor.planner.digest.matches(run.digest)

    async def _execute_run(self, run_id: str | None, record: RunRecord | None) -> Report:
        """Execute one run. It keeps its recorded `max_rate` unless the options give another."""
        executor = self.executor
        if record and executor.limits.max_rate is None:
            limits = replace(executor.limits, max_rate=record.options.get("max_rate"))
            executor = replace(executor, limits=limits)
        return await dispatch_run(
            self.context, executor, self.index, run_id, details=self.details, stop=self.stop
        )

    async def _close_stale_record(self, run: RunRecord, report: Report) -> None:
        """Write the summary of a run that crashed between its last wave and its summary."""
        if report.already_finished:
            await self.index.record_end(replace(report, already_finished=False, destructive=True), run.digest)
            await self.index.remove_unfinished(run.run_id)

    async def _abandon_redundant_runs(self, report: Report, *, is_named: bool) -> None:
        """Abandon each run whose pending deletes another repeats, and update `report`, the new run's.

        Otherwise an object that cannot be deleted would add an unfinished run on every `--resume`.
        The oldest run is preferred, unless the caller named the new one (`is_named`).
        """
        new_run_ids = [report.run_id] if report.run_id and report.needs_resume else []
        resumed_run_ids = list(report.unfinished_runs)
        run_ids = new_run_ids + resumed_run_ids if is_named else resumed_run_ids + new_run_ids
        if len(run_ids) < 2:
            return
        pending_keys = {run_id: await self._load_pending_keys(run_id) for run_id in run_ids}
        for run_id, covering_run_id in find_redundant_runs(pending_keys).items():
            if is_named and run_id == report.run_id:
                continue
            with suppress(RunTakenOver):  # another process is resuming it
                await abandon_run(self.context, run_id)
                report.abandoned |= run_id == report.run_id
                report.unfinished_runs.pop(run_id, None)
                report.typed_warnings.append(
                    RunWarning(
                        WarningCode.REDUNDANT_RUN_ABANDONED, run_id=run_id, covering_run_id=covering_run_id
                    )
                )

    async def _load_pending_keys(self, run_id: str) -> set[str]:
        record = await self.index.find_record(run_id)
        shard_count = record.shard_count if record else 0
        return get_pending_keys(
            await load_run_journals(self.executor.journal, run_id, shard_count, target=self.context.target)
        )
