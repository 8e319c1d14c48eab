"""Finds the references into a subdirectory from the rest of the configuration's target."""

from collections.abc import Iterator

from asyncret.core.keys import KeySet, relativize_keys
from asyncret.layouts.metadata import CheckpointMetadata, load_checkpoint_metadata
from asyncret.layouts.state_reader import StateReader
from asyncret.sources.bucket.classifier import KeyClassifier, classify_prefixes
from asyncret.sources.bucket.context import ScanContext
from asyncret.sources.bucket.snapshot import select_linked_keys
from asyncret_backends.prefixed_store import PrefixedStore


async def find_outer_references(context: ScanContext) -> KeySet:
    """Return the target's keys that a link, adapter, pointer or checkpoint in the outer target protects.

    A run deletes nothing outside its own target, so every file there counts as kept.
    """
    target = context.target
    outer = context.outer_target
    if outer is None or not target.prefix.endswith(outer.subdirectory):
        return KeySet()
    if not (outer.rules.frameworks or target.bucket.has_links):
        return KeySet()

    store = PrefixedStore(target.bucket, target.prefix.removesuffix(outer.subdirectory))
    classifier = KeyClassifier(outer.rules, owns_control=True, has_links=store.has_links, tracks_writes=False)
    classification = await classify_prefixes(store, [""], classifier)
    metadata = await load_checkpoint_metadata(
        classification.tasks,
        classification.reference_files,
        StateReader(store, context.state_reader.cache),
        outer.rules,
        context.policies,
    )
    referenced_ids = set(_iter_referenced_ids(metadata, outer.subdirectory))
    referenced_paths = (
        path
        for checkpoint in metadata.checkpoints
        if checkpoint.checkpoint_id in referenced_ids
        for path in checkpoint.paths
    )
    linked_keys = select_linked_keys(target.prefix, classification.link_targets)
    return KeySet([*relativize_keys(outer.subdirectory, referenced_paths), *linked_keys])


def _iter_referenced_ids(metadata: CheckpointMetadata, subdirectory: str) -> Iterator[str]:
    """Yield the ids of the checkpoints that a checkpoint or pointer outside `subdirectory` protects."""
    pointers = [pointer for pointer in metadata.pointers if not pointer.key.startswith(subdirectory)]
    for pointer in pointers:
        yield from pointer.checkpoint_ids
    kept_task_ids = {pointer.task_id for pointer in pointers if pointer.kind == "broken"}
    for checkpoint in metadata.checkpoints:
        if checkpoint.task_id in kept_task_ids:
            yield checkpoint.checkpoint_id
        if checkpoint.traits and not checkpoint.checkpoint_id.startswith(subdirectory):
            yield from checkpoint.traits.referenced_ids
            yield from checkpoint.traits.split_parts
