"""The run index: a summary of each run at `runs/<id>.json`, and at `unfinished/<id>.json` until it ends."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from asyncret.collector.shard_journals import load_run_journal
from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.tombstones import has_tombstone, precedes_tombstone
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.key_filter import encode_key_filter
from asyncret.core.keys import CONTROL_PREFIX
from asyncret.core.process import get_process_identity
from asyncret.core.report import ProcessDeletes, Report
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.reports.writer import ReportRenderer
from asyncret.policy.model import Policies
from asyncret_backends.tasks import map_concurrently
from asyncret_journal.log import Journal, JournalError

RUNS_PREFIX = "runs/"
UNFINISHED_PREFIX = "unfinished/"
JOURNALS_PREFIX = "journals/"
TRIM_SUFFIX = "-trim"
LIMIT_OPTION_NAMES = "max_delete", "max_rate", "concurrency"
MAX_STORED_WARNINGS = 10  # the stored report has them all
RunState = Literal["finished", "unfinished", "abandoned", "dry run"]


class UndoRecord(msgspec.Struct):
    """One `undo` of a run that restored something."""

    at: float
    by: str
    restored: int


class RunRecord(records.Record, kw_only=True):
    """The stored summary of a run.

    Attributes:
        run_id: The run.
        target: The URL or path of the run's target.
        digest: The hash of its rules and policies.
        journal: The journal's URL or path. None if it is in the control directory.
        owner: The process of the last attempt.
        planned_at: When the plan was decided, in epoch seconds on the store's clock.
        updated_at: When this summary was written.
        pending: The number of planned objects that have no final outcome yet.
        report: The fields of `collect --json`, with only the first warnings.
        planned_by: The process that made the plan.
        policies: The policy of each corpus.
        options: The options that a resume must repeat.
        undoings: The time, process and restored count of each `undo`.
        deletes_by_process: What each process deleted.
        may_be_behind: An attempt is running or was killed, so only the journal has its deletes.
        key_filter: Checksums of the planned paths, with which `log` skips journals. None: not recorded.
    """

    run_id: str
    target: str
    digest: str
    journal: str | None
    owner: str
    planned_at: float
    updated_at: float
    pending: int
    report: dict[str, Any]
    planned_by: str = ""
    policies: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    undoings: list[UndoRecord] = msgspec.field(default_factory=list)
    deletes_by_process: dict[str, ProcessDeletes] = msgspec.field(default_factory=dict)
    may_be_behind: bool = False
    key_filter: bytes | None = None

    @property
    def state(self) -> RunState:
        if self.report.get("abandoned"):
            return "abandoned"
        if not self.report["destructive"]:
            return "dry run"
        return "unfinished" if self.pending else "finished"

    @property
    def has_other_deleters(self) -> bool:
        """Whether a process other than `owner` deleted some of its objects."""
        return any(process != self.owner for process in self.deletes_by_process)

    @property
    def is_log_retention(self) -> bool:
        """Whether the run expired old journals and reports, rather than a user's objects."""
        return self.target.endswith(CONTROL_PREFIX)

    @property
    def shard_count(self) -> int:
        """Zero unless the run is sharded."""
        return int(self.report.get("shards", 0))

    @property
    def policy_versions(self) -> dict[str, str]:
        return {corpus: policy["version"] for corpus, policy in self.policies.items()}


def parse_summary_run_id(key: str) -> str:
    return key.rpartition("/")[2].removesuffix(".json")


def select_latest_record(summaries: list[RunRecord]) -> RunRecord | None:
    """Select the later of one run's summaries. Clocks may differ, so progress counts before time."""
    return max(
        summaries,
        key=lambda run: (
            run.state == "abandoned",
            run.state != "dry run",
            -run.pending,
            run.updated_at,
            run.may_be_behind,
        ),
        default=None,
    )


