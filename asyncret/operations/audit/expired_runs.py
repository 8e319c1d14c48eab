"""Presents a target's expired runs and hold events to the collector as an inventory."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Self
from urllib.parse import quote

from asyncret.collector.actions.registry import get_action
from asyncret.collector.archive.archiver import open_archive
from asyncret.collector.plan_codec import decode_units
from asyncret.collector.shard_ids import get_shard_run_ids, get_shards_key
from asyncret.collector.shard_journals import iter_run_entries
from asyncret.coordination import records
from asyncret.coordination.attempts import (
    LIVE_PREFIX,
    STALE_ATTEMPT_SECONDS,
    is_wave_key,
    parse_attempt_run_id,
)
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.hold_events import HOLD_EVENTS_PREFIX, HoldEvent
from asyncret.coordination.hold_records import read_holds
from asyncret.coordination.strip_records import RETIRED_PREFIX, get_retired_prefix
from asyncret.coordination.tombstones import delete_tombstone, has_tombstone, write_tombstone
from asyncret.coordination.wave_state import VERSIONED_GUARD_NAME
from asyncret.core.keys import CONTROL_PREFIX
from asyncret.core.model import Checkpoint, StoredObject
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.audit.run_archive import RunArchive
from asyncret.operations.reports.stored import get_json_report_key, get_markdown_report_key
from asyncret.operations.run_index import (
    JOURNALS_PREFIX,
    RUNS_PREFIX,
    TRIM_SUFFIX,
    UNFINISHED_PREFIX,
    RunRecord,
    parse_summary_run_id,
)
from asyncret.sources.inventory.protocols import HoldSet
from asyncret_backends.errors import StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo, Removal
from asyncret_journal.log import JournalEntry, JournalError

LOG_CORPUS = "asyncret"
LOG_DATA_CLASS = "operational_log"
RUN_CHECK_CONCURRENCY = 4
VERSION_LOOKUP_BATCH_SIZE = 1000


class ExpiredRunInventory:
    """Implements `Inventory` and `Holds` over the records that are older than `keep_runs`.

    A run is one object, identified by its summary's key; removing it also removes its journal and
    reports. A record that is still needed is reported as being under an evidence hold.
    """

    def __init__(self, archive: RunArchive, control: ControlDirectory) -> None:
        self._archive = archive
        self._control = control
        self._files = control.files
        self.name = f"{archive.target}/{CONTROL_PREFIX}"  # the target of a log retention run
        self.entries: list[ObjectInfo] = []  # every record, as of the latest listing
        self.expired_entries: dict[str, ObjectInfo] = {}  # of every target that shares `control`
        self._own_keys: list[str] = []  # the subset that belongs to this target
        self._protected_keys: set[str] = set()
        self._shard_counts: dict[str, int] = {}  # by run id

    @classmethod
    async def load(cls, archive: RunArchive, control: ControlDirectory, *, cutoff: float) -> Self:
        """Find the records last modified at or before the timestamp `cutoff`."""
        inventory = cls(archive, control)
        entries = await inventory._list_records()
        inventory.expired_entries = {entry.key: entry for entry in entries if entry.modified <= cutoff}
        if inventory.expired_entries:
            await inventory._load_runs()
            await inventory._load_hold_events()
        return inventory

    @property
    def has_removable_records(self) -> bool:
        return not self._protected_keys.issuperset(self._own_keys)

    def get_kept_run_times(self) -> list[float]:
        """Return when each expired run that stays, in this target or in another, was last recorded."""
        removable_keys = set(self._own_keys) - self._protected_keys
        return [
            entry.modified
            for key, entry in self.expired_entries.items()
            if key.startswith(RUNS_PREFIX) and key not in removable_keys
        ]

    async def current(self) -> HoldSet:
        return HoldSet(evidence=self._protected_keys)

    async def token(self) -> object:
        """Constant, because `remove` itself synchronizes with any run that was resumed meanwhile."""
        return None

    async def objects(self) -> AsyncIterator[Sequence[StoredObject]]:
        yield [_build_stored_object(self.expired_entries[key]) for key in sorted(self._own_keys)]

    async def checkpoints(self) -> Sequence[Checkpoint]:
        return ()

    async def lookup(self, object_ids: Collection[str]) -> Iterable[StoredObject]:
        return [
            _build_stored_object(entry) for entry in await self._list_records() if entry.key in object_ids
        ]

    async def remove(self, objects: Sequence[StoredObject]) -> Mapping[str, Removal]:
        """Write each run's tombstone, and only then check for a live attempt of that run.

        An attempt registers and then checks for the tombstone, so at least one side sees the other.
        """
        control = self._control
        object_ids = [stored.object_id for stored in objects]
        summaries = {
            parse_summary_run_id(stored.object_id): stored
            for stored in objects
            if stored.object_id.startswith(RUNS_PREFIX)
        }
        await map_concurrently(lambda run_id: write_tombstone(control, run_id), summaries)
        active_run_ids = await self._list_active_run_ids()
        current_objects = {stored.object_id: stored for stored in await self.lookup(set(object_ids))}
        changed_keys = {  # by run id
            run_id: summary.object_id
            for run_id, summary in summaries.items()
            if run_id in active_run_ids or current_objects.get(summary.object_id) != summary
        }
        # A run whose summary no longer exists was expired by another process, and keeps its tombstone.
        resumed_run_ids = [run_id for run_id, key in changed_keys.items() if key in current_objects]
        await map_concurrently(lambda run_id: delete_tombstone(control, run_id), resumed_run_ids)
        await self._delete_journals_and_reports(summaries.keys() - changed_keys.keys())
        # Summaries are deleted last, so that a crash leaves nothing that the next pass cannot find.
        kept_keys = set(changed_keys.values())
        removed_keys = set(object_ids) - kept_keys
        await self._files.discard(sorted(removed_keys))
        self.entries = [entry for entry in self.entries if entry.key not in removed_keys]
        return {key: Removal.CHANGED if key in kept_keys else Removal.DELETED for key in object_ids}

    async def _delete_journals_and_reports(self, run_ids: Collection[str]) -> None:
        journal_ids = [
            journal_id
            for run_id in run_ids
            for journal_id in (run_id, *get_shard_run_ids(run_id, self._shard_counts[run_id]))
        ]
        journal_prefixes = [f"{JOURNALS_PREFIX}{quote(journal_id, safe='')}/" for journal_id in journal_ids]
        listings = await map_concurrently(self._files.list_prefix, journal_prefixes)
        keys = [entry.key for listing in listings for entry in listing]
        retired_prefixes = tuple(map(get_retired_prefix, journal_ids))
        retired_entries = await self._files.list_prefix(RETIRED_PREFIX)
        keys += (entry.key for entry in retired_entries if entry.key.startswith(retired_prefixes))
        keys += (get_shards_key(run_id) for run_id in run_ids if self._shard_counts[run_id])
        keys += map(get_json_report_key, run_ids)
        keys += map(get_markdown_report_key, run_ids)
        await self._files.discard(keys)
        if file_system := self._files.capabilities.file_system:
            await file_system.prune_directories([*journal_prefixes, *retired_prefixes])

    async def _list_records(self) -> list[ObjectInfo]:
        listings = await map_concurrently(self._files.list_prefix, (RUNS_PREFIX, HOLD_EVENTS_PREFIX))
        self.entries = [entry for listing in listings for entry in listing]
        return self.entries

    async def _load_runs(self) -> None:
        active_run_ids = await self._list_active_run_ids()

        async def add_run(run: RunRecord) -> None:
            key = f"{RUNS_PREFIX}{run.run_id}.json"
            if key not in self.expired_entries:
                return
            self._own_keys.append(key)
            self._shard_counts[run.run_id] = run.shard_count
            is_resumable = run.state == "unfinished" and not run.is_log_retention
            if is_resumable or run.run_id in active_run_ids or await self._can_be_undone(run):
                self._protected_keys.add(key)

        runs = await self._archive.read_runs(
            key for key in self.expired_entries if key.startswith(RUNS_PREFIX)
        )
        await map_concurrently(add_run, filter(self._is_own_run, runs), limit=RUN_CHECK_CONCURRENCY)

    def _is_own_run(self, run: RunRecord) -> bool:
        """Another target has its own `keep_runs`. A trim has none, and follows the target above it."""
        target = self._archive.target
        is_nested_trim = run.run_id.endswith(TRIM_SUFFIX) and run.target.startswith(target + "/")
        return run.target in (target, self.name) or is_nested_trim

    async def _load_hold_events(self) -> None:
        context = self._archive.context
        keys = [key for key in self.expired_entries if key.startswith(HOLD_EVENTS_PREFIX)]
        if context.document_path or not keys:
            return
        existing_hold_ids = {hold.id for hold in await read_holds(self._control)}
        prefix = self._control.relativize_key(context.bucket_target.prefix)
        events = await map_concurrently(lambda key: records.read(self._files, key, HoldEvent), keys)
        for key, event in zip(keys, events, strict=True):
            if event and any(f"{held_key}/".startswith(prefix) for held_key in event.keys):
                self._own_keys.append(key)
                if event.hold_id in existing_hold_ids:
                    self._protected_keys.add(key)

    async def _list_active_run_ids(self) -> set[str]:
        """Return the runs that have a live attempt or are unfinished.

        Live attempts are listed first: one that ends between the listings has written its unfinished record.
        """
        stale_before = self._archive.now() - STALE_ATTEMPT_SECONDS
        live_run_ids = {
            parse_attempt_run_id(entry.key)
            for entry in await self._files.list_prefix(LIVE_PREFIX)
            if entry.modified > stale_before or is_wave_key(entry.key)
        }
        unfinished_entries = await self._files.list_prefix(UNFINISHED_PREFIX)
        return live_run_ids | {parse_summary_run_id(entry.key) for entry in unfinished_entries}

    async def _can_be_undone(self, run: RunRecord) -> bool:
        """Whether a key that `run` planned may still have a noncurrent version, or a copy in its archive."""
        left_versions = run.report.get("hidden_bytes") or run.report["guard"] == VERSIONED_GUARD_NAME
        has_archived = run.report["totals"].get("archived")
        if not (has_archived or (left_versions and run.report["totals"]["eligible"])):
            return False
        journal = self._archive.get_journal(run)
        if journal is None:
            return True
        bucket = self._archive.context.bucket_target.bucket
        prefix = f"{run.target}/".removeprefix(bucket.url)
        try:
            async for entries in iter_run_entries(journal, run.run_id, run.shard_count):
                plan_parts = [entry for entry in entries if entry["op"] == "planned"]
                keys = [prefix + key for part in plan_parts for key in part["eligible"]]
                if left_versions and await _has_noncurrent_version(bucket, keys):
                    return True
                if has_archived and await _has_archived_copy(bucket, plan_parts):
                    return True
        except (JournalError, StoreError) as error:
            if await has_tombstone(self._control, run.run_id):  # an earlier pass crashed while removing it
                return False
            self._archive.warnings.append(
                RunWarning(WarningCode.EXPIRED_RUN_KEPT, run_id=run.run_id, error=error)
            )
            return True
        return False


async def _has_noncurrent_version(bucket: ObjectStore, keys: Sequence[str]) -> bool:
    versioning = bucket.capabilities.versioning
    if versioning is None:
        return False
    for start in range(0, len(keys), VERSION_LOOKUP_BATCH_SIZE):
        batch = keys[start : start + VERSION_LOOKUP_BATCH_SIZE]
        histories = await versioning.list_versions(batch)
        versions = (version for key in batch for version in histories.get(key, ()))
        if any(not (version.is_marker or version.is_current) for version in versions):
            return True
    return False


async def _has_archived_copy(bucket: ObjectStore, plan_parts: Iterable[JournalEntry]) -> bool:
    """A unit is restored whole or not at all, so one key of each is looked up."""
    keys_by_url: defaultdict[str, list[str]] = defaultdict(list)
    for part in plan_parts:
        for unit in decode_units(part):
            if url := get_action(unit.action).get_archive_url(unit.parameters):
                keys_by_url[url].append(unit.entries[0].key)
    for url, keys in keys_by_url.items():
        async with open_archive(bucket, url) as archive:
            for start in range(0, len(keys), VERSION_LOOKUP_BATCH_SIZE):
                if await archive.scan_sorted(keys[start : start + VERSION_LOOKUP_BATCH_SIZE]):
                    return True
    return False


def _build_stored_object(entry: ObjectInfo) -> StoredObject:
    return StoredObject(
        object_id=entry.key,
        corpus=LOG_CORPUS,
        data_class=LOG_DATA_CLASS,
        created_at=entry.modified,
        size=entry.size,
        etag=entry.etag,
    )
