"""Finds the checkpoints that a state file refers to by a step, a name or a path."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from asyncret.core.keys import get_parent_prefix, iter_ancestor_prefixes, iter_path_suffixes
from asyncret.layouts.checkpoint import CheckpointsByTask
from asyncret.layouts.framework import CheckpointName


class PointerResolver:
    """Resolves recorded names to checkpoint ids. Paths come from another machine, so they match by suffix."""

    def __init__(self, tasks: CheckpointsByTask, target_url: str) -> None:
        self.crosses_tasks = False  # some name has resolved to a checkpoint of another task
        self._tasks = tasks
        self._target_url = target_url
        self._unions: dict[frozenset[frozenset[str]], tuple[str, ...]] = {}
        # By task prefix and recorded path, which most checkpoints of a task share.
        self._resolved_names: dict[tuple[str, str], tuple[str, ...]] = {}
        self._resolved_bases: dict[tuple[str, str], tuple[str, ...]] = {}
        # By tail. Each is built on demand, since few checkpoints are named by a path.
        self._suffix_indexes: dict[tuple[str, ...], dict[str, frozenset[str]]] = {}

    def resolve_name(self, task_prefix: str, name: CheckpointName) -> tuple[str, ...]:
        """Return the ids of the checkpoints that the task at `task_prefix` refers to by `name`.

        They always include its own checkpoint of that name, since the task may have been renamed or copied.
        Another task's is included only if it matches a longer suffix of the path than the task's own does.
        """
        if isinstance(name, int):
            return self._ids_by_name.get((task_prefix, name), ())
        if (resolved_ids := self._resolved_names.get((task_prefix, name))) is not None:
            return resolved_ids
        path = name.replace("\\", "/")
        own_ids = self._find_in_task(task_prefix, path)
        other_matches = (
            ids for ids in self._iter_suffix_matches(task_prefix, path) if ids.isdisjoint(own_ids)
        )
        self._resolved_names[task_prefix, name] = resolved_ids = self._merge_matches(
            task_prefix, [own_ids, *other_matches]
        )
        return resolved_ids

    def resolve_base_model(self, task_prefix: str, name: str) -> tuple[str, ...]:
        """Resolve an adapter's base model. That is usually in another task, so every tie is included.

        The base may be a directory inside a checkpoint, such as `checkpoint-200/merged`, and the adapter
        may be in a subdirectory of its base's task.
        """
        if (resolved_ids := self._resolved_bases.get((task_prefix, name))) is not None:
            return resolved_ids
        path = name.replace("\\", "/")
        matches: list[frozenset[str]] = []
        while path.strip("/"):
            for prefix in (task_prefix, *iter_ancestor_prefixes(task_prefix)):
                matches.append(self._find_in_task(prefix, path))
            matches += self._iter_suffix_matches(task_prefix, path)
            path = get_parent_prefix(path)
        self._resolved_bases[task_prefix, name] = resolved_ids = self._merge_matches(task_prefix, matches)
        return resolved_ids

    def _merge_matches(self, task_prefix: str, matches: Iterable[frozenset[str]]) -> tuple[str, ...]:
        """Return the sorted union. Equal results share a tuple: a path can tie in thousands of tasks."""
        distinct_matches = frozenset(filter(None, matches))
        if distinct_matches not in self._unions:
            self._unions[distinct_matches] = tuple(sorted(frozenset().union(*distinct_matches)))
        ids = self._unions[distinct_matches]
        self.crosses_tasks |= any(get_parent_prefix(checkpoint_id) != task_prefix for checkpoint_id in ids)
        return ids

    def _find_in_task(self, task_prefix: str, path: str) -> frozenset[str]:
        name = path.rstrip("/").rpartition("/")[2]
        return frozenset(self._ids_by_name.get((task_prefix, name), ()))

    def _iter_suffix_matches(self, task_prefix: str, path: str) -> Iterator[frozenset[str]]:
        """Match `path` as it is, and relative to the task. A bare name has no match: every task has it."""
        if "/" in path.strip("/"):
            yield self._match_longest_suffix(path)
            if not path.startswith("/"):
                yield self._match_longest_suffix(task_prefix + path)

    def _match_longest_suffix(self, path: str) -> frozenset[str]:
        path = posixpath.normpath(path)
        tail = _get_tail(path)
        if tail not in self._suffix_indexes:
            self._suffix_indexes[tail] = _index_by_suffix(self._urls_by_tail.get(tail, ()))
        matches = map(self._suffix_indexes[tail].get, iter_path_suffixes(path))
        return next(filter(None, matches), frozenset())

    @cached_property
    def _ids_by_name(self) -> dict[tuple[str, CheckpointName], tuple[str, ...]]:
        """Keyed by task prefix, and name or step."""
        index: dict[tuple[str, CheckpointName], tuple[str, ...]] = {}
        for task_prefix, checkpoints in self._tasks.items():
            for checkpoint in checkpoints:
                part_names = (part[len(task_prefix) :] for part in checkpoint.parts)
                names: set[CheckpointName] = {checkpoint.name, checkpoint.step, *part_names}
                for name in names:
                    index[task_prefix, name] = (*index.get((task_prefix, name), ()), checkpoint.id)
        return index

    @cached_property
    def _urls_by_tail(self) -> dict[tuple[str, ...], list[tuple[str, str]]]:
        """The URL of each checkpoint and of each of its parts, with the checkpoint's id."""
        index = defaultdict(list)
        for checkpoints in self._tasks.values():
            for checkpoint in checkpoints:
                for path in (checkpoint.id, *checkpoint.parts):
                    url = self._target_url + path
                    index[_get_tail(url)].append((url, checkpoint.id))
        return index


def _get_tail(path: str) -> tuple[str, ...]:
    """Return the last two components, which every match by suffix includes."""
    return tuple([component for component in path.split("/") if component not in ("", ".")][-2:])


def _index_by_suffix(urls_and_ids: Iterable[tuple[str, str]]) -> dict[str, frozenset[str]]:
    """Return the ids by each suffix of their URL that has at least two components."""
    index = defaultdict(list)
    for url, checkpoint_id in urls_and_ids:
        for suffix in iter_path_suffixes(url):
            if "/" in suffix:
                index[suffix].append(checkpoint_id)
    return {suffix: frozenset(ids) for suffix, ids in index.items()}
