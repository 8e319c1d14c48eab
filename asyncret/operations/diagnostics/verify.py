"""`verify`: checks that everything that manifests and holds name exists. Writes nothing."""

from collections.abc import Collection, Iterable, Sequence
from operator import itemgetter

from asyncret.coordination.hold_manager import HoldManager
from asyncret.coordination.target import Target
from asyncret.core.errors import RetentionRefused
from asyncret.core.keys import KeySet, is_control_key
from asyncret.core.model import BUILT_IN_CORPORA
from asyncret.layouts.manifest_references import list_named_objects
from asyncret.layouts.native import (
    iter_corpus_manifests,
    read_manifest,
    resolve_inexact_names,
)
from asyncret.operations.context import TargetContext
from asyncret.operations.diagnostics.checks import Checks
from asyncret.operations.diagnostics.verify_journals import verify_journals
from asyncret.sources.inventory.document import DocumentInventory
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

MAX_REPORTED_NAMES = 3


async def verify_target(context: TargetContext) -> Checks:
    """Check the target's manifests, holds and journals."""
    checks = Checks(context.target)
    if context.document_path:
        await _verify_document(DocumentInventory(context.document_path), checks)
    else:
        target = context.bucket_target
        listed_keys = await _list_keys(target.store, checks)
        await _verify_manifests(target.store, listed_keys, context.settings.rules.native_roots, checks)
        await _verify_holds(target, KeySet(listed_keys), checks)
    await verify_journals(context, checks)
    return checks


async def _list_keys(store: ObjectStore, checks: Checks) -> set[str]:
    """List the keys outside control directories, and add a warning for each unreadable directory."""
    keys: set[str] = set()
    unreadable_directories: list[str] = []

    async def add_page(page: list[ObjectInfo]) -> None:
        keys.update(entry.key for entry in page if not is_control_key(entry.key))
        unreadable_directories.extend(_get_unreadable_directories(page))

    await store.scan([""], add_page)
    for directory in sorted(unreadable_directories):
        checks.add_result("listing", "warning", f"{directory} cannot be listed, so nothing in it is verified")
    return keys


async def _verify_manifests(
    store: ObjectStore, listed_keys: set[str], native_roots: Collection[str], checks: Checks
) -> None:
    manifest_roots = dict(
        sorted(iter_corpus_manifests(listed_keys, BUILT_IN_CORPORA, native_roots), key=itemgetter(0))
    )
    problems = await map_concurrently(
        lambda key: _find_manifest_problem(store, key, manifest_roots[key], listed_keys), manifest_roots
    )
    for problem in filter(None, problems):
        checks.add_result("manifests", "problem", problem)
    checks.add_ok_unless_failed("manifests", f"all that {len(manifest_roots):,} manifests name exists")


async def _find_manifest_problem(
    store: ObjectStore, key: str, root: str, listed_keys: set[str]
) -> str | None:
    try:
        loaded = await read_manifest(store, key)
    except RetentionRefused as error:
        return str(error)
    if loaded is None:
        return None
    manifest, _ = loaded
    if not manifest.complete:  # it may name objects that are not written yet
        return None
    unlisted_keys = {root + name for name in manifest.objects} - listed_keys
    if not unlisted_keys:
        return None
    # A commit or a run may have been in progress during the listing, so both sides are listed again.
    relisted = await list_named_objects(store, unlisted_keys)
    unreadable_directories = _get_unreadable_directories(relisted)
    missing_names = sorted(
        missing_key.removeprefix(root)
        for missing_key in unlisted_keys - {entry.key for entry in relisted}
        if not missing_key.startswith(unreadable_directories)
    )
    if not missing_names or all(entry.key != key for entry in await store.scan_sorted([key])):
        return None
    problem = _format_missing_names(key, missing_names)
    if resolve_inexact_names(missing_names):
        problem += "; a name must be the exact key from the layout's root"
    return problem


async def _verify_holds(target: Target, listed_keys: KeySet, checks: Checks) -> None:
    try:
        all_holds = await HoldManager(target).list_holds()
    except RetentionRefused as error:
        checks.add_result("holds", "problem", error)
        return
    # A pin names objects that its commit has not written yet.
    holds = [hold for hold in all_holds if hold.in_force and hold.kind != "pin"]
    unlisted = [
        (hold, key)
        for hold in holds
        for key in hold.keys
        if key != "." and not listed_keys.has_key_within(key)
    ]
    relisted = await target.store.scan_sorted([key for _, key in unlisted], allow_unreadable=True)
    relisted_keys = KeySet(entry.key for entry in relisted)
    unreadable_directories = _get_unreadable_directories(relisted)
    for hold, key in unlisted:
        if not relisted_keys.has_key_within(key) and not key.startswith(unreadable_directories):
            problem = f"{hold.kind} hold {hold.id} is on {key}, which does not exist"
            checks.add_result("holds", "problem", problem)
    checks.add_ok_unless_failed("holds", f"all that {len(holds):,} holds name exists")


async def _verify_document(inventory: DocumentInventory, checks: Checks) -> None:
    object_ids = {stored.object_id async for page in inventory.objects() for stored in page}
    checkpoints = [
        checkpoint
        for checkpoint in await inventory.checkpoints()
        if checkpoint.complete and checkpoint.checkpoint_id in object_ids
    ]
    for checkpoint in checkpoints:
        missing_ids = sorted(set(checkpoint.objects) - object_ids)
        if missing_ids:
            problem = _format_missing_names(checkpoint.checkpoint_id, missing_ids)
            checks.add_result("manifests", "problem", problem)
    checks.add_ok_unless_failed("manifests", f"all that {len(checkpoints):,} manifests name exists")

    holds = await inventory.current()
    held_ids = {*holds.restoring, *holds.evidence}
    for held_id in sorted(held_ids - object_ids):
        checks.add_result("holds", "problem", f"a hold is on {held_id}, which does not exist")
    checks.add_ok_unless_failed("holds", f"all that {len(held_ids):,} holds name exists")


def _get_unreadable_directories(entries: Iterable[ObjectInfo]) -> tuple[str, ...]:
    return tuple(entry.key for entry in entries if entry.is_unreadable)


def _format_missing_names(manifest_id: str, names: Sequence[str]) -> str:
    text = ", ".join(names[:MAX_REPORTED_NAMES])
    if len(names) > MAX_REPORTED_NAMES:
        text += f" and {len(names) - MAX_REPORTED_NAMES:,} more"
    return f"{manifest_id} names what does not exist: {text}"
