"""Lists a file history for a trim, without the key ranges that earlier trims emptied.

A versioned bucket keeps a delete marker for each deleted key, and a server has to list past all of them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.state_flags import read_undo_token
from asyncret.layouts.scope_keys import (
    FIRST_VERSIONS_PREFIX,
    OBJECT_PATH_PATTERN,
    RECORDS_PREFIX,
    parse_record_number,
)
from asyncret.sources.scopes.point_lookup import look_up_keys
from asyncret.sources.scopes.reader import ScopeReader, ScopeSnapshot
from asyncret.sources.scopes.records import FirstVersionRecord
from asyncret.sources.scopes.selection import TrimRequest, select_retained_boundaries
from asyncret_backends.types import ObjectInfo


@dataclass(frozen=True)
class TrimCursor:
    """The state that a trim left: no record before `first_number`, and no unreferenced object.

    Record numbers only increase, so only two events can put a record before `first_number`. Each of the
    other fields detects one of them.
    """

    first_number: int
    newest_record: ObjectInfo  # no longer exists if the scope was deleted and created again
    undo_token: str  # changes before an undo restores anything

    @classmethod
    def from_trim(cls, scope: ScopeSnapshot, deleted_keys: Collection[str], undo_token: str) -> Self | None:
        """Return the cursor after a trim of `scope`, or None if it left no record or an unreferenced object.

        `deleted_keys` must not be empty: an undo that overlapped the trim would have blocked its deletes.
        """
        records = [loaded for loaded in scope.records if loaded.key not in deleted_keys]
        referenced_keys = {key for loaded in (*records, *scope.first_versions) for key in loaded.object_keys}
        object_keys = {
            entry.key
            for entry in scope.entries
            if OBJECT_PATH_PATTERN.fullmatch(entry.key, len(scope.prefix))
        }
        if not records or object_keys.difference(referenced_keys, deleted_keys):
            return None
        return cls(parse_record_number(records[0].key), records[-1].entry, undo_token)


class IncrementalLister:
    """Lists one file history for one trim: from `cursor` if that is still valid, and otherwise in full."""

    def __init__(
        self, reader: ScopeReader, scope_prefix: str, request: TrimRequest, cursor: TrimCursor | None
    ) -> None:
        self.undo_token = ""  # as the scan read it
        self._reader = reader
        self._scope_prefix = scope_prefix
        self._request = request
        self._cursor = cursor
        self._candidate_keys: set[str] = set()  # the objects that only expired records refer to

    @property
    def is_incremental(self) -> bool:
        """Whether the scan used the cursor."""
        return self._cursor is not None

    async def list_for_scan(self, control: ControlDirectory | None) -> list[ObjectInfo]:
        """Call this after reading the holds: an undo that has no pin among them has changed the token."""
        self.undo_token = await read_undo_token(control) if control else ""
        cursor = self._cursor
        if cursor and cursor.undo_token == self.undo_token:
            record_entries = await self._reader.list_records(self._scope_prefix, cursor.first_number)
            scope = await self._reader.read_scope(self._scope_prefix, RECORDS_PREFIX, record_entries)
            if cursor.newest_record in record_entries:
                self._candidate_keys = _find_candidate_keys(scope, self._request)
                # The wave lists the first versions, and keeps the object of any that is not cached.
                cached = self._reader.get_cached_records(self._scope_prefix)
                first_versions = [
                    loaded.entry for loaded in cached if isinstance(loaded.record, FirstVersionRecord)
                ]
                return await self._complete_listing(record_entries, first_versions)
        self._cursor = None
        return await self._reader.store.scan_sorted([self._scope_prefix])

    async def list_for_wave(self) -> list[ObjectInfo] | None:
        """List the same part again. Return None if the scope must be listed in full."""
        if self._cursor is None:
            return None
        record_entries = await self._reader.list_records(self._scope_prefix, self._cursor.first_number)
        return await self._complete_listing(record_entries)

    async def _complete_listing(
        self, record_entries: list[ObjectInfo], first_versions: Sequence[ObjectInfo] = ()
    ) -> list[ObjectInfo]:
        store = self._reader.store
        first_versions = first_versions or await store.list_prefix(self._scope_prefix + FIRST_VERSIONS_PREFIX)
        candidates = await look_up_keys(store, self._candidate_keys)
        return [*first_versions, *candidates, *record_entries]


def _find_candidate_keys(scope: ScopeSnapshot, request: TrimRequest) -> set[str]:
    retained_keys = set(select_retained_boundaries(scope, request))
    keys = {key for loaded in scope.records if loaded.key not in retained_keys for key in loaded.object_keys}
    return keys.difference(*(loaded.object_keys for loaded in scope.records if loaded.key in retained_keys))
