"""The list of actions. A new action is a module in this package and a line in `ACTIONS`."""

from asyncret.collector.actions.abort import AbortAction
from asyncret.collector.actions.archive import ArchiveAction
from asyncret.collector.actions.base import Action, ActionContext
from asyncret.collector.actions.delete import DeleteAction
from asyncret.collector.actions.purge import PurgeAction
from asyncret.collector.actions.strip import ArchivingStripAction, StripAction
from asyncret.collector.model import Entries, Evaluation
from asyncret_journal.log import JournalError

# In order of precedence: an evaluation is planned with the first action that selects entries of it.
ACTIONS: list[Action] = [
    ArchiveAction(),
    DeleteAction(),
    PurgeAction(),
    AbortAction(),
    ArchivingStripAction(),
    StripAction(),
]


def get_action(name: str) -> Action:
    """Return the action of this name. Raises `JournalError` if it is not in `ACTIONS`."""
    for action in ACTIONS:
        if action.name == name:
            return action
    raise JournalError(
        f"the journal has the unknown action {name!r}; use a version of asyncret that registers it"
    )


def select_action(evaluation: Evaluation, context: ActionContext) -> tuple[Action, Entries] | None:
    """Return the action with which `evaluation` is planned and the entries that it selects, if any."""
    for action in ACTIONS:
        if action.admits(evaluation) and (entries := action.select_entries(evaluation, context)):
            return action, entries
    return None


def is_actionable(evaluation: Evaluation) -> bool:
    """Whether any action could remove an entry of `evaluation`."""
    return any(action.admits(evaluation) for action in ACTIONS)
