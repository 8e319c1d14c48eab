"""The items that are visible outside a transaction: the stored ones, and the ephemeral ones."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import replace

from asyncret.artifacts.named_data.ephemeral import EphemeralItem
from asyncret.artifacts.named_data.items import (
    Item,
    PutRequest,
    Removed,
    build_item,
    build_next_item,
    get_policy,
    make_name_conflict,
    select_unique,
)
from asyncret.artifacts.named_data.policies import EPHEMERAL, PolicyOptions
from asyncret.artifacts.named_data.repository import ItemRepository
from asyncret.artifacts.named_data.retention import ItemRetention
from asyncret.artifacts.transfer.download import FileReader
from asyncret.core.errors import InvalidInput
from asyncret.sources.scopes.selection import TrimRequest
from asyncret_backends.types import Clock


class CommittedItems:
    """Dispatches each operation to an ephemeral or a stored item. An `owner` of None matches any owner."""

    def __init__(
        self, repository: ItemRepository, retention: ItemRetention, defaults: PolicyOptions, clock: Clock
    ) -> None:
        self._repository = repository
        self._retention = retention
        self._defaults = defaults
        self._clock = clock
        # By every name that each has had, and then by owner.
        self._ephemeral_items: dict[str, dict[str, EphemeralItem]] = {}

    def discard_ephemeral_items(self) -> None:
        self._ephemeral_items.clear()

    async def find_items(self, name: str, owner: str | None) -> dict[str, Item]:
        """Return by owner the latest version of each item that has, or once had, `name`."""
        items = {}
        if owner not in self._ephemeral_items.get(name, ()):
            for item_owner, latest in (await self._repository.find_latest(name, owner)).items():
                items[item_owner] = build_item(latest, latest.record)
        for item_owner, item in self._ephemeral_items.get(name, {}).items():
            if owner in (None, item_owner):
                items[item_owner] = item.list_versions()[-1]
        return items

    async def list_versions(self, name: str, owner: str | None) -> list[Item]:
        """Return the versions of one item, oldest first."""
        if item := await self._resolve_ephemeral(name, owner):
            return item.list_versions()
        versions = await self._repository.list_versions(name, owner)
        return [build_item(loaded, versions[-1].record) for loaded in versions]

    async def list_items(self) -> list[Item]:
        """Return the latest version of each item, in no fixed order."""
        items = await self._repository.list_items()
        return items + [item.list_versions()[-1] for item in self._list_ephemeral_items()]

    @asynccontextmanager
    async def open_version(
        self, name: str, owner: str | None, version: int | None
    ) -> AsyncIterator[bytes | FileReader]:
        """Yield the content of a version if it is in memory, or else a reader of the file `name`."""
        if item := await self._resolve_ephemeral(name, owner):
            yield item.get_body(version)
        else:
            async with self._repository.hold_version(name, owner, version) as reader:
                yield reader

    async def require_guard(self, request: PutRequest) -> None:
        """Raise the refusal that `put` would raise on a store without a guard."""
        if not self._get_ephemeral(request.name, request.owner):
            await self._retention.require_guard(request)

    def preview_put(self, request: PutRequest, latest: Item | None) -> Item:
        """Describe the version that `request` would add after `latest`, or raise as `put` would."""
        if latest and latest.lifetime == EPHEMERAL:
            if (lifetime := request.options.lifetime) not in (None, EPHEMERAL):
                raise InvalidInput(f"{latest.name!r} is ephemeral, so it cannot have lifetime={lifetime!r}")
        elif latest and self._has_ephemeral_lifetime(request):
            raise make_name_conflict(request.name)
        if self._has_ephemeral_lifetime(request) or (latest and latest.lifetime == EPHEMERAL):
            request = replace(request, run_id=None)  # it has no effect on an ephemeral item
        policy = self._retention.resolve_policy(request, get_policy(latest) if latest else None)
        return build_next_item(request, latest, policy, self._clock())

    async def put(self, request: PutRequest) -> Item:
        name, owner = request.name, request.owner
        if not (self._get_ephemeral(name, owner) or self._has_ephemeral_lifetime(request)):
            return await self._retention.add_version(request)
        body = await request.content.read(0, request.content.ref.size)
        # Nothing is awaited between the last read of the ephemeral item and its update.
        added = self.preview_put(request, (await self.find_items(name, owner)).get(owner))
        item = self._ephemeral_items.setdefault(name, {}).setdefault(owner, EphemeralItem(name, owner))
        item.add_version(added, body)
        return added

    async def rename_item(self, old_name: str, new_name: str, owner: str) -> None:
        item = self._get_ephemeral(old_name, owner)
        is_stored_name = item and await self._repository.find_latest(new_name, owner)
        if is_stored_name or self._get_ephemeral(new_name, owner) not in (None, item):
            raise make_name_conflict(new_name)
        if item is None:
            await self._repository.rename_item(old_name, new_name, owner)
        elif not item.is_deleted:
            item.name = new_name
            self._ephemeral_items.setdefault(new_name, {})[owner] = item

    async def delete_item(self, name: str, owner: str, version: int | None, *, dry_run: bool) -> Removed:
        if item := self._get_ephemeral(name, owner):
            return self._delete_ephemeral([item], version, Removed(dry_run=dry_run))
        return await self._retention.delete_item(name, owner, version, dry_run=dry_run)

    async def trim_items(self, kept_owners: Collection[str] | None, *, dry_run: bool) -> Removed:
        """Apply the stored policies or, with `kept_owners`, delete the items of all other owners."""
        removed = await self._retention.trim_all(TrimRequest(owners=kept_owners), dry_run=dry_run)
        if kept_owners is None:
            return removed
        pruned_items = [item for item in self._list_ephemeral_items() if item.owner not in kept_owners]
        return self._delete_ephemeral(pruned_items, None, removed)

    def _has_ephemeral_lifetime(self, request: PutRequest) -> bool:
        return bool(request.options.with_defaults(self._defaults).lifetime == EPHEMERAL)

    def _get_ephemeral(self, name: str, owner: str) -> EphemeralItem | None:
        return self._ephemeral_items.get(name, {}).get(owner)

    def _list_ephemeral_items(self) -> set[EphemeralItem]:
        return {item for items in self._ephemeral_items.values() for item in items.values()}

    async def _resolve_ephemeral(self, name: str, owner: str | None) -> EphemeralItem | None:
        """Return the item that `name` and `owner` identify, if it is ephemeral. Raises `AmbiguousName`."""
        if owner is None and name in self._ephemeral_items:
            owner = select_unique(name, None, await self.find_items(name, None)).owner
        return None if owner is None else self._get_ephemeral(name, owner)

    def _delete_ephemeral(self, items: list[EphemeralItem], version: int | None, removed: Removed) -> Removed:
        for item in items:
            item.delete_versions(version, removed)
        self._ephemeral_items = {
            name: remaining
            for name, items_by_owner in self._ephemeral_items.items()
            if (remaining := {owner: item for owner, item in items_by_owner.items() if not item.is_deleted})
        }
        return removed
