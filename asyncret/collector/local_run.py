"""The steps of a run in one process, over one attempt on its `Source`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio

from asyncret.collector.grace.pending import NewPendingIds
from asyncret.collector.key_search import KeySearch
from asyncret.collector.model import Evaluation
from asyncret.collector.plan import Plan
from asyncret.collector.plan_executor import PlanExecutor
from asyncret.collector.plan_preparer import open_plan_preparer
from asyncret.collector.planner import Planner
from asyncret.collector.protocols import Attempt, Deleter, EvaluationSink, ScanOptions, ScanResult
from asyncret.collector.run_journal import RunJournal
from asyncret.core.model import Reason
from asyncret.core.report import Report
from asyncret.events import Settled
from asyncret_backends.tasks import open_task_group


class LocalRun:
    """A `Run` whose plan is in its own journal, and whose waves run in this process."""

    def __init__(self, planner: Planner, run_journal: RunJournal, stop: anyio.Event) -> None:
        self.run_journal = run_journal
        self.stop = stop
        self._planner = planner
        self._report = run_journal.report
        self._details = self._report.decisions is not None
        self._plan = Plan()
        self._pending_ids = NewPendingIds()
        # The results of `prepare`. A dry run has no deleter, and a stopped run may have no scan result.
        self._attempt: Attempt[Any] | None = None
        self._deleter: Deleter[Any] | None = None
        self._scan_result: ScanResult | None = None

    def get_report(self) -> Report:
        return self._report

    async def load_progress(self) -> None:
        assert self.run_journal.plan
        self._plan = self.run_journal.plan
        if self._details:
            self._report.decisions = {
                entry.key: Reason.ELIGIBLE.value for unit in self._plan.iter_units() for entry in unit.entries
            }

    async def preview(self) -> Report:
        return await self._planner.plan(details=self._details)

    @asynccontextmanager
    async def prepare(self) -> AsyncIterator[None]:
        planner = self._planner
        async with planner.source.open_attempt(self.run_journal.run_id, planner.policies) as attempt:
            self._attempt = attempt
            await self._prepare_attempt(attempt)
            yield

    async def seal(self) -> None:
        await self.run_journal.write_plan(
            self._plan,
            policies=self._planner.policies.versions(),
            digest=self._planner.digest.value,
            destructive=self._report.destructive,
            guard=self._report.guard,
        )
        for object_ids in self._pending_ids.iter_batches():
            await self.run_journal.record_pending(object_ids)

    async def claim(self) -> None:
        assert self._attempt
        await self.run_journal.claim(self._planner.source.now())
        await self._attempt.fence_previous_attempts()

    async def execute_plan(self, max_rate: float | None) -> None:
        assert self._deleter and self._scan_result
        self._notify_progress()
        async with open_plan_preparer(self._plan, self._deleter.target_access) as preparer:
            executor = PlanExecutor(
                partial(self._deleter.open_wave, self._scan_result),
                self._deleter.capabilities,
                self.run_journal,
                preparer,
                policies=self._planner.policies,
                now=self._planner.source.now,
                should_stop=self.stop.is_set,
                after_wave=self._notify_progress,
                max_rate=max_rate,
                is_pending=self._scan_result.is_pending,
                waves_list_target=self._scan_result.waves_list_target,
            )
            await executor.execute(self._plan)

    async def _prepare_attempt(self, attempt: Attempt[Any]) -> None:
        if self._report.destructive:
            await self._prepare_deletion(attempt)
        scan = self._scan_into_plan if self.run_journal.plan is None else self._scan_for_resume
        await run_until_stopped(self.stop, lambda: scan(attempt))

    async def _prepare_deletion(self, attempt: Attempt[Any]) -> None:
        self._deleter = await attempt.prepare_deletion()
        self._report.guard = self._deleter.capabilities.guard_name

    async def _scan(self, attempt: Attempt[Any], sink: EvaluationSink, options: ScanOptions) -> None:
        result: ScanResult = await attempt.scan(sink, options)
        self._scan_result = result
        self._report.typed_warnings += result.warnings

    def _add_to_plan(self, evaluations: list[Evaluation]) -> None:
        self._plan.add_evaluations(evaluations, self._planner.create_action_context(self._report))

    async def _scan_into_plan(self, attempt: Attempt[Any]) -> None:
        async def scan(report_sink: EvaluationSink) -> None:
            async def add_evaluations(evaluations: list[Evaluation]) -> None:
                self._add_to_plan(evaluations)
                if self._planner.policies.has_grace:
                    self._pending_ids.add_evaluations(evaluations)
                await report_sink(evaluations)

            options = ScanOptions(include_all_keys=self._details)
            await self._scan(attempt, add_evaluations, options)

        await self._planner.scan_into_report(self._report, scan)
        self._finish_plan()

    async def _scan_for_resume(self, attempt: Attempt[Any]) -> None:
        """Scan without planning. The journaled plan stands, and its waves are revalidated on this scan."""
        options = ScanOptions(include_all_keys=self._details)
        current = self._planner.create_report(details=self._details)
        await self._planner.scan_into_report(current, lambda sink: self._scan(attempt, sink, options))
        if current.decisions is not None:
            kept = {key: reason for key, reason in current.decisions.items() if reason != Reason.ELIGIBLE}
            self._report.decisions = kept | (self._report.decisions or {})

    def _finish_plan(self) -> None:
        """Order the new plan, and put its size in the report, where the limits are checked."""
        self._plan.seal()
        self._report.totals.eligible = self._plan.object_count
        self._report.planned_leftovers = self._plan.noncurrent_count

    def _notify_progress(self) -> None:
        planned_count = self._plan.object_count
        settled_count = planned_count - self._report.pending
        self._planner.notify(Settled(self.run_journal.run_id, settled_count, planned_count))


class SingleObjectRun(LocalRun):
    """A run whose plan is the one object or checkpoint that `search` finds."""

    def __init__(self, planner: Planner, run_journal: RunJournal, search: KeySearch) -> None:
        super().__init__(planner, run_journal, anyio.Event())
        self._search = search

    async def _prepare_attempt(self, attempt: Attempt[Any]) -> None:
        """Scan first, so that a protected object is refused for its own reason and no guard is probed."""
        search = self._search
        await self._scan(attempt, search.add_evaluations, search.scan_options)
        evaluation = search.get_deletable_evaluation(self._planner.source.target)
        await self._prepare_deletion(attempt)
        self._add_to_plan([evaluation])
        self._finish_plan()


async def run_until_stopped(stop: anyio.Event, function: Callable[[], Awaitable[None]]) -> None:
    """Run `function`, and cancel it if `stop` is set first."""
    async with open_task_group() as group:

        async def cancel_on_stop() -> None:
            await stop.wait()
            group.cancel_scope.cancel()

        group.start_soon(cancel_on_stop)
        await function()
        group.cancel_scope.cancel()
