"""The stored items of one corpus: finding them by any of their names, and writing their records.

An item's versions are in its home scope, which is that of its first name. The scope of each later name has a
`ForwardRecord`. The scope of a name is `data-<name>/`, or `data-<name>@<digest of the owner>/` if another
owner's item had the name first.
"""

import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from asyncret.artifacts.named_data.catalog import ItemCatalog
from asyncret.artifacts.named_data.items import (
    Item,
    PutRequest,
    build_item,
    make_name_conflict,
    select_unique,
)
from asyncret.artifacts.record_hold import hold_record
from asyncret.artifacts.record_writer import append_record
from asyncret.artifacts.transfer.download import FileReader, StoredFile
from asyncret.artifacts.transfer.upload import upload_missing
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.lease import Lease
from asyncret.coordination.target import Target
from asyncret.core.errors import NotFound
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.layouts.scope_keys import (
    RECORDS_PREFIX,
    build_object_key,
    build_owner_scope_name,
    build_scope_prefix,
    get_scope_prefix,
    parse_record_number,
    parse_scope_prefix,
)
from asyncret.sources.scopes.reader import LoadedRecord, ScopeReader, get_write_time
from asyncret.sources.scopes.records import ForwardRecord, ItemPolicy, VersionRecord
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

LoadedVersion = LoadedRecord[VersionRecord]
# Takes the item's current policy, or None for a new item, and returns the policy of the new version.
PolicyResolver = Callable[[ItemPolicy | None], ItemPolicy]


class _NameLocation(NamedTuple):
    """The scope that one owner uses, or would use, for a name."""

    scope_prefix: str
    latest: LoadedVersion | None  # of the owner's item with that name
    # If the owner is about to claim its own scope: the scopes by which another owner has `data-<name>/`.
    # They are pinned for the claim. Otherwise they could be deleted meanwhile, and a second writer of the
    # same owner could claim `data-<name>/` too.
    pinned_scopes: tuple[str, ...] = ()

    @property
    def home_prefix(self) -> str:
        """The scope that gets the next version."""
        return get_scope_prefix(self.latest.key) if self.latest else self.scope_prefix


class _LocationChanged(Exception):
    """The name now resolves to different scopes than those that were pinned."""


