"""The checkpoints that a task may have to resume from. Each function takes one pool of a `Series`."""

from collections.abc import Callable, Iterator, Sequence

from asyncret.core.details import DetailCode
from asyncret.policy.ranked_checkpoint import (
    COMPARABLE_SIZE_RATIO,
    RankedCheckpoint,
    find_newest_of_full_size,
    get_write_order,
    lacks_kind,
    lacks_ranks,
    select_newest,
)

ResumePoint = tuple[RankedCheckpoint, DetailCode]


def select_latest(pool: Sequence[RankedCheckpoint], settle_cutoff: float) -> Iterator[ResumePoint]:
    """The latest checkpoints of an active task."""
    highest = pool[-1]
    for checkpoint in reversed(pool):
        if checkpoint.step != highest.step:
            break
        yield checkpoint, DetailCode.NONE
    # No manifest confirms a framework's checkpoint, so the highest step may not be the one to resume from.
    if not highest.is_native and len(pool) > 1:
        yield max(pool, key=get_write_order), DetailCode.WRITTEN_LAST
        yield from select_settled(pool, settle_cutoff)


def select_settled(pool: Sequence[RankedCheckpoint], settle_cutoff: float) -> Iterator[ResumePoint]:
    """The newest settled checkpoint. A sync tool can upload a marker first, so no other supersedes it."""
    settled = [checkpoint for checkpoint in pool if checkpoint.is_settled(settle_cutoff)]
    for checkpoint in select_newest(settled, 1):
        yield checkpoint, DetailCode.NEWEST_SETTLED


class FallbackSelection:
    """The checkpoints to keep in case all later ones have the same defect. Their number is bounded.

    Attributes:
        selected: The checkpoints to keep.
        required: Other checkpoints without which the selection would differ.
    """

    def __init__(self, pool: Sequence[RankedCheckpoint], is_kept: Callable[[RankedCheckpoint], bool]) -> None:
        """`is_kept` tells whether a checkpoint is kept for any other reason."""
        self.selected: list[ResumePoint] = []
        self.required: list[RankedCheckpoint] = []
        self._is_kept = is_kept
        if len(pool) == 1 or pool[-1].is_native:
            self._select_by_size(pool)
            return
        by_time = sorted(pool, key=get_write_order)
        orderings = [pool] if by_time == pool else [pool, by_time]
        for ordered in orderings:
            self._select_with_optimizer(ordered)
            self._select_by_size(ordered)
            self._select_by_files(ordered)

    def _select_with_optimizer(self, ordered: Sequence[RankedCheckpoint]) -> None:
        for checkpoint in reversed(ordered):
            if checkpoint.traits.has_optimizer:
                self.selected.append((checkpoint, DetailCode.NEWEST_WITH_OPTIMIZER))
                return

    def _select_by_size(self, ordered: Sequence[RankedCheckpoint]) -> None:
        index = find_newest_of_full_size(ordered)
        fallback = ordered[index]
        later = ordered[index + 1 :]
        if not later:
            self.selected.append((fallback, DetailCode.NEWEST_FULL_SIZE))
            return
        self.selected.append((fallback, DetailCode.MORE_CONTENT_THAN_LATER))
        largest = max(reversed(ordered), key=lambda checkpoint: checkpoint.size)
        if largest is not fallback:
            self.required.append(largest)
            # Without the largest, the next run would accept a smaller checkpoint in place of `fallback`.
            min_size = COMPARABLE_SIZE_RATIO * fallback.size
            if any(checkpoint.size >= min_size and self._is_kept(checkpoint) for checkpoint in later):
                self.selected.append((largest, DetailCode.LARGEST_OF_SERIES))

    def _select_by_files(self, ordered: Sequence[RankedCheckpoint]) -> None:
        """Select the newest with a kind of file that the last lacks, and the newest with the most files."""
        baseline = ordered[-1]
        for checkpoint in reversed(ordered):
            if lacks_kind(baseline, checkpoint):
                self.selected.append((checkpoint, DetailCode.MORE_CONTENT_THAN_LATER))
                baseline = checkpoint
                break
        fullest = baseline
        for checkpoint in reversed(ordered):
            has_more_ranks = lacks_ranks(fullest, checkpoint) and not lacks_kind(checkpoint, fullest)
            if has_more_ranks or (lacks_kind(fullest, checkpoint) and checkpoint.size > fullest.size):
                fullest = checkpoint
        if fullest is not baseline:
            self.selected.append((fullest, DetailCode.MORE_CONTENT_THAN_LATER))
