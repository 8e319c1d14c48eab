"""Expires asyncret's own journals, reports and hold events, so that the control directory stays bounded.

The expiry is an ordinary journaled run over an `ExpiredRunInventory`.
"""

import hashlib
import math

from asyncret.collector.planner import Planner
from asyncret.collector.run_executor import RunExecutor
from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.restored_times import expire_restored_times
from asyncret.coordination.tombstones import compact_tombstones
from asyncret.core.errors import RetentionRefused
from asyncret.core.model import DATA_CLASSES
from asyncret.core.quantities import DAY, format_duration
from asyncret.core.report import Report
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.audit.expired_runs import LOG_CORPUS, LOG_DATA_CLASS, ExpiredRunInventory
from asyncret.operations.audit.record_cache import refresh_record_cache
from asyncret.operations.audit.run_archive import RunArchive
from asyncret.operations.context import TargetContext
from asyncret.operations.run_index import (
    JOURNALS_PREFIX,
    TRIM_SUFFIX,
    ControlRunIndex,
    NonResumableRunIndex,
    parse_summary_run_id,
)
from asyncret.policy.model import Policies
from asyncret.sources.inventory.source import InventorySource
from asyncret_backends.errors import StoreError
from asyncret_journal.log import JournalError
from asyncret_journal.objects import ObjectJournal

LAST_PASS_PREFIX = "tidied/"  # one record per target, whose modification time is that of the last pass
LIST_PAGE_SIZE = 1000


async def apply_log_retention(context: TargetContext, index: ControlRunIndex, report: Report) -> None:
    """Expire the records older than `keep_runs`, after the run of `report`, and cache the others.

    A failure is added to `report` as a warning: the run itself is complete, and the next run retries.
    """
    keep_seconds = context.settings.keep_runs
    if not report.destructive or report.interrupted or report.already_finished:
        return
    if keep_seconds is None and _is_trim(report.run_id):
        return
    try:
        await _expire_if_due(context, index.control, keep_seconds or math.inf, report)
    except (StoreError, JournalError, RetentionRefused) as error:
        report.typed_warnings.append(RunWarning(WarningCode.LOG_RETENTION_FAILED, error=error))


async def _expire_if_due(
    context: TargetContext, control: ControlDirectory, keep_seconds: float, report: Report
) -> None:
    # These runs expire like any other, and there is at most one a day, so their number is bounded too.
    last_pass_key = f"{LAST_PASS_PREFIX}{hashlib.sha256(context.target.encode()).hexdigest()[:16]}.json"
    last_pass = await control.files.list_prefix(last_pass_key)
    now = control.bucket.now()
    if any(now - entry.modified < min(DAY, keep_seconds) for entry in last_pass):
        return
    archive = RunArchive(context, control)
    inventory = await ExpiredRunInventory.load(archive, control, cutoff=now - keep_seconds)
    if inventory.has_removable_records:
        await _delete_expired_records(inventory, control, keep_seconds)
    if inventory.expired_entries and not context.document_path:
        prefix = control.relativize_key(context.bucket_target.prefix)
        await expire_restored_times(
            control, prefix, cutoff=now - keep_seconds, kept_run_times=inventory.get_kept_run_times()
        )
    report.typed_warnings += archive.warnings
    if not _is_trim(report.run_id):  # a trim is part of a commit, and must stay cheap
        entries = [entry for entry in inventory.entries if not _is_trim(parse_summary_run_id(entry.key))]
        await refresh_record_cache(
            control.files, entries, has_removed_records=inventory.has_removable_records
        )
    # A single page of records costs one request to list, the same as checking the time of the last pass.
    if inventory.expired_entries or len(inventory.entries) > LIST_PAGE_SIZE:
        await records.write(control.files, last_pass_key, records.Record())


def _is_trim(run_id: str | None) -> bool:
    return (run_id or "").endswith(TRIM_SUFFIX)


async def _delete_expired_records(
    inventory: ExpiredRunInventory, control: ControlDirectory, keep_seconds: float
) -> None:
    policies = _build_policies(keep_seconds)
    executor = RunExecutor(
        Planner(InventorySource(inventory, inventory, control.bucket.now), policies),
        ObjectJournal(control.files, JOURNALS_PREFIX),
        destructive=True,
        index=NonResumableRunIndex(control, None, policies),
    )
    report = await executor.collect()
    if report.pending:
        raise StoreError(next(iter(report.errors.values()), f"{report.pending:,} deletes are still pending"))
    await compact_tombstones(control)


def _build_policies(keep_seconds: float) -> Policies:
    policy = {
        "corpus": LOG_CORPUS,
        "version": f"keep_runs {format_duration(keep_seconds)}",
        "max_age_seconds": dict.fromkeys(DATA_CLASSES) | {LOG_DATA_CLASS: keep_seconds},
    }
    return Policies.parse([policy], corpora=[LOG_CORPUS])