class ItemRepository:
    """Reads and writes the records of stored items. It deletes no item."""

    def __init__(self, target: Target, reader: ScopeReader, scopes_root: str) -> None:
        self.catalog = ItemCatalog(target, reader, scopes_root)
        self.prefix = self.catalog.prefix
        self._target = target
        self._reader = reader
        self._scopes_root = scopes_root

    def get_scope_prefix(self, scope_name: str) -> str:
        return build_scope_prefix(self._scopes_root, "data", scope_name)

    async def find_latest(self, name: str, owner: str | None) -> dict[str, LoadedVersion]:
        """Return by owner the newest record of each item that has, or once had, `name`.

        If `owner` is given, only its item is returned.
        """
        if owner is not None:
            latest = (await self._locate_name(name, owner)).latest
            return {owner: latest} if latest else {}
        first_prefix = self.get_scope_prefix(name)
        owner_prefixes = (await self._target.store.list_children(first_prefix[:-1] + "@")).prefixes
        # `first_prefix` is last, so that it has precedence here as in `_locate_name`.
        matches = await map_concurrently(self._read_latest, [*owner_prefixes, first_prefix])
        return {latest.record.owner: latest for latest in matches if latest}

    async def require_latest(self, name: str, owner: str | None) -> LoadedVersion:
        """Return the only result of `find_latest`. Raises `NotFound` or `AmbiguousName`."""
        return select_unique(name, owner, await self.find_latest(name, owner))

    async def list_versions(self, name: str, owner: str | None) -> list[LoadedVersion]:
        """Return the item's versions, oldest first. Raises `NotFound` if there are none."""
        latest = await self.require_latest(name, owner)
        versions = (
            await self._reader.read_scope(get_scope_prefix(latest.key), RECORDS_PREFIX)
        ).get_versions()
        if not versions or versions[-1].record.item != latest.record.item:
            raise NotFound(f"the item {name!r} has just been deleted")
        return versions

    async def list_items(self) -> list[Item]:
        """Return the latest version of each item. One whose record is unreadable is logged and omitted."""
        listed = await self.catalog.list_items()
        return await run_cpu_bound(
            lambda: [build_item(item.latest, item.latest.record) for item in iter_cooperatively(listed)],
            len(listed),
        )

    @asynccontextmanager
    async def hold_version(
        self, name: str, owner: str | None, version: int | None
    ) -> AsyncIterator[FileReader]:
        """Hold `version`, or the latest if that is None. The reader has one file, called `name`."""
        async with hold_record(self._target, partial(self._require_version, name, owner, version)) as loaded:
            yield FileReader(
                self._target.store, {name: StoredFile(loaded.object_keys[0], loaded.record.file)}
            )

    async def add_version(
        self, request: PutRequest, resolve_policy: PolicyResolver
    ) -> tuple[LoadedVersion, int]:
        """Write a version. Returns its record, and the number of records that its scope then has."""
        while True:
            location = await self._locate_name(request.name, request.owner)
            request.require_expected_version(location.latest.record if location.latest else None)
            with suppress(_LocationChanged):
                return await self._append_version(location, request, resolve_policy)

    async def rename_item(self, old_name: str, new_name: str, owner: str) -> None:
        """Claim `new_name`, then repeat the latest record with it. No version is copied or gets a new age."""
        original = await self.require_latest(old_name, owner)
        new_forwards = await self._claim_name(new_name, original)
        controls: list[ControlDirectory] = []

        async def build_record(earlier_entries: list[ObjectInfo], pin: Lease) -> VersionRecord:
            latest = await self.require_latest(old_name, owner)
            if latest.record.item != original.record.item:
                raise NotFound(f"the item {old_name!r} has just been deleted")
            age = max(self._target.bucket.now() - get_write_time(latest), 0)
            forwards = latest.record.forwards | new_forwards
            controls.append(pin.control)
            return replace(latest.record, name=new_name, forwards=forwards, age=age, commit=pin.id)

        result = await append_record(self._target, self._reader, get_scope_prefix(original.key), build_record)
        await self.catalog.index_record(controls[-1], result.loaded)

    async def _require_version(self, name: str, owner: str | None, version: int | None) -> LoadedVersion:
        if version is None:
            return await self.require_latest(name, owner)
        for loaded in await self.list_versions(name, owner):
            if loaded.record.version == version:
                return loaded
        raise NotFound(f"the item {name!r} has no version {version!r}")

    async def _read_latest(self, scope_prefix: str) -> LoadedVersion | None:
        """Return the newest record of the item that is in this scope, or that the scope forwards to."""
        head = await self._reader.read_head(scope_prefix)
        expected_item_id = None
        if head and isinstance(head.record, ForwardRecord):
            expected_item_id = head.record.item
            head = await self._reader.read_head(self.get_scope_prefix(head.record.home))
        if head and isinstance(head.record, VersionRecord) and expected_item_id in (None, head.record.item):
            return LoadedRecord(head.entry, head.record, head.object_keys)
        return None

    async def _locate_name(self, name: str, owner: str) -> _NameLocation:
        # The reads are in this order so that, if the first scope is free, every claim of the second is seen.
        first_prefix = self.get_scope_prefix(name)
        first_latest = await self._read_latest(first_prefix)
        if first_latest and first_latest.record.owner == owner:
            return _NameLocation(first_prefix, first_latest)
        own_prefix = self.get_scope_prefix(build_owner_scope_name(name, owner))
        if own_latest := await self._read_latest(own_prefix):
            return _NameLocation(own_prefix, own_latest)
        if first_latest is None:
            return _NameLocation(first_prefix, None)
        prefixes = sorted({first_prefix, get_scope_prefix(first_latest.key)})
        return _NameLocation(own_prefix, None, tuple(prefix.removesuffix("/") for prefix in prefixes))

    async def _append_version(
        self, location: _NameLocation, request: PutRequest, resolve_policy: PolicyResolver
    ) -> tuple[LoadedVersion, int]:
        scope_prefix = location.home_prefix
        objects = {build_object_key(scope_prefix, request.content.ref.sha256): request.content}
        tries: list[tuple[VersionRecord, ControlDirectory]] = []

        async def build_record(earlier_entries: list[ObjectInfo], pin: Lease) -> VersionRecord:
            current = await self._locate_name(request.name, request.owner)
            if current.home_prefix != scope_prefix or current.pinned_scopes not in (
                (),
                location.pinned_scopes,
            ):
                raise _LocationChanged
            # The record's number was chosen before this read, so the write fails if the item has moved on.
            latest = current.latest.record if current.latest else None
            request.require_expected_version(latest)
            record = _build_version_record(request, latest, resolve_policy, pin_id=pin.id)
            await upload_missing(self._target.store, objects)
            tries.append((record, pin.control))
            return record

        result = await append_record(
            self._target,
            self._reader,
            scope_prefix,
            build_record,
            object_keys=[*objects, *location.pinned_scopes],
            expected_number=parse_record_number(location.latest.key) + 1 if location.latest else 1,
        )
        record, control = tries[-1]
        entry = ObjectInfo(key=result.key, etag="", size=0, modified=self._target.bucket.now())
        await self.catalog.index_record(control, result.loaded)
        return LoadedRecord(entry, record, tuple(objects)), result.record_count

    async def _claim_name(self, name: str, item: LoadedVersion) -> dict[str, int]:
        """Make `name` resolve to `item`. Returns the entry for `VersionRecord.forwards`, if it needs one."""
        while True:
            location = await self._locate_name(name, item.record.owner)
            if location.latest and location.scope_prefix == get_scope_prefix(item.key):
                return {}
            with suppress(_LocationChanged):
                number = await self._append_forward(name, location, item)
                return {parse_scope_prefix(location.scope_prefix)[1]: number}

    async def _append_forward(self, name: str, location: _NameLocation, item: LoadedVersion) -> int:
        """Write a forward to `item` at `location`. Returns the number of its record."""
        _, home_name = parse_scope_prefix(get_scope_prefix(item.key))

        async def build_record(earlier_entries: list[ObjectInfo], pin: Lease) -> ForwardRecord:
            current = await self._locate_name(name, item.record.owner)
            if current.latest and current.latest.record.item != item.record.item:
                raise make_name_conflict(name)
            if (current.scope_prefix, current.pinned_scopes) != (
                location.scope_prefix,
                location.pinned_scopes,
            ):
                raise _LocationChanged
            return ForwardRecord(item=item.record.item, home=home_name, commit=pin.id)

        result = await append_record(
            self._target,
            self._reader,
            location.scope_prefix,
            build_record,
            object_keys=location.pinned_scopes,
        )
        return parse_record_number(result.key)


def _build_version_record(
    request: PutRequest, latest: VersionRecord | None, resolve_policy: PolicyResolver, *, pin_id: str
) -> VersionRecord:
    """Build the successor of `latest`, or the first record of a new item if that is None."""
    return VersionRecord(
        item=latest.item if latest else secrets.token_hex(8),
        name=latest.name if latest else request.name,
        owner=request.owner,
        version=latest.version + 1 if latest else 1,
        file=request.content.ref,
        content_type=request.content_type,
        tags=list(request.tags),
        tag_values=dict(request.tags) if isinstance(request.tags, Mapping) else {},
        policy=resolve_policy(latest.policy if latest else None),
        forwards=latest.forwards if latest else {},
        commit=pin_id,
    )
