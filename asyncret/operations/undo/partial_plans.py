"""Detecting checkpoints that a run planned only in part, because they lost a file during its listing.

Undo has no layout, and knows only that a checkpoint's keys start with its id. So every such key counts
as one of the checkpoint's files, unless there is evidence that it is not.
"""

import re
from collections.abc import Container, Mapping, Sequence
from functools import cached_property

from asyncret.collector.model import DeletionUnit
from asyncret.collector.plan import Plan
from asyncret.sources.bucket.delete_markers import (
    MARKER_CLOCK_MARGIN_SECONDS,
    get_newest_write,
    get_top_markers,
)
from asyncret_backends.prefixes import find_prefix_span
from asyncret_backends.types import Version

DIGITS_PATTERN = re.compile("[0-9]+")


class PartialPlanDetector:
    """Finds hidden files that `plan` may lack. Its listing ran between `started_at` and `ended_at`."""

    def __init__(self, plan: Plan, *, started_at: float, ended_at: float) -> None:
        self._plan = plan
        self._started_at = started_at
        self._ended_at = ended_at

    def find_missed_keys(
        self, units: Sequence[DeletionUnit], other_histories: Mapping[str, Sequence[Version]]
    ) -> dict[str, str]:
        """Map each partially planned checkpoint's id to the first key that it may lack.

        `other_histories` has the versions of the listed keys that are not in `units`.
        """
        deletion_times = {}
        for key, history in other_histories.items():
            deleted_at = self._get_deletion_time(history)
            if deleted_at is not None:
                deletion_times[key] = deleted_at
        deleted_keys = sorted(deletion_times)

        missed_keys = {}
        for unit in units:
            if not unit.checkpoint_id:
                continue
            start, end = find_prefix_span(deleted_keys, unit.checkpoint_id)
            for key in deleted_keys[start:end]:
                is_higher_step = self._is_in_higher_step(key, deletion_times[key], unit, other_histories)
                if not is_higher_step and key not in self._planned_keys:
                    missed_keys[unit.checkpoint_id] = key
                    break
        return missed_keys

    def _get_deletion_time(self, history: Sequence[Version]) -> float | None:
        """Return when a key was hidden, if it existed when the run started."""
        newest_write = get_newest_write(history)
        markers = get_top_markers(history)
        if not (newest_write and markers and newest_write.modified < self._started_at):
            return None
        deleted_at = markers[-1].modified
        return deleted_at if deleted_at >= self._started_at - MARKER_CLOCK_MARGIN_SECONDS else None

    def _is_in_higher_step(
        self, key: str, deleted_at: float, unit: DeletionUnit, other_keys: Container[str]
    ) -> bool:
        """Whether a later run deleted `key` with another checkpoint, as `ckpt-10.index` beside `ckpt-1`.

        The longer number is no proof, since a shard's index can follow a padded step. So the longer name
        must also have a file that is named like one of `unit`'s.
        """
        checkpoint_id = unit.checkpoint_id or ""
        extra_digits = DIGITS_PATTERN.match(key, len(checkpoint_id))
        if not (extra_digits and checkpoint_id[-1].isdigit()):
            return False
        if deleted_at <= self._ended_at + MARKER_CLOCK_MARGIN_SECONDS:
            return False
        suffixes = (entry.key[len(checkpoint_id) :] for entry in unit.entries)
        # An empty suffix matches `key` itself, which proves nothing for a checkpoint of several files.
        return any(
            checkpoint_id + extra_digits[0] + suffix in other_keys
            for suffix in suffixes
            if not DIGITS_PATTERN.match(suffix) and (suffix or len(unit.entries) == 1)
        )

    @cached_property
    def _planned_keys(self) -> set[str]:
        return {entry.key for unit in self._plan.iter_units() for entry in unit.entries}
