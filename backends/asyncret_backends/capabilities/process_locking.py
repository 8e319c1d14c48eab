"""The capability of locks that end with their process."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

from asyncret_backends.capabilities.adapter import PrefixAdapter


class ProcessLocking(ABC):
    """Locks that show whether a process is still alive, on a store whose requests have no lapse time."""

    @abstractmethod
    def lock(self, key: str) -> AbstractAsyncContextManager[None]:
        """Hold an exclusive lock on the existing object at `key` for the duration of the block."""

    @abstractmethod
    async def is_locked(self, key: str) -> bool:
        """Return whether any task of any process holds the lock on `key`."""


class PrefixedProcessLocking(PrefixAdapter[ProcessLocking], ProcessLocking):
    def lock(self, key: str) -> AbstractAsyncContextManager[None]:
        return self._inner.lock(self._prefix + key)

    async def is_locked(self, key: str) -> bool:
        return await self._inner.is_locked(self._prefix + key)
