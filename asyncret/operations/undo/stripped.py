"""Gives a stripped checkpoint that `undo` restored its strip record again."""

from collections import defaultdict
from collections.abc import AsyncIterator, Container, Sequence
from contextlib import asynccontextmanager
from typing import Self

from msgspec.structs import replace

from asyncret.collector.model import STRIP_LEVEL, DeletionUnit
from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.strip_records import (
    RETIRED_PREFIX,
    STRIPPED_PREFIX,
    StripRecord,
    get_record_prefix,
    write_record,
)
from asyncret_backends.tasks import map_concurrently


class StripRecordRestorer:
    """Restores records in `control`, for the target at `prefix` in its root. Build it with `load`."""

    def __init__(self, control: ControlDirectory, prefix: str, record_keys: Sequence[str]) -> None:
        self._control = control
        self._prefix = prefix
        self._keys_by_record_prefix = defaultdict(list)
        for key in record_keys:
            digest = key.rpartition("/")[2].partition("-")[0]
            self._keys_by_record_prefix[f"{STRIPPED_PREFIX}{digest}-"].append(key)

    @classmethod
    async def load(cls, control: ControlDirectory, prefix: str) -> Self:
        # A killed run has not retired its records. In this order, one that is being retired is not missed.
        entries = await control.files.list_prefix(STRIPPED_PREFIX)
        entries += await control.files.list_prefix(RETIRED_PREFIX)
        return cls(control, prefix, [entry.key for entry in entries])

    @asynccontextmanager
    async def restore_records(
        self, units: Sequence[DeletionUnit], present_keys: Container[str]
    ) -> AsyncIterator[None]:
        """Restore the records of `units`. The block restores their files, and fills `present_keys`.

        Each record is written before the block, so that its checkpoint never looks whole. It is written
        again afterwards: a copy can have another ETag, and a run may have retired the first meanwhile.
        """
        record_keys = [
            (unit, key)
            for unit in units
            if unit.checkpoint_id and unit.level != STRIP_LEVEL
            for key in self._keys_by_record_prefix.get(
                get_record_prefix(self._prefix + unit.checkpoint_id), ()
            )
        ]
        loaded = await map_concurrently(lambda pair: self._read_planned_record(*pair), record_keys)
        planned = list(filter(None, loaded))
        await map_concurrently(
            lambda record: write_record(self._control, replace(record, matches_etag=True)), planned
        )
        yield
        restored = [record for record in planned if record.get_keys()[0][len(self._prefix) :] in present_keys]
        await map_concurrently(self._write_for_live_weights, restored)

    async def _read_planned_record(self, unit: DeletionUnit, key: str) -> StripRecord | None:
        """Return the record at `key`, if `unit` was planned as the stripped checkpoint that it describes."""
        record = await records.read(self._control.files, key, StripRecord)
        planned_entries = {entry.key: entry for entry in unit.entries}
        is_stripped = record and record.find_missing_files(planned_entries, unit.checkpoint_id or "")
        return record if is_stripped else None

    async def _write_for_live_weights(self, record: StripRecord) -> None:
        weights_key = record.get_keys()[0]
        for entry in await self._control.governed_store.list_prefix(weights_key, limit=1):
            if entry.key == weights_key:
                weights = replace(record.weights, etag=entry.etag, modified=entry.modified)
                await write_record(self._control, replace(record, weights=weights, matches_etag=False))
