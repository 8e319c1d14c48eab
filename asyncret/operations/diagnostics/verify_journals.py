"""The part of `verify` that checks each run's journal against its plan and its summary."""

from collections.abc import Mapping

from asyncret.collector.run_journal import RunJournal
from asyncret.collector.shard_journals import load_run_journal
from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.operations.context import TargetContext
from asyncret.operations.diagnostics.checks import Checks
from asyncret.operations.run_index import RUNS_PREFIX, UNFINISHED_PREFIX, RunRecord
from asyncret_backends.tasks import map_concurrently
from asyncret_journal.log import Journal, JournalError

CHECK_NAME = "journals"


async def verify_journals(context: TargetContext, checks: Checks) -> None:
    control = (await context.base_location.find_control_directory()).control
    if control:
        # The summaries are read first, so that no intact journal can be behind them.
        pending_counts = await _read_pending_counts(context, control)
        await _verify_runs(context.get_journal(control), pending_counts, checks)
    elif context.options.journal:
        await _verify_runs(context.options.journal, {}, checks)


async def _read_pending_counts(context: TargetContext, control: ControlDirectory) -> dict[str, int]:
    """Read how many objects were pending when each unsharded run in the context's journal last ended."""
    store = control.files
    entries = [*await store.list_prefix(UNFINISHED_PREFIX), *await store.list_prefix(RUNS_PREFIX)]
    runs = await map_concurrently(lambda entry: records.read(store, entry.key, RunRecord), entries)
    return {
        run.run_id: run.pending
        for run in filter(None, runs)
        if run.target == context.target and run.journal == context.options.journal_url and not run.shard_count
    }


async def _verify_runs(journal: Journal, pending_counts: Mapping[str, int], checks: Checks) -> None:
    try:
        run_ids = sorted({*await journal.runs(), *pending_counts})
    except JournalError as error:
        checks.add_result(CHECK_NAME, "problem", error)
        return
    journal_count = 0
    for run_id in run_ids:
        try:
            run_journal = await load_run_journal(journal, run_id, target=checks.target)
        except JournalError as error:
            checks.add_result(CHECK_NAME, "problem", error)
            continue
        if run_journal.plan and run_journal.header["target"] != checks.target:
            continue
        journal_count += 1
        report = run_journal.report
        inconsistency = _find_inconsistency(run_journal, pending_counts.get(run_id))
        if inconsistency:
            checks.add_result(CHECK_NAME, "problem", f"the journal of run {run_id} {inconsistency}")
        elif report.pending and report.guard and not report.abandoned:
            checks.add_result(CHECK_NAME, "warning", f"run {run_id} has {report.pending:,} pending objects")
    checks.add_ok_unless_failed(CHECK_NAME, f"{journal_count:,} journals are intact")


def _find_inconsistency(run_journal: RunJournal, recorded_pending_count: int | None) -> str | None:
    """Describe what is wrong with a loaded journal. `recorded_pending_count` is from its run's summary."""
    totals = run_journal.report.totals
    settled_keys = run_journal.previously_settled_keys
    if run_journal.plan is None:
        return "has no plan" if settled_keys or recorded_pending_count is not None else None
    if totals.deleted + totals.skipped + totals.absent > len(settled_keys):
        return "settles an object twice"
    planned_keys = {entry.key for unit in run_journal.plan.iter_units() for entry in unit.entries}
    unplanned_keys = settled_keys - planned_keys
    if unplanned_keys:
        return f"settles {min(unplanned_keys)}, which is not in its plan"
    if recorded_pending_count is not None and run_journal.report.pending > recorded_pending_count:
        return "has lost its last entries"
    return None
