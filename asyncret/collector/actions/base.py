"""The interface of an action: one way of removing objects.

The collector calls an action in this order:

| stage | member |
| --- | --- |
| planning | `kinds` and `is_partial` filter the evaluations; `select_entries`, `get_parameters` fill a unit |
| before a wave | the `Preparer` from `open_preparer`, if any, does what is too slow for a wave |
| in a wave | `revalidate` on the live store; then `apply`, once per `DeletionUnit.split_into_steps` step |
| journaling | `get_journal_fields`, then `count_in_report`, which a resume repeats from the journal |
| afterwards | `is_undoable`, `get_archive_url` for `undo`; `log_event` and `log_detail` for `log --key` |

`PlanExecutor` and `WaveRunner` implement ordering, holds, retries and resuming for every action.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import ClassVar, NamedTuple

from asyncret.collector.model import CHANGED, Entries, Evaluation, ObjectKind, Parameters
from asyncret.collector.preparation import Preparer, TargetAccess
from asyncret.collector.protocols import Wave
from asyncret.collector.store_session import StoreSession
from asyncret.core.errors import InvalidInput
from asyncret.core.report import Report
from asyncret.policy.model import Policies, Policy
from asyncret_backends.types import DeleteResult, ObjectInfo

# The journal format of a plan that has only `delete`, `purge` and `abort`, which it identifies by level.
IMPLICIT_ACTIONS_FORMAT = 1
# The format of a plan that names its actions. Releases that know only format 1 refuse it.
NAMED_ACTIONS_FORMAT = 2


class ActionContext(NamedTuple):
    """What an action may base its selection on, besides the evaluation."""

    policies: Policies
    now: float  # by the store's clock
    target: str = ""  # as in `Source.target`; set only at planning
    subdirectory: str = ""  # likewise

    def get_policy(self, evaluation: Evaluation) -> Policy | None:
        """Return the policy that applies to `evaluation`, or None if its corpus has none."""
        return self.policies.get(evaluation.stored.corpus)


class Action(ABC):
    """One way of removing objects. It is stateless: one instance serves every run."""

    name: ClassVar[str]  # stored in journals
    kinds: ClassVar[frozenset[ObjectKind]]  # the values of `Evaluation.kind` that it applies to
    # Whether `undo` restores its entries, by removing the delete markers that the run put on them.
    is_undoable: ClassVar[bool]
    # False: it removes all the entries of an eligible evaluation. True: it removes the `strip` entries of a
    # checkpoint that the policy keeps, which therefore still keeps what it references.
    is_partial: ClassVar[bool] = False
    journal_format: ClassVar[int] = NAMED_ACTIONS_FORMAT
    log_event: ClassVar[str] = "deleted"  # the event column of `log --key`; the journal's `op` is unaffected
    log_detail: ClassVar[str] = ""  # if empty, the log explains why the object was eligible

    def admits(self, evaluation: Evaluation) -> bool:
        """Whether the verdict and the kind of `evaluation` permit this action. Do not override."""
        is_permitted = bool(evaluation.strip.entries) if self.is_partial else evaluation.verdict.eligible
        return is_permitted and evaluation.kind in self.kinds

    def select_entries(self, evaluation: Evaluation, context: ActionContext) -> Entries:
        """Select the entries to remove from an admitted `evaluation`. If empty, the next action is tried."""
        return evaluation.entries

    def get_parameters(self, evaluation: Evaluation, context: ActionContext) -> Parameters:
        """Return the settings with which to remove the selected entries, usually from the policy.

        They are journaled with the plan, so a resume uses the same, and `undo` needs no configuration.
        """
        return ()

    def open_preparer(
        self, target: TargetAccess | None, parameters: Parameters
    ) -> AbstractAsyncContextManager[Preparer] | None:
        """Return what prepares this action's units, if they need it. `target` is None for an inventory."""
        return None

    def revalidate(
        self, entries: Sequence[ObjectInfo], evaluations: Sequence[Evaluation], context: ActionContext
    ) -> str | None:
        """Return the reason to skip a unit, or None to apply the action. By default, it selects again.

        Args:
            entries: The unit's entries that still exist. `revalidate_unit` has checked they are unchanged.
            evaluations: The unit's evaluations on the live store.
            context: As at planning, with the current time.
        """
        selected_entries: list[ObjectInfo] = []
        for evaluation in evaluations:
            if not self.admits(evaluation):
                return CHANGED if evaluation.verdict.eligible else evaluation.verdict.reason.value
            selected_entries += self.select_entries(evaluation, context)
        selected_keys = {entry.key for entry in selected_entries}
        return None if selected_keys == {entry.key for entry in entries} else CHANGED

    @abstractmethod
    async def apply(self, wave: Wave, entries: Sequence[ObjectInfo], parameters: Parameters) -> DeleteResult:
        """Remove `entries`, and return an outcome for each key. `Removal.LATE` retries it in a new wave.

        Delete current objects only by `wave.delete`, and send any other destructive request through
        `StoreSession.send`. It must be idempotent: a resume repeats what was not journaled.

        `entries` is one step of all the wave's units with these `parameters`, such as the markers of several
        checkpoints. For other requests use `require_store_session(wave).store`, whose keys are relative to
        the target.

        Report a failed key with `DeleteResult.record_failure`. An exception ends the attempt, and none of
        this wave's outcomes are journaled.
        """

    def get_journal_fields(self, *, keeps_versions: bool, is_still_linked: bool) -> dict[str, object]:
        """The extra fields of a `deleted` entry. Its bytes count as freed unless `hidden` or `linked`."""
        if keeps_versions:
            return {"hidden": True}
        return {"linked": True} if is_still_linked else {}

    def get_archive_url(self, parameters: Parameters) -> str | None:
        """Return the URL that precedes the keys of its entries' copies, for `undo`. None without copies."""
        return None

    def count_in_report(self, report: Report, entry_count: int, byte_count: int) -> None:
        """Add removed entries to `report`. They are counted in its `totals.deleted` in any case."""
        report.action_counts[self.name] = report.action_counts.get(self.name, 0) + entry_count

    def require_store_session(self, wave: Wave) -> StoreSession:
        """Return `wave.store_session`. Raises `InvalidInput` for an inventory, which has no object store."""
        if wave.store_session is None:
            raise InvalidInput(f"the action {self.name!r} needs a bucket or a directory as its target")
        return wave.store_session
