"""`History`, the public interface of file histories."""

import os
import secrets
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Literal, Self

from asyncret.artifacts.file_history.boundaries import Commit, RestoredBoundary, locate_files
from asyncret.artifacts.file_history.export import export_scope, import_scope
from asyncret.artifacts.file_history.offered_boundaries import (
    Boundaries,
    select_boundaries_within_keep,
    select_offered_boundaries,
)
from asyncret.artifacts.file_history.retention import HistoryRetention
from asyncret.artifacts.file_history.writer import BoundaryWriter, validate_boundary_id
from asyncret.artifacts.limit_validation import parse_count_limit, reject_unknown_options
from asyncret.artifacts.record_hold import hold_record
from asyncret.artifacts.transfer.content import ContentSource, prepare_contents
from asyncret.artifacts.transfer.download import FileReader
from asyncret.artifacts.transfer.path_validation import validate_file_name, validate_file_names
from asyncret.artifacts.trimmer import Trimmer
from asyncret.coordination.manifest_keys import validate_key_component
from asyncret.coordination.scope_pinner import ScopePinner
from asyncret.core.errors import InvalidInput, NotFound
from asyncret.core.report import Report
from asyncret.layouts.scope_keys import (
    RECORDS_PREFIX,
    build_first_version_key,
    build_scope_prefix,
    build_scopes_root,
    parse_record_number,
)
from asyncret.operations.context import TargetContext
from asyncret.sources.scopes.reader import LoadedRecord, ScopeSnapshot
from asyncret.sources.scopes.records import BoundaryRecord, FirstVersionRecord, KeepLimit
from asyncret.sources.scopes.selection import TrimRequest

DEFAULT_KEEP = 100


