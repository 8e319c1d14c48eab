"""Restoring what a run hid in a versioned bucket, by removing its delete markers."""

from collections.abc import Collection, Sequence

from asyncret.collector.model import DeletionUnit, ObjectKind
from asyncret.collector.run_journal import MAX_REPORTED_ERRORS, RunJournal
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.undo.hold import get_hold_keys
from asyncret.operations.undo.key_states import KeyState, KeyStates
from asyncret.operations.undo.references import load_references
from asyncret.operations.undo.report import RestoreResult
from asyncret.operations.undo.session import UndoSession, get_unit_archive_url, has_any_key
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

_UNRESTORABLE_RESULTS = {
    KeyState.HIDDEN_BY_OTHER: RestoreResult.NOT_OURS,
    KeyState.OVERWRITTEN: RestoreResult.OVERWRITTEN,
    KeyState.PURGED: RestoreResult.GONE,
}


class VersionRestorer:
    """Restores the units of one journal, each completely or not at all, and its completion marker last."""

    def __init__(self, session: UndoSession, run_journal: RunJournal) -> None:
        self._session = session
        self._store = session.store
        self._states = KeyStates(session.target, run_journal)

    async def restore_batch(self, batch: Sequence[DeletionUnit]) -> list[DeletionUnit]:
        """Restore `batch`, whose units have one level. Returns those that only their archive can restore."""
        states = self._states
        await states.refresh(batch)
        units: list[DeletionUnit] = []
        archive_units: list[DeletionUnit] = []
        for unit in batch:
            needs_archive = get_unit_archive_url(unit) and states.has_lost_versions(unit)
            (archive_units if needs_archive else units).append(unit)
        hidden_keys = {entry.key for unit in units for entry in states.select_hidden(unit.entries)}
        hidden_units = [unit for unit in units if has_any_key(unit, hidden_keys)]
        errors = await self._restore_units(await self._select_safe_units(hidden_units))
        for unit in units:
            self._warn_if_partially_planned(unit)
            current_entries = [
                entry
                for entry in unit.entries
                if states.get_state(entry) is KeyState.CURRENT and entry.key not in states.skipped_keys
            ]
            self._session.hold_keys += get_hold_keys(unit, current_entries)
            for entry in unit.entries:
                error = errors.get(entry.key)
                result = self._get_result(entry, was_hidden=entry.key in hidden_keys, has_error=bool(error))
                self._session.record_result(entry, result, error)
        states.clear()
        return archive_units

    async def _select_safe_units(self, units: Sequence[DeletionUnit]) -> list[DeletionUnit]:
        """Select the units that would be complete once restored, and defer those that might not stay so."""
        safe_units = []
        for unit in filter(self._states.is_restorable, units):
            hidden_keys = {entry.key for entry in self._states.select_hidden(unit.entries)}
            if self._session.is_exposed_to_in_flight_delete(unit, hidden_keys):
                self._session.defer_unit(unit)
            else:
                safe_units.append(unit)
        if safe_units and safe_units[0].kind is ObjectKind.MANIFEST:
            references = await map_concurrently(self._load_unit_references, safe_units)
            return await self._session.select_resolvable_manifests(safe_units, references)
        return safe_units

    async def _load_unit_references(self, unit: DeletionUnit) -> list[Collection[str]]:
        references: list[Collection[str]] = []
        for entry in unit.entries:
            references += await load_references(self._store, entry, self._states.get_newest_write(entry))
        return references

    async def _restore_units(self, units: Sequence[DeletionUnit]) -> dict[str, str]:
        """Reverse the units' delete steps, dropping any unit that fails one. Returns the errors by key."""
        states = self._states
        errors: dict[str, str] = {}
        step_count = max((len(unit.split_into_steps()) for unit in units), default=0)
        for step_index in reversed(range(step_count)):
            units = list(filter(states.is_restorable, units))
            entries = [entry for unit in units for entry in states.select_hidden(_get_step(unit, step_index))]
            if not entries:
                continue
            errors |= await self._remove_markers(entries)
            await states.refresh(units)
            failed_keys = {entry.key for entry in states.select_hidden(entries)}
            for key in failed_keys:
                errors.setdefault(key, "the store still lists its delete marker")
            units = [unit for unit in units if not has_any_key(unit, failed_keys)]
        return errors

    async def _remove_markers(self, entries: Sequence[ObjectInfo]) -> dict[str, str]:
        """Delete the markers by version id, so that a newer write stays current whenever it lands."""
        lease = self._session.lease
        lease.check()
        markers = [marker for entry in entries for marker in self._states.get_markers(entry)]
        # If a request gets no response, the pin must outlast it.
        had_request_in_flight = lease.must_lapse
        lease.must_lapse = True
        result = await self._store.require_versioning().purge_versions(markers, deadline=lease.ends_at)
        lease.must_lapse = had_request_in_flight or bool(result.in_flight)
        return {key: str(error) for key, error in result.errors.items()}

    def _warn_if_partially_planned(self, unit: DeletionUnit) -> None:
        missed_key = self._states.missed_keys.get(unit.checkpoint_id or "")
        warnings = self._session.report.typed_warnings
        if missed_key and len(warnings) < MAX_REPORTED_ERRORS and self._states.select_hidden(unit.entries):
            warnings.append(
                RunWarning(
                    WarningCode.UNDO_INCOMPLETE_CHECKPOINT, checkpoint=unit.checkpoint_id, key=missed_key
                )
            )

    def _get_result(self, entry: ObjectInfo, *, was_hidden: bool, has_error: bool) -> RestoreResult:
        state = self._states.get_state(entry)
        if state is KeyState.CURRENT:
            return RestoreResult.RESTORED if was_hidden else RestoreResult.IN_PLACE
        if state is not KeyState.HIDDEN:
            return _UNRESTORABLE_RESULTS[state]
        if has_error:
            return RestoreResult.FAILED
        return self._session.get_withheld_result(entry)


def _get_step(unit: DeletionUnit, step_index: int) -> Sequence[ObjectInfo]:
    steps = unit.split_into_steps()
    return steps[step_index] if step_index < len(steps) else ()
