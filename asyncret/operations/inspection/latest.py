"""The operation `latest`: the checkpoint to resume a training run from."""

import logging
import re
from collections.abc import Mapping, Sequence

from asyncret.collector.planner import retry_after_listing_order_error
from asyncret.core.errors import InvalidInput
from asyncret.core.model import Evidence
from asyncret.core.run_warnings import WarningCode
from asyncret.core.sanitize import escape_control_characters
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.matcher import ParsedName
from asyncret.layouts.offline import find_offline_file, list_checkpoint_files
from asyncret.operations.context import TargetContext
from asyncret.operations.discovery.tasks import resolve_task_id
from asyncret.operations.inspection.rules import build_inspection_rules
from asyncret.operations.inspection.task_snapshot import TaskSnapshot, load_task_snapshot
from asyncret.operations.reports.formatting import format_first_keys
from asyncret.operations.user_keys import relativize_location
from asyncret.policy.ranked_checkpoint import RankedCheckpoint
from asyncret.policy.resume_selection import select_resume_point
from asyncret_backends.storage_classes import POSSIBLY_OFFLINE_CLASSES

MAX_LOGGED_WARNINGS = 5
# The directory in which a run keeps what it resumes from, as opposed to `best/` or `eval/`.
_CHECKPOINTS_DIRECTORY = re.compile("(?:checkpoint|ckpt)s?", re.IGNORECASE)
_LOADED_FILE_SUFFIXES = (".ckpt", ".pt", ".pth", ".h5", ".zip")

logger = logging.getLogger("asyncret.latest")


async def find_latest(context: TargetContext, task_name: str | None) -> str | None:
    """Return the URL or path of the checkpoint to resume from. See `Store.latest`."""
    target = context.bucket_target
    rules = build_inspection_rules(context.settings)
    task_path = None if task_name is None else relativize_location(context, task_name)
    exact_id = task_path and task_path.removeprefix("./").removesuffix("/")
    snapshot = await retry_after_listing_order_error(lambda: load_task_snapshot(target, rules, exact_id))
    tasks = {
        task_id: checkpoints
        for task_id, checkpoints in snapshot.tasks.items()
        if not _is_export_directory(snapshot, checkpoints[0])
    }
    if task_path is not None and tasks:
        task_id = resolve_task_id(task_path, sorted(tasks))
        tasks = {task_id: tasks[task_id]}

    resume_points = {
        task_id: select_resume_point(
            _drop_unfinished(snapshot, tasks[task_id]), snapshot.pointer_ids, target.bucket.now()
        )
        for task_id in _select_run_directories(tasks)
    }
    # Of the directories that the nodes of one run write, only rank 0's has the marker.
    run_ids = [
        task_id
        for task_id, resume_point in resume_points.items()
        if resume_point or not any(checkpoint.traits.split_parts for checkpoint in tasks[task_id])
    ]
    if len(run_ids) > 1:
        raise InvalidInput(
            f"{target.url} contains {len(run_ids):,} training runs: {format_first_keys(sorted(run_ids))}. "
            f"Name one as the target, such as {snapshot.root_url}{min(run_ids)}"
        )
    if run_ids and run_ids[0] in snapshot.tag_keys:
        return snapshot.root_url + snapshot.tag_keys[run_ids[0]]
    _log_broken_keys(snapshot)
    resume_point = resume_points[run_ids[0]] if run_ids else None
    if resume_point:
        resume_point, tasks[run_ids[0]] = await _skip_offline(snapshot, tasks[run_ids[0]], resume_point)
    if resume_point is None:
        if any(checkpoint.traits.is_stripped for task_id in run_ids for checkpoint in tasks[task_id]):
            logger.warning(
                "training cannot resume from a checkpoint that was stripped of its optimizer state"
            )
        for warning in snapshot.warnings[:MAX_LOGGED_WARNINGS]:
            logger.warning("\n".join(map(escape_control_characters, warning.render_lines())))
        return None
    _log_skipped_checkpoints(tasks[run_ids[0]], resume_point, snapshot)
    assembled = snapshot.assembled.get(resume_point.id)
    return snapshot.root_url + (_get_resume_path(assembled) if assembled else resume_point.id)


async def _skip_offline(
    snapshot: TaskSnapshot, checkpoints: list[RankedCheckpoint], resume_point: RankedCheckpoint | None
) -> tuple[RankedCheckpoint | None, list[RankedCheckpoint]]:
    """Select again while `resume_point` is offline. Return the result, and `checkpoints` without those.

    A restored copy counts as online, because a trainer reads it now.
    """
    store = snapshot.store
    skipped_count = 0
    while resume_point and snapshot.checkpoints[resume_point.id].has_storage_class(POSSIBLY_OFFLINE_CLASSES):
        entries = await list_checkpoint_files(
            store, snapshot.checkpoints[resume_point.id], snapshot.checkpoints
        )
        offline_file = await find_offline_file(store, entries)
        if offline_file is None:
            break
        skipped_count += 1
        if skipped_count <= MAX_LOGGED_WARNINGS:
            name = resume_point.id.removesuffix("/")
            logger.warning("skipped %s", escape_control_characters(f"{name}: {offline_file}"))
        checkpoints = [checkpoint for checkpoint in checkpoints if checkpoint.id != resume_point.id]
        candidates = _drop_unfinished(snapshot, checkpoints)
        resume_point = select_resume_point(candidates, snapshot.pointer_ids, store.now())
    return resume_point, checkpoints


