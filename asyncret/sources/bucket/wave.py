"""The collector's side of the handshake: announcing, revalidating and closing a wave.

`asyncret.coordination.wave_state` describes how other processes read the records that are written here.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Self

from msgspec.structs import replace

from asyncret.collector.actions.registry import get_action
from asyncret.collector.model import STRIP_LEVEL, DeletionUnit, Entries, Evaluation
from asyncret.collector.store_session import StoreSession
from asyncret.coordination import records
from asyncret.coordination.cleanup import shielded_cleanup
from asyncret.coordination.process_locks import lock_record
from asyncret.coordination.records import WaveRecord
from asyncret.core.keys import get_parent_prefix
from asyncret.core.process import get_process_identity
from asyncret.sources.bucket.guard import Guard
from asyncret.sources.bucket.revalidator import WaveRevalidator
from asyncret.sources.bucket.stripped import record_stripping
from asyncret.sources.bucket.wave_group import WaveGroup
from asyncret_backends.errors import StoreError
from asyncret_backends.types import DeleteResult, ObjectInfo, PutResult, Removal

WAVE_TIMEOUT_SECONDS = 120
TIMEOUT_SECONDS_PER_KEY = 0.01  # for a single checkpoint that is larger than a wave
CONTESTED = "another run's open wave names an earlier version, and could undo this delete; try again later"


class BucketWave:
    """A `Wave` of current objects in a bucket or a directory. Use it only inside `announce`."""

    def __init__(
        self,
        group: WaveGroup,
        revalidator: WaveRevalidator,
        guard: Guard,
        units: Sequence[DeletionUnit],
    ) -> None:
        self._group = group
        self._registration = registration = group.registration
        self._revalidator = revalidator
        self._guard = guard
        self._units = units
        self._control_files = registration.control.files

        store = guard.target.store
        opened_at = store.now()
        key_count = sum(len(unit.entries) for unit in units)
        deadline = opened_at + max(WAVE_TIMEOUT_SECONDS, TIMEOUT_SECONDS_PER_KEY * key_count)
        self._session = StoreSession(store, deadline)
        self._record_key = registration.allocate_wave_key()
        self._record = WaveRecord(
            target=registration.control.relativize_key(guard.target.prefix),
            opened_at=opened_at,
            lapses_at=store.get_lapse_time(deadline),
            guard=guard.name,
            owner=get_process_identity(),
            deadline=deadline,
            units=[unit.entries for unit in units],
            checkpoint_ids=[unit.checkpoint_id for unit in units if unit.checkpoint_id],
        )
        self._write_results: dict[str, PutResult] = {}  # by record key
        self._repair_record_key: str | None = None  # only if closing the wave may remove that record
        self._contested_keys: set[str] = set()
        self._deleted_keys: set[str] = set()
        self._evaluations: Mapping[str, Evaluation] = {}

    @property
    def store_session(self) -> StoreSession:
        return self._session

    @asynccontextmanager
    async def announce(self) -> AsyncIterator[Self]:
        """Write the wave's record where holders look for it, and close the wave when the block ends."""
        try:
            async with self._group.announce_together():
                await self._write_record(self._record_key, self._record)
            # Locked before the inbox is read: a holder that finds it unlocked has already sent its notice.
            async with lock_record(self._control_files, self._record_key):
                yield self
        finally:
            async with shielded_cleanup():
                await self._close()
                await self._prune_directories()

    async def revalidate(self, pending_deletions: Mapping[str, str]) -> Mapping[str, Evaluation]:
        await self._group.poll_notices()
        self._contested_keys = await self._guard.check_wave(self._registration, self._units)
        notices = list(self._registration.notices.values())
        self._evaluations = await self._revalidator.revalidate(
            self._units, pending_deletions, notices, may_share_listing=self._guard.detects_overwrites
        )
        await self._revalidator.locks.keep_locked(self._evaluations.values())
        if self._units[0].level == STRIP_LEVEL:
            await record_stripping(
                self._registration.control, self._record.target, self._evaluations.values()
            )
        if self._guard.can_hide_writes:
            await self._write_repair_record()
        return self._evaluations

    async def _write_repair_record(self) -> None:
        """Write a second record, of only the entries that passed revalidation, for a repair of this wave.

        The plan may be out of date. This wave sends no delete for a key that has changed, so a delete marker
        on such a key is another wave's, and a repair must not remove it.
        """
        units = list(filter(None, map(self._get_deletable_entries, self._units)))
        if not units:
            return
        key = self._registration.allocate_wave_key()
        result = await self._write_record(key, replace(self._record, units=units, may_hide=True))
        # If a delayed write recreated it after its removal, no other wave would have seen the conflict.
        self._repair_record_key = None if result.in_flight else key

    async def _write_record(self, key: str, record: WaveRecord) -> PutResult:
        self._write_results[key] = await records.write(self._control_files, key, record)
        return self._write_results[key]

    def _get_deletable_entries(self, unit: DeletionUnit) -> Entries:
        admitted = filter(get_action(unit.action).admits, unit.get_evaluations(self._evaluations))
        live_entries = {entry.key: entry for evaluation in admitted for entry in evaluation.entries}
        return tuple([entry for entry in unit.entries if live_entries.get(entry.key) == entry])

    async def delete(self, entries: Sequence[ObjectInfo]) -> DeleteResult:
        uncontested = [entry for entry in entries if entry.key not in self._contested_keys]
        request = partial(
            self._guard.delete, uncontested, opened_at=self._record.opened_at, deadline=self._record.deadline
        )
        result = await self._session.send({entry.key for entry in uncontested}, request)
        deleted = (Removal.DELETED, Removal.ABSENT)
        self._deleted_keys.update([key for key, removal in result.outcomes.items() if removal in deleted])
        for entry in entries:
            if entry.key in self._contested_keys:
                result.record_failure(entry.key, StoreError(CONTESTED))
        return result

    async def _close(self) -> None:
        """Remove the records, except for units that are unconfirmed or partly deleted.

        The former stay announced until the wave lapses, and the latter until their deletion is finished.
        """
        unconfirmed_keys = self._session.unconfirmed_keys
        remaining_units = [
            unit.entries
            for unit in self._units
            if (unconfirmed_keys and not unconfirmed_keys.isdisjoint(entry.key for entry in unit.entries))
            or self._is_partially_deleted(unit)
        ]
        obsolete_keys = [self._repair_record_key] if self._repair_record_key and not unconfirmed_keys else []
        if remaining_units:
            lapses_at = self._record.lapses_at if unconfirmed_keys else 0
            record = replace(self._record, units=remaining_units, lapses_at=lapses_at)
            await records.write(self._control_files, self._record_key, record)
        else:
            obsolete_keys.append(self._record_key)
        if self._write_results.keys() == set(obsolete_keys):
            await self._control_files.discard_writes(self._write_results)
        elif obsolete_keys:
            await self._control_files.discard(obsolete_keys)

    def _is_partially_deleted(self, unit: DeletionUnit) -> bool:
        remaining_keys = [entry.key for entry in unit.entries if entry.key not in self._deleted_keys]
        if len(remaining_keys) in (0, len(unit.entries)):
            return False
        return not set(remaining_keys).isdisjoint(self._get_live_keys(unit))

    def _get_live_keys(self, unit: DeletionUnit) -> list[str]:
        """The keys that revalidation found for `unit`."""
        evaluations = unit.get_evaluations(self._evaluations)
        return [entry.key for evaluation in evaluations for entry in evaluation.entries]

    async def _prune_directories(self) -> None:
        """Remove the directories of the checkpoints that this wave deleted, or of their optimizer files."""
        file_system = self._session.store.capabilities.file_system
        if file_system is None:
            return
        directories: list[str] = []
        for unit in self._units:
            if unit.level == STRIP_LEVEL and unit.checkpoint_id:
                parents = {
                    get_parent_prefix(entry.key) for entry in unit.entries if entry.key in self._deleted_keys
                }
                directories += (parent for parent in parents if len(parent) > len(unit.checkpoint_id))
                continue
            evaluation = self._evaluations.get(unit.checkpoint_id or "")
            if (
                evaluation
                and evaluation.checkpoint
                and self._deleted_keys.issuperset(self._get_live_keys(unit))
            ):
                directories += (f"{path}/" for path in evaluation.checkpoint.paths)
        await file_system.prune_directories(directories)
