"""Encodes outcomes as journal entries, and finds the action of such an entry."""

from collections.abc import Iterable
from functools import cache

from asyncret.collector.actions.abort import AbortAction
from asyncret.collector.actions.base import IMPLICIT_ACTIONS_FORMAT, Action
from asyncret.collector.actions.delete import DeleteAction
from asyncret.collector.actions.purge import PurgeAction
from asyncret.collector.actions.registry import get_action
from asyncret.collector.model import Outcome
from asyncret.collector.noncurrent_ids import is_upload_id
from asyncret_journal.log import JournalEntry


def encode_outcomes(
    outcomes: Iterable[Outcome], *, run_id: str, now: float, keeps_versions: bool
) -> list[JournalEntry]:
    timestamp = int(now)

    @cache
    def get_deleted_template(action_name: str, is_still_linked: bool) -> dict[str, object]:
        """Copying an entry is faster than building one."""
        action = get_action(action_name)
        template = {"run_id": run_id, "op": "deleted", "object_id": "", "at": timestamp, "size": 0}
        template |= action.get_journal_fields(keeps_versions=keeps_versions, is_still_linked=is_still_linked)
        if action.journal_format != IMPLICIT_ACTIONS_FORMAT:
            template["action"] = action_name
        return template

    entries: list[JournalEntry] = []
    for outcome in outcomes:
        if outcome.operation == "deleted":
            entry = get_deleted_template(outcome.action, outcome.is_still_linked).copy()
            entry["object_id"] = outcome.entry.key
            entry["size"] = outcome.entry.size
        else:
            entry = {
                "run_id": run_id,
                "op": outcome.operation,
                "object_id": outcome.entry.key,
                "at": timestamp,
            }
            if outcome.reason:
                entry["reason"] = outcome.reason
        entries.append(entry)
    return entries


def get_applied_action(entry: JournalEntry) -> Action:
    """Return the action of a `deleted` entry. Raises `JournalError` if it names an unknown one."""
    if "action" in entry:
        return get_action(entry["action"])
    if entry.get("leftover"):
        return get_action(AbortAction.name if is_upload_id(entry["object_id"]) else PurgeAction.name)
    return get_action(DeleteAction.name)
