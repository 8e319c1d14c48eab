"""Selecting a task's checkpoint, and holding it while it is read."""

import logging
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

import msgspec

from asyncret.artifacts.checkpoints.writer import build_payload_key
from asyncret.artifacts.transfer.download import FileReader, StoredFile, confirm_lease_on_exit
from asyncret.coordination.hold_manager import HoldManager
from asyncret.coordination.manifest_keys import get_task_prefix, list_sequences
from asyncret.coordination.target import Target
from asyncret.core.errors import Corrupt, InvalidInput, NotFound, RefusalReason, RetentionRefused
from asyncret.core.model import FileRef
from asyncret.core.sanitize import escape_control_characters
from asyncret.layouts.native import Manifest, read_manifest
from asyncret_backends.errors import ObjectOffline
from asyncret_backends.store import ObjectStore

logger = logging.getLogger("asyncret.restore")


class _ManifestFiles(msgspec.Struct):
    """The field that `CheckpointWriter` adds to a manifest."""

    files: dict[str, FileRef] | None = None


class RestoredCheckpoint(FileReader):
    """A checkpoint under a restore hold. `Store.restore` yields it; read it inside that block.

    Attributes:
        key: The key of its manifest, relative to the target.
        task_id: The id of its task.
        sequence: Its position among the task's checkpoints.
        metrics: The metrics that were saved with it, by name.
        names: The relative paths of its files, sorted.
        size: The total size of its files, in bytes.
    """

    def __init__(
        self, store: ObjectStore, files: Mapping[str, StoredFile], key: str, manifest: Manifest
    ) -> None:
        super().__init__(store, files)
        self.key = key
        self.task_id = manifest.task_id
        self.sequence = manifest.sequence
        self.metrics: dict[str, float] = manifest.metrics if isinstance(manifest.metrics, dict) else {}


@asynccontextmanager
async def restore_checkpoint(
    target: Target, task_id: str, sequence: int | None, *, corpus: str, ttl: float, wait: float
) -> AsyncIterator[RestoredCheckpoint]:
    """Implement `Store.restore`. A `sequence` of None selects the latest complete, online checkpoint."""
    if sequence is not None and type(sequence) is not int:
        raise InvalidInput(f"sequence: {sequence!r} is not a whole number")
    store = target.store
    task_prefix = get_task_prefix(corpus, task_id)
    holds = HoldManager(target)
    offline_keys: set[str] = set()
    async with AsyncExitStack() as stack:
        while True:
            key = await _select_manifest_key(store, task_prefix, sequence, offline_keys)
            try:
                lease = await stack.enter_async_context(holds.acquire_lease([key], "restore", ttl, wait=wait))
                break
            except RetentionRefused as refusal:
                if refusal.reason is RefusalReason.OFFLINE and sequence is None:
                    _skip_offline(key, refusal, offline_keys)
                    continue
                # Retry only if it was superseded since it was selected. A damaged one is never skipped.
                if await _select_manifest_key(store, task_prefix, sequence, offline_keys) == key:
                    raise
        async with confirm_lease_on_exit(lease):
            yield await _load_checkpoint(store, key, corpus)


def _skip_offline(key: str, error: Exception, offline_keys: set[str]) -> None:
    logger.warning("skipped %s", escape_control_characters(f"{key}: {error}"))
    offline_keys.add(key)


async def _select_manifest_key(
    store: ObjectStore, task_prefix: str, sequence: int | None, offline_keys: set[str]
) -> str:
    if sequence is None:
        return await _find_latest_complete(store, task_prefix, offline_keys)
    sequences = await list_sequences(store, task_prefix)
    keys = [key for key in sequences if sequences[key] == sequence]
    if not keys:
        raise NotFound(f"{store.url}{task_prefix} has no checkpoint {sequence}")
    return max(keys)


async def _find_latest_complete(store: ObjectStore, task_prefix: str, offline_keys: set[str]) -> str:
    """Skips the manifests in `offline_keys`, and adds those that it cannot read because they are offline."""
    while True:
        # An offline manifest may be the newest, so it is tried first, and skipped with a warning.
        sequences = await list_sequences(store, task_prefix, offline_sequence=sys.maxsize)
        for _, key in sorted(((sequence, key) for key, sequence in sequences.items()), reverse=True):
            if key in offline_keys:
                continue
            try:
                result = await read_manifest(store, key)
            except ObjectOffline as error:
                _skip_offline(key, error, offline_keys)
                continue
            if result is None:
                break  # it was deleted since the listing, so list again for its successor
            if result[0].complete:
                return key
        else:
            if offline_keys:  # not `NotFound`, on which a trainer would start again from step 0
                newest_key = max(offline_keys, key=lambda key: sequences.get(key, 0))
                raise RetentionRefused(
                    RefusalReason.OFFLINE,
                    f"{store.url}{task_prefix} has no complete checkpoint outside an offline (archive) "
                    f"storage class. Restore {newest_key} and its objects with `aws s3api restore-object`",
                )
            raise NotFound(f"{store.url}{task_prefix} has no complete checkpoint")


async def _load_checkpoint(store: ObjectStore, key: str, corpus: str) -> RestoredCheckpoint:
    result = await read_manifest(store, key)
    if result is None:
        raise Corrupt(f"{store.url}{key} was deleted despite its hold")
    manifest, blob = result
    try:
        refs = msgspec.json.decode(blob.body.decode("utf-8-sig"), type=_ManifestFiles).files
    except msgspec.ValidationError as error:
        raise Corrupt(f"cannot read the files of {store.url}{key}: {error}") from None
    object_keys = set(manifest.objects)
    if refs is None:  # written by `Store.commit` or without the library, so each file is named by its key
        entries = [entry for entry in await store.scan_sorted(object_keys) if entry.key in object_keys]
        files = {entry.key: StoredFile(entry.key, FileRef(sha256="", size=entry.size)) for entry in entries}
    else:
        files = {name: StoredFile(build_payload_key(corpus, ref), ref) for name, ref in refs.items()}
    for name, file in files.items():
        if file.key not in object_keys:
            raise Corrupt(f"{store.url}{key} lists the file {name!r}, but does not name its object")
    return RestoredCheckpoint(store, files, key, manifest)
