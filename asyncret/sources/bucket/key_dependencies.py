"""Finds the part of a target on which one key or task depends, for `explain`, `delete` and `latest`.

A state file or an adapter anywhere can keep any checkpoint, but none can make one eligible. So the task of
a checkpoint is listed first, and the whole target only if the task's own files do not keep it.
"""

from collections.abc import Collection, Iterable
from functools import partial

from asyncret.core.keys import CONTROL_PREFIX, get_parent_prefix, iter_ancestor_prefixes
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.native import MANIFESTS_SEGMENT
from asyncret.layouts.registry import AUTO
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret.layouts.scope_keys import get_scope_prefix, is_scope_key
from asyncret.layouts.search import find_enclosing_checkpoint, find_recognized_ancestors
from asyncret.layouts.task_files import iter_task_files
from asyncret.sources.bucket.classification import Classification
from asyncret.sources.bucket.context import ScanContext
from asyncret.sources.bucket.evaluators import CheckpointEvaluator
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently


async def find_dependency_prefixes(context: ScanContext, key: str) -> list[str] | None:
    """Return the prefixes to list first for the verdict on `key`, or None for the whole target.

    `is_listing_sufficient` then says whether other keys can affect the verdict.
    """
    rules = context.rules
    if context.store.has_links or any(policy.max_bytes for policy in context.policies):
        return None

    prefixes = [key, *get_ancestor_control_prefixes(key), *_get_unclaimed_manifest_prefixes(rules, key)]
    if is_scope_key(key):
        prefixes.append(get_scope_prefix(key))
    spares_checkpoints = rules.get_rule(key).spares_checkpoints
    if spares_checkpoints:
        prefixes += await find_recognized_ancestors(context.store, rules, key)
        if key.rpartition("/")[2] in Rules([Rule("**", AUTO)]).task_file_names:
            prefixes.append(get_parent_prefix(key))
    if spares_checkpoints or rules.frameworks:
        prefixes += await find_enclosing_task_prefixes(context.store, rules, key)
    return prefixes


async def find_enclosing_task_prefixes(store: ObjectStore, rules: Rules, key: str) -> list[str]:
    """Return the prefix of each task with a checkpoint that is or contains `key`, innermost first.

    Every built-in framework is tried, since it can outrank the one that a rule names.
    """
    frameworks = list(dict.fromkeys([*rules.frameworks, *AUTO.members]))
    prefixes = []
    while key:
        found = await map_concurrently(partial(find_enclosing_checkpoint, store, key=key), frameworks)
        task_prefixes = [checkpoint.task_prefix for checkpoint in found if checkpoint]
        if not task_prefixes:
            break
        prefixes.append(min(task_prefixes, key=len))
        key = prefixes[-1].removesuffix("/")
    return prefixes


def get_ancestor_control_prefixes(key: str) -> list[str]:
    """Return the prefixes at which a control directory would take `key` from the target's own."""
    return [ancestor + CONTROL_PREFIX for ancestor in iter_ancestor_prefixes(key) if ancestor]


def _get_unclaimed_manifest_prefixes(rules: Rules, key: str) -> list[str]:
    """Return the prefixes at which a manifest would put `key` in a native root that no rule reads."""
    return [
        f"{root}{corpus}/{MANIFESTS_SEGMENT}/"
        for root in iter_ancestor_prefixes(key)
        if root not in rules.native_roots and key[len(root) :].partition("/")[0] in rules.corpora
        for corpus in rules.corpora
    ]


async def is_listing_sufficient(
    snapshot: TargetSnapshot, classification: Classification, prefixes: Collection[str], key: str
) -> bool:
    """Return whether the listing of `prefixes` gives `key` the verdict that a listing of the target would.

    It adds to `classification` the files of the key's tasks that are outside `prefixes`.
    """
    context = snapshot.context
    tasks = classification.tasks
    checkpoints = [item for task in tasks.values() for item in task if _overlaps_key(item, key)]
    ambiguous = [item for item in classification.ambiguous_checkpoints if _overlaps_key(item, key)]
    if not all(item.task_prefix.startswith(tuple(prefixes)) for item in (*checkpoints, *ambiguous)):
        return False
    task_prefixes = {checkpoint.task_prefix for checkpoint in checkpoints}
    if not task_prefixes:
        return True
    await add_outer_task_files(context.store, classification, task_prefixes, prefixes)
    if any(depends_on_other_tasks(classification, prefix, context.rules) for prefix in task_prefixes):
        return False

    snapshot = await snapshot.with_listings(classification).with_listed_keep_files(classification)
    if snapshot.strip_records:
        await snapshot.strip_records.refresh()
    evaluator = await CheckpointEvaluator.create(snapshot, tasks, classification.reference_files)
    metadata = evaluator.metadata
    # A name that matches nothing here, or matches another task, may have a better match elsewhere.
    if any(pointer.kind == "broken" for pointer in metadata.pointers) or any(
        get_parent_prefix(referenced_id) != get_parent_prefix(checkpoint.checkpoint_id)
        for checkpoint in metadata.checkpoints
        if checkpoint.traits
        for referenced_id in checkpoint.traits.referenced_ids
    ):
        return False
    return all(evaluator.decision.is_verdict_task_local(metadata.objects[item.id]) for item in checkpoints)


def _overlaps_key(checkpoint: AssembledCheckpoint, key: str) -> bool:
    """Return whether `key` names `checkpoint`, a path inside it or a directory above it."""
    return checkpoint.id == key or any(
        f"{key}/".startswith(f"{path}/") or path.startswith(f"{key}/") for path in checkpoint.paths
    )


async def add_outer_task_files(
    store: ObjectStore, classification: Classification, task_prefixes: Iterable[str], listed: Collection[str]
) -> None:
    """Add to `classification` the task files outside the `listed` prefixes, such as `../metrics.csv`."""
    listed_prefixes = tuple(listed)
    keys = {
        key
        for task_prefix in task_prefixes
        for framework in {checkpoint.framework for checkpoint in classification.tasks[task_prefix]}
        for key, _ in iter_task_files(task_prefix, framework)
        if not key.startswith(listed_prefixes)
    }
    if keys:
        entries = await store.scan_sorted(keys)
        classification.reference_files.task_files.update(
            (item.key, item) for item in entries if item.key in keys
        )


def depends_on_other_tasks(classification: Classification, task_prefix: str, rules: Rules) -> bool:
    """Return whether other directories can change a task's resume point, or the evidence on its saves."""
    checkpoints = classification.tasks[task_prefix]
    if any(checkpoint.numbering.lacks_first_shard for checkpoint in checkpoints):
        return True  # it is incomplete, unless it is a part of a split task
    listed_keys = classification.reference_files.task_files.keys()
    own_keys: set[str] = set()
    for framework in {checkpoint.framework for checkpoint in checkpoints}:
        keys = {key for key, _ in iter_task_files(task_prefix, framework)}
        if framework.has_pointer and listed_keys.isdisjoint(keys):
            return True  # a sibling's pointer applies instead
        own_keys |= keys
    # Another framework's pointer is parsed as such only if the target has a checkpoint of that framework.
    return any(
        file.may_point_elsewhere and key in listed_keys and key not in own_keys
        for framework in rules.frameworks
        for key, file in iter_task_files(task_prefix, framework)
    )
