"""Reading a run from its journals: one for each shard, or a single one if the run is not sharded."""

from collections.abc import AsyncIterator, Sequence

from asyncret.collector.report_merge import merge_reports
from asyncret.collector.run_journal import RunJournal
from asyncret.collector.shard_ids import get_plan_run_ids
from asyncret.core.report import Report
from asyncret_journal.log import Journal, JournalEntry


async def load_run_journal(
    journal: Journal, run_id: str, *, target: str, key_prefix: str = "", details: bool = False
) -> RunJournal:
    """Load one journal. With `details`, its report lists the deleted and skipped keys. See `RunJournal`."""
    report = Report(target=target, at=0, run_id=run_id)
    if details:
        report.deleted = []
        report.skipped = {}
    run_journal = RunJournal(journal, run_id, report, key_prefix=key_prefix)
    await run_journal.load()
    return run_journal


async def load_run_journals(
    journal: Journal,
    run_id: str,
    shard_count: int,
    *,
    target: str,
    key_prefix: str = "",
    details: bool = False,
) -> list[RunJournal]:
    """Load the journals that contain the run's keys, in shard order."""
    return [
        await load_run_journal(journal, plan_run_id, target=target, key_prefix=key_prefix, details=details)
        for plan_run_id in get_plan_run_ids(run_id, shard_count)
    ]


def merge_journal_reports(run_journals: Sequence[RunJournal]) -> Report:
    return merge_reports([run_journal.report for run_journal in run_journals])


async def iter_run_entries(
    journal: Journal, run_id: str, shard_count: int
) -> AsyncIterator[Sequence[JournalEntry]]:
    """Yield the raw entries of the journals that contain the run's keys, in batches."""
    for plan_run_id in get_plan_run_ids(run_id, shard_count):
        async for entries in journal.read(plan_run_id):
            yield entries
