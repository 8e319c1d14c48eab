"""Converts assembled checkpoints and their state files into the inputs of a decision."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from asyncret.core.model import Checkpoint, Evidence, FrameworkAttributes, Pointer, StoredObject
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.checkpoint import AssembledCheckpoint, CheckpointsByTask
from asyncret.layouts.evidence import build_attributes
from asyncret.layouts.framework import State
from asyncret.layouts.name_metrics import parse_metrics_with_slash
from asyncret.layouts.reference_files import ReferenceFiles
from asyncret.layouts.references import ReferenceResolver
from asyncret.layouts.rules import Rules
from asyncret.layouts.state_loading import load_states
from asyncret.layouts.state_reader import StateOrError, StateReader
from asyncret.layouts.task_files import find_task_files, get_task_id, iter_task_files
from asyncret.layouts.task_groups import SplitTasks
from asyncret.policy.model import DEFAULT_SETTLE_SECONDS, Policies
from asyncret_backends.types import ObjectInfo

_NO_METRICS: Mapping[str, float] = {}


@dataclass
class CheckpointMetadata:
    """What a decision needs to know about the framework checkpoints of some tasks."""

    objects: dict[str, StoredObject] = field(default_factory=dict)  # by checkpoint id
    checkpoints: list[Checkpoint] = field(default_factory=list)  # in the order of the input
    pointers: list[Pointer] = field(default_factory=list)
    warnings: list[RunWarning] = field(default_factory=list)
    crosses_tasks: bool = False  # a file in one task can keep a checkpoint of another


async def load_checkpoint_metadata(
    tasks: CheckpointsByTask,
    reference_files: ReferenceFiles,
    reader: StateReader,
    rules: Rules,
    policies: Policies,
    partially_deleted_ids: Collection[str] = (),
    stripped_files: Mapping[str, Collection[ObjectInfo]] | None = None,
    *,
    needs_metrics: Callable[[AssembledCheckpoint], bool] = lambda checkpoint: True,
) -> CheckpointMetadata:
    """Read the state files of `tasks`, resolve their references, and summarize each checkpoint.

    `partially_deleted_ids` are the checkpoints that this run has begun to delete.
    `stripped_files` has the files that each stripped checkpoint has lost. It is summarized as it was with
    them, so that stripping changes no verdict. Files that have only metrics are read for a task if one of
    its checkpoints passes `needs_metrics`.
    """
    checkpoints = [checkpoint for task_checkpoints in tasks.values() for checkpoint in task_checkpoints]
    entries_by_key = reference_files.task_files
    suggested_ids = find_suggested_ids(
        checkpoints, entries_by_key, {*partially_deleted_ids, *(stripped_files or ())}
    )
    trusted = [checkpoint for checkpoint in checkpoints if checkpoint.id not in suggested_ids]
    task_files = find_task_files(trusted, entries_by_key, rules)
    adapter_configs = reference_files.adapter_configs if trusted else {}
    states = await load_states(
        reader,
        tasks=tasks,
        checkpoints=trusted,
        task_files=task_files,
        entries_by_key=entries_by_key,
        adapter_entries=adapter_configs.values(),
        needs_metrics=needs_metrics,
    )

    references = ReferenceResolver(tasks, states, reader.store)
    states_by_task = await references.add_task_files(
        {task: [entries_by_key[key] for key in sorted(files)] for task, files in task_files.items()}
    )

    def build_metadata() -> CheckpointMetadata:
        builder = _MetadataBuilder(references, SplitTasks(tasks), states, policies, partially_deleted_ids)
        references.add_adapters(iter_cooperatively(adapter_configs))
        references.add_unreadable_directories(reference_files.unreadable_directories)
        for checkpoint in iter_cooperatively(checkpoints):
            task_states = states_by_task.get((checkpoint.task_prefix, checkpoint.framework))
            lacks_task_file = task_states is None and checkpoint.framework.needs_task_file
            is_suggested = checkpoint.id in suggested_ids
            if is_suggested or lacks_task_file:
                builder.add_unrecognized(checkpoint, is_suggested=is_suggested)
            else:
                missing_files = stripped_files.get(checkpoint.id, ()) if stripped_files else ()
                builder.add_checkpoint(checkpoint, task_states or (), missing_files)
        return builder.finish()

    return await run_cpu_bound(build_metadata, len(checkpoints) + len(adapter_configs))


def is_committed(commit_record: StateOrError) -> bool:
    """An unreadable commit record refers to nothing, so it is only an absence of evidence."""
    return isinstance(commit_record, State) and commit_record.is_committed


class _MetadataBuilder:
    def __init__(
        self,
        references: ReferenceResolver,
        split_tasks: SplitTasks,
        states: Mapping[str, StateOrError],
        policies: Policies,
        partially_deleted_ids: Collection[str],
    ) -> None:
        self._metadata = CheckpointMetadata(crosses_tasks=bool(split_tasks.task_prefixes))
        self._references = references
        self._split_tasks = split_tasks
        self._states = states
        self._policies = policies
        self._partially_deleted_ids = partially_deleted_ids
        # By series: each checkpoint that records itself as the best, with the key of that record.
        self._recorded_best: dict[tuple[str, str], list[tuple[AssembledCheckpoint, str]]] = defaultdict(list)

    def add_unrecognized(self, checkpoint: AssembledCheckpoint, *, is_suggested: bool) -> None:
        """Add a checkpoint without a data class, so that it is listed but cannot expire."""
        framework = checkpoint.framework
        task_id = get_task_id(checkpoint.task_prefix)
        if is_suggested:
            warning = RunWarning(WarningCode.SUGGESTED_LAYOUT, task=task_id or ".", layout=framework.name)
        else:
            warning = RunWarning(
                WarningCode.MISSING_TASK_FILE,
                task=task_id or ".",
                layout=framework.name,
                path=framework.task_files[0].path,
            )
        self._references.add_warning(warning, deduplication_key=framework.name)
        referenced_ids = self._references.find_referenced_ids(checkpoint, ())
        self._metadata.checkpoints.append(
            Checkpoint(
                checkpoint_id=checkpoint.id,
                task_id=task_id,
                sequence=checkpoint.step,
                complete=False,
                series=checkpoint.series,
                traits=FrameworkAttributes(kinds={}, parts=checkpoint.parts, referenced_ids=referenced_ids),
                storage_classes=checkpoint.storage_classes,
            )
        )
        self._metadata.objects[checkpoint.id] = StoredObject(
            object_id=checkpoint.id,
            corpus="",
            data_class="",
            created_at=checkpoint.last_modified,
            size=checkpoint.size,
        )

    def add_checkpoint(
        self,
        checkpoint: AssembledCheckpoint,
        task_states: Sequence[State],
        stripped_files: Collection[ObjectInfo],
    ) -> None:
        stored_size = checkpoint.size
        if stripped_files:
            checkpoint = checkpoint.with_files(stripped_files)
        rule = checkpoint.rule
        own_states: list[State] = []
        has_commit_record = False
        if checkpoint.state_entries:
            may_cross_tasks = checkpoint.framework.can_cross_tasks or checkpoint.outranked_state_files
            for entry, _ in checkpoint.iter_state_files():
                if may_cross_tasks:
                    self._references.keep_all_if_unavailable(entry.key)
                if state := self._references.get_state(entry.key, checkpoint.task_prefix):
                    own_states.append(state)
                    if state.is_best:
                        self._recorded_best[checkpoint.series_key].append((checkpoint, entry.key))
            if commit_record := checkpoint.get_commit_record():
                has_commit_record = is_committed(self._states[commit_record[0].key])
        policy = self._policies.get(rule.corpus)
        is_split = checkpoint.task_prefix in self._split_tasks.task_prefixes
        attributes = build_attributes(
            checkpoint,
            task_states,
            settle_seconds=policy.settle if policy else DEFAULT_SETTLE_SECONDS,
            has_commit_record=has_commit_record,
            referenced_ids=self._references.find_referenced_ids(checkpoint, own_states),
            split_parts=self._split_tasks.parts_by_id.get(checkpoint.id, ()) if is_split else None,
            is_partially_deleted=checkpoint.id in self._partially_deleted_ids,
        )
        if stripped_files:
            attributes = replace(attributes, is_stripped=True, stripped_size=checkpoint.size - stored_size)
        # The first file that refers to this task from another one may be written after the plan.
        self._metadata.crosses_tasks |= (
            checkpoint.framework.can_cross_tasks
            or checkpoint.can_be_base_model
            or bool(checkpoint.outranked_state_files)
        )
        self._metadata.checkpoints.append(
            Checkpoint(
                checkpoint_id=checkpoint.id,
                task_id=get_task_id(checkpoint.task_prefix),
                sequence=checkpoint.step,
                complete=attributes.evidence is Evidence.MARKED,
                metrics=_merge_metrics(checkpoint, task_states, own_states),
                series=checkpoint.series,
                traits=attributes,
                storage_classes=checkpoint.storage_classes,
            )
        )
        retention, keep_if = rule.get_checkpoint_protection(checkpoint.paths, checkpoint.load_entries)
        self._metadata.objects[checkpoint.id] = StoredObject(
            object_id=checkpoint.id,
            corpus=rule.corpus,
            data_class=rule.data_class,
            created_at=checkpoint.last_modified,
            retention=retention,
            size=stored_size,
            keep_if=keep_if,
            changed_at=checkpoint.last_changed,
        )

    def finish(self) -> CheckpointMetadata:
        self._metadata.pointers = [*self._references.pointers, *self._iter_best_pointers()]
        self._metadata.warnings = self._references.warnings
        self._metadata.crosses_tasks |= self._references.crosses_tasks
        return self._metadata

    def _iter_best_pointers(self) -> Iterator[Pointer]:
        """Earlier records are never updated, so keep the highest step and the last written of each series."""
        for records in self._recorded_best.values():
            highest = max(records, key=lambda record: (record[0].step, record[0].last_modified))
            last_written = max(records, key=lambda record: (record[0].last_modified, record[0].step))
            for checkpoint, key in dict.fromkeys([highest, last_written]):
                yield Pointer(get_task_id(checkpoint.task_prefix), key, (checkpoint.id,), kind="kept")


def find_suggested_ids(
    checkpoints: Sequence[AssembledCheckpoint],
    listed_keys: Collection[str],
    partially_deleted_ids: Collection[str],
) -> set[str]:
    """Return the checkpoints that `auto` knows only by common names: no file of their task confirms them."""
    candidates = [
        checkpoint
        for checkpoint in checkpoints
        if checkpoint.framework.suggest_only and checkpoint.is_auto_detected
    ]
    # A task was confirmed when this run began to delete in it, but may have lost the confirming files since.
    confirmed_tasks = {
        (item.task_prefix, item.framework)
        for item in candidates
        if item.is_confirmed or item.id in partially_deleted_ids
    }
    confirmed_tasks.update(
        task
        for task in {(item.task_prefix, item.framework) for item in candidates}
        if any(file.confirms_layout and key in listed_keys for key, file in iter_task_files(*task))
    )
    return {item.id for item in candidates if (item.task_prefix, item.framework) not in confirmed_tasks}


def _merge_metrics(
    checkpoint: AssembledCheckpoint, task_states: Sequence[State], own_states: Sequence[State]
) -> Mapping[str, float]:
    parse_name = checkpoint.framework.metrics_in_name
    metrics = dict(parse_name(checkpoint.name)) if parse_name else {}
    if parse_name and "=" in checkpoint.name:
        metrics |= parse_metrics_with_slash(checkpoint.id, checkpoint.evidence_files)
    for state in task_states:
        is_epoch = checkpoint.matcher.is_step_an_epoch(checkpoint.name)
        metrics_by_step = state.metrics_by_epoch if is_epoch else state.metrics_of
        metrics |= state.metrics_of.get(checkpoint.name) or metrics_by_step.get(checkpoint.step, {})
    for state in own_states:
        metrics |= state.metrics
    return metrics or _NO_METRICS
