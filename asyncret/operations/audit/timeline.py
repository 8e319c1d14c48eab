"""Builds the chronological log of runs and holds. Journals are read only for a query about one key."""

from collections.abc import Iterator
from functools import partial

from asyncret.coordination.hold_events import HoldEvent
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import KeySet
from asyncret.core.process import matches_process_identity
from asyncret.core.quantities import Duration, format_time
from asyncret.core.report import ProcessDeletes
from asyncret.operations.audit.formatting import format_run_outcome, get_deleted_bytes
from asyncret.operations.audit.key_events import read_key_events
from asyncret.operations.audit.log_events import Log, LogEvent
from asyncret.operations.audit.run_archive import RunArchive
from asyncret.operations.context import TargetContext
from asyncret.operations.reports.formatting import format_deletes
from asyncret.operations.reports.savings import get_planned_bytes, get_removed_bytes
from asyncret.operations.run_index import RunRecord
from asyncret.operations.user_keys import resolve_key


async def read_log(context: TargetContext, *, since: Duration | None, key: str | None, by: str | None) -> Log:
    """See `Store.log`."""
    if by is not None and not (isinstance(by, str) and by.strip()):
        raise InvalidInput(f"by: {by!r} is not a user, user@host or @host")
    key = None if key is None else resolve_key(context, key)
    archive = await RunArchive.open(context)
    start_time = archive.get_start_time(since)
    runs, _ = await archive.list_runs(since=start_time)
    hold_events = await archive.list_hold_events(since=start_time)
    if key is None:
        events = [event for run in runs for event in _iter_run_events(run)]
    else:
        hold_events = [event for event in hold_events if KeySet(event.keys).overlaps(key)]
        events = await read_key_events(archive, runs, key)
        runs = _select_runs(runs, events)
    events += (event for run in runs for event in _iter_undo_events(run))
    events += map(_convert_hold_event, hold_events)
    events = [
        event
        for event in sorted(events, key=lambda event: event.at)
        if event.at >= start_time // 1 and (by is None or matches_process_identity(event.by, by))
    ]
    return Log(events, {run.run_id: run.policies for run in _select_runs(runs, events)}, archive.warnings)


def _select_runs(runs: list[RunRecord], events: list[LogEvent]) -> list[RunRecord]:
    run_ids = {event.run_id for event in events}
    return [run for run in runs if run.run_id in run_ids]


def _convert_hold_event(event: HoldEvent) -> LogEvent:
    expiry = f", until {format_time(event.ends_at)}" if event.ends_at and event.what != "released" else ""
    return LogEvent(
        at=event.at,
        what=f"hold {event.what}",
        by=event.by,
        hold_id=event.hold_id,
        keys=[key or "." for key in event.keys],
        detail=event.kind + expiry,
    )


def _iter_undo_events(run: RunRecord) -> Iterator[LogEvent]:
    for undo in run.undoings:
        yield LogEvent(
            at=undo.at,
            what="undone",
            by=undo.by,
            run_id=run.run_id,
            objects=undo.restored,
            detail=f"{undo.restored:,} of the run's objects brought back",
        )


def _iter_run_events(run: RunRecord) -> Iterator[LogEvent]:
    """Yield a run's plan, the deletes of each earlier process, and its latest state."""
    totals = run.report["totals"]
    outcome = format_run_outcome(run)
    build_event = partial(LogEvent, run_id=run.run_id, policies=run.policy_versions)
    build_plan_event = partial(
        build_event,
        at=run.planned_at,
        by=run.planned_by,
        objects=totals["eligible"],
        bytes=totals["eligible_bytes"],
        bytes_by_action=get_planned_bytes(run.report)._asdict(),
    )
    build_final_event = partial(
        build_event,
        at=run.updated_at,
        by=run.owner,
        objects=totals["deleted"],
        bytes=get_deleted_bytes(run),
        bytes_by_action=get_removed_bytes(run.report)._asdict(),
    )
    if run.is_log_retention:
        yield build_final_event(what="history expired", detail=outcome)
        return
    if run.state == "dry run":
        yield build_plan_event(what="dry run", detail=outcome)
        return
    if totals["eligible"]:
        detail = f"{totals['eligible']:,} of {totals['scanned']:,} objects to delete"
        yield build_plan_event(what="planned", detail=detail)
    if not run.has_other_deleters:
        yield build_final_event(what=run.state, detail=outcome)
        return
    for process, deletes in run.deletes_by_process.items():
        if process != run.owner:
            yield build_event(
                at=min(max(deletes.last_at, run.planned_at), run.updated_at),
                what="deleted",
                by=process,
                objects=deletes.objects,
                bytes=deletes.bytes,
                detail=format_deletes(deletes.objects, deletes.bytes),
            )
    deletes = run.deletes_by_process.get(run.owner, ProcessDeletes())
    yield build_final_event(
        what=run.state,
        objects=deletes.objects,
        bytes=deletes.bytes,
        detail=f"{format_deletes(deletes.objects, deletes.bytes)}; the whole run: {outcome}",
    )
