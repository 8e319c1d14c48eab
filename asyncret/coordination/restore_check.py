"""The check that the checkpoints under a restore hold are complete."""

from collections.abc import Collection, Iterable, Sequence
from typing import Self

from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.strip_records import StripRecordReader
from asyncret.coordination.target import Target
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.evidence import is_restorable
from asyncret.layouts.framework import State
from asyncret.layouts.manifest_references import resolve_manifest_references
from asyncret.layouts.metadata import is_committed
from asyncret.layouts.native import MANIFEST_KEY_PATTERN, iter_manifest_roots, read_manifest
from asyncret.layouts.offline import find_offline_file
from asyncret.layouts.search import find_enclosing_checkpoint
from asyncret.layouts.state_reader import StateReader
from asyncret.layouts.stripping import allows_stripping
from asyncret.layouts.task_files import iter_task_files
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo


class RestoreCheck:
    """Finds what else a restore hold must cover, and verifies it after the handshake. Keys are absolute."""

    def __init__(self, target: Target, held_keys: Sequence[str]) -> None:
        self.requires_online = True  # false for a renewal, whose refusal would end the protection
        self.related_keys: set[str] = set()  # the other parts of the held keys' checkpoints, transitively
        self.required_keys: set[str] = set()  # the related keys that a manifest names exactly
        self.checkpoint_ids: set[str] = set()  # of frameworks' checkpoints that contain a held key
        self._target = target
        self._bucket = target.bucket
        self._held_keys = held_keys
        self._manifest_etags: dict[str, str] = {}

    @classmethod
    async def prepare(cls, target: Target, held_keys: Sequence[str]) -> Self:
        """Find the related keys. Call it before the handshake, so that the handshake covers them."""
        check = cls(target, held_keys)
        await check._read_manifests()
        for key in held_keys:
            for checkpoint in await check._find_enclosing_checkpoints(key):
                check.checkpoint_ids.add(checkpoint.id)
                check.related_keys.update(checkpoint.paths)
        return check

    async def verify(self, existing_keys: Collection[str], control: ControlDirectory) -> None:
        """Raise `RetentionRefused` if a checkpoint is incomplete, stripped, offline or has changed.

        `existing_keys` must have been listed after the handshake. `control` is the nearest to the held keys.
        """
        if missing_keys := self.required_keys.difference(existing_keys):
            raise self._make_incomplete_error(self._held_keys[0], f"{min(missing_keys)} is missing")
        missing_ids = set(self.checkpoint_ids)
        for key in self._held_keys:
            if self._find_native_root(key) is not None:
                await self._require_unchanged_manifest(key)
            for checkpoint in await self._find_enclosing_checkpoints(key):
                missing_ids.discard(checkpoint.id)
                await self._reject_stripped(checkpoint, control)
                if checkpoint.storage_classes:
                    await self._reject_offline(checkpoint.load_entries())
                if not await self._is_restorable(checkpoint):
                    problem = f"{checkpoint.framework.name} has not finished writing it"
                    raise self._make_incomplete_error(checkpoint.id, problem)
        if missing_ids:
            raise self._make_incomplete_error(min(missing_ids), "its files have just been deleted")

    async def verify_named_objects(self, entries: Iterable[ObjectInfo]) -> None:
        """Raise `RetentionRefused` for an offline entry that is held, or that a held manifest names."""
        named_keys = self.required_keys.union(self._held_keys)
        await self._reject_offline(
            entry for entry in entries if entry.storage_class and entry.key in named_keys
        )

    async def _reject_offline(self, entries: Iterable[ObjectInfo]) -> None:
        if self.requires_online and (offline_file := await find_offline_file(self._bucket, entries)):
            raise RetentionRefused(
                RefusalReason.OFFLINE, f"{offline_file}. To keep it until then, use an evidence hold"
            )

    async def _read_manifests(self) -> None:
        """Read the held manifests and, transitively, the manifests that they name."""
        roots = ((key, self._find_native_root(key)) for key in self._held_keys)
        pending = [(key, root) for key, root in roots if root is not None]
        while pending:
            key, root = pending.pop()
            result = None if key in self._manifest_etags else await read_manifest(self._bucket, key)
            if result is None:
                continue
            manifest, blob = result
            if key in self._held_keys and not manifest.complete:
                raise self._make_incomplete_error(key, "its manifest has `complete: false`")
            self._manifest_etags[key] = blob.etag
            references = resolve_manifest_references(key, root, manifest.objects)
            self.related_keys.update(references.keys)
            exact_names = [name for name in manifest.objects if name not in references.inexact_names]
            self.required_keys.update(root + name for name in exact_names)
            pending += ((root + name, root) for name in exact_names if MANIFEST_KEY_PATTERN.fullmatch(name))

    def _find_native_root(self, key: str) -> str | None:
        """Return the native root of a manifest, preferring the target itself, or None for any other key."""
        roots = list(iter_manifest_roots(key))
        if self._target.prefix in roots:
            return self._target.prefix
        return roots[-1] if roots else None

    async def _require_unchanged_manifest(self, key: str) -> None:
        result = await read_manifest(self._bucket, key)
        if result is None or result[1].etag != self._manifest_etags.get(key):
            raise RetentionRefused(
                RefusalReason.CHANGED, f"{self._bucket.url}{key} has just been written; try again"
            )

    async def _find_enclosing_checkpoints(self, key: str) -> list[AssembledCheckpoint]:
        checkpoints = await map_concurrently(
            lambda framework: find_enclosing_checkpoint(self._bucket, framework, key), self._target.frameworks
        )
        return [checkpoint for checkpoint in checkpoints if checkpoint]

    async def _reject_stripped(self, checkpoint: AssembledCheckpoint, control: ControlDirectory) -> None:
        if not allows_stripping(checkpoint.framework):
            return
        reader = StripRecordReader((control, *control.outer), absolute_prefix="")
        await reader.refresh(checkpoint.id)
        if await reader.find_missing_files([checkpoint]):
            raise RetentionRefused(
                RefusalReason.STRIPPED,
                f"{self._bucket.url}{checkpoint.id} was stripped of its optimizer state, so training cannot "
                "resume from it. To keep its weights, use an evidence hold",
            )

    async def _is_restorable(self, checkpoint: AssembledCheckpoint) -> bool:
        commit_record = checkpoint.get_commit_record()
        commit_states = await StateReader(self._bucket).read_states([commit_record] if commit_record else [])
        has_commit_record = any(map(is_committed, commit_states.values()))
        task_states = await self._read_task_states(checkpoint)
        return is_restorable(checkpoint, task_states, has_commit_record=has_commit_record)

    async def _read_task_states(self, checkpoint: AssembledCheckpoint) -> list[State]:
        state_files = dict(iter_task_files(checkpoint.task_prefix, checkpoint.framework))
        entries = [entry for entry in await self._bucket.scan_sorted(state_files) if entry.key in state_files]
        states = await StateReader(self._bucket).read_states(
            (entry, state_files[entry.key]) for entry in entries
        )
        return [state for state in states.values() if isinstance(state, State)]

    def _make_incomplete_error(self, key: str, problem: str) -> RetentionRefused:
        return RetentionRefused(
            RefusalReason.INCOMPLETE, f"{self._bucket.url}{key} is not a complete checkpoint: {problem}"
        )