class ControlRunIndex:
    """The `RunIndex` in a control directory. Writes a run's summary and report as attempts start and end.

    `journal_url`, `policies` and `options` describe the current attempt, and go into its summaries.
    """

    def __init__(
        self,
        control: ControlDirectory,
        journal_url: str | None,
        policies: Policies | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.control = control
        self.warnings: list[RunWarning] = []  # about the summaries that `list_unfinished` skipped
        self._journal_url = journal_url
        self._renderer = ReportRenderer(control.files)
        self._policies = policies.describe() if policies else {}
        self._options = dict(options or {})

    async def record_start(self, report: Report, digest: str) -> None:
        # A dry run is not listed as unfinished, so that it is executed only when someone names it.
        if report.destructive and report.pending:
            record = await self._build_record(report, digest, is_start=True)
            await self._write_record(UNFINISHED_PREFIX, record, report)

    async def record_end(self, report: Report, digest: str) -> None:
        record = await self._build_record(report, digest, is_start=False)
        await self._write_record(RUNS_PREFIX, record, report)
        if report.totals.eligible and not report.pending:
            await self.remove_unfinished(record.run_id)

    async def record_undo(self, run_id: str, restored_count: int) -> None:
        record = await self.find_record(run_id, skip_unreadable=True) if restored_count else None
        if record:
            now = self.control.bucket.now()
            record.undoings.append(UndoRecord(at=now, by=get_process_identity(), restored=restored_count))
            await records.write(self.control.files, _get_summary_key(RUNS_PREFIX, run_id), record)

    async def remove_unfinished(self, run_id: str) -> None:
        await self.control.files.discard([_get_summary_key(UNFINISHED_PREFIX, run_id)])

    async def find_record(
        self, run_id: str, journal: Journal | None = None, *, skip_unreadable: bool = False
    ) -> RunRecord | None:
        """Find the run's latest summary. An unreadable one is rebuilt from `journal`, if that is given.

        Raises:
            RetentionRefused: The run has expired, or has only unreadable summaries.
        """
        keys = [_get_summary_key(prefix, run_id) for prefix in (RUNS_PREFIX, UNFINISHED_PREFIX)]
        summaries, errors = await self._read_records(keys, journal)
        record = select_latest_record(summaries)
        if errors and not (record or skip_unreadable):
            raise errors[0]
        control = self.control
        if await has_tombstone(control, run_id) or (not record and await precedes_tombstone(control, run_id)):
            raise RetentionRefused(
                RefusalReason.RUN_EXPIRED,
                f"run {run_id} is past keep_runs, so its journal was deleted; use another run id",
            )
        return record

    async def list_unfinished(self, target: str, journal: Journal | None = None) -> list[RunRecord]:
        """List the unfinished runs of `target`, oldest first.

        A summary protects nothing, so an unreadable one only adds to `warnings`.
        """
        entries = await self.control.files.list_prefix(UNFINISHED_PREFIX)
        keys = [entry.key for entry in entries if entry.key.endswith(".json")]
        summaries, errors = await self._read_records(keys, journal)
        self.warnings = [RunWarning(WarningCode.UNREADABLE_RECORD, error=error) for error in errors]
        return sorted((run for run in summaries if run.target == target), key=lambda run: run.planned_at)

    async def _build_record(self, report: Report, digest: str, *, is_start: bool) -> RunRecord:
        run_id = report.run_id or ""
        owner = get_process_identity()
        # Only the attempt that made the plan has groups. A later one is registered by now, so either
        # log retention sees its registration or `find_record` sees the tombstone.
        is_first_attempt = report.groups or run_id.endswith(TRIM_SUFFIX)
        previous = None if is_first_attempt else await self.find_record(run_id, skip_unreadable=True)
        return RunRecord(
            run_id=run_id,
            target=report.target,
            digest=digest,
            journal=self._journal_url,
            owner=owner,
            planned_at=report.at,
            updated_at=self.control.bucket.now(),
            pending=report.pending,
            report=report.summary() | {"warnings": report.warnings[:MAX_STORED_WARNINGS]},
            planned_by=previous.planned_by if previous else owner,
            policies=previous.policies if previous else self._policies,
            options=self._merge_options(previous.options if previous else {}),
            undoings=previous.undoings if previous else [],
            deletes_by_process=report.deletes_by_process,
            may_be_behind=is_start and report.destructive and report.pending > 0,
            key_filter=encode_key_filter(report.planned_paths) or None,
        )

    def _merge_options(self, previous_options: dict[str, Any]) -> dict[str, Any]:
        """A limit remains recorded even if a later attempt was not given it."""
        limits = {name: previous_options[name] for name in LIMIT_OPTION_NAMES if name in previous_options}
        return limits | (self._options or previous_options)

    async def _write_record(self, prefix: str, record: RunRecord, report: Report) -> None:
        bodies = {_get_summary_key(prefix, record.run_id): records.encode(record)}
        if not record.run_id.endswith(TRIM_SUFFIX):  # a trim follows every commit, and must stay cheap
            bodies |= await self._renderer.render_files(
                record.run_id, report, record.state, record.policy_versions
            )
        await map_concurrently(lambda key: self.control.files.put(key, bodies[key]), bodies)

    async def _read_records(
        self, keys: list[str], journal: Journal | None
    ) -> tuple[list[RunRecord], list[RetentionRefused]]:
        """Return the summaries at `keys`, and an error for each that can be neither read nor rebuilt."""

        async def read_record(key: str) -> RunRecord | RetentionRefused | None:
            try:
                return await records.read(self.control.files, key, RunRecord)
            except RetentionRefused as error:
                rebuilt = await self._rebuild_record(key, journal) if journal else None
                return rebuilt or error

        results = await map_concurrently(read_record, keys)
        summaries = [result for result in results if isinstance(result, RunRecord)]
        return summaries, [result for result in results if isinstance(result, RetentionRefused)]

    async def _rebuild_record(self, key: str, journal: Journal) -> RunRecord | None:
        """Rebuild the fields that a resume needs from `journal`. The run's options are lost."""
        try:
            run_journal = await load_run_journal(journal, parse_summary_run_id(key), target="")
        except JournalError:
            return None
        has_started = run_journal.attempt_count > 0
        # A dry run has no attempts, and must not be mistaken for an unfinished run.
        if run_journal.plan is None or (key.startswith(UNFINISHED_PREFIX) and not has_started):
            return None
        run_journal.report.destructive = has_started
        return RunRecord(
            run_id=run_journal.run_id,
            target=run_journal.header["target"],
            digest=run_journal.header["digest"],
            journal=self._journal_url,
            owner="",
            planned_at=run_journal.header["at"],
            updated_at=run_journal.last_active_at,
            pending=run_journal.report.pending,
            report=run_journal.report.summary(),
        )


class NonResumableRunIndex(ControlRunIndex):
    """The index for runs that are never listed as unfinished, since the next one plans the rest again."""

    async def record_start(self, report: Report, digest: str) -> None:
        record = await self._build_record(report, digest, is_start=True)
        await self._write_record(RUNS_PREFIX, record, report)

    async def remove_unfinished(self, run_id: str) -> None:
        """Do nothing: `record_start` wrote no such summary."""


def _get_summary_key(prefix: str, run_id: str) -> str:
    return f"{prefix}{run_id}.json"
