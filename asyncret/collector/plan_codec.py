"""Encodes a plan's units as the fields of a `planned` journal entry, and decodes them.

The fields are flat columns, because a list for each object would keep Python's garbage collector busy.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

import msgspec

from asyncret.collector.actions.abort import AbortAction
from asyncret.collector.actions.base import IMPLICIT_ACTIONS_FORMAT
from asyncret.collector.actions.delete import DeleteAction
from asyncret.collector.actions.purge import PurgeAction
from asyncret.collector.actions.registry import get_action
from asyncret.collector.model import NONCURRENT_LEVEL, PAYLOAD_LEVEL, DeletionUnit, ObjectKind, Parameters
from asyncret.collector.noncurrent_ids import is_upload_id
from asyncret_backends.types import ObjectInfo
from asyncret_journal.log import JournalEntry

# In the order of the fields of `ObjectInfo`.
_COLUMN_TYPES = {"eligible": list[str], "etags": list[str], "sizes": list[int], "times": list[float]}
# The action of a row that names none. Every other kind has `delete`.
_IMPLICIT_ACTIONS = {ObjectKind.VERSION: PurgeAction.name, ObjectKind.UPLOAD: AbortAction.name}


class _UnitRow(msgspec.Struct, array_like=True, gc=False):
    """A row of the `units` column: consecutive units that differ only in their entries."""

    unit_count: int
    entry_count: int  # of each unit
    level: int
    is_capped: bool
    checkpoint_id: str | None
    leading_count: int
    trailing_count: int
    action: str | None = None  # absent for an action that format 1 implies
    parameters: Parameters = ()  # absent if empty


def encode_units(units: Sequence[DeletionUnit]) -> dict[str, list[Any]]:
    entries = [entry for unit in units for entry in unit.entries]
    return {
        "eligible": [entry.key for entry in entries],
        "etags": [entry.etag for entry in entries],
        "sizes": [entry.size for entry in entries],
        "times": [entry.modified for entry in entries],
        "links": [(entry.key, entry.link, entry.via) for entry in entries if entry.link is not None],
        "units": [(sum(1 for _ in group), *fields) for fields, group in groupby(units, _get_row_fields)],
    }


def _get_row_fields(unit: DeletionUnit) -> tuple[object, ...]:
    """The fields of `_UnitRow` after `unit_count`."""
    fields = (
        len(unit.entries),
        unit.level,
        unit.is_capped,
        unit.checkpoint_id,
        unit.leading_count,
        unit.trailing_count,
    )
    if unit.parameters:
        return (*fields, unit.action, unit.parameters)
    is_implicit = get_action(unit.action).journal_format == IMPLICIT_ACTIONS_FORMAT
    return fields if is_implicit else (*fields, unit.action)


def decode_units(planned: JournalEntry) -> Iterator[DeletionUnit]:
    """Yield the units of a `planned` entry.

    Raises:
        JournalError: If it names an unknown action.
        KeyError, TypeError, ValueError: If it is damaged.
    """
    columns = [msgspec.convert(planned[name], column_type) for name, column_type in _COLUMN_TYPES.items()]
    rows = msgspec.convert(planned["units"], list[_UnitRow])
    if sum(row.unit_count * row.entry_count for row in rows) != len(columns[0]):
        raise ValueError("the object count of `units` differs from the length of `eligible`")
    links = {key: (link, tuple(via)) for key, link, via in planned["links"]}
    entries = (ObjectInfo(*fields, *links.get(fields[0], ())) for fields in zip(*columns, strict=True))
    for row in rows:
        action_name = row.action and get_action(row.action).name
        for _ in range(row.unit_count):
            unit_entries = tuple(islice(entries, row.entry_count))
            kind = _infer_kind(row, unit_entries)
            yield DeletionUnit(
                entries=unit_entries,
                action=action_name or _IMPLICIT_ACTIONS.get(kind, DeleteAction.name),
                kind=kind,
                level=row.level,
                is_capped=row.is_capped,
                checkpoint_id=row.checkpoint_id,
                leading_count=row.leading_count,
                trailing_count=row.trailing_count,
                parameters=row.parameters,
            )


def _infer_kind(row: _UnitRow, entries: Sequence[ObjectInfo]) -> ObjectKind:
    """The journal stores no kind, because the level and the ids imply it."""
    if row.level == NONCURRENT_LEVEL:
        is_upload = any(is_upload_id(entry.key) for entry in entries)
        return ObjectKind.UPLOAD if is_upload else ObjectKind.VERSION
    if row.level < PAYLOAD_LEVEL:
        return ObjectKind.MANIFEST
    return ObjectKind.CHECKPOINT if row.checkpoint_id else ObjectKind.OBJECT
