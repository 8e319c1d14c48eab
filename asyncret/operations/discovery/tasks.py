"""Lists, finishes and reopens tasks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import anyio

from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.state_flags import (
    FINISHED_TASK_FLAG,
    FinishedTasks,
    clear_flag,
    read_flag_time,
    set_flag,
)
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.keys import iter_path_suffixes
from asyncret.core.quantities import format_time
from asyncret.core.validation import format_suggestion
from asyncret.layouts.layout import NATIVE
from asyncret.layouts.registry import AUTO
from asyncret.layouts.rules import Rules
from asyncret.layouts.task_files import get_task_id
from asyncret.operations.discovery.task_scan import AUTO_RULES, DiscoveredTask, discover_tasks
from asyncret.policy.model import Policies
from asyncret.policy.task_state import TaskState, get_task_state

CLOCK_TIMEOUT_SECONDS = 3  # for the store's clock to pass a task's last write
FLAG_RETRY_INTERVAL_SECONDS = 0.5
MAX_SUGGESTED_IDS = 5


@dataclass(frozen=True, kw_only=True)
class Task:
    """The checkpoints of one layout in one directory, as `Store.tasks` lists them.

    Args:
        id: The task's directory relative to the target, or "." for the target itself.
        layout: The name of its layout.
        state: "active", "idle" or "finished".
        checkpoints: The number of its checkpoints.
        bytes: Their total size. For the native layout, the size of their manifests.
        last_write: The time of the newest write below its directory, in epoch seconds.
    """

    id: str
    layout: str
    state: TaskState
    checkpoints: int
    bytes: int
    last_write: float


def resolve_task_id(name: str, task_ids: Sequence[str]) -> str:
    """Return the id that equals `name`, or the only one that ends in it. Otherwise raise `InvalidInput`."""
    path = name.removeprefix("./").removesuffix("/") or name[:1]
    if path in task_ids:
        return path
    matches = [task_id for task_id in dict.fromkeys(task_ids) if path in iter_path_suffixes(task_id)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InvalidInput(
            f"{name!r} could be {len(matches):,} training runs; name one, such as {matches[0]!r}"
        )
    suggested_ids = [task_id for task_id in task_ids if task_id.startswith(path + "/")] or list(task_ids)
    if not suggested_ids or len(suggested_ids) > MAX_SUGGESTED_IDS:
        raise InvalidInput(f"there is no training run {name!r}; `asyncret task list` shows them")
    raise InvalidInput(f"there is no training run {name!r}; {format_suggestion(name, suggested_ids)}")


class TaskManager:
    """The task operations of one target. If there are no rules, every built-in layout is detected."""

    def __init__(self, target: Target, rules: Rules, policies: Policies | None) -> None:
        self._target = target
        self._rules = rules if rules.rules else AUTO_RULES
        self._policies = policies or Policies()

    async def list_tasks(self) -> list[Task]:
        control = (await self._target.find_control_directory()).control
        tasks = await self._discover_tasks()
        finished_tasks = FinishedTasks()
        if control:
            finished_tasks = await FinishedTasks.read(control, control.relativize_key(self._target.prefix))
        finish_times = finished_tasks.get_finish_times(task.prefix for task in tasks)
        return [self._build_task(task, finish_times.get(task.prefix)) for task in tasks]

    async def finish_task(self, name: str) -> Task:
        """Flag the task as finished. Raise `RetentionRefused` if its last write is in the store's future."""
        task = await self._find_task(name)
        store = self._target.bucket
        if task.last_write > store.now() + CLOCK_TIMEOUT_SECONDS:
            raise _build_recent_write_refusal(task)
        control = await self._target.get_or_create_control_directory()
        path = self._get_flag_path(control, task)
        # Stores record whole seconds, and a flag counts only if it is later than the last write.
        delay_seconds = math.floor(task.last_write) + 1 - store.now()
        await anyio.sleep(max(0, min(delay_seconds, CLOCK_TIMEOUT_SECONDS)))
        for _ in range(int(CLOCK_TIMEOUT_SECONDS / FLAG_RETRY_INTERVAL_SECONDS)):
            await set_flag(control, FINISHED_TASK_FLAG, path)
            if await read_flag_time(control, FINISHED_TASK_FLAG, path) > task.last_write:
                return replace(self._build_task(task), state="finished")
            await anyio.sleep(FLAG_RETRY_INTERVAL_SECONDS)
        await clear_flag(control, FINISHED_TASK_FLAG, path)
        raise _build_recent_write_refusal(task)

    async def reopen_task(self, name: str) -> Task:
        """Clear the task's finished flag. It can still be idle afterwards."""
        task = await self._find_task(name)
        lookup = await self._target.find_control_directory()
        if lookup.control or lookup.denied_root is not None:
            control = await self._target.get_or_create_control_directory(lookup)
            await clear_flag(control, FINISHED_TASK_FLAG, self._get_flag_path(control, task))
        return self._build_task(task)

    def _get_flag_path(self, control: ControlDirectory, task: DiscoveredTask) -> str:
        return control.relativize_key(self._target.prefix) + task.prefix

    async def _discover_tasks(self) -> list[DiscoveredTask]:
        def is_governed_by_rules(task: DiscoveredTask) -> bool:
            if task.layout == NATIVE.name:
                return self._rules.get_rule(task.example_id).layout.can_have_native_root
            return task.layout != AUTO.name

        return list(filter(is_governed_by_rules, await discover_tasks(self._target.store, self._rules)))

    async def _find_task(self, name: str) -> DiscoveredTask:
        tasks = await self._discover_tasks()
        task_ids = [_get_display_id(task) for task in tasks]
        return tasks[task_ids.index(resolve_task_id(name, task_ids))]

    def _build_task(self, task: DiscoveredTask, finish_time: float | None = None) -> Task:
        corpus = task.corpus
        if task.layout == NATIVE.name:
            corpus = self._rules.get_rule(task.example_id).get_policy_corpus(corpus)
        policy = self._policies.get(corpus)
        return Task(
            id=_get_display_id(task),
            layout=task.layout,
            state=get_task_state(task.last_write, finish_time, policy, self._target.bucket.now()),
            checkpoints=task.checkpoint_count,
            bytes=task.size,
            last_write=task.last_write,
        )


def _get_display_id(task: DiscoveredTask) -> str:
    return get_task_id(task.prefix) or "."


def _build_recent_write_refusal(task: DiscoveredTask) -> RetentionRefused:
    return RetentionRefused(
        RefusalReason.STILL_WRITTEN,
        f"training run {_get_display_id(task)} has a write at {format_time(task.last_write)}, "
        "which the store's clock has not passed; finish it after that",
    )
