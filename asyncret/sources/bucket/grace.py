"""Loads the `GraceGate` of a scan, and applies it to the scan's evaluations."""

from asyncret.collector.actions.base import ActionContext
from asyncret.collector.grace.gate import GraceGate
from asyncret.collector.model import Evaluation
from asyncret.collector.protocols import EvaluationSink, ScanOptions
from asyncret.coordination.grace_records import GraceRecords
from asyncret.core.grace import GracePeriods
from asyncret.core.run_warnings import RunWarning
from asyncret.sources.bucket.context import ScanContext


async def load_grace_gate(
    context: ScanContext, options: ScanOptions
) -> tuple[GraceGate | None, list[RunWarning]]:
    """Return the gate and its warnings. If no policy has `grace`, there is no gate and no request."""
    corpora = [policy.corpus for policy in context.policies if policy.grace]
    if not corpora or options.ignores_grace:
        return None, []
    periods: dict[str, GracePeriods] = {corpus: {} for corpus in corpora}
    warnings: list[RunWarning] = []
    if context.control:
        grace_records = await GraceRecords.list_records(context.control, context.prefix)
        periods, warnings = await grace_records.read_periods(corpora)
    now = context.store.now()
    action_context = ActionContext(context.policies, options.get_decision_time(now), context.store.url)
    return GraceGate(periods, action_context, now), warnings


def add_grace_check(sink: EvaluationSink, gate: GraceGate | None) -> EvaluationSink:
    """Wrap `sink` so that it sees what is pending as kept."""
    if gate is None:
        return sink

    async def postpone_and_report(evaluations: list[Evaluation]) -> None:
        gate.postpone(evaluations)
        await sink(evaluations)

    return postpone_and_report
