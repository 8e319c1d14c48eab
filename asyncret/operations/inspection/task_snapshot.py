"""Loads the checkpoints of a target with the evidence that a decision has on them, without a policy."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from msgspec import structs

from asyncret.coordination import records
from asyncret.coordination.attempts import LIVE_PREFIX, is_wave_key
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.restored_times import find_saved_times
from asyncret.coordination.strip_records import StripRecordReader
from asyncret.coordination.target import Target
from asyncret.core.globs import build_prefix_glob
from asyncret.core.keys import is_control_key
from asyncret.core.model import Checkpoint, Pointer, StoredObject
from asyncret.core.run_warnings import RunWarning
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.framework import State
from asyncret.layouts.layout import NATIVE
from asyncret.layouts.metadata import load_checkpoint_metadata
from asyncret.layouts.native import iter_manifest_roots
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret.layouts.state_reader import StateReader
from asyncret.layouts.stripping import allows_stripping
from asyncret.layouts.task_files import get_task_id, iter_task_files
from asyncret.policy.model import Policies
from asyncret.policy.ranked_checkpoint import RankedCheckpoint
from asyncret.sources.bucket.classification import Classification
from asyncret.sources.bucket.classifier import KeyClassifier, classify_prefixes
from asyncret.sources.bucket.key_dependencies import (
    add_outer_task_files,
    depends_on_other_tasks,
    find_enclosing_task_prefixes,
    get_ancestor_control_prefixes,
)
from asyncret.sources.bucket.manifests import ManifestIndex, load_manifests
from asyncret.sources.bucket.payloads import PayloadCheck
from asyncret.sources.bucket.state_cache_factory import create_state_cache
from asyncret_backends.errors import AccessDenied
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo


@dataclass(frozen=True, kw_only=True)
class TaskSnapshot:
    """The checkpoints of a target. Ids are relative to `store`."""

    store: ObjectStore  # the target's, or that of the native root that contains it
    checkpoints: Mapping[str, Checkpoint]  # by id
    tasks: Mapping[str, list[RankedCheckpoint]]  # by task id, which is "." for the target itself
    assembled: Mapping[str, AssembledCheckpoint]  # the frameworks' checkpoints, by id
    pointer_ids: Collection[str] = ()  # the checkpoints that resume pointers name
    # By task id: what a resume pointer names that exists but has no checkpoint's name, such as `release`.
    tag_keys: Mapping[str, str] = field(default_factory=dict)
    broken_keys: Collection[str] = ()  # the state files that are unreadable or name nothing
    warnings: Sequence[RunWarning] = ()

    @property
    def root_url(self) -> str:
        return self.store.url


async def load_task_snapshot(target: Target, rules: Rules, task_id: str | None = None) -> TaskSnapshot:
    """List `target` and read its state files and manifests. Writes nothing.

    If `task_id` is the id of a task that depends on no other directory, the other tasks are omitted.
    """
    for root in iter_manifest_roots(f"{target.prefix}0.json"):
        root_store = PrefixedStore(target.bucket, root)
        task_prefix = target.prefix.removeprefix(root)
        if task_prefix.partition("/")[0] in rules.corpora:
            manifests = await _load_native_checkpoints(root_store, [""], rules)
            checkpoints = (item for key, item in manifests.checkpoints.items() if key.startswith(task_prefix))
            tasks = _group_by_task(checkpoints, manifests.objects)
            return TaskSnapshot(
                store=root_store, checkpoints=manifests.checkpoints, tasks=tasks, assembled={}
            )

    store = target.store
    if task_id is not None and (classification := await _classify_task(store, rules, task_id)):
        snapshot = await _build_snapshot(target, rules, classification, native_roots=())
        if not snapshot.broken_keys:  # a pointer that names nothing here may name another task's checkpoint
            return snapshot
    classification = await _list_and_classify(store, rules, [""])
    native_roots = {*rules.native_roots, *classification.unclaimed_native_roots}
    return await _build_snapshot(target, rules, classification, native_roots)


async def _list_and_classify(store: ObjectStore, rules: Rules, prefixes: Collection[str]) -> Classification:
    classifier = KeyClassifier(
        rules, lambda rule: math.inf, owns_control=True, has_links=store.has_links, tracks_writes=False
    )
    return await classify_prefixes(store, prefixes, classifier)


async def _classify_task(store: ObjectStore, rules: Rules, task_id: str) -> Classification | None:
    """List one task. Return None if there is no such task, or if the rest of the target can affect it."""
    task_prefix = f"{task_id}/"
    if not {"", ".", ".."}.isdisjoint(task_id.split("/")) or is_control_key(task_prefix):
        return None
    prefixes = [task_prefix, *get_ancestor_control_prefixes(task_prefix)]
    prefixes += await find_enclosing_task_prefixes(store, rules, task_id)
    classification = await _list_and_classify(store, rules, prefixes)
    checkpoints = classification.tasks.get(task_prefix)
    if not checkpoints:
        return None
    await add_outer_task_files(store, classification, [task_prefix], prefixes)
    return None if depends_on_other_tasks(classification, task_prefix, rules) else classification


async def _build_snapshot(
    target: Target, rules: Rules, classification: Classification, native_roots: Iterable[str]
) -> TaskSnapshot:
    store = target.store
    assembled = {checkpoint.id: checkpoint for task in classification.tasks.values() for checkpoint in task}
    for checkpoint in assembled.values():
        if checkpoint.framework.suggest_only:  # only a deletion needs the user to name such a layout
            checkpoint.rule = replace(checkpoint.rule, layout=checkpoint.framework)
    control = (await target.find_control_directory()).control if assembled else None
    reader = StateReader(store, create_state_cache(target, control, may_delete=False))
    metadata = await load_checkpoint_metadata(
        classification.tasks,
        classification.reference_files,
        reader,
        rules,
        Policies(),
        await _find_partially_deleted_ids(target, control, assembled),
        await _find_stripped_files(target, control, classification),
        needs_metrics=lambda checkpoint: False,
    )
    await reader.save_cache(is_complete=False)
    objects = await _correct_restored_times(target, control, metadata.objects)
    manifests = await _load_native_checkpoints(store, native_roots, rules)
    resume_pointers = (pointer for pointer in metadata.pointers if pointer.kind == "resume")
    return TaskSnapshot(
        store=store,
        checkpoints={item.checkpoint_id: item for item in metadata.checkpoints} | manifests.checkpoints,
        tasks=_group_by_task(
            [*metadata.checkpoints, *manifests.checkpoints.values()], objects | manifests.objects
        ),
        assembled=assembled,
        pointer_ids={
            checkpoint_id for pointer in resume_pointers for checkpoint_id in pointer.checkpoint_ids
        },
        tag_keys=await _find_tag_keys(classification, metadata.pointers, reader),
        broken_keys={pointer.key for pointer in metadata.pointers if pointer.kind == "broken"},
        warnings=[*metadata.warnings, *classification.warnings],
    )


async def _find_tag_keys(
    classification: Classification, pointers: Iterable[Pointer], reader: StateReader
) -> dict[str, str]:
    """A name that yields neither a resume pointer nor a broken one is a tag that exists beside its file."""
    resolved_task_ids = {pointer.task_id for pointer in pointers if pointer.kind in ("resume", "broken")}
    entries = classification.reference_files.task_files
    tag_keys: dict[str, str] = {}
    for task_prefix, checkpoints in classification.tasks.items():
        if get_task_id(task_prefix) in resolved_task_ids:
            continue
        for framework in {checkpoint.framework for checkpoint in checkpoints}:
            files = [
                (entries[key], file)
                for key, file in iter_task_files(task_prefix, framework)
                if key in entries
            ]
            for state in (await reader.read_states(files)).values():
                if isinstance(state, State) and state.resume:
                    tag_keys[get_task_id(task_prefix) or "."] = f"{task_prefix}{state.resume[0]}"
    return tag_keys


async def _load_native_checkpoints(store: ObjectStore, roots: Iterable[str], rules: Rules) -> ManifestIndex:
    """Read the manifests of `roots`, and check that the objects that they name exist."""
    native_rules = Rules(
        Rule(build_prefix_glob(f"{root}{corpus}/"), NATIVE, corpus)
        for root in roots
        for corpus in rules.corpora
    )
    manifests = await load_manifests(store, native_rules, ManifestIndex(), skip_offline=True)
    return await PayloadCheck(store, manifests).annotate_manifests(None)


def _group_by_task(
    checkpoints: Iterable[Checkpoint], objects: Mapping[str, StoredObject]
) -> dict[str, list[RankedCheckpoint]]:
    tasks = defaultdict(list)
    for checkpoint in checkpoints:
        tasks[checkpoint.task_id or "."].append(
            RankedCheckpoint.create(checkpoint, objects[checkpoint.checkpoint_id])
        )
    return tasks


async def _correct_restored_times(
    target: Target, control: ControlDirectory | None, objects: Mapping[str, StoredObject]
) -> dict[str, StoredObject]:
    """Return `objects` with the original time of each checkpoint that `undo` copied back."""
    corrected = dict(objects)
    if control is not None:
        prefix = control.relativize_key(target.prefix)
        write_times = {prefix + object_id: stored.created_at for object_id, stored in objects.items()}
        with suppress(AccessDenied):
            for key, saved_at in (await find_saved_times(control, write_times)).items():
                object_id = key.removeprefix(prefix)
                corrected[object_id] = structs.replace(objects[object_id], created_at=saved_at)
    return corrected


async def _find_partially_deleted_ids(
    target: Target, control: ControlDirectory | None, assembled: Mapping[str, AssembledCheckpoint]
) -> set[str]:
    """Return the checkpoints with fewer files than a wave recorded. Without a marker, only that shows it."""
    if control is None:
        return set()
    by_absolute_id = {target.prefix + checkpoint.id: checkpoint for checkpoint in assembled.values()}
    checkpoint_ids = set()
    for wave in await _read_waves(control):
        for wave_id in wave.checkpoint_ids or ():
            checkpoint = by_absolute_id.get(control.root + wave.target + wave_id)
            if checkpoint and checkpoint.last_modified <= wave.opened_at:  # or it was saved again
                planned_counts = (len(unit) for unit in wave.units if unit[0].key.startswith(wave_id))
                if checkpoint.object_count < min(planned_counts, default=0):
                    checkpoint_ids.add(checkpoint.id)
    return checkpoint_ids


async def _find_stripped_files(
    target: Target, control: ControlDirectory | None, classification: Classification
) -> dict[str, Collection[ObjectInfo]]:
    """Read the strip records of the control directories at, above and below the target."""
    checkpoints = [
        checkpoint
        for task in classification.tasks.values()
        for checkpoint in task
        if allows_stripping(checkpoint.framework)
    ]
    controls = [
        ControlDirectory(target.bucket, f"{target.prefix}{path}/") for path in classification.foreign_paths
    ]
    controls += (control, *control.outer) if control else ()
    stripped_files: dict[str, Collection[ObjectInfo]] = {}
    for candidate in controls if checkpoints else ():
        reader = StripRecordReader([candidate], target.prefix)
        with suppress(AccessDenied):  # a trainer's credentials may be limited to its own prefix
            await reader.refresh()
            stripped_files |= await reader.find_missing_files(
                item for item in checkpoints if (target.prefix + item.id).startswith(candidate.root)
            )
    return stripped_files


async def _read_waves(control: ControlDirectory) -> list[records.WaveRecord]:
    try:
        keys = [entry.key for entry in await control.files.list_prefix(LIVE_PREFIX) if is_wave_key(entry.key)]
        waves = await map_concurrently(lambda key: records.read(control.files, key, records.WaveRecord), keys)
    except AccessDenied:  # a trainer's credentials may be limited to its own prefix
        return []
    return [wave for wave in waves if wave]
