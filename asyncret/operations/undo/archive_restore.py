"""Restoring what a run deleted by copying it back from its archive. The copies stay there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from asyncret.collector.actions.archive import was_stripped
from asyncret.collector.archive.archiver import build_copy_group
from asyncret.collector.archive.copier import GroupCopier
from asyncret.collector.model import DeletionUnit, ObjectKind
from asyncret.collector.run_journal import RunJournal
from asyncret.coordination.restored_times import record_restored_times
from asyncret.operations.undo.hold import get_hold_keys
from asyncret.operations.undo.references import load_current_references
from asyncret.operations.undo.report import RestoreResult
from asyncret.operations.undo.session import UndoSession, get_unit_archive_url
from asyncret_backends.errors import AlreadyExists, StoreError
from asyncret_backends.prefixes import find_prefix_span
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo


@dataclass(eq=False)
class _UnitRestore:
    """One unit's progress. An entry has either a copy or a result from the start."""

    unit: DeletionUnit
    missing_keys: set[str]
    copies: dict[str, ObjectInfo] = field(default_factory=dict)  # of the entries that are not in place
    results: dict[str, RestoreResult] = field(default_factory=dict)
    errors: dict[str, StoreError] = field(default_factory=dict)

    @property
    def is_possible(self) -> bool:
        return bool(self.copies) and set(self.results.values()) <= {RestoreResult.IN_PLACE}


