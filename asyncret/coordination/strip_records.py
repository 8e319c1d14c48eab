"""Records of the optimizer files that runs have removed, or were about to remove, from kept checkpoints.

A wave writes one for each checkpoint before its first delete. A checkpoint is stripped if a record names
its current weights and a file that it lacks. So a record has no effect after a wave that deleted nothing,
an undo or a new save, and no other write has to be ordered with those.

Read the records after listing the checkpoints: a file that the listing lacks is then in a record.

The record of a deleted checkpoint is *retired*: it moves to where only `undo` reads it, and expires with
the journal of the run that moved it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from asyncret.coordination import records
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.identity import ignore_denied_outer
from asyncret.coordination.state_flags import get_flag_key
from asyncret.core.quantities import DAY
from asyncret.core.strip_selection import StripSelection
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

STRIPPED_PREFIX = "stripped/"
RETIRED_PREFIX = "retired/"
# A key is written again only on the day of its first write. After this long, no wave can depend on it.
UNUSED_RECORD_RETENTION_SECONDS = 2 * DAY


class StripRecord(records.Record, kw_only=True):
    """The keys of `weights` and `files` are relative to `checkpoint_id`."""

    checkpoint_id: str
    weights: ObjectInfo
    files: list[ObjectInfo]
    matches_etag: bool = False  # `undo` is about to restore the weights, maybe as a copy with a new time

    def get_keys(self) -> list[str]:
        return [self.checkpoint_id + entry.key for entry in (self.weights, *self.files)]

    def find_missing_files(
        self, live_entries: Mapping[str, ObjectInfo], prefix: str
    ) -> list[ObjectInfo] | None:
        """Return those of `files` that are missing, or None if the save no longer exists.

        `live_entries` has the checkpoint's files, under keys that start with `prefix`.
        """
        weights = live_entries.get(prefix + self.weights.key)
        if weights is None or weights.size != self.weights.size:
            return None
        # The time decides, because the ETag changes in a directory that was moved to another file system.
        is_copy = self.matches_etag and weights.etag == self.weights.etag
        if weights.modified != self.weights.modified and not is_copy:
            return None
        return [entry for entry in self.files if prefix + entry.key not in live_entries]


def get_record_prefix(checkpoint_id: str) -> str:
    """Return the prefix of the records of a checkpoint, whose id is relative to the control's root."""
    return get_flag_key(STRIPPED_PREFIX, checkpoint_id) + "-"


def get_retired_prefix(journal_id: str) -> str:
    return f"{RETIRED_PREFIX}{quote(journal_id, safe='')}/"


async def write_strip_record(
    control: ControlDirectory, prefix: str, checkpoint_id: str, selection: StripSelection
) -> None:
    """Record `selection`, for a checkpoint of the target at `prefix`. A key never gets another content."""

    def relativize(entry: ObjectInfo) -> ObjectInfo:
        return ObjectInfo(entry.key[len(checkpoint_id) :], entry.etag, entry.size, entry.modified)

    assert selection.weights
    record = StripRecord(
        checkpoint_id=prefix + checkpoint_id,
        weights=relativize(selection.weights),
        files=list(map(relativize, selection.entries)),
    )
    await write_record(control, record)


