"""The step of a checkpoint, as users see it."""

from asyncret.core.model import Checkpoint, CheckpointPosition


def get_step(checkpoint: CheckpointPosition) -> int | None:
    """The step that users see. None for an alias such as `last.ckpt`, whose `sequence` 0 is a default."""
    is_alias = isinstance(checkpoint, Checkpoint) and checkpoint.traits and checkpoint.traits.is_alias
    return None if is_alias and checkpoint.sequence == 0 else checkpoint.sequence
