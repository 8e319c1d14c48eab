"""The `delete` action."""

from collections.abc import Sequence

from asyncret.collector.actions.base import IMPLICIT_ACTIONS_FORMAT, Action
from asyncret.collector.model import ObjectKind, Parameters
from asyncret.collector.protocols import Wave
from asyncret.core.report import Report
from asyncret_backends.types import DeleteResult, ObjectInfo


class DeleteAction(Action):
    """Deletes eligible objects, manifests and checkpoints under the wave's guard."""

    name = "delete"
    kinds = frozenset({ObjectKind.OBJECT, ObjectKind.MANIFEST, ObjectKind.CHECKPOINT})
    is_undoable = True
    journal_format = IMPLICIT_ACTIONS_FORMAT

    async def apply(self, wave: Wave, entries: Sequence[ObjectInfo], parameters: Parameters) -> DeleteResult:
        return await wave.delete(entries)

    def count_in_report(self, report: Report, entry_count: int, byte_count: int) -> None:
        """A plain delete has no counter besides `report.totals`."""
