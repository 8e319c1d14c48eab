"""Lists again the tasks that contain a wave's checkpoints."""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from asyncret.collector.model import Evaluation
from asyncret.core.keys import KEEP_FILE_NAME
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.task_files import get_task_id, iter_task_files
from asyncret.sources.bucket.classification import Classification
from asyncret.sources.bucket.classifier import KeyClassifier
from asyncret.sources.bucket.scan_result import TargetScan
from asyncret.sources.bucket.task_ranges import TaskIndex, TaskRange
from asyncret_backends.prefixes import has_any_prefix, select_outermost
from asyncret_backends.tasks import map_concurrently, open_task_group
from asyncret_backends.types import ObjectInfo, PageSink

# Up to this size, listing a whole task costs less than selecting the checkpoints that matter.
MAX_FULLY_LISTED_TASK_KEYS = 400

IdsByTask = Mapping[str, Collection[str]]  # checkpoint ids, by task prefix


class PartialLister:
    """Lists as little of a target as the revalidation of checkpoints needs, given the `scan` of it.

    Of a large task it can list an *excerpt*: the planned checkpoints, those that their verdicts require,
    and the pointers and keep file. Its cost then follows the wave, and not the task. A verdict on an excerpt
    counts only if it confirms that of the scan, which saw the whole task; see `is_confirmed`.
    """

    def __init__(self, scan: TargetScan) -> None:
        self._scan = scan
        self._store = scan.snapshot.context.store
        self._rules = scan.snapshot.context.rules
        self._large_tasks: dict[str, tuple[TaskIndex, list[str]]] = {}  # with the required ids of each

    async def list_keys(self, keys: Iterable[str]) -> list[ObjectInfo]:
        """List those of `keys` that exist, in key order."""
        key_set = dict.fromkeys(keys)
        entries = await self._store.scan_sorted(key_set) if key_set else []
        return [entry for entry in entries if entry.key in key_set]

    def select_large_tasks(self, planned_ids: IdsByTask) -> set[str]:
        """Return the prefixes of the tasks for which an excerpt can suffice."""
        scan = self._scan
        if scan.crosses_tasks or self._store.has_links:
            return set()
        for task_prefix in planned_ids:
            checkpoints = scan.classification.tasks.get(task_prefix, ())
            if task_prefix not in self._large_tasks and self._is_large_task(task_prefix, checkpoints):
                required_ids = [item.id for item in checkpoints if item.id in scan.required_ids]
                self._large_tasks[task_prefix] = TaskIndex(checkpoints), required_ids
        return self._large_tasks.keys() & planned_ids.keys()

    async def list_tasks(
        self, planned_ids: IdsByTask, large_prefixes: Collection[str], other_keys: Collection[str]
    ) -> Classification:
        """List an excerpt of each task in `large_prefixes`, all of the others, and `other_keys`."""
        classifier = self._create_classifier({item for ids in planned_ids.values() for item in ids})
        prefixes = {*planned_ids, *other_keys}
        excerpts = {
            task_prefix: self._get_excerpt_paths(task_prefix, planned_ids[task_prefix])
            for task_prefix in sorted(large_prefixes)
        }
        if excerpts:
            prefixes.difference_update(excerpts, *excerpts.values())
            _remove_overlaps(prefixes, excerpts.values())

        async def classify_page(page: list[ObjectInfo]) -> None:
            classifier.classify_page(page)

        async with open_task_group() as group:
            group.start_soon(self._store.scan, prefixes, classify_page)
            await map_concurrently(lambda item: self._list_excerpt(*item, classify_page), excerpts.items())
        return await classifier.finish()

    def is_confirmed(
        self,
        task_prefix: str,
        planned_ids: Iterable[str],
        listing: Classification,
        evaluations: Mapping[str, Evaluation],
    ) -> bool:
        """Whether an excerpt's `evaluations` equal the scan's, and its required checkpoints do too."""
        index, required_ids = self._large_tasks[task_prefix]
        listed = {checkpoint.id: checkpoint for checkpoint in listing.tasks.get(task_prefix, ())}
        if any(
            _get_fingerprint(listed.get(item)) != _get_fingerprint(index.by_id[item]) for item in required_ids
        ):
            return False
        for checkpoint_id in planned_ids:
            evaluation = evaluations.get(checkpoint_id)
            if evaluation is None:
                continue  # it no longer exists
            if not (evaluation.verdict.eligible or evaluation.strip.entries):
                return False
            if self._scan.eligibility_by_id.get(checkpoint_id) is not evaluation.verdict.eligible:
                return False
        return True

    def get_task_file_keys(self, task_prefixes: Iterable[str], full_listing: Classification) -> set[str]:
        """Each key can cost a request, so omit those of frameworks that have no checkpoint in the target."""
        frameworks = [framework for framework in full_listing.frameworks if framework.task_files]
        return {
            key
            for framework in frameworks
            for task_prefix in task_prefixes
            for key, _ in iter_task_files(task_prefix, framework)
        }

    def _create_classifier(self, known_ids: Collection[str]) -> KeyClassifier:
        return self._scan.snapshot.create_classifier(expired_by=-math.inf, known_ids=known_ids)

    def _is_large_task(self, task_prefix: str, checkpoints: Collection[AssembledCheckpoint]) -> bool:
        """A write anywhere reopens an ended task, and any checkpoint's `own_files` can name a planned one."""
        return (
            sum([checkpoint.object_count for checkpoint in checkpoints]) > MAX_FULLY_LISTED_TASK_KEYS
            and get_task_id(task_prefix) not in self._scan.ended_task_ids
            and not any(item.framework.as_files or item.framework.own_files for item in checkpoints)
        )

    @cached_property
    def _excerpt_file_names(self) -> set[str]:
        """A trainer can write one framework's pointer beside another's checkpoints, so these are of all."""
        files = (file for framework in self._rules.frameworks for file in framework.task_files)
        pointer_paths = {file.path for file in files if file.parse and not file.has_only_metrics}
        return {KEEP_FILE_NAME, *(path for path in pointer_paths if "/" not in path)}

    def _get_excerpt_paths(self, task_prefix: str, planned_ids: Iterable[str]) -> set[str]:
        _, required_ids = self._large_tasks[task_prefix]
        return {*planned_ids, *required_ids, *(task_prefix + name for name in self._excerpt_file_names)}

    async def _list_excerpt(self, task_prefix: str, paths: Collection[str], sink: PageSink) -> None:
        """Pass `sink` the objects in `paths`, which are keys and prefixes directly under `task_prefix`."""
        range_listing = self._store.capabilities.range_listing
        if range_listing is None or not range_listing.uses_ranges:
            children = await self._store.list_children(task_prefix)
            if entries := [entry for entry in children.entries if entry.key in paths]:
                await sink(entries)
            await self._store.scan([path for path in paths if path.endswith("/")], sink)
            return

        async def list_range(task_range: TaskRange) -> None:
            async def select_entries(page: list[ObjectInfo]) -> None:
                if entries := task_range.select_entries(page):
                    await sink(entries)

            await range_listing.scan_range(
                task_prefix,
                task_range.after,
                task_range.upto,
                select_entries,
                expected_count=task_range.expected_count,
            )

        index, _ = self._large_tasks[task_prefix]
        await map_concurrently(list_range, index.select_ranges(paths))


def _remove_overlaps(prefixes: set[str], excerpts: Collection[set[str]]) -> None:
    """Remove each path that another one contains, so that the keys of nested tasks are listed once."""
    directories = (path for paths in excerpts for path in paths if path.endswith("/"))
    outermost = select_outermost([*prefixes, *directories])
    outermost_set = set(outermost)
    prefixes &= outermost_set
    for paths in excerpts:
        paths -= {path for path in paths - outermost_set if has_any_prefix(path, outermost)}


def _get_fingerprint(checkpoint: AssembledCheckpoint | None) -> object:
    return checkpoint and (
        checkpoint.framework,
        checkpoint.object_count,
        checkpoint.size,
        checkpoint.last_modified,
        checkpoint.kind_counts,
        set(dict(checkpoint.storage_classes)),
    )
