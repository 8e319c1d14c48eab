"""One series of checkpoints, classified as complete, unverified or incomplete."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from asyncret.core.model import Evidence
from asyncret.policy.additions import Additions, find_additions
from asyncret.policy.ranked_checkpoint import (
    COMPARABLE_SIZE_RATIO,
    RankedCheckpoint,
    find_newest_of_full_size,
    lacks_kind,
    lacks_ranks,
)

_NO_ADDITIONS = Additions()
# A global is faster to read than an enum member.
_MARKED = Evidence.MARKED
_UNMARKED = Evidence.UNMARKED
_BROKEN = Evidence.BROKEN


class Series:
    """The checkpoints of one task and corpus that supersede each other. Each list is in step order.

    Attributes:
        checkpoints: All of them, except aliases that their layout keeps permanently. A checkpoint that
            this run has partially deleted is in no other list.
        pools: The lists that a keep rule ranks, keeping what it selects from any. The first has only the
            complete checkpoints, so that no unverified one displaces them. Each other pool adds the
            unverified ones with at least some number of files, so that none is superseded by one with fewer.
            A pool with offline checkpoints is repeated without them, so that they displace no readable one.
    """

    def __init__(self, checkpoints: Sequence[RankedCheckpoint], now: float) -> None:
        self.checkpoints = [
            checkpoint
            for checkpoint in checkpoints
            if not (checkpoint.traits.is_alias and checkpoint.traits.keep_reason)
        ]
        self.checkpoints.sort()
        self.additions = _NO_ADDITIONS
        self.unverified: list[RankedCheckpoint] = []
        self.incomplete: list[RankedCheckpoint] = []
        self.complete = [checkpoint for checkpoint in self.checkpoints if _is_clearly_complete(checkpoint)]
        if len(self.complete) < len(self.checkpoints):
            self._classify(now)
        if len(self.complete) > 1:
            self._demote_checkpoints_with_less_content()
        self.pools = [self.complete] if self.complete else []
        if self.unverified:
            self.pools += self._build_unverified_pools()
        for checkpoint in checkpoints:
            if checkpoint.is_offline:
                self.pools += self._build_online_pools()
                break

    def find_unsuperseded_incomplete(self) -> Iterator[RankedCheckpoint]:
        """A framework's incomplete checkpoints that no complete one exceeds in both step and time."""
        if len(self.complete) + len(self.unverified) == len(self.checkpoints):
            return
        superseding_ids = {checkpoint.id for checkpoint in self.complete}
        # A layout without markers never has a complete checkpoint, so its failed saves would accumulate.
        superseding_ids.update(
            checkpoint.id
            for checkpoint in self.unverified
            if checkpoint.traits.evidence is Evidence.NO_MARKER_DEFINED
        )
        unverified_ids = {checkpoint.id for checkpoint in self.unverified}
        last_write = last_write_at_higher_step = -math.inf
        step = None
        for checkpoint in reversed(self.checkpoints):
            if checkpoint.step != step:
                step = checkpoint.step
                last_write_at_higher_step = last_write
            if checkpoint.id in superseding_ids:
                last_write = max(last_write, checkpoint.written_at)
            elif not (checkpoint.is_native or checkpoint.id in unverified_ids):
                # Equal times are ordered by step. What this run partially deleted is not being written.
                is_being_deleted = checkpoint.traits.is_partially_deleted and self.pools
                if last_write_at_higher_step < checkpoint.written_at and not is_being_deleted:
                    yield checkpoint

    def _classify(self, now: float) -> None:
        intact = []
        has_payload = has_bytes = uses_markers = has_late_files = has_gaps = False
        for checkpoint in self.checkpoints:  # a single pass, because a bucket can have 100,000 series of two
            traits = checkpoint.traits
            if not traits.is_partially_deleted:
                intact.append(checkpoint)
                has_payload |= traits.has_payload
                has_bytes |= checkpoint.size > 0
                uses_markers |= traits.evidence is _MARKED
                has_late_files |= bool(traits.late_files)
                has_gaps |= bool(traits.kinds_with_gap)
        if has_late_files:
            self.additions = find_additions(intact, now)
            intact = [self.additions.exclude_from(checkpoint) for checkpoint in intact]
        consecutive_kinds: set[str] = set()
        if has_gaps:
            consecutive_kinds.update(*(checkpoint.traits.consecutive_kinds for checkpoint in intact))
        # Beside checkpoints that have the marker, the trainer may reject one that has only a commit record.
        commit_evidence = _MARKED if uses_markers else Evidence.RECORDED

        self.complete = []
        unmarked = []
        for checkpoint in intact:
            traits = checkpoint.traits
            # If no checkpoint has bytes outside its marker, the marker is the payload.
            is_empty = not traits.has_payload if has_payload else has_bytes and not checkpoint.size
            is_slow = has_late_files and not traits.late_files.keys().isdisjoint(checkpoint.kinds)
            has_gap = has_gaps and not traits.kinds_with_gap.isdisjoint(consecutive_kinds)
            if traits.evidence is _BROKEN or is_empty:
                self.incomplete.append(checkpoint)
            elif traits.evidence is commit_evidence and not (is_slow or has_gap):
                self.complete.append(checkpoint)
            elif traits.evidence is _UNMARKED:
                unmarked.append(checkpoint)
            else:
                self.unverified.append(checkpoint)
        if unmarked and len(self.complete) > 1:
            # A checkpoint that lacks files itself is no reference, or its deletion would change the result.
            self._demote_checkpoints_with_less_content()
        for checkpoint in unmarked:
            if self._lacks_files_of_neighbours(checkpoint):
                self.incomplete.append(checkpoint)
            else:
                self.unverified.append(checkpoint)
        self.unverified.sort()
        self.incomplete.sort()

    def _lacks_files_of_neighbours(self, checkpoint: RankedCheckpoint) -> bool:
        """Compare with the nearest complete checkpoint on each side, or with the nearest two on one side."""
        index = bisect_left(self.complete, checkpoint)
        start = max(0, min(index - 1, len(self.complete) - 2))
        neighbours = self.complete[start : start + 2]
        for other in neighbours:
            lacks_files = checkpoint.size < other.size and (
                lacks_ranks(checkpoint, other) or lacks_kind(checkpoint, other, other.traits.marker_kinds)
            )
            if not lacks_files:
                return False
        return bool(neighbours)

    def _demote_checkpoints_with_less_content(self) -> None:
        """A checkpoint that lacks files or bytes of a later one, as after a failed sync, is unverified."""
        index = find_newest_of_full_size(self.complete)
        reference = self.complete[index]
        min_size = COMPARABLE_SIZE_RATIO * reference.size
        demoted = [
            earlier
            for earlier in self.complete[:index]
            if earlier.size < min_size or lacks_kind(earlier, reference) or lacks_ranks(earlier, reference)
        ]
        if demoted:
            demoted_ids = {checkpoint.id for checkpoint in demoted}
            self.complete = [checkpoint for checkpoint in self.complete if checkpoint.id not in demoted_ids]
            self.unverified = sorted([*self.unverified, *demoted])

    def _build_online_pools(self) -> list[list[RankedCheckpoint]]:
        pools = ([checkpoint for checkpoint in pool if not checkpoint.is_offline] for pool in self.pools)
        return list(filter(None, pools))

    def _build_unverified_pools(self) -> Iterator[list[RankedCheckpoint]]:
        if len(self.unverified) == 1:
            yield sorted(self.complete + self.unverified)
            return
        counted = [(checkpoint.file_count, checkpoint) for checkpoint in self.unverified]
        for min_file_count, example in sorted(dict(counted).items(), reverse=True):
            superseding = (
                checkpoint
                for file_count, checkpoint in counted
                if file_count >= min_file_count
                or not (lacks_kind(checkpoint, example) or lacks_ranks(checkpoint, example))
            )
            yield sorted([*self.complete, *superseding])


def _is_clearly_complete(checkpoint: RankedCheckpoint) -> bool:
    """Whether its own evidence shows it complete, without a comparison with the rest of the series."""
    traits = checkpoint.traits
    is_suspect = traits.late_files or traits.kinds_with_gap or traits.is_partially_deleted
    return traits.evidence is _MARKED and traits.has_payload and not is_suspect
