"""The read-only half of the collector: scan a source, and report what a run would delete."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from asyncret.collector.actions.base import ActionContext
from asyncret.collector.explanation import Explanation
from asyncret.collector.key_search import KeySearch
from asyncret.collector.model import Evaluation
from asyncret.collector.protocols import EvaluationSink, ScanOptions, Source
from asyncret.collector.report_builder import ReportBuilder
from asyncret.core.digest import ConfigurationDigest
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.offload import KEYS_PER_WORK_ITEM, run_cpu_bound
from asyncret.core.report import Report
from asyncret.events import Listener, Scanned
from asyncret.policy.model import Policies
from asyncret_backends.errors import ListingOrderError

ResultT = TypeVar("ResultT")


class Planner:
    """A source and the policies to evaluate it by. It has no journal and writes nothing."""

    def __init__(self, source: Source, policies: Policies, listener: Listener | None = None) -> None:
        self.source = source
        self.policies = policies
        self.notify: Listener = listener or (lambda event: None)
        self.digest = ConfigurationDigest([policies.describe(), source.describe()])

    async def plan(self, *, details: bool = False, time_offset_seconds: float = 0.0) -> Report:
        """Evaluate every object as if `time_offset_seconds` had passed, and report the verdicts."""
        options = ScanOptions(include_all_keys=details, time_offset_seconds=time_offset_seconds)

        async def build_report() -> Report:
            report = self.create_report(details=details)
            report.at += time_offset_seconds
            report.typed_warnings += await self.scan_into_report(
                report, lambda sink: self.source.scan(self.policies, sink, options)
            )
            report.count_planned_strips()
            return report

        return await retry_after_listing_order_error(build_report)

    async def explain(self, object_id: str) -> Explanation:
        """Explain why one object or checkpoint is kept or eligible, and when that changes."""
        search = KeySearch(object_id)
        await retry_after_listing_order_error(
            lambda: self.source.scan(self.policies, search.add_evaluations, search.scan_options)
        )
        evaluation = search.get_evaluation(self.source.target)
        return Explanation.from_evaluation(object_id, evaluation, self.policies, self.source.now())

    def create_report(self, *, details: bool, run_id: str | None = None) -> Report:
        """Create an empty report. With `details`, it records the result for each key."""
        report = Report(target=self.source.target, at=self.source.now(), run_id=run_id)
        if details:
            report.decisions = {}
            report.deleted = []
            report.skipped = {}
        return report

    def create_action_context(self, report: Report) -> ActionContext:
        return ActionContext(self.policies, report.at, report.target, self.source.subdirectory)

    async def scan_into_report(
        self, report: Report, scan: Callable[[EvaluationSink], Awaitable[ResultT]]
    ) -> ResultT:
        """Call `scan` with a sink that sums the evaluations into `report`, and return its result."""
        builder = ReportBuilder(self.create_action_context(report), details=report.decisions is not None)
        scanned_count = 0

        async def add_evaluations(evaluations: list[Evaluation]) -> None:
            nonlocal scanned_count
            builder.add_evaluations(evaluations)
            scanned_count += sum(evaluation.object_count for evaluation in evaluations)
            self.notify(Scanned(scanned_count))

        result = await scan(add_evaluations)
        await run_cpu_bound(lambda: builder.fill_report(report), scanned_count // KEYS_PER_WORK_ITEM)
        return result

    def check_run_target(self, run_id: str, stored_target: str) -> None:
        """Refuse to continue a run that was planned for another target."""
        if stored_target != self.source.target:
            raise RetentionRefused(
                RefusalReason.OTHER_TARGET, f"run {run_id} belongs to {stored_target}; use another run id"
            )

    def check_run_digest(self, run_id: str, stored_digest: str) -> None:
        """Refuse to continue a run that was planned under other policies or rules."""
        if not self.digest.matches(stored_digest):
            raise RetentionRefused(
                RefusalReason.CONFIGURATION_CHANGED,
                f"the policies or rules have changed since run {run_id} was planned; "
                "restore them, or start a new run",
            )


async def retry_after_listing_order_error(
    scan: Callable[[], Awaitable[ResultT]], *, before_retry: Callable[[], None] | None = None
) -> ResultT:
    """Run a read-only `scan`, and repeat it once if the store lists keys out of order.

    Probing the order requires writes, so a read-only scan detects the problem only when it occurs.
    The store then switches to delimited listings, which do not depend on order.
    """
    try:
        return await scan()
    except ListingOrderError:
        if before_retry:
            before_retry()
        return await scan()
