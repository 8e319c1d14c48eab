"""The actions of `drop_optimizer_after`."""

from collections.abc import Sequence

from asyncret.collector.actions.archive import ArchivingAction
from asyncret.collector.actions.base import Action, ActionContext
from asyncret.collector.model import Entries, Evaluation, ObjectKind, Parameters
from asyncret.collector.protocols import Wave
from asyncret.core.report import Report
from asyncret_backends.types import DeleteResult, ObjectInfo


class StripAction(Action):
    """Deletes the optimizer files of a kept checkpoint. Its wave has written the strip record by then."""

    name = "strip"
    kinds = frozenset({ObjectKind.CHECKPOINT})
    is_partial = True
    is_undoable = True
    log_event = "stripped"
    log_detail = "optimizer state; the weights were kept"

    def select_entries(self, evaluation: Evaluation, context: ActionContext) -> Entries:
        return evaluation.strip.entries

    async def apply(self, wave: Wave, entries: Sequence[ObjectInfo], parameters: Parameters) -> DeleteResult:
        return await wave.delete(entries)

    def count_in_report(self, report: Report, entry_count: int, byte_count: int) -> None:
        report.totals.stripped += entry_count
        report.totals.stripped_bytes += byte_count


class ArchivingStripAction(ArchivingAction, StripAction):
    """Strips once the optimizer files are verified in the policy's archive. They count as archived."""

    name = "archive-optimizer"
