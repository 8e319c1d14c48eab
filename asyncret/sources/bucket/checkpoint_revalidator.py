"""Evaluates a wave's framework checkpoints again, from the cheapest listing that suffices."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from asyncret.collector.model import STRIP_LEVEL, DeletionUnit, Evaluation
from asyncret.coordination.wave_state import is_partially_deleted
from asyncret.core.keys import KEEP_FILE_NAME, get_parent_prefix, iter_ancestor_prefixes
from asyncret.core.model import StoredObject
from asyncret.core.offload import run_cpu_bound
from asyncret.layouts.checkpoint import CheckpointsByTask
from asyncret.layouts.reference_files import ReferenceFiles
from asyncret.sources.bucket.classification import Classification
from asyncret.sources.bucket.evaluators import CheckpointEvaluator, index_by_id
from asyncret.sources.bucket.keep_files import get_inner_keep_keys
from asyncret.sources.bucket.partial_listing import IdsByTask, PartialLister
from asyncret.sources.bucket.scan_result import TargetScan
from asyncret.sources.bucket.shared_loader import SharedResult
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret_backends.tasks import open_task_group

UnitsById = Mapping[str, DeletionUnit]  # by checkpoint id


class FullListing(NamedTuple):
    """A listing of the whole target. The defaults are for the scan's."""

    classification: Classification
    generation: int = 0  # increases with each new listing
    started_at: float = -math.inf
    known_ids: Collection[str] = ()  # the checkpoints whose keys it retains


