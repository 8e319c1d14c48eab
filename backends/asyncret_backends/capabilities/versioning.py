"""The capability of keeping noncurrent versions and delete markers."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from asyncret_backends.capabilities.adapter import PrefixAdapter
from asyncret_backends.types import Blob, DeleteResult, Version, VersionHistories, VersioningStatus


class Versioning(ABC):
    """Access to object versions. The capability is present even while a bucket has versioning off."""

    @abstractmethod
    async def get_versioning_status(self) -> VersioningStatus:
        """Return the current configuration of the whole bucket."""

    async def may_have_versions(self) -> bool:
        """Return whether versioning is enabled or suspended. A backend may answer from a cache."""
        status = await self.get_versioning_status()
        return status.was_ever_enabled

    @abstractmethod
    async def enable_versioning(self) -> None:
        """Enable versioning for the whole bucket. This replaces any list of excluded prefixes."""

    @abstractmethod
    async def list_versions(self, prefixes: Collection[str]) -> VersionHistories:
        """Return the history of each key under `prefixes`. Empty if versioning has never been on."""

    @abstractmethod
    async def list_versions_in_range(self, prefix: str, after: str, upto: str | None) -> VersionHistories:
        """Like `list_versions`, but keys up to `after` and keys above `upto` may be omitted."""

    @abstractmethod
    async def get_version(self, version: Version, *, limit: int | None = None) -> Blob | None:
        """Like `ObjectStore.get`, for one version."""

    @abstractmethod
    async def remove_versions(self, versions: Sequence[Version]) -> None:
        """Delete `versions` permanently. Raises `StoreError` if one remains."""

    @abstractmethod
    async def purge_versions(self, versions: Sequence[Version], *, deadline: float) -> DeleteResult:
        """Delete `versions` permanently, with the deadline and the result of `ObjectStore.remove`.

        A key has an error if any of its versions failed.
        """


class PrefixedVersioning(PrefixAdapter[Versioning], Versioning):
    async def get_versioning_status(self) -> VersioningStatus:
        return await self._inner.get_versioning_status()

    async def may_have_versions(self) -> bool:
        return await self._inner.may_have_versions()

    async def enable_versioning(self) -> None:
        await self._inner.enable_versioning()

    async def list_versions(self, prefixes: Collection[str]) -> VersionHistories:
        return self._relativize(await self._inner.list_versions(self._mapper.add_to_keys(prefixes)))

    async def list_versions_in_range(self, prefix: str, after: str, upto: str | None) -> VersionHistories:
        key_range = self._mapper.add_to_range(prefix, after, upto)
        return self._relativize(await self._inner.list_versions_in_range(*key_range))

    async def get_version(self, version: Version, *, limit: int | None = None) -> Blob | None:
        [prefixed] = self._mapper.add_to_items([version])
        return await self._inner.get_version(prefixed, limit=limit)

    async def remove_versions(self, versions: Sequence[Version]) -> None:
        await self._inner.remove_versions(self._mapper.add_to_items(versions))

    async def purge_versions(self, versions: Sequence[Version], *, deadline: float) -> DeleteResult:
        result = await self._inner.purge_versions(self._mapper.add_to_items(versions), deadline=deadline)
        return self._mapper.strip_from_result(result)

    def _relativize(self, histories: VersionHistories) -> VersionHistories:
        return {
            key.removeprefix(self._prefix): self._mapper.strip_from_items(history)
            for key, history in histories.items()
        }
