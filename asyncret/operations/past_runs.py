"""Loading one of the target's runs by its id, and abandoning it."""

from dataclasses import dataclass

from asyncret.collector.plan import Plan
from asyncret.collector.run_ids import validate_run_id
from asyncret.collector.run_journal import RunJournal
from asyncret.collector.shard_journals import load_run_journal, load_run_journals, merge_journal_reports
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.report import Report
from asyncret.operations.context import TargetContext
from asyncret.operations.run_index import ControlRunIndex, RunRecord


@dataclass(frozen=True)
class LoadedRun:
    """A run with a sealed plan, as its journals were when they were loaded."""

    index: ControlRunIndex
    run_journal: RunJournal
    # The journals that contain its keys: each shard's, or else only `run_journal`.
    plan_journals: list[RunJournal]

    @property
    def control(self) -> ControlDirectory:
        return self.index.control

    @property
    def shard_count(self) -> int:
        return int(self.run_journal.header.get("shards", 0))


def get_sealed_plan(run_journal: RunJournal) -> Plan:
    """Return the plan of one of a `LoadedRun`'s journals."""
    assert run_journal.plan
    return run_journal.plan


async def find_run_record(context: TargetContext, index: ControlRunIndex, run_id: str) -> RunRecord | None:
    """Find the run's summary, and refuse the run if it uses another journal than `context`.

    Without its journal, the run would be planned again, and could delete more than was approved.
    """
    record = await index.find_record(run_id, context.get_journal(index.control))
    if record and record.journal != context.options.journal_url:
        option = f"--journal {record.journal}" if record.journal else "no --journal"
        raise RetentionRefused(
            RefusalReason.OTHER_JOURNAL, f"run {run_id} has its journal elsewhere; give {option}"
        )
    return record


async def load_run(context: TargetContext, run_id: str, *, details: bool = False) -> LoadedRun:
    """Load the run's journals. With `details`, their reports list the deleted and skipped keys.

    Raises:
        InvalidInput: The journal has no sealed plan for this target under `run_id`, or for one of its shards.
        RetentionRefused: The run uses another journal, or has expired.
    """
    validate_run_id(run_id)
    target = context.target
    lookup = await context.base_location.find_control_directory()
    if lookup.control is None and lookup.denied_root is None:
        raise _make_unknown_run_error(target, run_id)
    control = await context.base_location.get_or_create_control_directory(lookup)
    index = ControlRunIndex(control, context.options.journal_url)
    journal = context.get_journal(control)

    async def require_plan(loaded: RunJournal) -> None:
        if loaded.plan is None or loaded.header["target"] != target:
            await find_run_record(context, index, loaded.run_id)
            raise _make_unknown_run_error(target, loaded.run_id)

    run_journal = await load_run_journal(journal, run_id, target=target, details=details)
    await require_plan(run_journal)
    shard_count = run_journal.header.get("shards", 0)
    if not shard_count:
        return LoadedRun(index, run_journal, [run_journal])
    shard_journals = await load_run_journals(journal, run_id, shard_count, target=target, details=details)
    for shard_journal in shard_journals:
        await require_plan(shard_journal)
    return LoadedRun(index, run_journal, shard_journals)


async def abandon_run(context: TargetContext, run_id: str) -> Report:
    """End an unfinished run or a dry run, so that its pending objects are never deleted by it."""
    run = await load_run(context, run_id)
    now = context.base_location.bucket.now
    for plan_journal in run.plan_journals:
        if plan_journal.report.pending and not plan_journal.report.abandoned:
            await plan_journal.abandon(now())
    report = merge_journal_reports(run.plan_journals)
    if report.pending and not run.run_journal.report.abandoned:  # a sharded run's own journal comes last
        await run.run_journal.abandon(now())
    report.run_id = run_id
    report.shards = run.shard_count
    report.abandoned = run.run_journal.report.abandoned
    report.destructive = report.guard is not None
    await run.index.record_end(report, run.run_journal.header["digest"])
    await run.index.remove_unfinished(run_id)
    return report


def _make_unknown_run_error(target: str, run_id: str) -> InvalidInput:
    return InvalidInput(f"{target} has no run {run_id} in this journal")
