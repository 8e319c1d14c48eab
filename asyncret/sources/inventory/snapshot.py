"""The checkpoints against which a wave was revalidated, and the verdicts that a later change invalidates."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from copy import copy

from msgspec.structs import replace

from asyncret.core.model import Checkpoint
from asyncret.core.offload import iter_cooperatively


class CheckpointSnapshot:
    """A copy of an inventory's checkpoints, since the inventory may mutate the lists that it returned."""

    def __init__(self, checkpoints: Iterable[Checkpoint]) -> None:
        self.checkpoints = [_copy_checkpoint(checkpoint) for checkpoint in iter_cooperatively(checkpoints)]
        self.by_id = {checkpoint.checkpoint_id: checkpoint for checkpoint in self.checkpoints}

    def find_affected_ids(self, live: Sequence[Checkpoint], removed_ids: Collection[str]) -> set[str]:
        """The ids whose verdict may differ under the `live` checkpoints.

        Those are the checkpoints of each task that has changed, and all that they reference, transitively.
        The absence of one of `removed_ids`, which the wave itself removed, is not a change.
        """
        if live == self.checkpoints:
            return set()
        changed_tasks = set()
        for checkpoint in live:
            earlier = self.by_id.get(checkpoint.checkpoint_id)
            if earlier == checkpoint:
                continue
            if earlier is None or _normalize_checkpoint(earlier) != _normalize_checkpoint(checkpoint):
                changed_tasks |= {checkpoint.task_id, (earlier or checkpoint).task_id}
        missing_ids = self.by_id.keys() - [checkpoint.checkpoint_id for checkpoint in live]
        changed_tasks.update(
            self.by_id[missing_id].task_id for missing_id in missing_ids.difference(removed_ids)
        )
        if not changed_tasks:
            return set()

        references = defaultdict(list)
        affected_ids = set()
        for checkpoint in (*self.checkpoints, *live):
            references[checkpoint.checkpoint_id].append(checkpoint.objects)
            if checkpoint.task_id in changed_tasks:
                affected_ids.add(checkpoint.checkpoint_id)
        pending_ids = list(affected_ids)
        while pending_ids:
            for referenced_ids in references.pop(pending_ids.pop(), ()):
                affected_ids.update(referenced_ids)
                pending_ids += references.keys() & referenced_ids
        return affected_ids

    def map_manifest_dependencies(
        self, planned_ids: Collection[str], existing_ids: Collection[str], required_ids: Collection[str]
    ) -> dict[str, list[str]]:
        """For each of `planned_ids`, the manifests whose appearance or loss changes its verdict.

        A checkpoint without a manifest references nothing until one appears. A planned checkpoint
        has expired only while those of `required_ids` in its task, such as the latest, exist.
        """
        dependencies = defaultdict(list)
        required_by_task = defaultdict(list)
        for checkpoint in iter_cooperatively(self.checkpoints):
            if checkpoint.checkpoint_id in required_ids:
                required_by_task[checkpoint.task_id].append(checkpoint.checkpoint_id)
            elif checkpoint.checkpoint_id not in existing_ids:
                for object_id in checkpoint.objects:
                    if object_id in planned_ids:
                        dependencies[object_id].append(checkpoint.checkpoint_id)
        for checkpoint_id in self.by_id.keys() & planned_ids:
            dependencies[checkpoint_id] += required_by_task[self.by_id[checkpoint_id].task_id]
        return dependencies


def _copy_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    """A copy that keeps the type of `objects` if possible, so that it equals an unchanged checkpoint."""
    objects = checkpoint.objects
    objects = copy(objects) if isinstance(objects, list | set | frozenset) else tuple(objects)
    return replace(checkpoint, objects=objects, metrics=dict(checkpoint.metrics))


def _normalize_checkpoint(checkpoint: Checkpoint) -> tuple[object, ...]:
    """A value that is equal for equal checkpoints, in any order of `objects` and with NaN metrics."""
    metrics = {name: repr(value) for name, value in checkpoint.metrics.items()}
    return replace(checkpoint, objects=frozenset(checkpoint.objects), metrics={}), metrics
