"""Finds what runs did to one key, checkpoint or prefix, in the journals of those that may have planned it."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from asyncret.collector.noncurrent_ids import get_object_key
from asyncret.collector.outcome_codec import get_applied_action
from asyncret.collector.plan_codec import decode_units
from asyncret.collector.shard_ids import get_plan_run_ids
from asyncret.core.quantities import format_duration
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.audit.log_events import LogEvent
from asyncret.operations.audit.record_cache import READ_CONCURRENCY
from asyncret.operations.audit.run_archive import RunArchive, get_target_prefix, may_have_planned
from asyncret.operations.run_index import JOURNALS_PREFIX, RunRecord
from asyncret_backends.tasks import map_concurrently
from asyncret_journal.log import Journal, JournalEntry, JournalError
from asyncret_journal.objects import ObjectJournal

# The journals of runs that planned more objects are read fewer at a time, to bound memory.
MAX_SMALL_RUN_OBJECTS = 5000
LARGE_RUN_CONCURRENCY = 16


async def read_key_events(archive: RunArchive, runs: Sequence[RunRecord], key: str) -> list[LogEvent]:
    """Return what `runs` did at or below `key`, in their order."""
    target_prefix = get_target_prefix(archive.target)
    key_url = target_prefix + key
    candidates = [
        run
        for run in runs
        if run.state != "dry run" and not run.is_log_retention and may_have_planned(run, key_url)
    ]
    snapshot = await _create_journal_snapshot(archive, candidates)

    async def read_run_events(run: RunRecord) -> list[LogEvent]:
        journal = snapshot if snapshot and run.journal is None else archive.get_journal(run)
        if journal is None:
            archive.warnings.append(
                RunWarning(WarningCode.RUN_OMITTED, run_id=run.run_id, journal=run.journal)
            )
            return []
        relative_key = key_url[len(get_target_prefix(run.target)) :]
        builder = _KeyEventBuilder(run, key=relative_key, target_prefix=target_prefix)
        try:
            for plan_run_id in get_plan_run_ids(run.run_id, run.shard_count):
                await builder.read_journal(journal, plan_run_id)
        except (JournalError, KeyError, TypeError, ValueError) as error:
            archive.warnings.append(
                RunWarning(WarningCode.UNREADABLE_JOURNAL, run_id=run.run_id, error=error)
            )
        return list(builder.events.values())

    has_large_run = any(run.report["totals"]["eligible"] > MAX_SMALL_RUN_OBJECTS for run in candidates)
    concurrency = LARGE_RUN_CONCURRENCY if has_large_run else READ_CONCURRENCY
    events_per_run = await map_concurrently(read_run_events, candidates, limit=concurrency)
    return [event for events in events_per_run for event in events]


async def _create_journal_snapshot(archive: RunArchive, runs: Sequence[RunRecord]) -> Journal | None:
    """List the journals that `runs` have in the control directory, together."""
    run_ids = [
        plan_run_id
        for run in runs
        if run.journal is None
        for plan_run_id in get_plan_run_ids(run.run_id, run.shard_count)
    ]
    if archive.control and run_ids:
        with suppress(JournalError):  # each run is then listed alone, so that a warning can name it
            return await ObjectJournal(archive.control.files, JOURNALS_PREFIX).create_snapshot(run_ids)
    return None


class _KeyEventBuilder:
    """Converts one run's journal entries at or below a key to events. A checkpoint's files share one event.

    `key` is relative to the run's target; the events' keys are relative to `target_prefix`.
    """

    def __init__(self, run: RunRecord, *, key: str, target_prefix: str) -> None:
        self._run = run
        self._key = key
        self._matching_prefixes = (f"{key}/" if key else "", f"{key}?versionId=", f"{key}?uploadId=")
        self._target_prefix = target_prefix
        self._attempt_owner = run.owner
        self._attempt_started_at = run.planned_at
        # For each planned key: the name to log it under (its checkpoint or itself), and why it was planned.
        self._planned: dict[str, tuple[str, str]] = {}
        self.events: dict[tuple[str, str, str], LogEvent] = {}  # by name, operation and detail

    async def read_journal(self, journal: Journal, plan_run_id: str) -> None:
        """Add the entries of one journal. If its plan has no matching key, the outcomes are not read."""
        previous_match_count = len(self._planned)
        batches = journal.read(plan_run_id)
        try:
            async for entries in batches:
                for entry in entries:
                    self._add_entry(entry)
                    if entry.get("sealed") and len(self._planned) == previous_match_count:
                        return
        finally:
            if isinstance(batches, AsyncGenerator):
                await batches.aclose()

    def _add_entry(self, entry: JournalEntry) -> None:
        if "object_id" in entry:
            if self._matches_key(entry["object_id"]):
                self._add_outcome(entry)
            return
        self._attempt_owner = entry.get("by", self._attempt_owner)
        self._attempt_started_at = entry.get("at", self._attempt_started_at)
        if entry["op"] == "planned" and any(map(self._matches_key, entry["eligible"])):
            self._add_plan_part(entry)

    def _matches_key(self, object_id: str) -> bool:
        return object_id.startswith(self._matching_prefixes) or object_id == self._key

    def _add_plan_part(self, part: JournalEntry) -> None:
        for unit in decode_units(part):
            keys = [entry.key for entry in unit.entries if self._matches_key(entry.key)]
            if not keys:
                continue
            age = format_duration(part["at"] - max(entry.modified for entry in unit.entries))
            cause = f"{age} old, and no hold, rule or reference kept it"
            if unit.is_capped:
                cause = f"beyond a cap, {cause}"
            checkpoint_id = unit.checkpoint_id if len(keys) == len(unit.entries) else None
            self._planned.update((key, (checkpoint_id or key, cause)) for key in keys)

    def _add_outcome(self, entry: JournalEntry) -> None:
        name, cause = self._planned.get(entry["object_id"], (entry["object_id"], ""))
        operation = entry["op"]
        if operation == "deleted":
            action = get_applied_action(entry)
            operation = action.log_event
            cause = action.log_detail or cause
            if entry.get("leftover"):
                name = get_object_key(name)
            detail = f"{cause}; hidden under a delete marker" if entry.get("hidden") else cause
        else:
            detail = entry.get("reason", "it was already gone" if operation == "absent" else "")
        event = self.events.get((name, operation, detail))
        if event is None:
            url = get_target_prefix(self._run.target) + name
            event = self.events[name, operation, detail] = LogEvent(
                at=max(entry.get("at", 0), self._attempt_started_at),
                what=operation,
                by=entry.get("by", self._attempt_owner),
                run_id=self._run.run_id,
                keys=[url.removeprefix(self._target_prefix).removesuffix("/")],
                policies=self._run.policy_versions,
                detail=detail,
            )
        event.objects += 1
        event.bytes += entry.get("size", 0)
