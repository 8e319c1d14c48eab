"""Evaluates the `complete_when` conditions of a declared layout."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from asyncret.core.keys import iter_ancestor_prefixes
from asyncret.layouts.framework import Members
from asyncret.layouts.numbering import parse_rank


@dataclass(frozen=True, kw_only=True, eq=False)
class Condition:
    """One way for a checkpoint to be complete. The fields are those of `ConditionSpec`, as regexes."""

    if_has: str | None = None
    has: Sequence[str] = ()
    lacks: str | None = None
    shards_and_markers: tuple[str, str] | None = None
    is_tracked: bool = False
    is_listed: bool = False


def is_any_condition_met(conditions: Sequence[Condition], members: Members) -> bool | None:
    """Return None if no condition applies, so that the checkpoint has no marker to go by."""
    result = None
    for condition in conditions:
        is_met = _evaluate_condition(condition, members)
        if is_met:
            return True
        if is_met is not None:
            result = False
    return result


def is_file_checkpoint(members: Members) -> bool | None:
    """A file is complete if it exists. A directory without a marker shows nothing."""
    return any("/" not in name for name in members.files) or None


def _evaluate_condition(condition: Condition, members: Members) -> bool | None:
    is_met = _evaluate_files(condition, tuple(members.files))
    if is_met and condition.is_tracked:
        steps = (step for state in members.task_states for step in state.resume if isinstance(step, int))
        is_met = any(members.step <= step for step in steps)
    if is_met and condition.is_listed:
        tables = [state.metrics_of for state in members.task_states if state.metrics_of]
        return any(members.name in table or members.step in table for table in tables) if tables else None
    return is_met


@lru_cache(256)  # most checkpoints of a run have the same file names
def _evaluate_files(condition: Condition, names: tuple[str, ...]) -> bool | None:
    if condition.if_has is not None and not _select_names(condition.if_has, names):
        return None
    if condition.lacks is not None and _select_names(condition.lacks, names):
        return False
    if condition.shards_and_markers:
        shard_pattern, marker_pattern = condition.shards_and_markers
        if not _are_shards_marked(_select_names(shard_pattern, names), _select_names(marker_pattern, names)):
            return False
    return all(_select_names(pattern, names) for pattern in condition.has)


def _select_names(pattern: str, names: Sequence[str]) -> list[str]:
    return list(filter(re.compile(pattern, re.DOTALL).fullmatch, names))


def _are_shards_marked(shards: Collection[str], markers: Collection[str]) -> bool:
    """Return whether each shard has a marker in its directory or above, for all ranks or for its own."""
    marked = {(marker[: marker.rfind("/") + 1], parse_rank(posixpath.basename(marker))) for marker in markers}
    return bool(markers) and all(
        any(
            (prefix, None) in marked or {(prefix, 0), (prefix, parse_rank(shard))} <= marked
            for prefix in iter_ancestor_prefixes(shard)
        )
        for shard in shards
    )
