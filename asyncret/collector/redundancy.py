"""Finding the unfinished runs whose pending deletes another unfinished run would repeat."""

from collections.abc import Iterable, Mapping

from asyncret.collector.run_journal import RunJournal


def get_pending_keys(run_journals: Iterable[RunJournal]) -> set[str]:
    """Return the planned keys that the loaded `run_journals` do not record as deleted, skipped or absent."""
    pending_keys: set[str] = set()
    for run_journal in run_journals:
        if run_journal.plan:
            planned_keys = {entry.key for unit in run_journal.plan.iter_units() for entry in unit.entries}
            pending_keys |= planned_keys - run_journal.previously_settled_keys
    return pending_keys


def find_redundant_runs(pending_keys: Mapping[str, set[str]]) -> dict[str, str]:
    """Map each redundant run's id to a run that has all its `pending_keys`.

    Of runs with equal keys, the first is not redundant.
    """
    remaining_run_ids: list[str] = []
    covering_run_ids = {}
    for run_id in sorted(pending_keys, key=lambda run_id: -len(pending_keys[run_id])):
        for other_run_id in remaining_run_ids:
            if pending_keys[run_id] <= pending_keys[other_run_id]:
                covering_run_ids[run_id] = other_run_id
                break
        else:
            remaining_run_ids.append(run_id)
    return covering_run_ids
