"""The state that the restores of one `undo` share, whether from versions or from an archive."""

from collections.abc import Collection, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from asyncret.collector.actions.registry import get_action
from asyncret.collector.archive.archiver import open_archive
from asyncret.collector.model import DeletionUnit, ObjectKind
from asyncret.collector.run_journal import MAX_REPORTED_ERRORS
from asyncret.coordination.lease import Lease
from asyncret.coordination.target import Target
from asyncret.layouts.manifest_references import list_named_objects
from asyncret.operations.undo.report import RestoreResult, UndoReport
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import ObjectInfo

References = Sequence[Collection[str]]  # for each name in a manifest, the keys that it may refer to


def get_unit_archive_url(unit: DeletionUnit) -> str | None:
    return get_action(unit.action).get_archive_url(unit.parameters)


def has_any_key(unit: DeletionUnit, keys: set[str]) -> bool:
    return not keys.isdisjoint(entry.key for entry in unit.entries)


@dataclass(kw_only=True)
class UndoSession:
    """One undo on `target`, under the pin `lease`.

    Attributes:
        in_flight_keys: The keys whose delete can still land.
        deferred_keys: The keys that are left to a later undo for that reason.
        hold_keys: What to hold afterwards.
        present_keys: The keys of the current batch that were restored or in place.
    """

    target: Target
    lease: Lease
    report: UndoReport
    in_flight_keys: set[str]
    exit_stack: AsyncExitStack  # closes the archives
    deferred_keys: set[str] = field(default_factory=set)
    hold_keys: list[str] = field(default_factory=list)
    present_keys: set[str] = field(default_factory=set)
    _archives: dict[str, ObjectStore] = field(default_factory=dict)

    @property
    def store(self) -> ObjectStore:
        return self.target.store

    async def get_archive(self, url: str) -> ObjectStore:
        """Return the archive at `url`, which is opened on first use."""
        if url not in self._archives:
            self._archives[url] = await self.exit_stack.enter_async_context(open_archive(self.store, url))
        return self._archives[url]

    def is_exposed_to_in_flight_delete(self, unit: DeletionUnit, restored_keys: Collection[str]) -> bool:
        """Whether `restored_keys` would make a checkpoint look complete while a delete of it can land."""
        is_checkpoint = unit.kind in (ObjectKind.CHECKPOINT, ObjectKind.MANIFEST)
        if not (is_checkpoint and has_any_key(unit, self.in_flight_keys)):
            return False
        # In a layout without completion markers, any file can be the one that makes it look complete.
        return any(entry.key in restored_keys for entry in unit.entries[: unit.leading_count] or unit.entries)

    def defer_unit(self, unit: DeletionUnit) -> None:
        self.deferred_keys.update(entry.key for entry in unit.entries)

    async def select_resolvable_manifests(
        self, units: Sequence[DeletionUnit], unit_references: Sequence[References]
    ) -> list[DeletionUnit]:
        """Select the manifests whose objects all exist, and defer those whose objects may yet be deleted."""
        unit_keys = [
            {key for candidates in references for key in candidates} for references in unit_references
        ]
        listed_entries = await list_named_objects(self.store, set().union(*unit_keys))
        existing_keys = {entry.key for entry in listed_entries}

        resolvable_units = []
        for unit, references, keys in zip(units, unit_references, unit_keys, strict=True):
            if not (keys.isdisjoint(self.in_flight_keys) and keys.isdisjoint(self.deferred_keys)):
                self.defer_unit(unit)
                continue
            # The manifests of a cycle are restored together, so they may name each other.
            available_keys = (keys & existing_keys) | {entry.key for entry in unit.entries}
            if not any(available_keys.isdisjoint(candidates) for candidates in references):
                resolvable_units.append(unit)
        return resolvable_units

    def get_withheld_result(self, entry: ObjectInfo) -> RestoreResult:
        """The result for an entry that could be restored, if the rest of its unit could."""
        return RestoreResult.DEFERRED if entry.key in self.deferred_keys else RestoreResult.INCOMPLETE

    def record_result(self, entry: ObjectInfo, result: RestoreResult, error: object = None) -> None:
        report = self.report
        if result in (RestoreResult.RESTORED, RestoreResult.IN_PLACE):
            self.present_keys.add(entry.key)
        if result is RestoreResult.RESTORED:
            report.restored += 1
            report.restored_bytes += entry.size
        elif result is RestoreResult.IN_PLACE:
            report.in_place += 1
        else:
            report.not_restored[result.value] += 1
        if error and result is RestoreResult.FAILED and len(report.errors) < MAX_REPORTED_ERRORS:
            report.errors[entry.key] = str(error)
        if report.results is not None:
            report.results[entry.key] = result.value
