"""The lifecycle of a run, local or sharded. Start reading at `RunExecutor.execute`."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

import anyio

from asyncret.collector.key_search import KeySearch
from asyncret.collector.kill_switch import require_destructive
from asyncret.collector.limits import DeleteLimits
from asyncret.collector.local_run import LocalRun, SingleObjectRun, run_until_stopped
from asyncret.collector.metric_warnings import iter_best_checkpoint_warnings
from asyncret.collector.planner import Planner
from asyncret.collector.run_ids import generate_run_id, validate_run_id
from asyncret.collector.run_journal import RunJournal
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.offload import run_cpu_bound
from asyncret.core.report import Report, build_repeated_dry_run_report
from asyncret.events import RunStarted, Warned
from asyncret_journal.log import Journal

Confirmation = Callable[[Report], Awaitable[bool]]


class RunIndex(Protocol):
    """Stores a summary of each run, so that runs can be found without reading their journals."""

    async def record_start(self, report: Report, digest: str) -> None: ...

    async def record_end(self, report: Report, digest: str) -> None: ...


class Run(Protocol):
    """The steps that differ between `LocalRun` and `ShardedRun`. `RunExecutor` calls them in order."""

    run_journal: RunJournal
    stop: anyio.Event

    def get_report(self) -> Report:
        """Return the run's report as of now."""

    async def load_progress(self) -> None:
        """Bring the report up to date with the plan that an earlier attempt sealed."""

    async def preview(self) -> Report:
        """Evaluate the target again, without writing anything."""

    def prepare(self) -> AbstractAsyncContextManager[None]:
        """Scan the target, and build a plan unless one is sealed. The steps below run inside the block."""

    async def seal(self) -> None:
        """Write the new plan to the journal."""

    async def claim(self) -> None:
        """Append a `resumed` entry to the journal, which fences earlier attempts at this run."""

    async def execute_plan(self, max_rate: float | None) -> None:
        """Delete the pending objects, at most `max_rate` a second, until `stop` is set."""


@dataclass(frozen=True)
class RunExecutor:
    """Journals a run's plan, and then executes it unless `destructive` is False, as in a dry run."""

    planner: Planner
    journal: Journal
    destructive: bool
    index: RunIndex | None = None
    limits: DeleteLimits = field(default_factory=DeleteLimits)
    # False for a shard, whose coordinator needs the journaled plan of a dry run, not a new evaluation.
    reevaluates_dry_runs: bool = True
    confirm: Confirmation | None = None  # decides whether a new plan that deletes something is executed

    async def collect(
        self, run_id: str | None = None, *, details: bool = False, stop: anyio.Event | None = None
    ) -> Report:
        """Start or resume the run `run_id` in this process. Failed deletes are in the report.

        Setting `stop` ends the run once its open waves have closed.
        """
        run_journal = self.create_run_journal(run_id, details=details)
        return await self.execute(LocalRun(self.planner, run_journal, stop or anyio.Event()))

    async def delete(self, object_id: str) -> Report:
        """Delete one eligible object, or one framework's checkpoint, as a run of its own."""
        require_destructive(self.destructive)
        run_journal = self.create_run_journal(None, details=True)
        report = await self._run_attempt(SingleObjectRun(self.planner, run_journal, KeySearch(object_id)))
        if report.skipped:
            key, reason = next(iter(report.skipped.items()))
            raise RetentionRefused(RefusalReason(reason), f"{key} was not deleted: {reason}")
        return report

    def create_run_journal(self, run_id: str | None, *, details: bool) -> RunJournal:
        """Create the unloaded journal of the run `run_id`, or of a new run if that is None."""
        run_id = generate_run_id(self.planner.source.now()) if run_id is None else validate_run_id(run_id)
        report = self.planner.create_report(details=details, run_id=run_id)
        report.destructive = self.destructive
        return RunJournal(self.journal, run_id, report)

    async def execute(self, run: Run) -> Report:
        """Start `run`, resume it, or report it if there is nothing to do."""
        report = await self._start_or_resume(run)
        if self.reevaluates_dry_runs:
            report.count_planned_strips()
        return report

    async def _start_or_resume(self, run: Run) -> Report:
        run_journal = run.run_journal
        self.planner.notify(RunStarted(run_journal.run_id))
        await run_journal.load()
        if run_journal.plan is None:
            return await self._run_attempt(run)

        self.planner.check_run_target(run_journal.run_id, run_journal.header["target"])
        await run.load_progress()
        report = run.get_report()
        report.already_finished = report.pending == 0 or report.abandoned
        if not report.already_finished:
            self.planner.check_run_digest(run_journal.run_id, run_journal.header["digest"])
            if self.destructive:
                return await self._run_attempt(run)
        is_repeated_dry_run = run_journal.is_dry_run and not self.destructive
        if is_repeated_dry_run and self.reevaluates_dry_runs and not run.stop.is_set():
            return build_repeated_dry_run_report(report, await run.preview())
        return report

    async def _run_attempt(self, run: Run) -> Report:
        """Plan, check the limits, confirm, seal or claim the plan, and execute it between index updates."""
        is_sealed = run.run_journal.plan is not None
        digest = self.planner.digest.value
        async with run.prepare():
            report = run.get_report()
            if run.stop.is_set():
                report.interrupted = True
                return report
            # Checked before the plan is journaled, so that a resume never finds a plan that was refused.
            self.limits.check_plan_size(
                report.totals.eligible,
                noncurrent_count=report.planned_leftovers,
                scanned_count=report.totals.scanned - report.leftovers,
            )
            if self.destructive and report.pending:
                await self._notify_warnings(report)
                # Also before the plan is journaled, so that a resume never finds one that was declined. No
                # wave is open, so a holder does not wait; its notice reaches the waves that follow.
                if not is_sealed and not await self._confirm_plan(report, run.stop):
                    return replace(report, run_id=None, destructive=False, declined=True)
            if is_sealed:
                await run.claim()
            else:
                await run.seal()
            if self.index:
                await self.index.record_start(run.get_report(), digest)
            if self.destructive:
                await run.execute_plan(self.limits.max_rate)
            report = run.get_report()
            report.interrupted = self.destructive and run.stop.is_set() and report.pending > 0
            if self.index:
                await self.index.record_end(report, digest)
        return report

    async def _notify_warnings(self, report: Report) -> None:
        metric_warnings = iter_best_checkpoint_warnings(report.checkpoints, self.planner.policies)
        warnings = await run_cpu_bound(
            lambda: (*report.typed_warnings, *metric_warnings), len(report.checkpoints)
        )
        if warnings:
            self.planner.notify(Warned(warnings))

    async def _confirm_plan(self, report: Report, stop: anyio.Event) -> bool:
        """Return the answer of `confirm`, or False if `stop` is set first."""
        confirm = self.confirm
        if confirm is None:
            return True
        is_confirmed = False

        async def wait_for_answer() -> None:
            nonlocal is_confirmed
            is_confirmed = await confirm(report)

        await run_until_stopped(stop, wait_for_answer)
        return is_confirmed and not stop.is_set()
