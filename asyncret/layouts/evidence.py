"""What a checkpoint's own files show about its completeness. The decision adds what its series shows."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from asyncret.core.model import Evidence, FrameworkAttributes, LateFiles
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.file_summary import FileSetSummary
from asyncret.layouts.framework import Members, State

_NO_LATE_FILES: Mapping[str, LateFiles] = {}


def build_attributes(
    checkpoint: AssembledCheckpoint,
    task_states: Sequence[State],
    *,
    settle_seconds: float,
    has_commit_record: bool,
    referenced_ids: tuple[str, ...],
    split_parts: tuple[str, ...] | None,
    is_partially_deleted: bool,
) -> FrameworkAttributes:
    """Summarize `checkpoint` for the decision.

    `has_commit_record` means that the layout's `commit_record` file states that the save finished.
    `split_parts` is as in `FrameworkAttributes`, and None unless the checkpoint's task is split.
    """
    late_files = _NO_LATE_FILES
    is_slow_upload = False
    has_late_writes = checkpoint.last_modified - checkpoint.commit_time > settle_seconds
    if has_late_writes:
        late_files, is_slow_upload = _find_late_files(checkpoint, settle_seconds)
    files = checkpoint.files
    numbering = files.numbering
    evidence = _classify_evidence(checkpoint, task_states, has_commit_record, ignored_kinds=late_files)
    if is_slow_upload and evidence in (Evidence.MARKED, Evidence.RECORDED):
        evidence = Evidence.CONFLICTING
    elif evidence is Evidence.UNMARKED and split_parts is None and numbering.lacks_first_shard:
        evidence = Evidence.BROKEN  # or it is one node's part of a checkpoint that is outside the target
    may_be_export = (
        evidence is Evidence.UNMARKED
        and not checkpoint.has_optimizer
        and checkpoint.matcher.has_export_marker(checkpoint.evidence_files)
    )
    return FrameworkAttributes(
        kinds=files.kind_counts,
        parts=checkpoint.parts,
        evidence=evidence,
        marker_kinds=files.marker_kinds,
        kinds_with_gap=numbering.kinds_with_gap,
        consecutive_kinds=numbering.consecutive_kinds,
        has_payload=checkpoint.size > checkpoint.metadata_size,
        has_optimizer=checkpoint.has_optimizer,
        may_be_export=may_be_export,
        late_files=late_files,
        saved_at=checkpoint.commit_time if has_late_writes and checkpoint.has_marker_time else None,
        is_alias=checkpoint.matcher.is_alias(checkpoint.name),
        keep_reason=checkpoint.matcher.get_keep_reason(checkpoint.task_prefix, checkpoint.name),
        referenced_ids=referenced_ids,
        split_parts=split_parts or (),
        is_partially_deleted=is_partially_deleted,
    )


def is_restorable(
    checkpoint: AssembledCheckpoint, task_states: Sequence[State], *, has_commit_record: bool
) -> bool:
    """Return whether a restore hold may be granted on `checkpoint`, however long its upload took."""
    evidence = _classify_evidence(checkpoint, task_states, has_commit_record, ignored_kinds=())
    if evidence is Evidence.CONFLICTING:
        return not checkpoint.is_unfinished
    return evidence in (Evidence.MARKED, Evidence.RECORDED, Evidence.NO_MARKER_DEFINED)


def _classify_evidence(
    checkpoint: AssembledCheckpoint,
    task_states: Sequence[State],
    has_commit_record: bool,
    ignored_kinds: Collection[str],
) -> Evidence:
    if checkpoint.matcher.is_temporary(checkpoint.name) or _lacks_numbered_shard(
        checkpoint.summaries, tuple(ignored_kinds)
    ):
        return Evidence.BROKEN
    is_marked = _is_marked_complete(checkpoint, task_states)
    if is_marked or has_commit_record:
        if checkpoint.is_unfinished or checkpoint.numbering.has_rank_gap:
            return Evidence.CONFLICTING
        return Evidence.MARKED if is_marked else Evidence.RECORDED
    if checkpoint.is_unfinished:
        return Evidence.BROKEN
    return Evidence.NO_MARKER_DEFINED if is_marked is None else Evidence.UNMARKED


def _is_marked_complete(checkpoint: AssembledCheckpoint, task_states: Sequence[State]) -> bool | None:
    """Return None if the layout defines no marker for this checkpoint."""
    framework = checkpoint.framework
    if framework.is_complete:
        members = Members(
            name=checkpoint.name,
            step=checkpoint.step,
            files=checkpoint.evidence_files,
            has_marker=checkpoint.has_marker,
            task_states=task_states,
        )
        return framework.is_complete(members)
    return checkpoint.has_marker if framework.markers else None


@lru_cache(256)
def _lacks_numbered_shard(summaries: tuple[FileSetSummary, ...], ignored_kinds: tuple[str, ...]) -> bool:
    """Return whether a kind of `X-of-Y` file has no complete set. An earlier save can leave a partial one."""
    indexes: dict[str, dict[int, set[int]]] = {}  # by kind, and then by total
    for summary in summaries:
        for kind, total, index in summary.numbered_shards:
            if kind not in ignored_kinds:
                indexes.setdefault(kind, {}).setdefault(total, set()).add(index)
    return any(
        all(len(present) < total for total, present in by_total.items()) for by_total in indexes.values()
    )


def _find_late_files(
    checkpoint: AssembledCheckpoint, settle_seconds: float
) -> tuple[dict[str, LateFiles], bool]:
    """Return the kinds whose files all came over `settle_seconds` late, and whether any other file did."""
    first_writes: dict[str, float] = {}
    last_writes: dict[str, float] = {}
    sizes: defaultdict[str, int] = defaultdict(int)
    marker_kinds = checkpoint.marker_kinds  # a late marker only confirms the files before it
    for kind, modified, size in checkpoint.iter_writes():
        if kind and kind not in marker_kinds:
            first_writes[kind] = min(first_writes.get(kind, modified), modified)
            last_writes[kind] = max(last_writes.get(kind, modified), modified)
            sizes[kind] += size
    commit_time = checkpoint.commit_time
    deadline = commit_time + settle_seconds
    for summary in checkpoint.summaries:  # only the trainer writes these kinds, so they are never additions
        first_writes.update(dict.fromkeys(summary.trainer_kinds & first_writes.keys(), commit_time))
    upload_end = max(
        (last_writes[kind] for kind, first_write in first_writes.items() if first_write <= deadline),
        default=commit_time,
    )
    is_slow_upload = upload_end > deadline
    if is_slow_upload and not checkpoint.has_marker_time:
        # No marker dates the end of the save, so an upload this slow may have continued for as long again.
        deadline = upload_end + (upload_end - commit_time)
    late_files = {
        kind: LateFiles(size=sizes[kind], delay=first_write - commit_time)
        for kind, first_write in sorted(first_writes.items())
        if first_write > deadline
    }
    return late_files, is_slow_upload
