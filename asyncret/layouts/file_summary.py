"""The roles of a checkpoint's files, and the summary of a set of them. Both depend only on names."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from asyncret.layouts.adapters import MODEL_CONFIG_NAME
from asyncret.layouts.numbering import Numbering

_NUMBERED_SHARD = re.compile(r"(?<![0-9])([0-9]{3,9})-of-([0-9]{3,9})(?![0-9])")


class FileRoles(NamedTuple):
    """Which of a framework's file patterns a name matches."""

    name: str
    kind: str  # the name with "#" for each number and "*" for each random part; empty for a directory marker
    numbers: tuple[int, ...]  # those that `kind` masks, such as ranks
    rank: int | None
    is_identifying: bool
    is_hint: bool
    is_confirming: bool
    is_marker: bool
    is_part_marker: bool  # its base name is a marker's, so it marks a part of the checkpoint
    is_commit_record: bool
    is_deleted_first: bool
    is_completeness_file: bool
    is_unfinished: bool
    is_shard: bool
    is_optimizer: bool
    is_state: bool

    @property
    def marks_commit(self) -> bool:
        return self.is_marker or self.is_commit_record


class FileSetSummary(msgspec.Struct, frozen=True, eq=False, gc=False, kw_only=True):
    """The summary of a sequence of file names. Most checkpoints of a run share one instance."""

    kind_counts: Mapping[str, int]
    file_kinds: tuple[str, ...]  # of each name; empty if the file is not content of the checkpoint
    marker_kinds: frozenset[str]  # including the markers of the checkpoint's parts
    trainer_kinds: frozenset[str]  # of shards and optimizer state
    evidence_files: tuple[str, ...]  # as `Members.files`
    has_identifying_file: bool
    has_confirming_file: bool
    is_unfinished: bool
    has_optimizer: bool
    has_marker: bool
    has_model_config: bool
    has_rank_zero: bool  # an identifying file has no rank, or rank 0
    numbering: Numbering
    numbered_shards: tuple[tuple[str, int, int], ...]  # the kind, total and index of each `X-of-Y` file
    # Indexes into the sequence of names. A commit record counts as a marker and as a state file.
    marker_indexes: tuple[int, ...]
    identifying_indexes: tuple[int, ...]
    optimizer_indexes: tuple[int, ...]
    state_indexes: tuple[int, ...]
    metadata_indexes: tuple[int, ...]  # of markers and state files


def build_summary(files: Sequence[FileRoles]) -> FileSetSummary:
    def find_indexes(predicate: Callable[[FileRoles], bool]) -> tuple[int, ...]:
        return tuple([index for index, file in enumerate(files) if predicate(file)])

    file_kinds = tuple(["" if file.is_unfinished else file.kind for file in files])
    marker_indexes = find_indexes(lambda file: file.marks_commit)
    state_indexes = find_indexes(lambda file: file.is_state or file.is_commit_record)
    identifying_indexes = find_indexes(lambda file: file.is_identifying)
    return FileSetSummary(
        kind_counts=_normalize_kind_counts(Counter(filter(None, file_kinds))),
        file_kinds=file_kinds,
        marker_kinds=frozenset(file.kind for file in files if file.marks_commit or file.is_part_marker),
        trainer_kinds=frozenset(file.kind for file in files if file.is_shard or file.is_optimizer),
        evidence_files=tuple(
            file.name
            for file in files
            if file.is_identifying or file.is_marker or file.is_unfinished or file.is_completeness_file
        ),
        has_identifying_file=bool(identifying_indexes),
        has_confirming_file=any(file.is_confirming for file in files),
        is_unfinished=any(file.is_unfinished for file in files),
        has_optimizer=any(file.is_optimizer for file in files),
        has_marker=any(file.is_marker for file in files),
        has_model_config=any(file.name.rpartition("/")[2] == MODEL_CONFIG_NAME for file in files),
        has_rank_zero=any(not files[index].rank for index in identifying_indexes),
        numbering=Numbering.from_files(
            files=((file.kind, file.numbers) for file in files),
            shard_ranks=(file.rank for file in files if file.is_shard and file.rank is not None),
        ),
        numbered_shards=tuple(
            (file.kind, int(match[2]), int(match[1]))
            for file in files
            if file.kind and "-of-" in file.name and (match := _NUMBERED_SHARD.search(file.name))
        ),
        marker_indexes=marker_indexes,
        identifying_indexes=identifying_indexes,
        optimizer_indexes=find_indexes(lambda file: file.is_optimizer),
        state_indexes=state_indexes,
        metadata_indexes=tuple({*marker_indexes, *state_indexes}),
    )


class MergedSummary(NamedTuple):
    """The fields of `FileSetSummary` that do not index its names, for several batches together."""

    kind_counts: Mapping[str, int]
    marker_kinds: frozenset[str]
    evidence_files: tuple[str, ...]
    numbering: Numbering


@lru_cache(256)  # summaries hash by identity, and the checkpoints of a run share them
def merge_summaries(summaries: tuple[FileSetSummary, ...]) -> MergedSummary:
    counts: Counter[str] = Counter()
    for summary in summaries:
        counts.update(summary.kind_counts)
    return MergedSummary(
        kind_counts=_normalize_kind_counts(counts),
        marker_kinds=frozenset(kind for summary in summaries for kind in summary.marker_kinds),
        evidence_files=tuple(name for summary in summaries for name in summary.evidence_files),
        numbering=Numbering.merge([summary.numbering for summary in summaries]),
    )


def _normalize_kind_counts(counts: Mapping[str, int]) -> dict[str, int]:
    """Count each kind with a random name once. Only numbered files are ranks, whose count matters."""
    return {kind: 1 if "*" in kind else count for kind, count in counts.items()}
