"""A checkpoint in the form that the ranking sorts, and comparisons of the contents of two checkpoints."""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import Self

import msgspec

from asyncret.core.model import Checkpoint, Evidence, FrameworkAttributes, StoredObject
from asyncret_backends.storage_classes import OFFLINE_CLASSES

COMPARABLE_SIZE_RATIO = 0.8
_MANIFEST_TRAITS = {evidence: FrameworkAttributes(kinds={}, evidence=evidence) for evidence in Evidence}


class RankedCheckpoint(msgspec.Struct, frozen=True, order=True, gc=False):
    """A checkpoint joined with its stored object. Instances sort by step, then by time."""

    step: int
    written_at: float  # when the trainer saved it, so that a file that arrived later does not reorder it
    id: str
    stored: StoredObject
    series: str
    is_native: bool
    metrics: Mapping[str, float]
    traits: FrameworkAttributes  # for a native checkpoint, only the evidence of its manifest
    # These two are as saved: without the files that were added later, and with those that were stripped.
    kinds: Mapping[str, int]
    size: int
    is_offline: bool = False  # a file is in an offline storage class; a restored copy of it is temporary

    @classmethod
    def create(cls, checkpoint: Checkpoint, stored: StoredObject) -> Self:
        traits = checkpoint.traits
        size = stored.size
        if traits is None:
            traits = _MANIFEST_TRAITS[_get_manifest_evidence(checkpoint)]
            size = checkpoint.payload_size or 0
        return cls(  # positional arguments are faster
            checkpoint.sequence,
            stored.created_at if traits.saved_at is None else traits.saved_at,
            checkpoint.checkpoint_id,
            stored,
            checkpoint.series,
            checkpoint.traits is None,
            checkpoint.metrics,
            traits,
            traits.kinds,
            size + traits.stripped_size,
            checkpoint.has_storage_class(OFFLINE_CLASSES) if checkpoint.storage_classes else False,
        )

    @property
    def file_count(self) -> int:
        return sum(self.kinds.values())

    def is_settled(self, settle_cutoff: float) -> bool:
        """Whether none of its files was written or arrived after the time `settle_cutoff`."""
        return self.stored.created_at <= settle_cutoff and self.stored.changed_at <= settle_cutoff


def _get_manifest_evidence(checkpoint: Checkpoint) -> Evidence:
    if not checkpoint.complete:
        return Evidence.BROKEN
    is_damaged = checkpoint.missing_object or checkpoint.payload_size == 0
    return Evidence.CONFLICTING if is_damaged else Evidence.MARKED


get_write_order = attrgetter("written_at", "step", "id")


def select_newest(checkpoints: Sequence[RankedCheckpoint], count: int) -> list[RankedCheckpoint]:
    """The `count` highest steps and the `count` last written, which differ only after a rewind.

    `checkpoints` must be in step order.
    """
    if len(checkpoints) <= count:
        return list(checkpoints)
    by_step = checkpoints[-count:]
    by_time = sorted(checkpoints, key=get_write_order)[-count:]
    if by_time == by_step:
        return by_time
    return list({checkpoint.id: checkpoint for checkpoint in (*by_step, *by_time)}.values())


def find_newest_of_full_size(checkpoints: Sequence[RankedCheckpoint]) -> int:
    """The index of the last of `checkpoints` whose size is comparable to that of the largest."""
    min_size = COMPARABLE_SIZE_RATIO * max([checkpoint.size for checkpoint in checkpoints])
    index = len(checkpoints) - 1
    while checkpoints[index].size < min_size:
        index -= 1
    return index


def lacks_kind(checkpoint: RankedCheckpoint, other: RankedCheckpoint, ignored: Collection[str] = ()) -> bool:
    """Whether `other` has a kind of file, not among `ignored`, that `checkpoint` does not have."""
    kinds = checkpoint.kinds
    if kinds is other.kinds or other.kinds.keys() <= kinds.keys():
        return False
    return not ignored or not (other.kinds.keys() - kinds.keys()).issubset(ignored)


def lacks_ranks(checkpoint: RankedCheckpoint, other: RankedCheckpoint) -> bool:
    """Whether `checkpoint` has fewer files of some kind than `other`, and was not just resharded."""
    kinds = checkpoint.kinds
    if kinds is other.kinds or checkpoint.size >= other.size:
        return False
    rank_ratio = 1.0
    for kind, count in other.kinds.items():
        if kinds.get(kind, count) < count:
            rank_ratio = min(rank_ratio, kinds[kind] / count)
    # Lost ranks reduce the size in proportion, and resharding does not. The threshold lies halfway.
    return rank_ratio < 1 and checkpoint.size < other.size * max(COMPARABLE_SIZE_RATIO, (1 + rank_ratio) / 2)
