"""The part of a run's plan that `undo --key` restores."""

from collections.abc import Collection, Iterator

from asyncret.collector.actions.registry import get_action
from asyncret.collector.model import DeletionUnit, ObjectKind
from asyncret.core.keys import KeySet
from asyncret.operations.past_runs import LoadedRun, get_sealed_plan
from asyncret.operations.undo.references import load_current_references, load_references
from asyncret.operations.undo.session import References, UndoSession, get_unit_archive_url, has_any_key
from asyncret.sources.bucket.delete_markers import is_version_of
from asyncret_backends.types import ObjectInfo


class UnitSelection:
    """The undoable units that have a key at or below one of `keys`. Without `keys`, all of them."""

    def __init__(self, keys: Collection[str]) -> None:
        self._keys = KeySet(keys)
        self._referenced_keys: set[str] = set()

    def includes(self, unit: DeletionUnit) -> bool:
        if not get_action(unit.action).is_undoable:
            return False
        if not self._keys or has_any_key(unit, self._referenced_keys):
            return True
        checkpoint_ids = [unit.checkpoint_id] if unit.checkpoint_id else []
        return any(map(self._keys.covers, [*checkpoint_ids, *(entry.key for entry in unit.entries)]))

    def iter_units(self, run: LoadedRun) -> Iterator[DeletionUnit]:
        """Yield the selected units in delete order, in which a manifest precedes what it names."""
        for plan_journal in run.plan_journals:
            yield from filter(self.includes, get_sealed_plan(plan_journal).iter_units())

    async def add_references(self, run: LoadedRun, session: UndoSession, *, is_versioned: bool) -> None:
        """Also select what the selected manifests name, without which they cannot be restored."""
        if not self._keys:
            return
        for unit in self.iter_units(run):
            for entry in unit.entries if unit.kind is ObjectKind.MANIFEST else ():
                references = await _load_planned_references(session, unit, entry, is_versioned=is_versioned)
                self._referenced_keys.update(key for candidates in references for key in candidates)


async def _load_planned_references(
    session: UndoSession, unit: DeletionUnit, entry: ObjectInfo, *, is_versioned: bool
) -> References:
    if is_versioned:
        histories = await session.store.require_versioning().list_versions([entry.key])
        for version in histories.get(entry.key, ()):
            if not version.is_marker and is_version_of(entry, version):
                return await load_references(session.store, entry, version)
    url = get_unit_archive_url(unit)
    return await load_current_references(await session.get_archive(url), entry) if url else ()
