"""The capability of being a mounted file system."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from asyncret_backends.capabilities.adapter import PrefixAdapter
from asyncret_backends.types import ObjectInfo


class FileSystem(ABC):
    """The store's `url + key` is a local path, so it has directories, symbolic links and mount points."""

    @abstractmethod
    async def recover_deletes(self, entries: Sequence[ObjectInfo]) -> None:
        """Restore the files that a `remove` of `entries` had renamed when its process died."""

    @abstractmethod
    async def prune_directories(self, prefixes: Collection[str]) -> None:
        """Remove the directories at and below `prefixes` that contain no file."""


class PrefixedFileSystem(PrefixAdapter[FileSystem], FileSystem):
    async def recover_deletes(self, entries: Sequence[ObjectInfo]) -> None:
        await self._inner.recover_deletes(self._mapper.add_to_items(entries))

    async def prune_directories(self, prefixes: Collection[str]) -> None:
        await self._inner.prune_directories(self._mapper.add_to_keys(prefixes))
