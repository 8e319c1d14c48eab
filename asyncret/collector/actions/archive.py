"""The `archive` action."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from asyncret.collector.actions.base import Action, ActionContext
from asyncret.collector.archive.archiver import Archiver, mark_archive, open_archive
from asyncret.collector.model import CHANGED, Entries, Evaluation, ObjectKind, Parameters, is_stripped
from asyncret.collector.preparation import Preparer, TargetAccess
from asyncret.collector.protocols import Wave
from asyncret.core.errors import InvalidInput
from asyncret.core.report import Report
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.types import DeleteResult, ObjectInfo

# The last parameter of a stripped checkpoint. An earlier run may have archived files that its unit lacks.
STRIPPED_PARAMETER = "stripped"


class ArchivingAction(Action):
    """The base of the actions that delete entries once they are verified in their policy's archive.

    Its parameters are the archive's URL, the target's subdirectory in the archive, and the storage class.
    """

    is_undoable = True
    log_event = "archived"

    def select_entries(self, evaluation: Evaluation, context: ActionContext) -> Entries:
        has_archive = _get_archive_parameters(evaluation, context)
        return super().select_entries(evaluation, context) if has_archive else ()

    def get_parameters(self, evaluation: Evaluation, context: ActionContext) -> Parameters:
        return _get_archive_parameters(evaluation, context)

    def open_preparer(
        self, target: TargetAccess | None, parameters: Parameters
    ) -> AbstractAsyncContextManager[Preparer]:
        return _open_archiver(target, parameters)

    async def apply(self, wave: Wave, entries: Sequence[ObjectInfo], parameters: Parameters) -> DeleteResult:
        return await wave.delete(entries)

    def get_archive_url(self, parameters: Parameters) -> str | None:
        return "".join(parameters[:2]) or None

    def count_in_report(self, report: Report, entry_count: int, byte_count: int) -> None:
        report.totals.archived += entry_count
        report.totals.archived_bytes += byte_count


class ArchiveAction(ArchivingAction):
    """Archives what `DeleteAction` would delete. A stripped checkpoint also has `STRIPPED_PARAMETER`."""

    name = "archive"
    kinds = frozenset({ObjectKind.OBJECT, ObjectKind.MANIFEST, ObjectKind.CHECKPOINT})

    def get_parameters(self, evaluation: Evaluation, context: ActionContext) -> Parameters:
        parameters = super().get_parameters(evaluation, context)
        return (*parameters, STRIPPED_PARAMETER) if is_stripped(evaluation) else parameters

    def revalidate(
        self, entries: Sequence[ObjectInfo], evaluations: Sequence[Evaluation], context: ActionContext
    ) -> str | None:
        """Require only eligibility, since a cycle of manifests is archived if one member's policy says so."""
        for evaluation in evaluations:
            if not self.admits(evaluation):
                return CHANGED if evaluation.verdict.eligible else evaluation.verdict.reason.value
        return None


def _get_archive_parameters(evaluation: Evaluation, context: ActionContext) -> Parameters:
    """Return the parameters of `_open_archiver`, or none if `evaluation` is deleted without a copy."""
    policy = context.get_policy(evaluation)
    if policy is None or policy.archive_to is None:
        return ()
    # A rule that expires the archive itself may inherit `archive_to`, and would move it deeper forever.
    if f"{context.target.removesuffix('/')}/{evaluation.stored.object_id}".startswith(policy.archive_to):
        return ()
    return policy.archive_to, context.subdirectory, policy.archive_storage_class or ""


def was_stripped(parameters: Parameters) -> bool:
    """Whether `parameters` are those of a checkpoint that had been stripped when it was planned."""
    return STRIPPED_PARAMETER in parameters[3:]


@asynccontextmanager
async def _open_archiver(target: TargetAccess | None, parameters: Parameters) -> AsyncIterator[Archiver]:
    """Open and mark the archive that `parameters` name. Raises `InvalidInput` for an inventory."""
    if target is None:
        raise InvalidInput("archive_to needs a bucket or a directory as its target")
    archive_url, subdirectory, storage_class = parameters[:3]
    async with open_archive(target.store, archive_url) as archive:
        await mark_archive(archive)
        yield Archiver(target, PrefixedStore(archive, subdirectory), storage_class)
