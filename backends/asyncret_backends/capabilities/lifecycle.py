"""The capability of lifecycle rules, by which a store deletes or moves objects on its own."""

from abc import ABC, abstractmethod

from asyncret_backends.types import LifecycleRule


class Lifecycle(ABC):
    """Access to the lifecycle configuration. It covers the whole bucket, so it needs no prefix adapter."""

    @abstractmethod
    async def list_lifecycle_rules(self) -> list[LifecycleRule]:
        """Return the enabled rules that delete objects or versions, or change their storage class."""
