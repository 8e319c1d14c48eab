"""Exporting a history scope to a local directory, and importing it.

The directory contains `history.json`, with the boundaries in commit order, and `objects/<sha256>`.
"""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Self

import msgspec
from anyio.to_thread import run_sync

from asyncret.artifacts.file_history.boundaries import locate_files
from asyncret.artifacts.file_history.offered_boundaries import Boundaries
from asyncret.artifacts.file_history.writer import BoundaryWriter, validate_boundary_id
from asyncret.artifacts.record_hold import acquire_read_lease
from asyncret.artifacts.transfer.content import Content, prepare_contents
from asyncret.artifacts.transfer.download import FileReader
from asyncret.artifacts.transfer.path_validation import validate_file_name, validate_file_names
from asyncret.coordination import records
from asyncret.coordination.records import RECORD_FORMAT, Record
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput, NotFound, RefusalReason, RetentionRefused
from asyncret.core.model import FileRef
from asyncret.layouts.scope_keys import OBJECTS_PREFIX, RECORDS_PREFIX
from asyncret.sources.scopes.reader import ScopeReader, ScopeSnapshot
from asyncret.sources.scopes.records import BoundaryRecord, FirstVersionRecord

INDEX_FILE_NAME = "history.json"
ExportedBoundary = tuple[str, dict[str, FileRef]]  # its id and its files


class ExportIndex(Record, kw_only=True):
    """The content of `history.json`."""

    boundaries: list[ExportedBoundary]
    first_versions: dict[str, FileRef] = msgspec.field(name="firsts")
    unavailable_paths: list[str] = msgspec.field(name="unavailable")

    @classmethod
    def from_snapshot(cls, snapshot: ScopeSnapshot, boundaries: Boundaries) -> Self:
        first_records = [loaded.record for loaded in snapshot.get_records(FirstVersionRecord)]
        return cls(
            boundaries=_build_exported_boundaries(boundaries),
            first_versions={record.path: record.file for record in first_records if record.file},
            unavailable_paths=[record.path for record in first_records if not record.file],
        )

    def get_objects(self) -> dict[str, FileRef]:
        """Return every referenced object, by its path in the export directory."""
        file_maps = [self.first_versions, *(files for _, files in self.boundaries)]
        return {OBJECTS_PREFIX + ref.sha256: ref for files in file_maps for ref in files.values()}


async def export_scope(
    target: Target,
    reader: ScopeReader,
    scope_prefix: str,
    directory: Path,
    select_boundaries: Callable[[ScopeSnapshot], Awaitable[Boundaries]],
) -> None:
    """Implement `History.export_scope`. The index is written last, so a partial export has none."""
    index_path = directory / INDEX_FILE_NAME
    if not await reader.list_records(scope_prefix):
        raise NotFound(f"{target.store.url}{scope_prefix} has no boundary")
    if await run_sync(index_path.exists):
        raise InvalidInput(f"{directory} already contains an export; use another directory")
    async with acquire_read_lease(target, scope_prefix[:-1]) as lease:
        snapshot = await reader.read_scope(scope_prefix)
        index = ExportIndex.from_snapshot(snapshot, await select_boundaries(snapshot))
        await FileReader(target.store, locate_files(scope_prefix, index.get_objects())).to_folder(directory)
        await lease.confirm()
    await run_sync(index_path.write_bytes, records.encode(index))


async def import_scope(
    reader: ScopeReader, writer: BoundaryWriter, scope_prefix: str, directory: Path
) -> None:
    """Implement `History.import_scope`. Boundaries that an interrupted import has written are skipped."""
    index = await run_sync(_read_index, directory)
    objects = await _prepare_objects(directory, index.get_objects())
    imported = _build_exported_boundaries(
        (await reader.read_scope(scope_prefix, RECORDS_PREFIX)).get_records(BoundaryRecord)
    )
    if imported != index.boundaries[: len(imported)]:
        raise RetentionRefused(
            RefusalReason.CONFLICT, "the scope has boundaries of its own; import into a new scope"
        )

    def get_contents(refs: Mapping[str, FileRef]) -> dict[str, Content]:
        return {path: Content(ref, objects[OBJECTS_PREFIX + ref.sha256].read) for path, ref in refs.items()}

    for path in index.unavailable_paths:
        await writer.mark_base_unavailable(scope_prefix, path)
    first_versions = get_contents(index.first_versions)
    for boundary_id, refs in index.boundaries[len(imported) :]:
        await writer.write_boundary(
            scope_prefix, boundary_id, get_contents(refs), first_versions=first_versions
        )
        first_versions = {}


def _build_exported_boundaries(boundaries: Boundaries) -> list[ExportedBoundary]:
    return [(loaded.record.id, loaded.record.files) for loaded in boundaries]


def _read_index(directory: Path) -> ExportIndex:
    path = directory / INDEX_FILE_NAME
    try:
        index = msgspec.json.decode(path.read_bytes(), type=ExportIndex)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInput(f"{directory} is not an exported history: {error}") from None
    if index.format != RECORD_FORMAT or not index.boundaries:
        raise InvalidInput(f"{path} has no boundaries in format {RECORD_FORMAT}")
    for boundary_id, files in index.boundaries:
        validate_boundary_id(boundary_id)
        validate_file_names(files)
    for name in (*index.first_versions, *index.unavailable_paths):
        validate_file_name(name)
    return index


async def _prepare_objects(directory: Path, refs: Mapping[str, FileRef]) -> dict[str, Content]:
    """Hash the exported objects, and check them against `refs`."""
    contents = await prepare_contents({name: directory / name for name in refs})
    for name, expected in refs.items():
        actual = contents[name].ref
        if actual.sha256 != expected.sha256 or actual.size != expected.size:
            raise InvalidInput(f"{directory / name} does not match its checksum")
    return contents
