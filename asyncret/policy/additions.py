"""Files that were added to a checkpoint after it was saved, such as a merged model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from msgspec.structs import replace

from asyncret.core.model import Evidence
from asyncret.core.quantities import DAY
from asyncret.policy.ranked_checkpoint import COMPARABLE_SIZE_RATIO, RankedCheckpoint

REPORT_SUFFIXES = (".json", ".jsonl", ".csv", ".txt", ".log", ".yaml", ".png")
MIN_CONSECUTIVE_REPORTS = 5
MIN_CONSECUTIVE_BEFORE_PENDING = 3
MAX_PENDING_SECONDS = DAY


@dataclass
class Additions:
    """The added kinds of file of one series."""

    kinds_by_id: dict[str, list[str]] = field(default_factory=dict)
    # Checkpoints that lack an added kind. Without them, the next run would treat that kind as a usual one.
    baseline_ids: set[str] = field(default_factory=set)

    def exclude_from(self, checkpoint: RankedCheckpoint) -> RankedCheckpoint:
        """`checkpoint` with only the kinds and the size that the trainer wrote."""
        added_kinds = self.kinds_by_id.get(checkpoint.id)
        if not added_kinds:
            return checkpoint
        return replace(
            checkpoint,
            kinds={kind: count for kind, count in checkpoint.kinds.items() if kind not in added_kinds},
            size=checkpoint.size - sum(checkpoint.traits.late_files[kind].size for kind in added_kinds),
        )


def find_additions(series: Sequence[RankedCheckpoint], now: float) -> Additions:
    """The late files of `series`, which is in step order, of a kind that its other checkpoints lack.

    A late kind that every checkpoint has is a slow upload, or the output of a job that runs on each save.
    """
    late_by_kind: dict[str, list[RankedCheckpoint]] = {}
    for checkpoint in series:
        for kind in checkpoint.traits.late_files:
            late_by_kind.setdefault(kind, []).append(checkpoint)

    additions = Additions()
    for kind, late in late_by_kind.items():
        with_kind = [checkpoint for checkpoint in series if kind in checkpoint.kinds]
        is_usually_on_time = 2 * (len(with_kind) - len(late)) > len(series)
        if is_usually_on_time or _is_routine_report(kind, series):
            continue
        without_kind = _find_finished_without_kind(kind, series, with_kind)
        max_delay = max(checkpoint.traits.late_files[kind].delay for checkpoint in late)
        if _are_pending(without_kind, with_kind, max_delay, now):
            continue
        if without_kind or len(with_kind) == 1:
            for checkpoint in late:
                additions.kinds_by_id.setdefault(checkpoint.id, []).append(kind)
            if len(with_kind) > 1:
                additions.baseline_ids.add(without_kind[-1].id)
    return additions


def _is_routine_report(kind: str, series: Sequence[RankedCheckpoint]) -> bool:
    """Whether `kind` is a report that enough consecutive checkpoints have, at the shortest step interval."""
    if not kind.endswith(REPORT_SUFFIXES):
        return False
    interval = min((later.step - earlier.step for earlier, later in pairwise(series)), default=0)
    links = (
        later.step - earlier.step == interval and kind in earlier.kinds and kind in later.kinds
        for earlier, later in pairwise(series)
    )
    return any(
        is_linked and len(list(run)) + 1 >= MIN_CONSECUTIVE_REPORTS for is_linked, run in groupby(links)
    )


def _find_finished_without_kind(
    kind: str, series: Sequence[RankedCheckpoint], with_kind: Sequence[RankedCheckpoint]
) -> list[RankedCheckpoint]:
    """The checkpoints that lack `kind`, except interrupted saves, which lack files for another reason."""
    min_saved_size = min(
        checkpoint.size - sum(files.size for files in checkpoint.traits.late_files.values())
        for checkpoint in with_kind
    )

    def is_interrupted(checkpoint: RankedCheckpoint) -> bool:
        if checkpoint.traits.evidence in (Evidence.UNMARKED, Evidence.NO_MARKER_DEFINED):
            return checkpoint.size < COMPARABLE_SIZE_RATIO * min_saved_size
        return checkpoint.traits.evidence is Evidence.BROKEN

    return [
        checkpoint for checkpoint in series if kind not in checkpoint.kinds and not is_interrupted(checkpoint)
    ]


def _are_pending(
    without_kind: Sequence[RankedCheckpoint], with_kind: Sequence[RankedCheckpoint], delay: float, now: float
) -> bool:
    """Whether `without_kind` are only the newest checkpoints, which a job on every save has yet to reach."""
    if not without_kind or len(with_kind) < MIN_CONSECUTIVE_BEFORE_PENDING:
        return False
    recent = (*with_kind[-MIN_CONSECUTIVE_BEFORE_PENDING:], without_kind[0])
    is_every_save = len({later.step - earlier.step for earlier, later in pairwise(recent)}) == 1
    max_age = min(delay, MAX_PENDING_SECONDS)
    return is_every_save and all(
        checkpoint > with_kind[-1] and now - checkpoint.written_at <= max_age for checkpoint in without_kind
    )
