"""Selects the state files that a decision needs, and how much of each, and reads them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache

from asyncret.core.quantities import DAY
from asyncret.layouts.adapters import ADAPTER_CONFIG
from asyncret.layouts.checkpoint import AssembledCheckpoint, CheckpointsByTask
from asyncret.layouts.framework import State, StateFile
from asyncret.layouts.parsed_state import Selection
from asyncret.layouts.parsers.common import parse_metrics
from asyncret.layouts.state_cache import is_cacheable
from asyncret.layouts.state_reader import ReadFailure, StateOrError, StateReader
from asyncret.layouts.task_files import FrameworkTask
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo

MAX_POINTER_BYTES = 4096
MIN_PREFETCHED_AGE_SECONDS = DAY
_UNREAD_FILE = StateFile("", parse=None)

TaskFiles = Mapping[FrameworkTask, Mapping[str, StateFile]]  # by task, and then by key


async def load_states(
    reader: StateReader,
    *,
    tasks: CheckpointsByTask,
    checkpoints: Sequence[AssembledCheckpoint],
    task_files: TaskFiles,
    entries_by_key: Mapping[str, ObjectInfo],
    adapter_entries: Iterable[ObjectInfo],
    needs_metrics: Callable[[AssembledCheckpoint], bool],
) -> dict[str, StateOrError]:
    """Return the states of `task_files`, of the adapters and of the files in `checkpoints`, by key.

    A file that has only metrics gets an empty state unless a checkpoint of its task passes `needs_metrics`.
    """

    @cache
    def task_needs_metrics(task_prefix: str) -> bool:
        return any(map(needs_metrics, tasks.get(task_prefix, ())))

    skipped_files: list[tuple[ObjectInfo, StateFile]] = []

    def select_file(task_prefix: str, entry: ObjectInfo, file: StateFile) -> tuple[ObjectInfo, StateFile]:
        if (file.has_only_metrics or file.parse is parse_metrics) and not task_needs_metrics(task_prefix):
            skipped_files.append((entry, file))
            return entry, _UNREAD_FILE
        return entry, file

    def iter_files() -> Iterator[tuple[ObjectInfo, StateFile]]:
        for (task_prefix, _), files in task_files.items():
            yield from (select_file(task_prefix, entries_by_key[key], file) for key, file in files.items())
        yield from ((entry, ADAPTER_CONFIG) for entry in adapter_entries)
        for checkpoint in checkpoints:
            if checkpoint.state_entries:
                for entry, file in checkpoint.iter_state_files():
                    yield select_file(checkpoint.task_prefix, entry, file)
                if commit_record := checkpoint.get_commit_record():
                    yield commit_record

    pointer_keys = {
        key
        for files in task_files.values()
        for key, file in files.items()
        if _is_pointer(entries_by_key[key], file)
    }
    selections = _select_metric_rows(tasks, task_files, pointer_keys)
    states = await reader.read_states(iter_files(), selections=selections, uncached_keys=pointer_keys)
    if reader.cache and reader.cache.is_shared:
        await reader.read_states(_iter_prefetched_files(reader.store, skipped_files), selections=selections)
    _ignore_invalid_files_with_fallback(task_files.values(), states)
    return states


def _iter_prefetched_files(
    store: ObjectStore, files: Iterable[tuple[ObjectInfo, StateFile]]
) -> Iterator[tuple[ObjectInfo, StateFile]]:
    """Yield those of the unused `files` that no longer change, so that a later run finds them cached."""
    cutoff = store.now() - MIN_PREFETCHED_AGE_SECONDS
    for entry, file in files:
        if entry.modified < cutoff and is_cacheable(entry, file):
            yield entry, file


def _is_pointer(entry: ObjectInfo, file: StateFile) -> bool:
    """Whether a task file only names checkpoints. It costs one small read for each task, so is not cached."""
    return not file.has_only_metrics and entry.size <= MAX_POINTER_BYTES


def _select_metric_rows(
    tasks: CheckpointsByTask, task_files: TaskFiles, pointer_keys: set[str]
) -> dict[str, Selection]:
    """Return, by the key of a task file, the names and steps of the checkpoints that it can describe."""
    selections: dict[str, Selection] = {}
    for (task_prefix, _), files in task_files.items():
        if pointer_keys.issuperset(files):
            continue
        checkpoints = tasks.get(task_prefix, ())
        selection: Selection = frozenset(
            [item.name for item in checkpoints] + [item.step for item in checkpoints]
        )
        for key in files.keys() - pointer_keys:
            selections[key] = selections[key] | selection if key in selections else selection
    return selections


def _ignore_invalid_files_with_fallback(
    files_of_tasks: Iterable[Mapping[str, StateFile]], states: dict[str, StateOrError]
) -> None:
    """Replace the error of such a file with an empty state. A failed read may succeed later, so it stays."""
    for files in files_of_tasks:
        for key, file in files.items():
            has_fallback = file.fallback and any(other.path == file.fallback for other in files.values())
            if has_fallback and not isinstance(states[key], State | ReadFailure):
                states[key] = State()
