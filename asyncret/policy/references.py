"""The objects and checkpoints that kept checkpoints reference, transitively."""

from collections.abc import Callable, Container

from asyncret.core.compact_keys import KeyHashSet
from asyncret.core.model import Checkpoint, StoredObject
from asyncret.policy.inputs import DecisionInputs


class KeptReferences:
    """The targets of the references of kept checkpoints. All are empty until `trace` has run."""

    def __init__(self) -> None:
        self.object_ids: Container[str] = ()  # referenced by a manifest
        self.best_ids: set[str] = set()  # referenced by a framework's state file
        self.split_part_ids: set[str] = set()  # the same step in another directory of a split task

    def trace(self, inputs: DecisionInputs, is_kept: Callable[[StoredObject], bool]) -> None:
        """Follow references from each checkpoint that `is_kept`, and from each checkpoint that is reached."""
        unvisited = {
            checkpoint_id: checkpoint
            for checkpoint_id, checkpoint in inputs.checkpoints_by_id.items()
            if checkpoint_id in inputs.objects and _has_references(checkpoint)
        }
        queue = [
            checkpoint_id
            for checkpoint_id in inputs.iter_yielding(unvisited)
            if is_kept(inputs.objects[checkpoint_id])
        ]
        reference_count = sum(len(checkpoint.objects) for checkpoint in unvisited.values())
        object_ids = KeyHashSet(capacity=reference_count)
        # A "best" path with many ties is one tuple that many checkpoints share, so it is followed once.
        followed_tuples: set[int] = set()
        for checkpoint_id in inputs.iter_yielding(queue):  # the loop appends to `queue`
            checkpoint = unvisited.pop(checkpoint_id, None)
            if checkpoint is None:
                continue
            target_ids = [*checkpoint.objects]
            object_ids.update(target_ids)
            if traits := checkpoint.traits:
                if id(traits.referenced_ids) not in followed_tuples:
                    followed_tuples.add(id(traits.referenced_ids))
                    self.best_ids.update(traits.referenced_ids)
                    target_ids += traits.referenced_ids
                if not self.split_part_ids.issuperset(traits.split_parts):
                    self.split_part_ids.update(traits.split_parts)
                    target_ids += traits.split_parts
            queue += unvisited.keys() & target_ids
        if reference_count:
            self.object_ids = object_ids


def _has_references(checkpoint: Checkpoint) -> bool:
    traits = checkpoint.traits
    return bool(checkpoint.objects or (traits and (traits.referenced_ids or traits.split_parts)))
