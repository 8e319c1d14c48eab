"""The `Preparer` that copies units to an archive, and verifies the copies inside their wave."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import chain

from asyncret.collector.archive.copier import CopyGroup, GroupCopier
from asyncret.collector.manifest_order import order_manifests
from asyncret.collector.model import DeletionUnit, Entries, ObjectKind
from asyncret.collector.preparation import TargetAccess
from asyncret.core.keys import ARCHIVE_MARKER_KEY
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import DeleteResult, ObjectInfo, Removal

ARCHIVE_MARKER_BODY = b'{"format":1}\n'


@asynccontextmanager
async def open_archive(target_store: ObjectStore, url: str) -> AsyncIterator[PrefixedStore]:
    """Open the prefix `url`, which ends in "/", with the connection settings of `target_store`."""
    async with target_store.open_peer(url) as store:
        yield PrefixedStore(store, url.removeprefix(store.url))


async def mark_archive(archive: ObjectStore) -> None:
    """Write the marker by which a run on a wider target knows not to collect `archive`."""
    if await archive.get(ARCHIVE_MARKER_KEY) is None:
        await archive.put(ARCHIVE_MARKER_KEY, ARCHIVE_MARKER_BODY)


def build_copy_group(unit: DeletionUnit, sources: Mapping[str, ObjectInfo]) -> CopyGroup:
    """Order those entries of `unit` that have one of `sources`, by key: the reverse of the delete order."""
    *file_steps, last_step = (
        tuple(sources[entry.key] for entry in step if entry.key in sources)
        for step in reversed(unit.split_into_steps())
    )
    return CopyGroup(file_steps, [last_step])


class Archiver:
    """Copies units from `target` to `archive`. A manifest is copied with everything that it names."""

    def __init__(self, target: TargetAccess, archive: ObjectStore, storage_class: str) -> None:
        self._list_references = target.list_references
        self._hold_copies = target.hold_copies
        self._archive_url = archive.url
        self._copier = GroupCopier(target.store, archive, storage_class=storage_class)
        # A chain of manifests would otherwise be traversed once for each of them.
        self._archived_manifest_keys: set[str] = set()

    async def prepare(self, units: Sequence[DeletionUnit]) -> "_ArchivedWave":
        groups = [build_copy_group(unit, {entry.key: entry for entry in unit.entries}) for unit in units]
        manifest_groups = [
            group for unit, group in zip(units, groups, strict=True) if unit.kind is ObjectKind.MANIFEST
        ]
        await map_concurrently(self._add_references, manifest_groups)
        await self._copier.copy_groups(groups)
        await self._hold_reused_copies(groups)
        for group in manifest_groups:
            self._archived_manifest_keys |= group.receipts.keys() & {
                entry.key for entry in chain(*group.marker_steps) if not (group.errors or group.has_changed)
            }
        self._copier.forget_keys([entry.key for unit in units for entry in unit.entries])
        return _ArchivedWave(
            self._copier, {unit.entries[0].key: group for unit, group in zip(units, groups, strict=True)}
        )

    async def _hold_reused_copies(self, groups: Sequence[CopyGroup]) -> None:
        """If that fails, the groups lose their receipts, and so stay in the target until a later run."""
        groups = [group for group in groups if group.reused_keys and not group.errors]
        urls = {self._archive_url + key for group in groups for key in group.reused_keys}
        if urls and not await self._hold_copies(urls):
            for group in groups:
                group.receipts.clear()

    async def _add_references(self, group: CopyGroup) -> None:
        """Put what the manifests of `group` name, directly or not, before them.

        That includes objects which other checkpoints keep, because the archive must not depend on them.
        """
        own_entries = tuple(group.iter_entries())
        entries = {entry.key: entry for entry in own_entries}
        references: dict[str, set[str]] = {}  # by the key of each manifest that names something
        pending_entries = list(own_entries)
        while pending_entries:
            entry = pending_entries.pop()
            named_entries = await self._list_references(entry)
            if named_entries is None:
                group.has_changed = True
            elif named_entries:
                references[entry.key] = {named.key for named in named_entries}
            for named in named_entries or ():
                if named.key not in entries and named.key not in self._archived_manifest_keys:
                    entries[named.key] = named
                    pending_entries.append(named)

        manifest_keys = references.keys() | {entry.key for entry in own_entries}
        graph = {key: manifest_keys & references.get(key, set()) for key in sorted(manifest_keys)}
        group.file_steps = [tuple(entry for key, entry in entries.items() if key not in graph)]
        group.marker_steps = [tuple(map(entries.__getitem__, keys)) for _, keys in order_manifests(graph)][
            ::-1
        ]


@dataclass(frozen=True)
class _ArchivedWave:
    """The `Preparation` of a wave. `groups` is indexed by the first key of each unit."""

    copier: GroupCopier
    groups: Mapping[str, CopyGroup]

    async def verify(self, units: Sequence[tuple[DeletionUnit, Entries]]) -> DeleteResult:
        """Require a receipt for every entry, and list the archive to see that each still holds."""
        groups = [self.groups[unit.entries[0].key] for unit, _ in units]
        copies = await self.copier.list_copies({key for group in groups for key in group.receipts})
        result = DeleteResult()
        for group, (unit, entries) in zip(groups, units, strict=True):
            keys = {entry.key for entry in entries}
            first_key = entries[0].key
            # An error on a checkpoint's file that no longer exists would fail every resume too.
            if group.errors and (unit.kind is ObjectKind.MANIFEST or not keys.isdisjoint(group.errors)):
                for key, error in group.errors.items():
                    result.record_failure(key if key in keys else first_key, error)
            elif group.errors or not keys <= group.receipts.keys():
                result.outcomes[first_key] = Removal.CHANGED
            elif not all(
                key in copies and (copies[key].etag, copies[key].size) == (receipt.etag, receipt.source.size)
                for key, receipt in group.receipts.items()
            ):
                result.outcomes[first_key] = Removal.LATE
        return result
