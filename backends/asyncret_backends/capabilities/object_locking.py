"""The capability of Object Lock: retention periods and legal holds that the store enforces."""

from abc import ABC, abstractmethod

from asyncret_backends.capabilities.adapter import PrefixAdapter
from asyncret_backends.types import ObjectLock


class ObjectLocking(ABC):
    """Access to Object Lock state. The capability is present even if a bucket has Object Lock off."""

    @abstractmethod
    async def has_object_lock(self, prefix: str = "") -> bool:
        """Return whether objects can be locked. Raises `AccessDenied` if locks under `prefix` are hidden."""

    @abstractmethod
    async def get_object_lock(self, key: str, version_id: str | None = None) -> ObjectLock:
        """Return the lock on a version of `key`, by default the current one."""


class PrefixedObjectLocking(PrefixAdapter[ObjectLocking], ObjectLocking):
    async def has_object_lock(self, prefix: str = "") -> bool:
        return await self._inner.has_object_lock(self._prefix + prefix)

    async def get_object_lock(self, key: str, version_id: str | None = None) -> ObjectLock:
        return await self._inner.get_object_lock(self._prefix + key, version_id)
