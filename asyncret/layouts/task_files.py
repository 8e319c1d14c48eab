"""Locates the state files of tasks."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from asyncret.core.keys import get_parent_prefix
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.framework import Framework, StateFile
from asyncret.layouts.matcher import get_matcher
from asyncret.layouts.rules import Rules
from asyncret.layouts.steps import is_below_step_directory

FrameworkTask = tuple[str, Framework]  # a task's prefix, and a framework whose state files are read there


@lru_cache(256)  # so that the checkpoints of a task share one string
def get_task_id(task_prefix: str) -> str:
    return task_prefix.removesuffix("/")


def iter_task_files(task_prefix: str, framework: Framework) -> Iterator[tuple[str, StateFile]]:
    """Yield the key that each of the framework's `task_files` would have, unless it is outside the target."""
    for file in framework.task_files:
        if file.task_name is not None and not f"/{task_prefix}".endswith(f"/{file.task_name}/"):
            continue
        prefix = task_prefix
        path = file.path
        while prefix and path.startswith("../"):
            prefix = get_parent_prefix(prefix)
            path = path.removeprefix("../")
        if not path.startswith("../"):
            yield prefix + path, file


def find_task_files(
    checkpoints: Sequence[AssembledCheckpoint], listed_keys: Collection[str], rules: Rules
) -> dict[FrameworkTask, dict[str, StateFile]]:
    """Return those of `listed_keys` that apply to `checkpoints`, by task and then by key."""
    if not listed_keys:
        return {}
    files_by_task = {
        task: {key: file for key, file in iter_task_files(*task) if key in listed_keys}
        for task in {(checkpoint.task_prefix, checkpoint.framework) for checkpoint in checkpoints}
    }
    # A pointer can be in a directory that has no checkpoint, and name one in another.
    frameworks_in_use = {framework for _, framework in files_by_task}
    for key in listed_keys:
        for framework in frameworks_in_use.intersection(rules.get_frameworks(key)):
            for file in framework.task_files:
                if file.may_point_elsewhere and f"/{key}".endswith(f"/{file.path}"):
                    task_prefix = key.removesuffix(file.path)
                    is_in_checkpoint = is_below_step_directory(task_prefix)
                    if not (is_in_checkpoint or get_matcher(framework).is_excluded(task_prefix)):
                        files_by_task.setdefault((task_prefix, framework), {})[key] = file
    task_prefixes = {checkpoint.task_prefix for checkpoint in checkpoints}
    own_keys = {key for files in files_by_task.values() for key in files}
    for key in listed_keys:
        task_prefix = get_parent_prefix(key)
        if (
            key not in own_keys
            and task_prefix in task_prefixes
            and (pointer := _find_pointer_file(key, rules))
        ):
            framework, file = pointer
            files_by_task.setdefault((task_prefix, framework), {})[key] = file
    return {task: files for task, files in files_by_task.items() if files}


def _find_pointer_file(key: str, rules: Rules) -> tuple[Framework, StateFile] | None:
    """Return the first framework that has a pointer with the base name of `key`.

    A trainer can combine one framework's pointer with another's format, as Megatron's tracker with DCP.
    """
    name = key.rpartition("/")[2]
    for framework in rules.get_frameworks(key):
        for file in framework.task_files:
            if file.path == name and not (file.has_only_metrics or framework.needs_task_file):
                return framework, file
    return None
