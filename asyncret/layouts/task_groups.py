"""Groups the directories of one training run, which nodes without shared storage write separately.

Two relations are needed. Siblings may share a pointer, which keeps one step in each of them. The
directories of a split task keep each other's steps, so they are grouped only on stronger evidence.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from asyncret.core.keys import get_parent_prefix
from asyncret.layouts.checkpoint import AssembledCheckpoint, CheckpointsByTask
from asyncret.layouts.matcher import DIGITS

_PART_DIRECTORY = re.compile(
    r"(?<![^/])(?:(?:node|rank|worker|master|host|machine|algo|shard)[-_]?[0-9]+"
    r"|_?(?:model|optim|optimizer|actor|critic))/",
    re.IGNORECASE,
)


def get_sibling_group(task_prefix: str) -> str:
    """Return a key that is equal for tasks with one parent, and for `node-0/ckpt/` and `node-1/ckpt/`."""
    return DIGITS.sub("#", get_parent_prefix(task_prefix)) if task_prefix else "/"


def group_siblings(task_prefixes: Iterable[str]) -> dict[str, list[str]]:
    """Return `task_prefixes` by `get_sibling_group`."""
    return _group_tasks(task_prefixes, lambda task_prefix: [get_sibling_group(task_prefix)])


def may_be_split(task_prefix: str, checkpoints: Sequence[AssembledCheckpoint]) -> bool:
    """Return whether a task's name, or the absence of rank 0 from its checkpoints, shows it to be a part."""
    return _PART_DIRECTORY.search(task_prefix) is not None or _lacks_rank_zero(checkpoints)


class SplitTasks:
    """Links the checkpoints of one step: across the directories of a split task, and across linked series."""

    def __init__(self, tasks: CheckpointsByTask) -> None:
        self.task_prefixes: set[str] = set()
        self.parts_by_id: dict[str, tuple[str, ...]] = {}  # each value includes its own key
        for group in _find_split_groups(tasks):
            self.task_prefixes.update(group)
            self._link_parts(checkpoint for task_prefix in group for checkpoint in tasks[task_prefix])
        for task_prefix, checkpoints in tasks.items():
            if linked := [checkpoint for checkpoint in checkpoints if checkpoint.framework.links_series]:
                self.task_prefixes.add(task_prefix)
                self._link_parts(linked)

    def _link_parts(self, checkpoints: Iterable[AssembledCheckpoint]) -> None:
        ids_by_step = defaultdict(list)
        for checkpoint in checkpoints:
            series = checkpoint.framework.name if checkpoint.framework.links_series else checkpoint.series
            ids_by_step[series, checkpoint.step].append(checkpoint.id)
        for ids in map(tuple, ids_by_step.values()):
            if len(ids) > 1:
                for checkpoint_id in ids:
                    self.parts_by_id[checkpoint_id] = self.parts_by_id.get(checkpoint_id, ()) + ids


def _group_tasks(
    task_prefixes: Iterable[str], get_group_keys: Callable[[str], Iterable[str]]
) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for task_prefix in task_prefixes:
        for group_key in get_group_keys(task_prefix):
            groups[group_key].append(task_prefix)
    return groups


def _find_split_groups(tasks: CheckpointsByTask) -> list[list[str]]:
    """Group tasks that differ only in the names of parts, or in one segment if one of them lacks rank 0."""
    groups = list(_group_tasks(tasks, _iter_with_parts_masked).values())
    masked_prefixes = {
        masked_prefix
        for task_prefix, checkpoints in tasks.items()
        if _lacks_rank_zero(checkpoints) and not _PART_DIRECTORY.search(task_prefix)
        for masked_prefix in _iter_with_one_segment_masked(task_prefix)
    }
    if masked_prefixes:
        groups += _group_tasks(
            tasks, lambda prefix: sorted(masked_prefixes.intersection(_iter_with_one_segment_masked(prefix)))
        ).values()
    return [group for group in groups if len(group) > 1]


def _lacks_rank_zero(checkpoints: Sequence[AssembledCheckpoint]) -> bool:
    return bool(checkpoints) and not any(checkpoint.has_rank_zero for checkpoint in checkpoints)


def _iter_with_parts_masked(task_prefix: str) -> Iterator[str]:
    masked_prefix, part_count = _PART_DIRECTORY.subn("\0/", task_prefix)
    if part_count:
        yield masked_prefix


def _iter_with_one_segment_masked(task_prefix: str) -> Iterator[str]:
    segments = task_prefix.split("/")
    for index in range(len(segments) - 1):
        yield "/".join([*segments[:index], "\0", *segments[index + 1 :]])
