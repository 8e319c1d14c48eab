"""The checkpoints of a series that are old enough for `drop_optimizer_after`, and clearly whole."""

from collections.abc import Iterator

from asyncret.core.model import Evidence
from asyncret.policy.ranked_checkpoint import (
    COMPARABLE_SIZE_RATIO,
    RankedCheckpoint,
    find_newest_of_full_size,
    lacks_ranks,
)
from asyncret.policy.series import Series

_FINISHED_EVIDENCE = (Evidence.MARKED, Evidence.RECORDED, Evidence.NO_MARKER_DEFINED)


def iter_strip_candidates(series: Series, written_before: float) -> Iterator[RankedCheckpoint]:
    """Yield the checkpoints that may be stripped, unless something protects them or resumes from them.

    If some of a checkpoint's weights are missing, its optimizer files may have the only copy of them.
    """
    finished = [item for item in series.unverified if item.traits.evidence in _FINISHED_EVIDENCE]
    if finished:
        neighbours = sorted([*series.complete, *finished])
        reference = neighbours[find_newest_of_full_size(neighbours)]
        finished = [item for item in finished if not _has_doubtful_files(item, reference)]
    for checkpoint in (*series.complete, *finished):
        traits = checkpoint.traits
        # A layout keeps exports as they are, and one part of a split save does not show what the others need.
        is_exempt = checkpoint.is_native or traits.keep_reason or traits.split_parts
        if not is_exempt and checkpoint.stored.created_at <= written_before:
            yield checkpoint


def _has_doubtful_files(checkpoint: RankedCheckpoint, reference: RankedCheckpoint) -> bool:
    traits = checkpoint.traits
    return (
        checkpoint.size < COMPARABLE_SIZE_RATIO * reference.size
        or lacks_ranks(checkpoint, reference)
        or not traits.kinds_with_gap.isdisjoint(reference.traits.consecutive_kinds)
        or not traits.late_files.keys().isdisjoint(checkpoint.kinds)
    )
