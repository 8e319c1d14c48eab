"""The value types of named data, and the checks that stored and ephemeral items share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from asyncret.artifacts.named_data.errors import AmbiguousName, VersionConflict
from asyncret.artifacts.named_data.policies import PolicyOptions
from asyncret.artifacts.named_data.tags import Tags, get_stored_tags, has_all_tags
from asyncret.artifacts.transfer.content import Content
from asyncret.core.errors import NotFound, RefusalReason, RetentionRefused
from asyncret.core.offload import iter_cooperatively, sort_cooperatively
from asyncret.sources.scopes.reader import LoadedRecord, get_write_time
from asyncret.sources.scopes.records import ItemPolicy, VersionRecord

Match = TypeVar("Match")


@dataclass(frozen=True, kw_only=True)
class Item:
    """One version of an item. The name and the policies are the item's current ones.

    Attributes:
        name: The item's name.
        owner: The item's owner. Another owner may have an item with the same name.
        version: The version number, from 1.
        is_latest: Whether this is the item's newest version.
        tags: A sorted tuple of names, or a mapping from names to values, as they were given.
        content_type: The media type that was given to `put`.
        sha256: The checksum of the content, in hexadecimal.
        size: The size of the content, in bytes.
        created_at: When the version was written, in epoch seconds by the store's clock.
        lifetime: Seconds after the latest version, or "infinite", "ephemeral", "job" or "workflow".
        history_versions: How many versions are kept, or None for no such limit.
        history_seconds: The age at which an earlier version is deleted, or None for no such limit.
        run_id: The job or workflow on which the lifetime depends, if any.
    """

    name: str
    owner: str
    version: int
    is_latest: bool
    tags: Tags = field(hash=False)
    content_type: str
    sha256: str
    size: int
    created_at: float
    lifetime: str | float
    history_versions: int | None
    history_seconds: float | None
    run_id: str | None

    def matches(self, name: str, tags: Tags) -> bool:
        """Return whether `NamedData.search` would find this version.

        Args:
            name: A case-insensitive substring of the item's name, or a glob for the whole name.
            tags: Tags that the version must all have.
        """
        name_matches = name.casefold() in self.name.casefold() or fnmatchcase(self.name, name)
        return name_matches and has_all_tags(self.tags, tags)


@dataclass(kw_only=True)
class Removed:
    """What a call of `NamedData` deleted, or in a dry run would delete.

    Attributes:
        dry_run: Whether nothing was deleted, because of `dry_run` or because deleting is switched off.
        items: The number of whole items.
        versions: The number of versions, including those of `items`.
        bytes: The size of their content. Content that versions share counts once, with the last of them.
        failed: The number of objects that could not be deleted. Repeating the call retries them.
        warnings: Problems that did not stop the call, such as a failed delete.
    """

    dry_run: bool
    items: int = 0
    versions: int = 0
    bytes: int = 0
    failed: int = 0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PutRequest:
    """The validated arguments of `NamedData.put`."""

    name: str
    content: Content
    owner: str
    tags: Tags
    content_type: str
    options: PolicyOptions
    run_id: str | None
    if_version: int | None
    if_sha256: str | None

    def require_expected_version(self, latest: Item | VersionRecord | None) -> None:
        """Raise `VersionConflict` unless the conditions allow `latest`, which is None for no item."""
        current_version = latest.version if latest else 0
        current_sha256 = latest.file.sha256 if isinstance(latest, VersionRecord) else latest and latest.sha256
        if self.if_version not in (None, current_version) or self.if_sha256 not in (None, current_sha256):
            raise VersionConflict(self.name, self.if_version or 0, current_version)


def build_item(loaded: LoadedRecord[VersionRecord], latest: VersionRecord) -> Item:
    """Describe the stored version `loaded`, with the name and policy of the item's `latest` record."""
    record = loaded.record
    return Item(
        name=latest.name,
        owner=record.owner,
        version=record.version,
        is_latest=record.version == latest.version,
        tags=get_stored_tags(record),
        content_type=record.content_type,
        sha256=record.file.sha256,
        size=record.file.size,
        created_at=get_write_time(loaded),
        lifetime=latest.policy.lifetime,
        history_versions=latest.policy.versions,
        history_seconds=latest.policy.version_seconds,
        run_id=latest.policy.run_id,
    )


def filter_items(items: list[Item], name: str, tags: Tags, owner: str | None) -> list[Item]:
    """Return the items that match the arguments of `NamedData.search`, sorted by name and then by owner."""
    matches = [
        item for item in iter_cooperatively(items) if owner in (None, item.owner) and item.matches(name, tags)
    ]
    return sort_cooperatively(matches, key=lambda item: f"{item.name}\0{item.owner}")


def select_version(versions: list[Item], version: int | None) -> Item:
    """Return the item numbered `version`, or the latest if that is None. `versions` are oldest first."""
    for item in reversed(versions):
        if version in (None, item.version):
            return item
    raise NotFound(f"the item {versions[-1].name!r} has no version {version!r}")


def build_next_item(request: PutRequest, latest: Item | None, policy: ItemPolicy, now: float) -> Item:
    """Describe the version that `request` adds after `latest`. Raises `VersionConflict`."""
    request.require_expected_version(latest)
    return Item(
        name=latest.name if latest else request.name,
        owner=request.owner,
        version=latest.version + 1 if latest else 1,
        is_latest=True,
        tags=request.tags,
        content_type=request.content_type,
        sha256=request.content.ref.sha256,
        size=request.content.ref.size,
        created_at=now,
        lifetime=policy.lifetime,
        history_versions=policy.versions,
        history_seconds=policy.version_seconds,
        run_id=policy.run_id,
    )


def get_policy(item: Item) -> ItemPolicy:
    """Return the part of the policy of `item` that its next version inherits."""
    lifetime: Any = item.lifetime
    return ItemPolicy(lifetime=lifetime, versions=item.history_versions, version_seconds=item.history_seconds)


def select_unique(name: str, owner: str | None, matches_by_owner: Mapping[str, Match]) -> Match:
    """Return the only match of a lookup of `name` and `owner`. Raises `NotFound` or `AmbiguousName`."""
    if len(matches_by_owner) > 1:
        raise AmbiguousName(name, tuple(sorted(matches_by_owner)))
    if not matches_by_owner:
        raise NotFound(f"there is no item {name!r}" + (f" of the owner {owner!r}" if owner else ""))
    return next(iter(matches_by_owner.values()))


def make_name_conflict(name: str) -> RetentionRefused:
    return RetentionRefused(
        RefusalReason.CONFLICT,
        f"the name {name!r} is taken by another item of the same owner, or forwards to one",
    )
