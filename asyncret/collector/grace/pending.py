"""Gathers the `GraceStatus` of a scan's evaluations, for its report and for its journal."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator

from asyncret.collector.model import Evaluation
from asyncret.core.grace import GraceList, GraceStatus, PendingItem
from asyncret.core.quantities import format_time
from asyncret.core.report import Report
from asyncret.core.spool import Spool, SpoolSegment

MAX_NAMED_ITEMS = 200  # for each corpus
MAX_REPORTED_DATES = 1000
IDS_PER_JOURNAL_ENTRY = 50_000


class GraceListBuilder:
    """Builds the fields of a report that describe `grace`."""

    def __init__(self) -> None:
        self._lists: dict[str, GraceList] = {}
        self._object_counts: Counter[int] = Counter()  # of the pending objects, by due time
        self._byte_count = 0

    def add_evaluation(self, evaluation: Evaluation, status: GraceStatus) -> None:
        corpus = evaluation.stored.corpus
        grace_list = self._lists.get(corpus) or self._lists.setdefault(corpus, GraceList(corpus))
        if not status.is_pending:
            grace_list.due_digests += status.digest
            return
        self._object_counts[int(status.due_at)] += status.object_count
        self._byte_count += status.byte_count
        if status.is_new:
            _add_new_removal(grace_list, evaluation, status)
        else:
            grace_list.waiting_digests += status.digest
            grace_list.waiting_object_count += status.object_count
            grace_list.waiting_due_at = min(grace_list.waiting_due_at, status.due_at)

    def fill_report(self, report: Report) -> None:
        report.grace_lists = list(self._lists.values())
        report.totals.pending = self._object_counts.total()
        report.totals.pending_bytes = self._byte_count
        report.pending_dates = {
            format_time(due_at): self._object_counts[due_at]
            for due_at in heapq.nsmallest(MAX_REPORTED_DATES, self._object_counts)
        }


def _add_new_removal(grace_list: GraceList, evaluation: Evaluation, status: GraceStatus) -> None:
    grace_list.new_digests += status.digest
    grace_list.new_object_count += status.object_count
    grace_list.new_byte_count += status.byte_count
    if evaluation.noncurrent_kind:  # its id is not a key that a hold accepts
        return
    item = PendingItem(
        is_checkpoint=evaluation.checkpoint is not None,
        byte_count=status.byte_count,
        object_id=evaluation.stored.object_id,
        object_count=status.object_count,
        outcome=status.outcome,
    )
    push_item = heapq.heappush if len(grace_list.new_items) < MAX_NAMED_ITEMS else heapq.heappushpop
    push_item(grace_list.new_items, item)


class NewPendingIds:
    """The ids that a plan names for the first time, spooled until it is journaled."""

    def __init__(self) -> None:
        self._spool: Spool[str] | None = None
        self._segments: list[SpoolSegment] = []
        self._open_batch: list[str] = []

    def add_evaluations(self, evaluations: Iterable[Evaluation]) -> None:
        self._open_batch += [
            item.stored.object_id for item in evaluations if item.grace and item.grace.is_new
        ]
        if len(self._open_batch) >= IDS_PER_JOURNAL_ENTRY:
            self._spool = self._spool or Spool(list[str])
            self._segments.append(self._spool.put(self._open_batch))
            self._open_batch = []

    def iter_batches(self) -> Iterator[list[str]]:
        if self._spool:
            yield from map(self._spool.get, self._segments)
        if self._open_batch:
            yield self._open_batch
