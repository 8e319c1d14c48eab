"""Selects the optimizer files without which a checkpoint's weights still load."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from asyncret.core.strip_selection import StripSelection
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.file_summary import FileRoles
from asyncret.layouts.framework import ANY_FILE, Framework, StripRule
from asyncret.layouts.matcher import LayoutMatcher, matches_pattern
from asyncret_backends.types import ObjectInfo

_ALL_OPTIMIZER_FILES = StripRule(files=ANY_FILE)


class _Partition(NamedTuple):
    """Indexes into the names of a checkpoint's files."""

    first: Sequence[int]  # the markers of the optimizer state
    others: Sequence[int]
    weights: Sequence[int]
    is_loaded_with_best: bool


def allows_stripping(framework: Framework) -> bool:
    return bool(framework.optimizer and (framework.strip or _ALL_OPTIMIZER_FILES).files)


def select_optimizer_files(checkpoint: AssembledCheckpoint, entries: Sequence[ObjectInfo]) -> StripSelection:
    """Select among `entries`, which are all the files of `checkpoint`."""
    name_start = len(checkpoint.id)
    partition = _partition_files(checkpoint.matcher, tuple([entry.key[name_start:] for entry in entries]))
    if partition is None:
        return StripSelection(inseparable_bytes=checkpoint.size)
    # A link may lead to the optimizer's files, and an empty file is a placeholder.
    weight_entries = [entries[index] for index in partition.weights if entries[index].link is None]
    weights = max(weight_entries, key=attrgetter("size", "key"), default=None)
    if weights is None or not weights.size:
        return StripSelection(inseparable_bytes=checkpoint.size)
    return StripSelection(
        entries=tuple([entries[index] for index in (*partition.first, *partition.others)]),
        leading_count=len(partition.first),
        weights=weights,
        is_loaded_with_best=partition.is_loaded_with_best,
    )


@lru_cache(256)  # most checkpoints of a run have the same file names
def _partition_files(matcher: LayoutMatcher, names: tuple[str, ...]) -> _Partition | None:
    """Return None if the weights may need the optimizer's files, or the layout would not know the rest."""
    framework = matcher.framework
    rule = framework.strip or _ALL_OPTIMIZER_FILES
    files = {index: file for index, file in enumerate(map(matcher.classify_file, names)) if file.kind}
    if not allows_stripping(framework) or any(
        matches_pattern(rule.unless, file.name) for file in files.values()
    ):
        return None
    removed = {
        index: file
        for index, file in files.items()
        if file.is_optimizer
        and matches_pattern(rule.files, file.name)
        and not (file.is_state or file.is_commit_record or matches_pattern(rule.weights, file.name))
    }
    remaining = {index: file for index, file in files.items() if index not in removed}
    remaining_names = [file.name for file in remaining.values()]
    if not (matcher.has_identifying_file(remaining_names) or matcher.has_identifying_group(remaining_names)):
        return None
    if any(file.is_marker for file in removed.values()) and not matcher.has_marker(remaining_names):
        return None
    first = {index for index, file in removed.items() if file.is_marker or file.is_deleted_first}
    return _Partition(
        first=sorted(first),
        others=sorted(removed.keys() - first),
        weights=[index for index, file in remaining.items() if _has_weights(rule, file)],
        is_loaded_with_best=any(
            matches_pattern(rule.loaded_with_best, file.name) for file in removed.values()
        ),
    )


def _has_weights(rule: StripRule, file: FileRoles) -> bool:
    if rule.weights:
        return matches_pattern(rule.weights, file.name)
    return not (file.is_optimizer or file.is_state or file.marks_commit)