class History:
    """File histories that trim themselves. Create one with `Store.history`, and open it with `async with`.

    A scope is one history, such as one session. Each commit adds a boundary to it: a snapshot of all tracked
    files. Every method raises `InvalidInput` for an invalid `scope`, and `StoreError` if a request fails.

    Attributes:
        keep: How many boundaries a scope offers after a commit, or "unbounded".
    """

    def __init__(
        self,
        context: TargetContext,
        *,
        keep: int | Literal["unbounded"] = DEFAULT_KEEP,
        corpus: str = "swarm",
        **unknown: object,
    ) -> None:
        label = f"the history store at {context.target}"
        reject_unknown_options(label, unknown, ["keep", "corpus"])
        max_boundaries = parse_count_limit(label, "keep", keep, default_effect=f"trims to {DEFAULT_KEEP}")
        self.keep: KeepLimit = keep
        self._scopes_root = build_scopes_root(validate_key_component("corpus", corpus))
        self._trimmer = Trimmer(context)
        self._target = self._trimmer.target
        self._reader = self._trimmer.reader
        self._pinner = ScopePinner(self._target, self._scopes_root)
        self._retention = (
            HistoryRetention(context, self._trimmer, self._pinner, max_boundaries) if max_boundaries else None
        )
        self._writer = BoundaryWriter(self._trimmer, self._pinner, keep, self._retention)

    async def __aenter__(self) -> Self:
        """Check that trims will be possible.

        Raises:
            RetentionRefused: `keep` is a count, and the store has no guard.
        """
        await self._require_guard()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        """Do nothing: each trim runs inside its commit."""

    async def commit(
        self, scope: str, files: Mapping[str, ContentSource], *, id: str | None = None, verify: bool = False
    ) -> Commit:
        """Add a boundary. The one that this puts beyond `keep` is no longer offered.

        Such boundaries are deleted in batches, so the scope stores up to a tenth more than `keep`. A failed
        trim is logged, not raised.

        Args:
            scope: The name of the history.
            files: Every tracked file, by relative path: its bytes, or a `pathlib.Path` to read.
            id: The boundary's id, which need not be unique. By default it is random.
            verify: Check that the unchanged files are stored too, and upload any that was lost.

        Raises:
            InvalidInput: `id` or a path is invalid, or a file cannot be read.
            RetentionRefused: A file changed while it was read, the objects could not be pinned, or `keep` is
                a count and the store has no guard.
        """
        scope_prefix = self._get_scope_prefix(scope)
        boundary_id = secrets.token_hex(8) if id is None else validate_boundary_id(id)
        if not isinstance(files, Mapping):
            raise InvalidInput("files: give a mapping from each path to its bytes, or to a pathlib.Path")
        validate_file_names(files)
        contents = await prepare_contents(files)
        await self._require_guard()
        result = await self._writer.write_boundary(
            scope_prefix, boundary_id, contents, first_versions=contents, verify=verify
        )
        if self._retention and result.is_trim_due:
            await self._retention.trim_scope(scope_prefix, result.key)
        refs = {path: content.ref for path, content in contents.items()}
        return Commit(boundary_id, parse_record_number(result.key), refs)

    async def boundaries(self, scope: str, *, include_expired: bool = False) -> list[Commit]:
        """List the boundaries that a scope offers, oldest first. An unknown scope has none.

        Args:
            scope: The name of the history.
            include_expired: Also consider the boundaries beyond `keep` that are still stored.

        Raises:
            RetentionRefused: A record of the scope cannot be read.
        """
        snapshot = await self._reader.read_scope(self._get_scope_prefix(scope), RECORDS_PREFIX)
        return [
            Commit(loaded.record.id, parse_record_number(loaded.key), dict(loaded.record.files))
            for loaded in await self._select_boundaries(snapshot, include_expired=include_expired)
        ]

    @asynccontextmanager
    async def restore(
        self, scope: str, id: str | None = None, *, include_expired: bool = False
    ) -> AsyncIterator[RestoredBoundary]:
        """Hold a boundary for the block, so that no trim deletes it while it is read.

        Args:
            scope: The name of the history.
            id: Selects the newest boundary with this id. By default, the newest of all is selected.
            include_expired: Also consider the boundaries beyond `keep` that are still stored.

        Raises:
            NotFound: The scope offers no such boundary.
            HoldLost: The hold expired or was released during the block.
            RetentionRefused: The hold was not granted, or a record cannot be read.
        """
        scope_prefix = self._get_scope_prefix(scope)
        find_boundary = partial(self._find_boundary, scope, id, include_expired=include_expired)
        async with hold_record(self._target, find_boundary) as boundary:
            yield RestoredBoundary(self._target.store, scope_prefix, boundary)

    async def reap(self, scope: str, keep_ids: Iterable[str]) -> Report:
        """Delete every boundary except the newest and `keep_ids`, and the objects that only those reference.

        Args:
            scope: The name of the history.
            keep_ids: The ids of the boundaries to keep. It may be empty.

        Raises:
            InvalidInput: `keep_ids` is a single string, or contains an invalid id.
            NotFound: `keep_ids` is not empty, but matches no boundary. Nothing is deleted.
            RetentionRefused: The store has no guard.
        """
        if isinstance(keep_ids, str | bytes) or not isinstance(keep_ids, Iterable):
            raise InvalidInput("keep_ids: give a list of the ids of the boundaries to keep")
        ids = frozenset(map(validate_boundary_id, keep_ids))
        if ids and ids.isdisjoint(commit.id for commit in await self.boundaries(scope)):
            raise NotFound(
                f"the history {scope!r} has none of the boundaries in keep_ids; nothing was reaped"
            )
        scope_prefix = self._get_scope_prefix(scope)
        if self._retention:
            self._retention.forget_scope(scope_prefix)
        result = await self._trimmer.trim([scope_prefix], TrimRequest(keep_ids=ids))
        return result.report

    async def first_version(self, scope: str, path: str) -> bytes:
        """Return a file as it was first committed. No trim deletes that version.

        Args:
            scope: The name of the history.
            path: The file's relative path.

        Raises:
            InvalidInput: `path` is invalid.
            NotFound: No boundary of the scope has ever contained `path`.
            Corrupt: The file's object is missing, or does not match its checksum.
        """
        store = self._target.store
        scope_prefix = self._get_scope_prefix(scope)
        for entry in await store.list_prefix(build_first_version_key(scope_prefix, validate_file_name(path))):
            loaded = await self._reader.read_record(scope_prefix, entry)
            if loaded and isinstance(loaded.record, FirstVersionRecord) and loaded.record.file:
                return await FileReader(store, locate_files(scope_prefix, {path: loaded.record.file})).get(
                    path
                )
        raise NotFound(f"the history {scope!r} has never had a file {path!r}")

    async def mark_base_unavailable(self, scope: str, path: str) -> None:
        """Record permanently that a file's state before its first version was not captured.

        Args:
            scope: The name of the history.
            path: The file's relative path.

        Raises:
            InvalidInput: `path` is invalid.
        """
        await self._writer.mark_base_unavailable(self._get_scope_prefix(scope), validate_file_name(path))

    async def is_base_unavailable(self, scope: str, path: str) -> bool:
        """Return whether `mark_base_unavailable` has been called for a file.

        Args:
            scope: The name of the history.
            path: The file's relative path.

        Raises:
            InvalidInput: `path` is invalid.
        """
        key = build_first_version_key(
            self._get_scope_prefix(scope), validate_file_name(path), unavailable=True
        )
        return await self._target.store.get(key) is not None

    async def export_scope(self, scope: str, folder: str | os.PathLike[str]) -> None:
        """Copy the boundaries that a scope offers, and its first versions, to a directory, under a hold.

        Args:
            scope: The name of the history.
            folder: The output directory. It is created if it does not exist.

        Raises:
            NotFound: The scope has no boundary.
            InvalidInput: `folder` already contains an export.
            RetentionRefused: The hold was not granted or was lost, or an object is `Corrupt`.
        """
        scope_prefix = self._get_scope_prefix(scope)
        await export_scope(self._target, self._reader, scope_prefix, Path(folder), self._select_boundaries)

    async def import_scope(self, scope: str, folder: str | os.PathLike[str]) -> None:
        """Commit an export's boundaries in order, then trim to `keep`. Calling it again resumes an import.

        Args:
            scope: The name of a new history.
            folder: A directory that `export_scope` wrote.

        Raises:
            InvalidInput: `folder` is not a valid export, or a file in it does not match its checksum.
            RetentionRefused: The scope has other boundaries, or `keep` is a count and the store has no guard.
        """
        scope_prefix = self._get_scope_prefix(scope)
        await self._require_guard()
        await import_scope(self._reader, self._writer, scope_prefix, Path(folder))
        if self._retention:
            await self._retention.trim_scope(scope_prefix, committed_key=None)

    def _get_scope_prefix(self, scope: str) -> str:
        return build_scope_prefix(self._scopes_root, "history", scope)

    async def _require_guard(self) -> None:
        if self._retention:
            await self._trimmer.require_guard(self._pinner.get_control_directory)

    async def _select_boundaries(
        self, snapshot: ScopeSnapshot, *, include_expired: bool = False
    ) -> Boundaries:
        if include_expired or not self._trimmer.is_destructive:  # with deleting off, none is due to go
            return snapshot.get_records(BoundaryRecord)
        return await select_offered_boundaries(self._target, snapshot)

    async def _find_boundary(
        self, scope: str, boundary_id: str | None, *, include_expired: bool
    ) -> LoadedRecord[BoundaryRecord]:
        def find_newest(boundaries: Boundaries) -> LoadedRecord[BoundaryRecord] | None:
            return next(
                (loaded for loaded in reversed(boundaries) if boundary_id in (None, loaded.record.id)), None
            )

        scope_prefix = self._get_scope_prefix(scope)
        # A listing that skips delete markers is cheaper, so the full listing is only a fallback.
        first_number = self._retention.get_first_number(scope_prefix) if self._retention else 0
        entries = await self._reader.list_records(scope_prefix, first_number)
        snapshot = await self._reader.read_scope(scope_prefix, RECORDS_PREFIX, entries)
        if boundary := find_newest(select_boundaries_within_keep(snapshot)):
            return boundary
        snapshot = await self._reader.read_scope(scope_prefix, RECORDS_PREFIX)
        if boundary := find_newest(await self._select_boundaries(snapshot, include_expired=include_expired)):
            return boundary
        raise NotFound(
            f"the history {scope!r} has no boundary" + (f" {boundary_id!r}" if boundary_id else "")
        )
