"""The steps of `undo`: pin the target, stop the run, restore its plan in reverse, and hold the result."""

from collections.abc import Iterable
from contextlib import AsyncExitStack

from asyncret.collector.model import STRIP_LEVEL
from asyncret.collector.run_journal import RunJournal
from asyncret.collector.shard_journals import merge_journal_reports
from asyncret.coordination.state_flags import record_undo
from asyncret.coordination.strip_records import StripRecordReader
from asyncret.core.errors import InvalidInput, NotFound, RefusalReason, RetentionRefused
from asyncret.core.quantities import Duration, format_time, parse_duration_argument
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.context import TargetContext
from asyncret.operations.past_runs import LoadedRun, abandon_run, get_sealed_plan, load_run
from asyncret.operations.undo.archive_restore import ArchiveRestorer
from asyncret.operations.undo.fencing import fence_run, pin_target
from asyncret.operations.undo.hold import UndoHold, get_hold_keys
from asyncret.operations.undo.report import UndoReport
from asyncret.operations.undo.restore import VersionRestorer
from asyncret.operations.undo.selection import UnitSelection
from asyncret.operations.undo.session import UndoSession, get_unit_archive_url
from asyncret.operations.undo.stripped import StripRecordRestorer
from asyncret.operations.user_keys import resolve_key
from asyncret.sources.bucket.delete_markers import is_versioned

RESTORE_BATCH_SIZE = 16_000


async def undo_run(
    context: TargetContext,
    run_id: str,
    *,
    key: str | Iterable[str] | None,
    details: bool,
    wait: float | None,
    hold_for: Duration,
) -> UndoReport:
    """Restore what the run deleted, from versions or from its archive. See `Store.undo`."""
    target = context.bucket_target
    hold_ttl = parse_duration_argument("hold_for", hold_for)
    keys = _resolve_keys(context, key)
    run = await load_run(context, run_id)
    has_versions = await is_versioned(target)
    _check_undoable(context, run, keys, has_versions=has_versions)
    selection = UnitSelection(keys)
    report = UndoReport(run_id=run_id, target=context.target, results={} if details else None)
    lease = await pin_target(target, run.control)
    async with lease.keep_alive(), AsyncExitStack() as stack:
        in_flight = await fence_run(target, lease, run, timeout=wait)
        run = await load_run(context, run_id, details=True)  # it may have progressed until it was fenced
        progress = merge_journal_reports(run.plan_journals)
        has_started = progress.guard is not None  # a dry run has no guard, and deleted nothing
        # Otherwise a resume would delete everything again. The rest of a run that is undone in part goes on.
        if has_started and progress.pending and not keys:
            await abandon_run(context, run_id)

        session = UndoSession(
            target=target, lease=lease, report=report, in_flight_keys=in_flight.keys, exit_stack=stack
        )
        await selection.add_references(run, session, is_versioned=has_versions)
        hold = UndoHold(run.control, run.control.relativize_key(target.prefix), run_id, keys, hold_ttl)
        if has_started:
            units = selection.iter_units(run)
            await hold.cover_plan(held for unit in units for held in get_hold_keys(unit, unit.entries))
        for plan_journal in reversed(run.plan_journals):  # the manifests' shard is last
            versions = VersionRestorer(session, plan_journal) if has_versions else None
            await _restore_plan(session, plan_journal, selection, versions)
        await _discard_strip_records(run, selection, target.prefix)
        final_hold = await hold.narrow_to(session.hold_keys) if has_started else None
    if final_hold:
        report.hold_id = final_hold.id
        report.hold_ends_at = final_hold.ends_at
    if in_flight.keys:
        report.repeat_after = in_flight.lapses_at
        report.typed_warnings.append(
            RunWarning(WarningCode.UNDO_DELETE_IN_FLIGHT, deadline=format_time(in_flight.lapses_at))
        )
    purged_count = progress.purged_versions + progress.aborted_uploads
    if purged_count:
        report.typed_warnings.append(RunWarning(WarningCode.UNDO_PURGE_IRREVERSIBLE, count=purged_count))
    await run.index.record_undo(run_id, report.restored)
    return report


def _resolve_keys(context: TargetContext, key: str | Iterable[str] | None) -> set[str]:
    if key is None:
        return set()
    keys = {resolve_key(context, text) for text in ([key] if isinstance(key, str) else key)}
    if not keys:
        raise InvalidInput("key is empty; pass None to undo the whole run")
    return keys


def _check_undoable(context: TargetContext, run: LoadedRun, keys: set[str], *, has_versions: bool) -> None:
    """Raise before anything is stopped or written, if the undo could restore nothing that it is asked to."""
    for key in sorted(keys):
        if not any(UnitSelection([key]).iter_units(run)):
            raise NotFound(
                f"run {run.run_journal.run_id} did not plan to delete {key}; `log --key` finds its run"
            )
    if not (has_versions or any(map(get_unit_archive_url, UnitSelection(keys).iter_units(run)))):
        raise RetentionRefused(
            RefusalReason.NOT_VERSIONED,
            f"{context.target} is not versioned and the run archived nothing, so it cannot be undone. "
            "If versioning is suspended, enable it",
        )


async def _discard_strip_records(run: LoadedRun, selection: UnitSelection, prefix: str) -> None:
    """Remove the records of the checkpoints that have their optimizer files again."""
    units = (unit for unit in selection.iter_units(run) if unit.level == STRIP_LEVEL)
    if checkpoint_ids := [unit.checkpoint_id for unit in units if unit.checkpoint_id]:
        reader = StripRecordReader([run.control], prefix)
        await reader.refresh()
        await reader.discard_obsolete(
            reader.select_listed(checkpoint_ids), run.run_journal.run_id, is_pinned=True
        )


async def _restore_plan(
    session: UndoSession, plan_journal: RunJournal, selection: UnitSelection, versions: VersionRestorer | None
) -> None:
    """Execute one journal's plan in reverse. Versions come first, since they need no copy."""
    plan = get_sealed_plan(plan_journal)
    archive = ArchiveRestorer(session, plan_journal)
    control = session.lease.control
    strip_records = await StripRecordRestorer.load(control, control.relativize_key(session.target.prefix))
    await record_undo(control, session.lease.id)
    for level in reversed(plan.levels):
        for batch in plan.iter_waves(level, wave_size=RESTORE_BATCH_SIZE, concurrency=1):
            units = list(filter(selection.includes, batch))
            async with strip_records.restore_records(units, session.present_keys):
                if units and versions:
                    units = await versions.restore_batch(units)
                await archive.restore_batch(units)
            session.present_keys.clear()
