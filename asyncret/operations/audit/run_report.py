"""The operation `report`: the stored report of a past run, with its current counts."""

import sys
from dataclasses import fields
from typing import Any

import msgspec

from asyncret.coordination import records
from asyncret.core.errors import InvalidInput, NotFound
from asyncret.core.report import Totals
from asyncret.core.run_warnings import RunWarning
from asyncret.operations.audit.record_cache import READ_CONCURRENCY
from asyncret.operations.audit.run_archive import RunArchive, get_target_prefix, may_have_planned
from asyncret.operations.audit.subtarget import narrow_report
from asyncret.operations.context import TargetContext
from asyncret.operations.reports.markdown import render_markdown
from asyncret.operations.reports.stored import StoredReport, get_json_report_key
from asyncret.operations.run_index import RunRecord, RunState
from asyncret_backends.errors import AsyncretError
from asyncret_backends.tasks import map_concurrently

# The limits with which runs are listed until one has something to report. It is usually a recent one.
SEARCH_LIMITS = (READ_CONCURRENCY - 1, sys.maxsize)
SEARCH_BATCH_SIZE = 16


class RunReport:
    """The report of a past run. For a run on a prefix above the target, it covers only the target.

    Attributes:
        run_id: The run.
        target: The URL or path that the report covers.
        at: When the plan was decided, in epoch seconds on the store's clock.
        state: `finished`, `unfinished`, `abandoned` or `dry run`.
        policies: The policy version for each corpus.
        totals: The object and byte counts.
        retention_protected_objects: The number of kept objects, by reason.
        errors: The error message of each of the first failed deletes, by key.
        warnings: The warnings of the run.
        read_warnings: The records and journals that could not be read for this report.
    """

    def __init__(self, run: RunRecord, stored: StoredReport, read_warnings: list[RunWarning]) -> None:
        self._stored = stored
        summary = stored.report
        self.run_id: str = run.run_id
        self.target: str = summary["target"]
        self.at: float = stored.at
        self.state: RunState = run.state
        self.policies: dict[str, str] = stored.policies
        # Another release may have stored fewer totals, or more.
        self.totals: Totals = Totals(*(summary["totals"].get(total.name, 0) for total in fields(Totals)))
        self.retention_protected_objects: dict[str, int] = summary["retention_protected_objects"]
        self.errors: dict[str, str] = summary.get("errors", {})
        self.warnings: list[str] = summary["warnings"]
        self.read_warnings: list[RunWarning] = read_warnings

    def __repr__(self) -> str:
        return f"RunReport(run_id={self.run_id!r}, state={self.state!r}, totals={self.totals!r})"

    def as_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        document: dict[str, Any] = msgspec.to_builtins(self._stored.as_json())
        return document

    def as_markdown(self) -> str:
        """Return the text that `asyncret report` prints."""
        return render_markdown(self._stored)

    def as_html(self, *, price: float | None = None) -> str:
        """Return the self-contained page that `--html` writes.

        Args:
            price: The price of 10^9 bytes for one month, in any currency. Defaults to 0.023.
        """
        from asyncret.operations.reports.html import render_html  # Jinja is slow to import

        return render_html(self._stored, price)


async def read_run_report(context: TargetContext, run_id: str | None) -> RunReport:
    """See `Store.report`."""
    archive = await RunArchive.open(context)
    if run_id is None:
        return await _find_default_report(archive)
    return await _load_report(archive, await archive.get_run(run_id))


async def _find_default_report(archive: RunArchive) -> RunReport:
    """Return the report of the newest run that had something to report, or else of the newest run."""
    checked_run_ids: set[str] = set()
    for limit in SEARCH_LIMITS:
        archive.warnings.clear()  # the next listing repeats them
        runs, is_truncated = await archive.list_runs(limit=limit)
        candidates = [  # runs beyond `limit` are unfinished, and newer ones may be missing
            run
            for run in runs[:limit]
            if run.run_id not in checked_run_ids and _may_have_report(archive, run)
        ]
        if report := await _load_first_nonempty(archive, candidates):
            return report
        if not is_truncated and len(runs) <= limit:
            break
        checked_run_ids.update(run.run_id for run in candidates)
    if not runs:
        raise NotFound(f"{archive.target} has no runs yet")
    return await _load_report(archive, runs[0])


def _may_have_report(archive: RunArchive, run: RunRecord) -> bool:
    """Whether `run` may have planned a delete in the target, or had one waiting for its grace period."""
    has_pending = run.report["totals"].get("pending") and not _get_subtarget_prefix(archive, run)
    return has_pending or may_have_planned(run, get_target_prefix(archive.target)[:-1])


async def _load_first_nonempty(archive: RunArchive, runs: list[RunRecord]) -> RunReport | None:
    """Only its journal shows whether a run above the target planned in it, so later runs load in batches."""

    async def load_report(run: RunRecord) -> RunReport | AsyncretError:
        try:
            return await _load_report(archive, run)
        except AsyncretError as error:  # it matters only if every newer report is empty
            return error

    batches = [
        runs[:1],
        *(runs[start : start + SEARCH_BATCH_SIZE] for start in range(1, len(runs), SEARCH_BATCH_SIZE)),
    ]
    for batch in batches:
        for run, result in zip(batch, await map_concurrently(load_report, batch), strict=True):
            if isinstance(result, AsyncretError):
                raise result
            if result.totals.eligible or not _get_subtarget_prefix(archive, run):
                return result
    return None


def _get_subtarget_prefix(archive: RunArchive, run: RunRecord) -> str:
    """Return the target relative to that of `run`, or "" unless it is below that."""
    target_prefix = get_target_prefix(archive.target)
    run_prefix = get_target_prefix(run.target)
    return target_prefix.removeprefix(run_prefix) if target_prefix.startswith(run_prefix) else ""


async def _load_report(archive: RunArchive, run: RunRecord) -> RunReport:
    run = await archive.refresh_from_journal(run)
    stored = StoredReport(
        at=run.planned_at, state=run.state, policies=run.policy_versions, report=run.report, overview=None
    )
    # The run's record has the current counts; only the report file has the overview and every warning.
    report_key = get_json_report_key(run.run_id)
    control = archive.control
    if control and (report_file := await records.read(control.files, report_key, StoredReport)):
        stored.report = run.report | {"warnings": report_file.report["warnings"]}
        stored.overview = report_file.overview
    if prefix := _get_subtarget_prefix(archive, run):
        journal = archive.get_journal(run)
        if journal is None:
            raise InvalidInput(
                f"run {run.run_id} covers all of {run.target}; for a part of it, give --journal {run.journal}"
            )
        stored = await narrow_report(stored, run, journal, prefix)
    return RunReport(run, stored, archive.warnings)