async def write_record(control: ControlDirectory, record: StripRecord) -> None:
    day = int(control.bucket.now() // DAY)
    digest = hashlib.sha256(records.encode(record)).hexdigest()[:16]
    await records.write(
        control.files, f"{get_record_prefix(record.checkpoint_id)}{day}-{digest}.json", record
    )


@dataclass
class StripRecordReader:
    """Finds the stripped checkpoints of the target at `absolute_prefix`. It reads each record once.

    Attributes:
        controls: The control directories in which a run may have recorded them, the nearest first.
        listed: The records in the first of `controls`, as `refresh` last listed them.
        applied_keys: The keys of the records that have named a missing file.
    """

    controls: Sequence[ControlDirectory]
    absolute_prefix: str
    listed: list[ObjectInfo] = field(default_factory=list)
    applied_keys: set[str] = field(default_factory=set)
    # By a control's root and a record prefix. Only added to, since concurrent waves share it.
    _keys: defaultdict[tuple[str, str], set[str]] = field(default_factory=lambda: defaultdict(set))
    _records: dict[tuple[str, str], StripRecord | None] = field(default_factory=dict)

    async def refresh(self, checkpoint_id: str | None = None) -> None:
        """List the records of one checkpoint, or all of them."""
        for control in self.controls:
            prefix = STRIPPED_PREFIX if checkpoint_id is None else self._get_prefix(control, checkpoint_id)
            entries = []
            if control is self.controls[0]:
                entries = self.listed = await control.files.list_prefix(prefix)
            else:
                async with ignore_denied_outer(self.controls[0]):
                    entries = await control.files.list_prefix(prefix)
            for entry in entries:
                self._keys[control.root, entry.key.partition("-")[0] + "-"].add(entry.key)

    async def find_missing_files(
        self, checkpoints: Iterable[AssembledCheckpoint]
    ) -> dict[str, Collection[ObjectInfo]]:
        """Return the files that each stripped checkpoint has lost, by its id. Their keys are relative to it.

        The keys of `checkpoints` must have been retained, and listed before the last `refresh`.
        """
        if not self._keys:
            return {}
        recorded = [
            (checkpoint, control, key)
            for checkpoint in checkpoints
            for control in self.controls
            for key in sorted(self._keys.get((control.root, self._get_prefix(control, checkpoint.id)), ()))
        ]
        unread = [
            (control, key) for _, control, key in recorded if not self._records.get((control.root, key))
        ]
        await map_concurrently(lambda location: self.read_record(*location), unread)
        missing_files: dict[str, dict[str, ObjectInfo]] = {}
        for checkpoint, control, key in recorded:
            record = self._records[control.root, key]
            live_entries = {entry.key: entry for entry in checkpoint.load_entries()}
            if files := record and record.find_missing_files(live_entries, checkpoint.id):
                missing_files.setdefault(checkpoint.id, {}).update((entry.key, entry) for entry in files)
                self.applied_keys.add(key)
        return {checkpoint_id: files.values() for checkpoint_id, files in missing_files.items()}

    async def read_record(self, control: ControlDirectory, key: str) -> StripRecord | None:
        location = control.root, key
        if not self._records.get(location):
            self._records[location] = await records.read(control.files, key, StripRecord)
        return self._records[location]

    async def discard_obsolete(
        self, entries: Sequence[ObjectInfo], journal_id: str, *, is_pinned: bool = False
    ) -> None:
        """Remove those of the `listed` records in `entries` that the live store shows to be of no use.

        That of a deleted checkpoint is retired under `journal_id`.
        With `is_pinned`, no wave can be about to delete what a record names, so its age does not matter.
        """
        control = self.controls[0]
        prefix = control.relativize_key(self.absolute_prefix)
        loaded = await map_concurrently(lambda entry: self.read_record(control, entry.key), entries)
        # Credentials for one target may have no access to another.
        candidates = [
            (entry, record)
            for entry, record in zip(entries, loaded, strict=True)
            if record and record.checkpoint_id.startswith(prefix)
        ]
        if not candidates:
            return
        keys = [key for _, record in candidates for key in record.get_keys()]
        live_entries = {entry.key: entry for entry in await control.governed_store.scan_sorted(keys)}
        cutoff = control.bucket.now() - UNUSED_RECORD_RETENTION_SECONDS
        obsolete_keys = []
        retired_records = {}
        for entry, record in candidates:
            missing_files = record.find_missing_files(live_entries, record.checkpoint_id)
            if missing_files is None or (not missing_files and (is_pinned or entry.modified < cutoff)):
                obsolete_keys.append(entry.key)
            if record.checkpoint_id + record.weights.key not in live_entries:
                retired_records[get_retired_prefix(journal_id) + entry.key.removeprefix(STRIPPED_PREFIX)] = (
                    record
                )
        await map_concurrently(lambda item: records.write(control.files, *item), retired_records.items())
        if obsolete_keys:
            await control.files.discard(obsolete_keys)

    def select_listed(self, checkpoint_ids: Iterable[str]) -> list[ObjectInfo]:
        """Select the `listed` records of these checkpoints."""
        prefixes = {self._get_prefix(self.controls[0], checkpoint_id) for checkpoint_id in checkpoint_ids}
        return [entry for entry in self.listed if entry.key.partition("-")[0] + "-" in prefixes]

    def _get_prefix(self, control: ControlDirectory, checkpoint_id: str) -> str:
        return get_record_prefix(control.relativize_key(self.absolute_prefix + checkpoint_id))
