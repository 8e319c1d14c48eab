"""Resolves what state files refer to: pointers, recorded best checkpoints and adapters' base models."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Literal

from asyncret.core.keys import get_parent_prefix, iter_ancestor_prefixes
from asyncret.core.model import Pointer
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.checkpoint import AssembledCheckpoint, CheckpointsByTask
from asyncret.layouts.framework import CheckpointName, Framework, State
from asyncret.layouts.pointer_resolver import PointerResolver
from asyncret.layouts.state_reader import ReadFailure, StateOrError, TransientReadFailure
from asyncret.layouts.task_files import FrameworkTask, get_task_id
from asyncret.layouts.task_groups import get_sibling_group, group_siblings
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo

MAX_TAG_LENGTH = 200
FSCK_DIRECTORY = "lost+found/"  # only root can list it, and no trainer writes there


class ReferenceResolver:
    """Accumulates the `pointers` and `warnings` of one set of tasks.

    `states` has the parsed content of each state file by key, or the reason why it cannot be read.
    """

    def __init__(
        self, tasks: CheckpointsByTask, states: Mapping[str, StateOrError], store: ObjectStore
    ) -> None:
        self.pointers: list[Pointer] = []
        self._tasks = tasks
        self._states = states
        self._store = store
        self._pointer_resolver = PointerResolver(tasks, store.url)
        self._warnings: dict[RunWarning | str, RunWarning] = {}  # by deduplication key
        self._has_cross_task_files = False
        self._keeps_all_tasks = False
        self._base_ids: dict[str, tuple[str, ...]] = {}  # by the id of the checkpoint that has the adapter

    @property
    def warnings(self) -> list[RunWarning]:
        return list(self._warnings.values())

    @property
    def crosses_tasks(self) -> bool:
        """Whether a file in one task can keep a checkpoint of another."""
        return self._has_cross_task_files or self._pointer_resolver.crosses_tasks

    def add_warning(self, warning: RunWarning, deduplication_key: str | None = None) -> None:
        """Add `warning`, unless an equal one or one with the same `deduplication_key` was added."""
        self._warnings.setdefault(deduplication_key or warning, warning)

    def get_state(self, key: str, task_prefix: str) -> State | None:
        """Return None if the file cannot be read, which keeps the whole task at `task_prefix`."""
        state = self._states[key]
        if isinstance(state, State):
            return state
        self._keep_task(task_prefix, key, RunWarning(WarningCode.UNREADABLE_STATE_FILE, key=key, error=state))
        return None

    def keep_all_if_unavailable(self, key: str) -> None:
        """Keep every task if the read of `key`, which can name a checkpoint of any, failed transiently.

        A permanent failure keeps only the file's own task, or one offline file would stop all deletion.
        """
        if isinstance(self._states[key], TransientReadFailure):
            warning = RunWarning(WarningCode.UNAVAILABLE_STATE_FILE, key=key, error=self._states[key])
            self._keep_all_tasks(key, warning)

    def find_referenced_ids(
        self, checkpoint: AssembledCheckpoint, own_states: Iterable[State]
    ) -> tuple[str, ...]:
        """Return the ids of the checkpoints that must be kept as long as `checkpoint` is."""
        referenced_ids = self._base_ids.get(checkpoint.id, ())
        for state in own_states:
            for path in state.best:
                best_ids = self._pointer_resolver.resolve_name(checkpoint.task_prefix, path)
                if not best_ids:
                    task_id = get_task_id(checkpoint.task_prefix) or "."
                    self.add_warning(RunWarning(WarningCode.BEST_CHECKPOINT_MISSING, task=task_id, path=path))
                referenced_ids += best_ids
        return referenced_ids

    async def add_task_files(
        self, entries_by_task: Mapping[FrameworkTask, Sequence[ObjectInfo]]
    ) -> dict[FrameworkTask, list[State]]:
        """Add the pointers of these task files. Return the readable states of each task."""
        states_by_task = {}
        resume_pointers: dict[FrameworkTask, list[Pointer]] = {}
        for task in sorted(entries_by_task, key=lambda task: (task[0], task[1].name)):
            task_prefix, framework = task
            first_index = len(self.pointers)
            states = [await self._add_task_file(task, entry) for entry in entries_by_task[task]]
            states_by_task[task] = [state for state in states if state]
            if framework.has_pointer and self._list_checkpoints(task_prefix, framework):
                resume_pointers[task] = [
                    pointer for pointer in self.pointers[first_index:] if pointer.kind in ("resume", "broken")
                ]
        if resume_pointers:
            self._extend_pointers_to_siblings(resume_pointers)
        return states_by_task

    def add_adapters(self, keys: Iterable[str]) -> None:
        """Keep each adapter's base as long as its checkpoint is kept, or permanently if it is in none."""
        for key in sorted(keys):
            self._has_cross_task_files = True
            owner = next(
                filter(None, map(self._checkpoints_by_prefix.get, iter_ancestor_prefixes(key))), None
            )
            task_prefix = owner.task_prefix if owner else get_parent_prefix(key)
            if isinstance(self._states[key], ReadFailure):
                warning = RunWarning(WarningCode.UNREADABLE_BASE_REFERENCE, key=key, error=self._states[key])
                self._keep_all_tasks(key, warning)
                continue
            state = self.get_state(key, task_prefix)
            if state is None:
                continue
            base_ids = tuple(
                base_id
                for name in state.kept
                for base_id in self._pointer_resolver.resolve_base_model(task_prefix, str(name))
            )
            if owner:
                self._base_ids[owner.id] = self._base_ids.get(owner.id, ()) + base_ids
            elif base_ids:
                self.pointers.append(Pointer(get_task_id(task_prefix), key, base_ids, kind="kept"))

    def add_unreadable_directories(self, directories: Iterable[str]) -> None:
        """Keep each task that has an unreadable directory beside or inside its checkpoints.

        That directory may be the only good checkpoint, or contain state files and links that name others.
        """
        for unreadable in sorted(directories):
            for directory in (unreadable, *iter_ancestor_prefixes(unreadable)):
                task_prefix = get_parent_prefix(directory)
                matchers = {checkpoint.matcher for checkpoint in self._tasks.get(task_prefix, ())}
                is_sibling = directory == unreadable and directory != task_prefix + FSCK_DIRECTORY
                if any(
                    is_sibling or matcher.match_path(directory[:-1], is_directory=True)
                    for matcher in matchers
                ):
                    warning = RunWarning(WarningCode.UNLISTABLE_TASK_DIRECTORY, key=unreadable)
                    self._keep_task(task_prefix, unreadable, warning)

    async def _add_task_file(self, task: FrameworkTask, entry: ObjectInfo) -> State | None:
        task_prefix, framework = task
        key = entry.key
        if entry.link is not None and self._add_pointer(task_prefix, key, [f"/{entry.link}"], "resume"):
            return None
        if framework.can_cross_tasks:
            self.keep_all_if_unavailable(key)
        # Beside another layout's checkpoints, a file with this name may be unrelated to `framework`.
        has_checkpoints = bool(self._list_checkpoints(task_prefix, framework))
        if not (has_checkpoints or isinstance(self._states[key], State)):
            if entry.link is None:
                self.add_warning(
                    RunWarning(
                        WarningCode.UNREADABLE_FOREIGN_POINTER,
                        key=key,
                        layout=framework.name,
                        error=self._states[key],
                    )
                )
            return None
        state = self.get_state(key, task_prefix)
        if state is None:
            return None
        for name in state.resume:
            if self._add_pointer(task_prefix, key, [name], "resume"):
                continue
            # A tag such as `release` has no checkpoint's name, so its file or directory is kept as unknown.
            if has_checkpoints and not await self._is_existing_tag(task_prefix, name):
                self._keep_task(
                    task_prefix, key, RunWarning(WarningCode.DANGLING_POINTER, key=key, name=name)
                )
        self._add_pointer(task_prefix, key, state.listed, "listed")
        self._add_pointer(task_prefix, key, state.kept, "kept")
        return state

    def _add_pointer(
        self,
        task_prefix: str,
        key: str,
        names: Sequence[CheckpointName],
        kind: Literal["resume", "listed", "kept"],
    ) -> bool:
        """Add a pointer to the checkpoints that `names` resolve to. Return False if there are none."""
        resolve_name = self._pointer_resolver.resolve_name
        checkpoint_ids = tuple(match for name in names for match in resolve_name(task_prefix, name))
        if checkpoint_ids:
            self.pointers.append(Pointer(get_task_id(task_prefix), key, checkpoint_ids, kind))
        return bool(checkpoint_ids)

    def _extend_pointers_to_siblings(
        self, resume_pointers: Mapping[FrameworkTask, Sequence[Pointer]]
    ) -> None:
        """Without shared storage, each node writes its own directory, and only one has the pointer."""
        # One pointer's key for each step, so that the result is not quadratic in the number of siblings.
        # The step None stands for every step.
        keys_by_group: dict[tuple[str, Framework], dict[int | None, str]] = {}
        for (task_prefix, framework), pointers in resume_pointers.items():
            keys_by_step = keys_by_group.setdefault((get_sibling_group(task_prefix), framework), {})
            steps_by_id = {checkpoint.id: checkpoint.step for checkpoint in self._tasks[task_prefix]}
            for pointer in pointers:
                if pointer.kind == "broken":
                    keys_by_step.setdefault(None, pointer.key)
                for checkpoint_id in steps_by_id.keys() & pointer.checkpoint_ids:
                    keys_by_step.setdefault(steps_by_id[checkpoint_id], pointer.key)
        siblings = group_siblings(self._tasks)
        for (group, framework), keys_by_step in keys_by_group.items():
            for task_prefix in siblings[group]:
                checkpoints = self._list_checkpoints(task_prefix, framework)
                if not checkpoints or (task_prefix, framework) in resume_pointers:
                    continue
                self._has_cross_task_files = True
                task_id = get_task_id(task_prefix)
                if None in keys_by_step:
                    self.pointers.append(Pointer(task_id, keys_by_step[None], kind="broken"))
                self.pointers += (
                    Pointer(task_id, keys_by_step[checkpoint.step], (checkpoint.id,))
                    for checkpoint in checkpoints
                    if checkpoint.step in keys_by_step
                )

    def _list_checkpoints(self, task_prefix: str, framework: Framework) -> list[AssembledCheckpoint]:
        return [
            checkpoint for checkpoint in self._tasks.get(task_prefix, ()) if checkpoint.framework is framework
        ]

    def _keep_task(self, task_prefix: str, key: str, warning: RunWarning) -> None:
        self.pointers.append(Pointer(get_task_id(task_prefix), key, kind="broken"))
        self.add_warning(warning)

    def _keep_all_tasks(self, key: str, warning: RunWarning) -> None:
        """The store did not return the file at `key`, which could name any checkpoint."""
        if self._keeps_all_tasks:
            return
        self._keeps_all_tasks = True
        self.pointers += (
            Pointer(get_task_id(task_prefix), key, kind="broken") for task_prefix in self._tasks
        )
        self.add_warning(warning)

    async def _is_existing_tag(self, task_prefix: str, name: CheckpointName) -> bool:
        if isinstance(name, int) or name in ("", ".", "..") or "/" in name or not name.isprintable():
            return False
        if len(name) >= MAX_TAG_LENGTH:
            return False
        path = task_prefix + name
        if await self._store.list_prefix(f"{path}/", limit=1):
            return True
        return any(entry.key == path for entry in (await self._store.list_children(path)).entries)

    @cached_property
    def _checkpoints_by_prefix(self) -> dict[str, AssembledCheckpoint]:
        return {
            f"{path}/": checkpoint
            for checkpoints in self._tasks.values()
            for checkpoint in checkpoints
            for path in checkpoint.paths
        }
