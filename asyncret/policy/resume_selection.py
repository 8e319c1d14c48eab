"""Selects the one checkpoint to resume a task from, on the evidence that the decision uses.

The decision keeps every checkpoint that a task may need, such as both ends of a rewind. A trainer takes one.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from asyncret.core.model import Evidence
from asyncret.policy.model import DEFAULT_SETTLE_SECONDS
from asyncret.policy.ranked_checkpoint import (
    COMPARABLE_SIZE_RATIO,
    RankedCheckpoint,
    get_write_order,
    lacks_kind,
    lacks_ranks,
)
from asyncret.policy.series import Series

# Contents are compared with this many earlier saves only. After a lasting change, such as pruning the
# model, every restart would otherwise return to the last large checkpoint.
COMPARED_SAVE_COUNT = 3
MIN_COPY_BYTES_PER_SECOND = 20e6
TIMESTAMP_RESOLUTION_SECONDS = 1
_UNFINISHED_EVIDENCE = (Evidence.UNMARKED, Evidence.RECORDED)  # of an unverified checkpoint


def select_resume_point(
    checkpoints: Sequence[RankedCheckpoint], pointer_ids: Collection[str], now: float
) -> RankedCheckpoint | None:
    """Return the checkpoint of one task to resume from, or None if none is usable.

    `pointer_ids` are the checkpoints that the framework's resume pointers name.
    """
    groups = defaultdict(list)
    for checkpoint in checkpoints:
        # `Series` omits an alias that its layout keeps permanently, such as `last.ckpt`.
        unkept = replace(checkpoint, traits=replace(checkpoint.traits, keep_reason=""))
        groups[checkpoint.series, checkpoint.traits.is_alias].append(unkept)
    usable_by_series = [_list_usable(Series(group, now), pointer_ids) for group in groups.values()]
    named = [item for usable in usable_by_series for item in usable if item.id in pointer_ids]
    candidates = named or [_select_current(usable) for usable in usable_by_series if usable]
    if not candidates:
        return None

    # Another series can consist of weights-only saves.
    candidates = [item for item in candidates if item.traits.has_optimizer] or candidates
    min_size = COMPARABLE_SIZE_RATIO * max(item.size for item in candidates)
    candidates = [item for item in candidates if item.size >= min_size]

    # An alias without a step may be stale, and only its time shows that. A tie favors the immutable name.
    aliases = [item for item in candidates if item.traits.is_alias and item.step == 0]
    numbered = [item for item in candidates if item not in aliases]
    finalists = [_select_current(numbered), *aliases] if numbered else aliases
    return max(finalists, key=lambda item: item.written_at)


def _list_usable(series: Series, pointer_ids: Collection[str]) -> list[RankedCheckpoint]:
    """List the finished saves of `series` that have all the content of the preceding ones."""
    unverified = (item for item in series.unverified if item.traits.evidence not in _UNFINISHED_EVIDENCE)
    finished = sorted([*series.complete, *unverified])
    if not finished or finished[0].is_native:
        return series.complete
    finished = [item for item in finished if item.traits.has_optimizer] or finished
    usable = []
    for index, checkpoint in enumerate(finished):
        preceding = finished[max(0, index - COMPARED_SAVE_COUNT) : index]
        if any(_lacks_shards(checkpoint, other) for other in preceding):
            continue
        if checkpoint.traits.is_stripped:
            continue
        if checkpoint.id in pointer_ids or not _lacks_bytes(checkpoint, preceding):
            usable.append(checkpoint)
    return usable


def _lacks_shards(checkpoint: RankedCheckpoint, other: RankedCheckpoint) -> bool:
    has_gap = not checkpoint.traits.kinds_with_gap.isdisjoint(other.traits.consecutive_kinds)
    return has_gap or lacks_ranks(checkpoint, other)


def _lacks_bytes(checkpoint: RankedCheckpoint, preceding: Sequence[RankedCheckpoint]) -> bool:
    """Whether it is much smaller than a preceding save with the same kinds of files, or than all of them.

    A single larger save with other kinds of files may only have an addition, such as a merged model.
    """
    larger = [other for other in preceding if checkpoint.size < COMPARABLE_SIZE_RATIO * other.size]
    return 0 < len(larger) == len(preceding) or any(not lacks_kind(checkpoint, other) for other in larger)


def _select_current(checkpoints: Sequence[RankedCheckpoint]) -> RankedCheckpoint:
    """Return the highest step or, if the task was rewound, the checkpoint that was written last."""
    highest = max(checkpoints, key=lambda item: (item.step, item.written_at, not item.traits.is_alias))
    by_time = sorted(checkpoints, key=get_write_order)
    return highest if highest.is_native or _may_be_copied(by_time, highest) else by_time[-1]


def _may_be_copied(by_time: Sequence[RankedCheckpoint], highest: RankedCheckpoint) -> bool:
    """Whether a copy, which writes checkpoints in any order, explains the writes after `highest`."""
    delay_seconds = by_time[-1].written_at - highest.written_at
    later_bytes = sum(item.size for item in by_time if item.written_at > highest.written_at)
    if delay_seconds <= TIMESTAMP_RESOLUTION_SECONDS + later_bytes / MIN_COPY_BYTES_PER_SECOND:
        return True
    # Sync tools upload in key order, in which `step-900` follows `step-1000`.
    by_key = sorted(by_time, key=lambda item: item.id)
    write_times = [item.written_at for item in by_key]
    return delay_seconds < DEFAULT_SETTLE_SECONDS and write_times == sorted(write_times)
