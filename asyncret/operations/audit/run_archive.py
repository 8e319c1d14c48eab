"""Read-only access to the records of past runs and hold events."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Self

from msgspec.structs import replace

from asyncret.collector.run_ids import validate_run_id
from asyncret.collector.shard_journals import load_run_journals, merge_journal_reports
from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.hold_events import HOLD_EVENTS_PREFIX, HoldEvent
from asyncret.core.errors import InvalidInput, NotFound, RetentionRefused
from asyncret.core.key_filter import may_contain_key
from asyncret.core.keys import relativize_keys
from asyncret.core.quantities import Duration, parse_duration_argument
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.audit.record_cache import READ_CONCURRENCY, RecordCache
from asyncret.operations.context import TargetContext
from asyncret.operations.run_index import (
    JOURNALS_PREFIX,
    RUNS_PREFIX,
    TRIM_SUFFIX,
    UNFINISHED_PREFIX,
    ControlRunIndex,
    RunRecord,
    parse_summary_run_id,
    select_latest_record,
)
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo
from asyncret_journal.log import Journal
from asyncret_journal.objects import ObjectJournal


def get_target_prefix(target: str) -> str:
    """Return the URL `target` with a trailing slash, so that `startswith` compares whole path segments."""
    is_bare_scheme = target.endswith(":/")  # the root of a store whose URL is "memory://"
    return f"{target}/" if is_bare_scheme or not target.endswith("/") else target


def may_have_planned(run: RunRecord, url: str) -> bool:
    """Whether the plan of `run` may have an object at or below `url`, which has no trailing slash."""
    run_prefix = get_target_prefix(run.target)
    if not run.report["totals"]["eligible"]:
        return False
    if not url.startswith(run_prefix):
        return run_prefix.startswith(f"{url}/")
    return run.key_filter is None or may_contain_key(run.key_filter, url.removeprefix(run_prefix))


class RunArchive:
    """The runs and holds that overlap a target: its own, and those of prefixes above and below it.

    `control` is None if the target has no control directory yet. Unreadable records are skipped and
    added to `warnings`.
    """

    def __init__(self, context: TargetContext, control: ControlDirectory | None) -> None:
        self.context = context
        self.control = control
        self.target = context.target
        self.warnings: list[RunWarning] = []
        self._cache = RecordCache(control.files) if control else None

    @classmethod
    async def open(cls, context: TargetContext) -> Self:
        lookup = await context.base_location.find_control_directory()
        if lookup.denied_root is not None:
            raise await context.base_location.make_access_error(lookup.denied_root)
        return cls(context, lookup.control)

    def now(self) -> float:
        return self.context.base_location.bucket.now()

    def get_start_time(self, since: Duration | None) -> float:
        """Return the timestamp that is `since` ago on the store's clock, or 0 for None."""
        return 0.0 if since is None else self.now() - parse_duration_argument("since", since)

    async def list_runs(
        self, *, since: float = 0.0, limit: int | None = None, includes_trims: bool = True
    ) -> tuple[list[RunRecord], bool]:
        """Return the runs, newest first, and whether `limit` omitted any. Unfinished runs are always listed.

        A limited list has no trims and no log retention runs, which would displace the users' own.
        """
        if self.control is None:
            return [], False
        unfinished_keys = [entry.key for entry in await self.control.files.list_prefix(UNFINISHED_PREFIX)]
        unfinished_ids = set(map(parse_summary_run_id, unfinished_keys))
        entries = await self.control.files.list_prefix(RUNS_PREFIX)
        ended_entries = []
        for entry in sorted(entries, key=lambda entry: (entry.modified, entry.key), reverse=True):
            run_id = parse_summary_run_id(entry.key)
            if run_id in unfinished_ids:
                unfinished_keys.append(entry.key)
            elif entry.modified >= since and not (
                (limit or not includes_trims) and run_id.endswith(TRIM_SUFFIX)
            ):
                ended_entries.append(entry)
        unfinished_runs = await self.read_runs(unfinished_keys)
        ended_runs = await self._read_past_limit(ended_entries, limit)
        runs = [*unfinished_runs, *ended_runs[:limit]]
        runs.sort(key=lambda run: (run.updated_at, run.run_id), reverse=True)
        return runs, limit is not None and len(ended_runs) > limit

    async def read_runs(self, keys: Iterable[str]) -> list[RunRecord]:
        """Return the latest record among `keys` of each run that overlaps the target."""
        return self._select_runs(await self._read_records(keys, RunRecord))

    def _select_runs(self, summaries: Iterable[RunRecord]) -> list[RunRecord]:
        records_by_run_id = defaultdict(list)
        for run in summaries:
            if self._overlaps_target(run):
                records_by_run_id[run.run_id].append(run)
        return list(filter(None, map(select_latest_record, records_by_run_id.values())))

    async def get_run(self, run_id: str) -> RunRecord:
        """Return the run `run_id`.

        Raises:
            InvalidInput: There is no such run, or it belongs to another target.
        """
        validate_run_id(run_id)
        run = await ControlRunIndex(self.control, None).find_record(run_id) if self.control else None
        if run is None:
            raise NotFound(f"{self.target} has no run {run_id}; `asyncret runs list` shows those it has")
        if not self._overlaps_target(run):
            raise InvalidInput(f"run {run_id} belongs to {run.target}")
        return run

    async def refresh_from_journal(self, run: RunRecord) -> RunRecord:
        """Update an unfinished run's counts from its journal, because a crash leaves its record stale."""
        if run.state != "unfinished":
            return run
        journal = self.get_journal(run)
        if journal is None:
            self.warnings.append(
                RunWarning(WarningCode.RUN_COUNTS_OUTDATED, run_id=run.run_id, journal=run.journal)
            )
            return run
        run_journals = await load_run_journals(journal, run.run_id, run.shard_count, target=run.target)
        report = merge_journal_reports(run_journals)
        report.totals.failed = run.report["totals"]["failed"]
        return replace(
            run,
            pending=report.pending,
            report=run.report | {"totals": asdict(report.totals), "hidden_bytes": report.hidden_bytes},
            deletes_by_process=report.deletes_by_process,
            may_be_behind=False,
        )

    def get_journal(self, run: RunRecord) -> Journal | None:
        """Return the run's journal, or None if it is external and was not passed as `journal`.

        A location that comes only from a stored record is untrusted, and is never opened.
        """
        if run.journal is None:
            return ObjectJournal(self.control.files, JOURNALS_PREFIX) if self.control else None
        options = self.context.options
        return options.journal if run.journal == options.journal_url else None

    async def list_hold_events(self, *, since: float = 0.0) -> list[HoldEvent]:
        """Return the events with their keys relative to the target, where "" is the whole target."""
        if self.control is None or self.context.document_path:
            return []
        entries = await self.control.files.list_prefix(HOLD_EVENTS_PREFIX)
        events = await self._read_listed([entry for entry in entries if entry.modified >= since], HoldEvent)
        for event in events:
            absolute_keys = ((self.control.root + key).removesuffix("/") for key in event.keys)
            event.keys = list(relativize_keys(self.context.base_location.prefix, absolute_keys))
        return [event for event in events if event.keys]

    def _overlaps_target(self, run: RunRecord) -> bool:
        target_prefix = get_target_prefix(self.target)
        run_prefix = get_target_prefix(run.target)
        return target_prefix.startswith(run_prefix) or run_prefix.startswith(target_prefix)

    async def _read_past_limit(self, entries: list[ObjectInfo], limit: int | None) -> list[RunRecord]:
        """Read `entries` in order until there are more than `limit` runs, not counting log retention runs."""
        if limit is None:
            return self._select_runs(await self._read_listed(entries, RunRecord))
        runs: list[RunRecord] = []
        batch_size = max(limit + 1, READ_CONCURRENCY)
        for start in range(0, len(entries), batch_size):
            batch = self._select_runs(await self._read_listed(entries[start : start + batch_size], RunRecord))
            runs += (run for run in batch if not run.is_log_retention)
            if len(runs) > limit:
                break
        return runs

    async def _read_listed(
        self, entries: Sequence[ObjectInfo], record_type: type[records.RecordT]
    ) -> list[records.RecordT]:
        cached = await self._cache.find_records(entries, record_type) if self._cache else {}
        return await self._read_records((entry.key for entry in entries), record_type, cached)

    async def _read_records(
        self,
        keys: Iterable[str],
        record_type: type[records.RecordT],
        cached: Mapping[str, records.RecordT] | None = None,
    ) -> list[records.RecordT]:
        async def read_record(key: str) -> records.RecordT | None:
            if cached and key in cached:
                return cached[key]
            try:
                return await records.read(self.control.files, key, record_type) if self.control else None
            except RetentionRefused as error:  # one damaged record must not hide the others
                self.warnings.append(RunWarning(WarningCode.UNREADABLE_RECORD, error=error))
                return None

        return list(filter(None, await map_concurrently(read_record, keys, limit=READ_CONCURRENCY)))
