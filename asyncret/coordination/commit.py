"""Committing a native checkpoint: pin its objects, upload those that are missing, write the manifest last."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from asyncret.coordination.create_only import require_create_only
from asyncret.coordination.hold_manager import HoldManager
from asyncret.coordination.lease import Lease
from asyncret.coordination.manifest_keys import get_manifest_key, get_task_prefix, list_sequences
from asyncret.coordination.pinned_write import PINNED_NUMBER_COUNT, append_numbered
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.model import Checkpoint
from asyncret.layouts.native import MANIFEST_FORMAT, resolve_inexact_names
from asyncret.layouts.scope_keys import is_scope_key
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

UPLOAD_CONCURRENCY = 8


async def commit_checkpoint(
    target: Target,
    task_id: str,
    objects: Mapping[str, bytes | None],
    *,
    corpus: str,
    sequence: int | None,
    fields: Mapping[str, Any],
    ttl: float,
    wait: float,
) -> Checkpoint:
    """Implement `Store.commit`. A key that `objects` maps to None must already exist."""
    get_task_prefix(corpus, task_id)  # validates both before anything is written
    if sequence is not None and (type(sequence) is not int or sequence < 0):
        raise InvalidInput(f"sequence: {sequence!r} is not a whole number of 0 or more")
    _validate_object_keys(list(objects), corpus)
    store = target.store
    async with HoldManager(target).acquire_lease(list(objects), "pin", ttl, wait=wait) as pin:
        await require_create_only(pin.control)  # before the uploads
        existing = {entry.key: entry for entry in await store.scan_sorted(objects)}
        for key, body in objects.items():
            if body is None and key not in existing:
                raise RetentionRefused(
                    RefusalReason.ABSENT, f"{store.url}{key} does not exist; upload it again"
                )
        await map_concurrently(
            lambda key: _upload_or_compare(store, key, objects[key], existing.get(key)),
            objects,
            limit=UPLOAD_CONCURRENCY,
        )
        return await write_manifest(
            target, task_id, objects, pins=[pin], corpus=corpus, sequence=sequence, fields=fields, wait=wait
        )


def _validate_object_keys(keys: Sequence[str], corpus: str) -> None:
    if inexact_keys := list(resolve_inexact_names(keys)):
        raise InvalidInput(
            f"{inexact_keys[0]!r} is not a key from the layout's root, such as {corpus}/native_resume/ab12"
        )
    if scope_keys := list(filter(is_scope_key, keys)):
        raise InvalidInput(f"{scope_keys[0]!r} belongs to a history or a named item, which shares no objects")


async def _upload_or_compare(
    store: ObjectStore, key: str, body: bytes | None, existing: ObjectInfo | None
) -> None:
    """Upload `body` if `key` is missing. Different bytes are refused, since checkpoints may share `key`."""
    if body is None:
        return
    if existing is None:
        await store.put(key, body)
    elif existing.etag != hashlib.md5(body, usedforsecurity=False).hexdigest():
        # An ETag is not always the MD5 of the content.
        blob = await store.get(key) if existing.size == len(body) else None
        if blob is None or blob.body != body:
            message = f"{store.url}{key} has other bytes, which checkpoints may share; use another key"
            raise RetentionRefused(RefusalReason.CONFLICT, message)


async def write_manifest(
    target: Target,
    task_id: str,
    object_keys: Collection[str],
    *,
    pins: Sequence[Lease],
    corpus: str,
    sequence: int | None,
    fields: Mapping[str, Any],
    wait: float,
) -> Checkpoint:
    """Write a manifest with `sequence`, or with the task's next sequence if that is None.

    `object_keys` must have been listed or written while `pins` covered them. `fields` are stored in the
    manifest beside the native fields.
    """
    store = target.store
    task_prefix = get_task_prefix(corpus, task_id)
    is_first_call = True

    async def find_next_sequence() -> int:
        nonlocal is_first_call
        if sequence is None:
            return max((await list_sequences(store, task_prefix)).values(), default=0) + 1
        # The first call only chooses the key to pin.
        if not is_first_call and await store.list_prefix(get_manifest_key(task_prefix, sequence)):
            raise RetentionRefused(
                RefusalReason.CONFLICT, f"task {task_id} already has a checkpoint {sequence}"
            )
        is_first_call = False
        return sequence

    async def build_manifest(number: int, pin: Lease) -> bytes:
        native_fields = {
            "format": MANIFEST_FORMAT,
            "task_id": task_id,
            "sequence": number,
            "complete": True,
            "objects": list(object_keys),
            "commit": pin.id,  # distinguishes these bytes from any other writer's
        }
        return msgspec.json.encode({**fields, **native_fields})

    committed_sequence, _ = await append_numbered(
        target,
        get_key=partial(get_manifest_key, task_prefix),
        find_next_number=find_next_sequence,
        build_body=build_manifest,
        pins=pins,
        pinned_number_count=PINNED_NUMBER_COUNT if sequence is None else 1,
        wait=wait,
    )
    return Checkpoint(
        checkpoint_id=get_manifest_key(task_prefix, committed_sequence),
        task_id=task_id,
        sequence=committed_sequence,
        complete=True,
        objects=tuple(object_keys),
    )