class ArchiveRestorer:
    """Copies the units of one journal back, each completely or not at all, and its marker last."""

    def __init__(self, session: UndoSession, run_journal: RunJournal) -> None:
        self._session = session
        self._journal = run_journal
        self._deleted_keys = set(run_journal.report.deleted or ())
        self._skipped_keys = run_journal.get_untouched_keys()

    async def restore_batch(self, units: Sequence[DeletionUnit]) -> None:
        """Restore `units`, which have one level. Those without an archive are only reported."""
        for url in dict.fromkeys(map(get_unit_archive_url, units)):
            archive = await self._session.get_archive(url) if url else None
            archive_units = [unit for unit in units if get_unit_archive_url(unit) == url]
            restores = await self._inspect_units(archive, archive_units)
            if archive:
                await self._copy_back(archive, await self._select_safe(archive, restores))
            for restore in restores:
                self._record_results(restore)

    async def _inspect_units(
        self, archive: ObjectStore | None, units: Sequence[DeletionUnit]
    ) -> list[_UnitRestore]:
        prefixes = {entry.key for unit in units for entry in unit.entries}
        prefixes.update(unit.checkpoint_id for unit in units if unit.checkpoint_id)
        live = {entry.key: entry for entry in await self._session.store.scan_sorted(prefixes)}
        copies = {entry.key: entry for entry in await archive.scan_sorted(prefixes)} if archive else {}
        copied_only_keys = [key for key in copies if key not in live]

        async def inspect_unit(unit: DeletionUnit) -> _UnitRestore:
            restore = _UnitRestore(unit, {entry.key for entry in unit.entries if entry.key not in live})
            for entry in unit.entries:
                key = entry.key
                if live.get(key) == entry:
                    restore.results[key] = RestoreResult.IN_PLACE
                elif key not in live and (key in self._skipped_keys or not self._journal.attempt_count):
                    restore.results[key] = RestoreResult.NOT_OURS
                elif (
                    archive and key in copies and await self._is_planned_content(archive, copies[key], entry)
                ):
                    restore.copies[key] = copies[key]
                else:
                    restore.results[key] = RestoreResult.OVERWRITTEN if key in live else RestoreResult.GONE
            if restore.missing_keys and self._may_be_planned_in_part(unit, copied_only_keys):
                restore.copies.clear()
            return restore

        return await map_concurrently(inspect_unit, units)

    async def _is_planned_content(self, archive: ObjectStore, copy: ObjectInfo, entry: ObjectInfo) -> bool:
        """A copy that was there before the run has no label, but the run compared it before the delete."""
        is_verified = entry.key in self._deleted_keys and copy.size == entry.size
        written_at = max(copy.modified, copy.changed)
        if is_verified and written_at <= self._journal.last_active_at + 1:  # journaled times are truncated
            return True
        return await archive.require_copying().is_copy_of(copy, entry)

    def _may_be_planned_in_part(self, unit: DeletionUnit, copied_only_keys: Sequence[str]) -> bool:
        """Whether the plan may lack files that another run was archiving while this one listed them.

        That run would have deleted the marker first, so this run's own delete of it rules that out.
        A stripped checkpoint is expected to lack files, which the run that stripped it may have archived.
        """
        checkpoint_id = unit.checkpoint_id
        first_entries = unit.entries[: unit.leading_count]
        if not checkpoint_id or was_stripped(unit.parameters):
            return False
        if first_entries and self._deleted_keys.issuperset(entry.key for entry in first_entries):
            return False
        start, end = find_prefix_span(copied_only_keys, checkpoint_id)
        other_keys = set(copied_only_keys[start:end]).difference(entry.key for entry in unit.entries)
        # `ckpt-10.index` is no file of `ckpt-1`.
        return any(
            checkpoint_id.endswith("/") or not key[len(checkpoint_id) :][:1].isdigit() for key in other_keys
        )

    async def _select_safe(
        self, archive: ObjectStore, restores: Sequence[_UnitRestore]
    ) -> list[_UnitRestore]:
        """Select the units that would be complete once restored, and defer those that might not stay so."""
        session = self._session
        safe_restores = []
        for restore in restores:
            if restore.is_possible and session.is_exposed_to_in_flight_delete(
                restore.unit, restore.missing_keys
            ):
                session.defer_unit(restore.unit)
            elif restore.is_possible:
                safe_restores.append(restore)
        if not (safe_restores and safe_restores[0].unit.kind is ObjectKind.MANIFEST):
            return safe_restores

        async def load_references(restore: _UnitRestore) -> list[Collection[str]]:
            references: list[Collection[str]] = []
            for key in restore.missing_keys:
                try:
                    references += await load_current_references(archive, restore.copies[key])
                except StoreError as error:
                    restore.errors[key] = error
            return references

        units = await session.select_resolvable_manifests(
            [restore.unit for restore in safe_restores],
            await map_concurrently(load_references, safe_restores),
        )
        first_keys = {unit.entries[0].key for unit in units}
        return [
            restore
            for restore in safe_restores
            if restore.unit.entries[0].key in first_keys and not restore.errors
        ]

    async def _copy_back(self, archive: ObjectStore, restores: Sequence[_UnitRestore]) -> None:
        session = self._session
        copier = GroupCopier(archive, session.store, exclusive=True, before_copy=session.lease.check)
        groups = [build_copy_group(restore.unit, restore.copies) for restore in restores]
        async with record_restored_times(session.lease.control, self._get_saved_times(restores)):
            await copier.copy_groups(groups)
        for restore, group in zip(restores, groups, strict=True):
            restore.errors = group.errors
            for key in group.receipts:
                is_restored = key in restore.missing_keys
                restore.results[key] = RestoreResult.RESTORED if is_restored else RestoreResult.IN_PLACE

    def _get_saved_times(self, restores: Sequence[_UnitRestore]) -> dict[str, float]:
        """The times that the checkpoints of `restores` lose by a copy. A local file keeps its own."""
        session = self._session
        if session.store.capabilities.file_system:
            return {}
        prefix = session.lease.control.relativize_key(session.target.prefix)
        return {
            prefix + restore.unit.checkpoint_id: max(entry.modified for entry in restore.unit.entries)
            for restore in restores
            if restore.unit.checkpoint_id and restore.missing_keys
        }

    def _record_results(self, restore: _UnitRestore) -> None:
        session = self._session
        held_entries = []
        for entry in restore.unit.entries:
            error = restore.errors.get(entry.key)
            if error:
                result = (
                    RestoreResult.OVERWRITTEN if isinstance(error, AlreadyExists) else RestoreResult.FAILED
                )
            else:
                result = restore.results.get(entry.key) or session.get_withheld_result(entry)
            session.record_result(entry, result, error)
            # A copy that failed without a response may still arrive.
            is_present = result in (RestoreResult.RESTORED, RestoreResult.IN_PLACE, RestoreResult.FAILED)
            if is_present and entry.key not in self._skipped_keys:
                held_entries.append(entry)
        session.hold_keys += get_hold_keys(restore.unit, held_entries)
