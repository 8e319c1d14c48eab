"""The capability of copying objects without passing them through the caller."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from asyncret_backends.capabilities.adapter import PrefixAdapter
from asyncret_backends.types import ObjectInfo


class CopySource(NamedTuple):
    """A listed object, identified independently of any prefix."""

    owner: "Copying"  # the capability of its whole store
    entry: ObjectInfo  # with its key in that store


class Copying(ABC):
    """Copies objects into this store, from itself or from a store that `ObjectStore.open_peer` relates."""

    def locate(self, entry: ObjectInfo) -> CopySource:
        """Return the listed object `entry` of this store as the source of a copy."""
        return CopySource(self, entry)

    @abstractmethod
    async def copy_object(
        self, source: CopySource, key: str, *, storage_class: str = "", exclusive: bool = False
    ) -> str:
        """Create `key` atomically, with the content and metadata of `source`. Return the copy's ETag.

        Args:
            source: It is copied only while it has the listed ETag.
            key: The copy's key. The caller has checked that it is unused.
            storage_class: The copy's storage class, or "" for the default.
            exclusive: Never replace an object that was written after that check, even on a server where
                this takes a slower method.

        Raises:
            SourceChanged: `source` was overwritten or deleted.
            AlreadyExists: There is an object at `key`, possibly from a retry of this call.
        """

    @abstractmethod
    async def has_same_content(self, entry: ObjectInfo, source: CopySource) -> bool:
        """Return whether the listed object `entry` has the bytes of `source`. It may have to read both.

        Raises:
            SourceChanged: `source` had to be read, and was overwritten or deleted.
        """

    @abstractmethod
    async def is_copy_of(self, entry: ObjectInfo, original: ObjectInfo) -> bool:
        """Return whether the attributes of `entry` identify it as a copy of `original`, which may be gone."""


class PrefixedCopying(PrefixAdapter[Copying], Copying):
    def locate(self, entry: ObjectInfo) -> CopySource:
        return self._inner.locate(self._add_prefix(entry))

    async def copy_object(
        self, source: CopySource, key: str, *, storage_class: str = "", exclusive: bool = False
    ) -> str:
        return await self._inner.copy_object(
            source, self._prefix + key, storage_class=storage_class, exclusive=exclusive
        )

    async def has_same_content(self, entry: ObjectInfo, source: CopySource) -> bool:
        return await self._inner.has_same_content(self._add_prefix(entry), source)

    async def is_copy_of(self, entry: ObjectInfo, original: ObjectInfo) -> bool:
        return await self._inner.is_copy_of(self._add_prefix(entry), original)

    def _add_prefix(self, entry: ObjectInfo) -> ObjectInfo:
        return self._mapper.add_to_items([entry])[0]
