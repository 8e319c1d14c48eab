"""Limits the number of journals and summaries that the trims after commits leave."""

from collections.abc import Iterable

from asyncret.collector.run_ids import generate_run_id
from asyncret.coordination.attempts import LIVE_PREFIX, parse_attempt_run_id
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.tombstones import HISTORY_TRIM_PREFIX, is_history_trim_id
from asyncret.operations.run_index import JOURNALS_PREFIX, RUNS_PREFIX, TRIM_SUFFIX, parse_summary_run_id
from asyncret_backends.errors import StoreError
from asyncret_backends.tasks import map_concurrently

MAX_TRIM_JOURNALS = 25  # in one control directory
# A killed trim may have only a journal, and one with an external journal has only a summary.
_KEY_PREFIXES = (JOURNALS_PREFIX + HISTORY_TRIM_PREFIX, RUNS_PREFIX + HISTORY_TRIM_PREFIX)


def generate_history_trim_id(now: float) -> str:
    """Return the id of a trim whose records a `TrimJournalLimiter` may delete."""
    return f"{HISTORY_TRIM_PREFIX}{generate_run_id(now)}{TRIM_SUFFIX}"


class TrimJournalLimiter:
    """Deletes the records of all such trims except the newest `MAX_TRIM_JOURNALS` and those in progress.

    They need no tombstone, since a trim is never resumed.
    """

    def __init__(self) -> None:
        self._can_delete_versions = True

    async def discard_old_journals(self, control: ControlDirectory, *, keeps_versions: bool) -> None:
        """With `keeps_versions`, try to delete by version id, which takes fewer requests than `discard`."""
        if keeps_versions and self._can_delete_versions:
            try:
                await _delete_old_versions(control)
                return
            except StoreError:
                self._can_delete_versions = False
        files = control.files
        listings = await map_concurrently(files.list_prefix, _KEY_PREFIXES)
        old_keys = await _select_old_keys(control, (entry.key for listing in listings for entry in listing))
        if not old_keys:
            return
        await files.discard(old_keys)
        if file_system := files.capabilities.file_system:
            await file_system.prune_directories(
                {f"{JOURNALS_PREFIX}{_parse_run_id(key)}/" for key in old_keys}
            )


async def _delete_old_versions(control: ControlDirectory) -> None:
    versioning = control.files.require_versioning()
    listings = await map_concurrently(lambda prefix: versioning.list_versions([prefix]), _KEY_PREFIXES)
    histories = {key: history for listing in listings for key, history in listing.items()}
    if old_keys := await _select_old_keys(control, histories):
        await versioning.remove_versions([version for key in old_keys for version in histories[key]])


async def _select_old_keys(control: ControlDirectory, keys: Iterable[str]) -> list[str]:
    """Select from `keys`, which have just been listed, those of the trims that are over the limit."""
    run_ids_by_key = {key: _parse_run_id(key) for key in keys}
    old_ids = set(sorted(filter(is_history_trim_id, set(run_ids_by_key.values())))[:-MAX_TRIM_JOURNALS])
    if old_ids:
        # A trim registers before it writes its plan. One that is missing from this later listing has ended,
        # or has been cleared with no wave open, and so deletes nothing more.
        old_ids -= {parse_attempt_run_id(entry.key) for entry in await control.files.list_prefix(LIVE_PREFIX)}
    return [key for key, run_id in run_ids_by_key.items() if run_id in old_ids]


def _parse_run_id(key: str) -> str:
    return parse_summary_run_id(key.split("/")[1])
