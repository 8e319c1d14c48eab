"""The state of a run's planned keys, from their version histories."""

from collections.abc import Sequence
from enum import Enum, auto

from asyncret.collector.model import DeletionUnit
from asyncret.collector.run_journal import RunJournal
from asyncret.coordination.target import Target
from asyncret.operations.past_runs import get_sealed_plan
from asyncret.operations.undo.partial_plans import PartialPlanDetector
from asyncret.sources.bucket.delete_markers import (
    MARKER_CLOCK_MARGIN_SECONDS,
    get_newest_write,
    get_top_markers,
    is_version_of,
)
from asyncret.sources.bucket.wave import WAVE_TIMEOUT_SECONDS
from asyncret_backends.types import ObjectInfo, Version


class KeyState(Enum):
    """The state of the planned version of a key."""

    CURRENT = auto()
    HIDDEN = auto()  # under a delete marker of this run
    HIDDEN_BY_OTHER = auto()
    OVERWRITTEN = auto()
    PURGED = auto()


class KeyStates:
    """The version histories of the units that are being restored, and the states that follow from them."""

    def __init__(self, target: Target, run_journal: RunJournal) -> None:
        self._versioning = target.store.require_versioning()
        # A dead wave wrote nothing in the journal, and a resume may have skipped what that wave then hid.
        ended_at = run_journal.abandoned_at if run_journal.report.pending else run_journal.last_active_at
        self._earliest_marker_time = run_journal.deletion_started_at - MARKER_CLOCK_MARGIN_SECONDS
        self._latest_marker_time = target.bucket.get_lapse_time(ended_at + WAVE_TIMEOUT_SECONDS)
        self.skipped_keys = run_journal.get_untouched_keys()
        self._detector = PartialPlanDetector(
            get_sealed_plan(run_journal),
            started_at=run_journal.report.at,
            ended_at=run_journal.last_active_at if run_journal.previously_settled_keys else ended_at,
        )
        self.missed_keys: dict[str, str] = {}  # by the id of each partially planned checkpoint
        self._histories: dict[str, list[Version]] = {}

    async def refresh(self, units: Sequence[DeletionUnit]) -> None:
        """List the versions of `units`."""
        prefixes = [prefix for unit in units for prefix in unit.evaluation_ids]
        histories = await self._versioning.list_versions(prefixes)
        for key in {entry.key for unit in units for entry in unit.entries}:
            self._histories[key] = histories.pop(key, [])
        self.missed_keys |= self._detector.find_missed_keys(units, histories)

    def clear(self) -> None:
        """Release the histories of a finished batch."""
        self._histories.clear()

    def get_newest_write(self, entry: ObjectInfo) -> Version | None:
        return get_newest_write(self._histories[entry.key])

    def get_markers(self, entry: ObjectInfo) -> list[Version]:
        """Return the delete markers above the key's newest write, newest first."""
        return get_top_markers(self._histories[entry.key])

    def get_state(self, entry: ObjectInfo) -> KeyState:
        newest_write = self.get_newest_write(entry)
        if newest_write is None:
            return KeyState.PURGED
        if not is_version_of(entry, newest_write):
            return KeyState.OVERWRITTEN if newest_write.modified >= entry.modified else KeyState.PURGED
        markers = self.get_markers(entry)
        if not markers:
            return KeyState.CURRENT
        is_during_run = self._earliest_marker_time <= markers[-1].modified <= self._latest_marker_time
        if is_during_run and entry.key not in self.skipped_keys:
            return KeyState.HIDDEN
        return KeyState.HIDDEN_BY_OTHER

    def select_hidden(self, entries: Sequence[ObjectInfo]) -> list[ObjectInfo]:
        return [entry for entry in entries if self.get_state(entry) is KeyState.HIDDEN]

    def is_restorable(self, unit: DeletionUnit) -> bool:
        """Whether removing the run's markers would make `unit` complete."""
        if unit.checkpoint_id in self.missed_keys:
            return False
        # MinIO keeps no version of a directory object, and a checkpoint does not need one.
        files = (entry for entry in unit.entries if entry.size or not entry.key.endswith("/"))
        return all(self.get_state(entry) in (KeyState.HIDDEN, KeyState.CURRENT) for entry in files)

    def has_lost_versions(self, unit: DeletionUnit) -> bool:
        """Whether `unit` is not restorable only because planned versions were purged or written over."""
        if unit.checkpoint_id in self.missed_keys or self.is_restorable(unit):
            return False
        return all(self.get_state(entry) is not KeyState.HIDDEN_BY_OTHER for entry in unit.entries)