class CheckpointRevalidator:
    """Uses the listing of the whole target if the wave has made one, and otherwise lists the wave's tasks."""

    def __init__(self, scan: TargetScan, lister: PartialLister) -> None:
        self._scan = scan
        self._lister = lister
        self._context = scan.snapshot.context
        self._shared_evaluator = SharedResult[CheckpointEvaluator]()

    async def revalidate(
        self,
        units: UnitsById,
        snapshot: TargetSnapshot,
        full_listing: FullListing,
        get_decision_key: Callable[[TargetSnapshot], object] | None,
    ) -> dict[str, Evaluation]:
        """Evaluate the checkpoints of `units`.

        `get_decision_key` identifies the inputs of a decision. It is None unless `full_listing` began after
        the wave was announced, and may replace the wave's own.
        """
        planned_ids: defaultdict[str, list[str]] = defaultdict(list)
        for checkpoint_id in units:
            planned_ids[get_parent_prefix(checkpoint_id)].append(checkpoint_id)
        classification = full_listing.classification
        if get_decision_key and self._is_sufficient(full_listing, units, planned_ids):
            await self._context.keep_files.look_up_directories((), snapshot.now)
            snapshot = snapshot.with_keep_files()
            create_evaluator = partial(self._create_shared_evaluator, snapshot, classification)
            evaluator = await self._shared_evaluator.get(get_decision_key(snapshot), create_evaluator)
            return await self._evaluate(evaluator, units)

        evaluate_tasks = partial(self._evaluate_tasks, units, snapshot, classification)
        large_prefixes = self._lister.select_large_tasks(planned_ids)
        evaluations, listing = await evaluate_tasks(planned_ids, large_prefixes)
        if unconfirmed_ids := {
            task_prefix: planned_ids[task_prefix]
            for task_prefix in sorted(large_prefixes)
            if not self._lister.is_confirmed(task_prefix, planned_ids[task_prefix], listing, evaluations)
        }:
            for checkpoint_ids in unconfirmed_ids.values():
                for checkpoint_id in checkpoint_ids:
                    evaluations.pop(checkpoint_id, None)
            evaluations |= (await evaluate_tasks(unconfirmed_ids, ()))[0]
        return evaluations

    def _is_sufficient(self, listing: FullListing, units: UnitsById, planned_ids: IdsByTask) -> bool:
        """Whether `listing` has the keys of `units`, and the shared decision covers them as they are."""
        tasks = listing.classification.tasks
        own_tasks = {task_prefix: tasks.get(task_prefix, ()) for task_prefix in planned_ids}
        return (
            all(checkpoint_id in listing.known_ids for checkpoint_id in units)
            and (self._scan.crosses_tasks or own_tasks.keys() <= self._scan.classification.tasks.keys())
            and not any(_iter_partially_deleted_ids(own_tasks, units))
        )

    async def _create_shared_evaluator(
        self, snapshot: TargetSnapshot, listing: Classification
    ) -> CheckpointEvaluator:
        tasks = listing.tasks
        if not self._scan.crosses_tasks:  # the scan has then retained only the tasks that have work
            tasks = {prefix: tasks[prefix] for prefix in self._scan.classification.tasks if prefix in tasks}
        return await self._create_evaluator(snapshot.with_listings(listing), tasks, listing.reference_files)

    async def _evaluate_tasks(
        self,
        all_units: UnitsById,
        snapshot: TargetSnapshot,
        full_listing: Classification,
        planned_ids: IdsByTask,
        large_prefixes: Collection[str],
    ) -> tuple[dict[str, Evaluation], Classification]:
        """List the tasks of `planned_ids` as `PartialLister.list_tasks` does, and evaluate those ids."""
        units = {item: all_units[item] for checkpoint_ids in planned_ids.values() for item in checkpoint_ids}
        task_file_keys = self._lister.get_task_file_keys(planned_ids, full_listing)
        # A keep file is listed with the tasks only if it sorts among their keys, and so shares their pages.
        distant_directories = {
            directory
            for task_prefix in (min(planned_ids), *large_prefixes)
            for directory in iter_ancestor_prefixes(task_prefix)
        }
        keep_keys = get_inner_keep_keys(planned_ids) - {path + KEEP_FILE_NAME for path in distant_directories}
        async with open_task_group() as group:
            group.start_soon(self._context.keep_files.look_up_directories, distant_directories, snapshot.now)
            listing = await self._lister.list_tasks(planned_ids, large_prefixes, task_file_keys | keep_keys)

        tasks = {task_prefix: listing.tasks.get(task_prefix, ()) for task_prefix in sorted(planned_ids)}
        partially_deleted_ids = set(_iter_partially_deleted_ids(tasks, units))
        reference_files = listing.reference_files
        if self._scan.crosses_tasks:
            tasks = full_listing.tasks | tasks
            reference_files = full_listing.reference_files.without_task_files(task_file_keys)
            reference_files.merge(listing.reference_files)
        snapshot = await snapshot.with_listed_keep_files(listing)
        evaluator = await self._create_evaluator(
            snapshot.with_listings(full_listing, listing), tasks, reference_files, partially_deleted_ids
        )
        return await self._evaluate(evaluator, units), listing

    async def _create_evaluator(
        self,
        snapshot: TargetSnapshot,
        tasks: CheckpointsByTask,
        reference_files: ReferenceFiles,
        partially_deleted_ids: Collection[str] = (),
    ) -> CheckpointEvaluator:
        if snapshot.strip_records:
            await snapshot.strip_records.refresh()
        snapshot = replace(snapshot, now=self._context.store.now())
        return await CheckpointEvaluator.create(
            snapshot, tasks, reference_files, partially_deleted_ids=partially_deleted_ids
        )

    async def _evaluate(self, evaluator: CheckpointEvaluator, units: UnitsById) -> dict[str, Evaluation]:
        evaluations = await run_cpu_bound(
            lambda: index_by_id(evaluator.evaluate(units, include_all_keys=True)), len(units)
        )
        unrecognized = [unit for checkpoint_id, unit in units.items() if checkpoint_id not in evaluations]
        return evaluations | await self._evaluate_remnants(evaluator, unrecognized)

    async def _evaluate_remnants(
        self, evaluator: CheckpointEvaluator, units: Collection[DeletionUnit]
    ) -> dict[str, Evaluation]:
        """Evaluate the remaining files of planned checkpoints that no layout recognizes any longer."""
        listed = await self._lister.list_keys(entry.key for unit in units for entry in unit.entries)
        live_entries = {entry.key: entry for entry in listed}
        evaluations = []
        for unit in units:
            if entries := tuple(live_entries[item.key] for item in unit.entries if item.key in live_entries):
                stored = StoredObject(
                    object_id=unit.evaluation_ids[0],
                    corpus="",
                    data_class="",
                    created_at=max(entry.modified for entry in entries),
                )
                evaluations.append(evaluator.evaluate_unrecognized(stored, entries, len(entries)))
        return index_by_id(evaluations)


def _iter_partially_deleted_ids(tasks: CheckpointsByTask, units: UnitsById) -> Iterator[str]:
    for task in tasks.values():
        for checkpoint in task:
            unit = units.get(checkpoint.id)
            if unit is not None and unit.level != STRIP_LEVEL and checkpoint.object_count < len(unit.entries):
                live_entries = {entry.key: entry for entry in checkpoint.load_entries()}
                if is_partially_deleted(unit.entries, live_entries):
                    yield checkpoint.id
