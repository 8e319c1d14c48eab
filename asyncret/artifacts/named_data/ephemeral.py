"""Items that exist only in the memory of one `NamedData`, and are never stored."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from asyncret.artifacts.named_data.items import Item, Removed, select_version
from asyncret.policy.scope_retention import select_retained_versions


class _Version(NamedTuple):
    item: Item  # as it was added; `list_versions` fills in the fields that change
    body: bytes


@dataclass(eq=False)
class EphemeralItem:
    """The versions of one item. It has at least one, except after the whole item is deleted."""

    name: str
    owner: str
    _versions: dict[int, _Version] = field(default_factory=dict)  # by number, oldest first

    @property
    def is_deleted(self) -> bool:
        return not self._versions

    def add_version(self, item: Item, body: bytes) -> None:
        """Add the version `item`, and delete the earlier ones that exceed its history limit."""
        self._versions[item.version] = _Version(item, body)
        ages = [
            (number, item.created_at - version.item.created_at) for number, version in self._versions.items()
        ]
        retained = select_retained_versions(ages, item.history_versions, item.history_seconds)
        self._versions = {number: self._versions[number] for number in retained}

    def list_versions(self) -> list[Item]:
        """Return the versions, oldest first."""
        latest = self._versions[max(self._versions)].item
        return [
            replace(
                version.item,
                name=self.name,
                is_latest=number == latest.version,
                history_versions=latest.history_versions,
                history_seconds=latest.history_seconds,
            )
            for number, version in self._versions.items()
        ]

    def get_body(self, number: int | None) -> bytes:
        """Return the content of version `number`, or of the latest if that is None."""
        return self._versions[select_version(self.list_versions(), number).version].body

    def delete_versions(self, number: int | None, removed: Removed) -> None:
        """Delete version `number`, or all if that is None, and add the counts to `removed`."""
        remaining = {key: version for key, version in self._versions.items() if number not in (None, key)}
        sizes = {version.item.sha256: version.item.size for version in self._versions.values()}
        freed_checksums = sizes.keys() - {version.item.sha256 for version in remaining.values()}
        removed.items += 0 if remaining else 1
        removed.versions += len(self._versions) - len(remaining)
        removed.bytes += sum(sizes[checksum] for checksum in freed_checksums)
        if not removed.dry_run:
            self._versions = remaining