def _log_broken_keys(snapshot: TaskSnapshot) -> None:
    unreadable = (item for item in snapshot.warnings if item.code is WarningCode.UNREADABLE_STATE_FILE)
    errors = {fields["key"]: fields["error"] for fields in (dict(item.fields) for item in unreadable)}
    for key in sorted(snapshot.broken_keys)[:MAX_LOGGED_WARNINGS]:
        message = f"{key} is unreadable, or names no checkpoint" + (
            f": {errors[key]}" if key in errors else ""
        )
        logger.warning("%s", escape_control_characters(message))


def _is_export_directory(snapshot: TaskSnapshot, example: RankedCheckpoint) -> bool:
    """Whether the layout keeps any checkpoint in the directory of `example`, whatever its name."""
    assembled = snapshot.assembled.get(example.id)
    return assembled is not None and bool(assembled.matcher.get_keep_reason(assembled.task_prefix, ""))


def _select_run_directories(tasks: Mapping[str, object]) -> list[str]:
    """Return the task that is the target's own run or, if none clearly is, all of them."""
    if "." in tasks:
        return ["."]
    return list(filter(_CHECKPOINTS_DIRECTORY.fullmatch, tasks)) or list(tasks)


def _drop_unfinished(
    snapshot: TaskSnapshot, checkpoints: Sequence[RankedCheckpoint]
) -> list[RankedCheckpoint]:
    """Drop the unverified saves whose own files show a defect, and the companions of a linked series."""

    def is_candidate(checkpoint: RankedCheckpoint) -> bool:
        assembled = snapshot.assembled.get(checkpoint.id)
        if assembled is None:
            return True
        if assembled.is_unfinished or assembled.numbering.has_rank_gap:
            return False
        if checkpoint.traits.evidence is Evidence.NO_MARKER_DEFINED and not assembled.has_rank_zero:
            return False  # it lacks the file that identifies a checkpoint
        # A companion, such as a replay buffer, has the name of the model with a word added.
        linked_ids = checkpoint.traits.split_parts if assembled.framework.links_series else ()
        return all(len(checkpoint.id) <= len(linked_id) for linked_id in linked_ids)

    def has_readable_state(checkpoint: RankedCheckpoint) -> bool:
        assembled = snapshot.assembled.get(checkpoint.id)
        return not (assembled and any(entry.key in snapshot.broken_keys for entry in assembled.state_entries))

    candidates = list(filter(is_candidate, checkpoints))
    # A state file may be half written. If none is readable, the fault is more likely the reader's.
    return list(filter(has_readable_state, candidates)) or candidates


def _log_skipped_checkpoints(
    checkpoints: Sequence[RankedCheckpoint], resume_point: RankedCheckpoint, snapshot: TaskSnapshot
) -> None:
    skipped = [
        checkpoint
        for checkpoint in sorted(checkpoints, reverse=True)
        if checkpoint.series == resume_point.series and checkpoint.step > resume_point.step
    ]
    if not skipped:
        return
    if all(checkpoint.traits.is_stripped for checkpoint in skipped):
        reason = "stripped of optimizer state"
    elif resume_point.id in snapshot.pointer_ids:
        reason = "the framework's resume pointer names an earlier step"
    elif all(checkpoint.written_at < resume_point.written_at for checkpoint in skipped):
        reason = "an earlier step was saved later, so the run was rewound"
    else:
        reason = "unfinished, or with less content than earlier saves"
    names = format_first_keys([checkpoint.id.removesuffix("/") for checkpoint in skipped])
    logger.warning("skipped %s: %s", escape_control_characters(names), reason)


def _get_resume_path(checkpoint: AssembledCheckpoint) -> str:
    """Return what a trainer's resume argument takes: a directory, a file, or the stem of several files."""
    paths = checkpoint.paths
    if checkpoint.framework.containers:  # a directory around the file to load, as in MLflow's artifacts
        parsed = checkpoint.matcher.parse_name(checkpoint.name)
        if isinstance(parsed, ParsedName) and parsed.container:
            names = (
                name for name in sorted(checkpoint.evidence_files) if name.endswith(_LOADED_FILE_SUFFIXES)
            )
            return checkpoint.id + next(names, "")
    if len(paths) == 1:
        return paths[0]
    stems = (checkpoint.id, *(checkpoint.id + suffix for suffix in _LOADED_FILE_SUFFIXES))
    if path := next((stem for stem in stems if stem in paths), None):
        return path
    # One file for each rank. TensorFlow's parts have no such suffix, and it takes their stem.
    return min((path for path in paths if path.endswith(_LOADED_FILE_SUFFIXES)), default=checkpoint.id)
