"""Saving a checkpoint whose files are added one at a time."""

import os
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync

from asyncret.artifacts.checkpoints.uploader import PinnedUploader
from asyncret.artifacts.transfer.concurrency import MIB
from asyncret.artifacts.transfer.content import (
    Content,
    ContentSource,
    list_files,
    load_into_memory,
    prepare_content,
    prepare_contents,
)
from asyncret.artifacts.transfer.path_validation import validate_file_name, validate_file_names
from asyncret.coordination.commit import write_manifest
from asyncret.coordination.manifest_keys import get_task_prefix
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.model import Checkpoint, FileRef
from asyncret_backends.tasks import open_task_group

# A file up to this size is buffered in memory, so that several files share one handshake.
MAX_BUFFERED_FILE_BYTES = 8 * MIB


def build_payload_key(corpus: str, ref: FileRef) -> str:
    return f"{corpus}/native_resume/{ref.sha256}"


class CheckpointWriter:
    """Collects the files of one checkpoint. `Store.checkpoint` yields it, and commits it after the block.

    Several tasks may call `put` concurrently.

    Attributes:
        metrics: Numbers by name, for `keep_best`. They may be changed until the block ends.
        files: The checksum and size of each file added so far, by name.
        committed: The committed checkpoint. It is set when the block has ended without an exception.
    """

    committed: Checkpoint

    def __init__(self, target: Target, uploader: PinnedUploader, *, corpus: str) -> None:
        self.metrics: dict[str, float] = {}
        self.files: dict[str, FileRef] = {}
        self._target = target
        self._uploader = uploader
        self._corpus = corpus
        self._is_open = True

    @property
    def uploaded_bytes(self) -> int:
        """The bytes uploaded so far. A file that was already stored is not counted."""
        return self._uploader.uploaded_bytes

    async def put(self, name: str, data: ContentSource | AsyncIterable[bytes]) -> None:
        """Add one file.

        Args:
            name: The file's relative path in the checkpoint, such as "model/weights.bin".
            data: Bytes, a `pathlib.Path` to read, or an async iterable of bytes. The file at a path may be
                changed or deleted once this call returns.

        Raises:
            InvalidInput: `name` is invalid or already added, `data` has another type or cannot be read, or
                the block has ended.
            RetentionRefused: The file changed while it was read, or its object could not be pinned.
            StoreError: The upload failed.
        """
        validate_file_name(name)
        if isinstance(data, AsyncIterable):
            await self._put_stream(name, data)
            return
        content = await prepare_content(data)
        is_buffered = content.ref.size <= MAX_BUFFERED_FILE_BYTES
        if is_buffered:
            content = await load_into_memory(content)
        self._add_files({name: content})
        if not is_buffered or self._uploader.is_batch_full:
            await self._uploader.flush()

    async def put_folder(self, folder: str | os.PathLike[str]) -> None:
        """Add every file below a directory under its relative path, with one handshake for all of them.

        Args:
            folder: The directory to read. Empty subdirectories are not saved.

        Raises:
            InvalidInput: `folder` cannot be read, or contains a symbolic link or the store's target; a name
                is invalid or already added; or the block has ended.
            RetentionRefused: A file changed while it was read, or the objects could not be pinned.
            StoreError: An upload failed.
        """
        directory = Path(folder)
        if Path(self._target.url).is_relative_to(await run_sync(directory.resolve)):
            raise InvalidInput(
                f"{self._target.url} is in {os.fspath(folder)}, and cannot be saved into itself"
            )
        paths = await run_sync(list_files, directory)
        validate_file_names(paths)
        self._add_files(await prepare_contents(paths))
        await self._uploader.flush()

    async def _put_stream(self, name: str, chunks: AsyncIterable[bytes]) -> None:
        """Spool `chunks` to a temporary file, since the object's key depends on its last byte."""
        with await run_sync(tempfile.NamedTemporaryFile) as spool:
            async for chunk in chunks:
                await run_sync(spool.write, chunk)
            await run_sync(spool.flush)
            await self.put(name, Path(spool.name))

    def _add_files(self, contents: Mapping[str, Content]) -> None:
        if not self._is_open:
            raise InvalidInput("this checkpoint's `async with` block has ended; add files inside it")
        if duplicate_names := self.files.keys() & contents.keys():
            raise InvalidInput(f"this checkpoint already has a file {min(duplicate_names)!r}")
        for name, content in contents.items():
            self.files[name] = content.ref
            self._uploader.enqueue(build_payload_key(self._corpus, content.ref), content)

    def _close(self) -> None:
        self._is_open = False

    async def _commit(self, task_id: str, *, wait: float) -> None:
        if not self.files:
            raise InvalidInput("a checkpoint with no files would supersede the latest; add at least one file")
        validate_file_names(self.files)
        fields: dict[str, Any] = {"files": self.files}
        if metrics := _validate_metrics(self.metrics):
            fields["metrics"] = metrics
        await self._uploader.flush()
        keys = {name: build_payload_key(self._corpus, ref) for name, ref in self.files.items()}
        for name, key in keys.items():
            if key not in self._uploader.stored_keys:
                message = f"the upload of {name!r} did not finish, so nothing was committed"
                raise RetentionRefused(RefusalReason.INCOMPLETE, message)
        self.committed = await write_manifest(
            self._target,
            task_id,
            sorted(set(keys.values())),
            pins=self._uploader.pins,
            corpus=self._corpus,
            sequence=None,
            fields=fields,
            wait=wait,
        )


def _validate_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    for name, value in metrics.items():
        if not isinstance(name, str) or isinstance(value, bool) or not isinstance(value, int | float):
            raise InvalidInput(f"metrics: {name!r} is {value!r}; give a number for each name")
    return {name: float(value) for name, value in metrics.items()}


@asynccontextmanager
async def write_checkpoint(
    target: Target,
    task_id: str,
    *,
    corpus: str,
    metrics: Mapping[str, float],
    repair: bool,
    ttl: float,
    wait: float,
) -> AsyncIterator[CheckpointWriter]:
    """Implement `Store.checkpoint`: yield a writer, and commit it unless the block raises."""
    get_task_prefix(corpus, task_id)  # validates both before anything is written
    async with open_task_group() as task_group:
        uploader = PinnedUploader(target, task_group, repair=repair, ttl=ttl, wait=wait)
        writer = CheckpointWriter(target, uploader, corpus=corpus)
        writer.metrics.update(_validate_metrics(metrics))
        try:
            yield writer
        finally:
            writer._close()
        await writer._commit(task_id, wait=wait)
        task_group.cancel_scope.cancel()  # releases the pins
