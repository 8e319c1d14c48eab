"""An action's access to the object store while a wave is open."""

from collections.abc import Awaitable, Callable, Collection

from asyncret.collector.noncurrent_ids import format_version_id
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import DeleteResult, Version


class StoreSession:
    """The target's store for the duration of one wave.

    Attributes:
        store: Its keys are relative to the target.
        deadline: The time after which no destructive request may be sent.
        unconfirmed_keys: The keys of requests that may still take effect, or whose result is unchecked.
            They stay announced after the wave closes, so that no hold on them is granted.
        histories: By key, the versions that `refresh_histories` last listed, newest first.
        versions_by_id: Every version that it has listed, by its id in a plan.
    """

    def __init__(self, store: ObjectStore, deadline: float) -> None:
        self.store = store
        self.deadline = deadline
        self.unconfirmed_keys: set[str] = set()
        self.histories: dict[str, list[Version]] = {}
        self.versions_by_id: dict[str, Version] = {}

    async def send(self, keys: set[str], request: Callable[[], Awaitable[DeleteResult]]) -> DeleteResult:
        """Run a destructive `request` on the objects `keys`. If it raises, they remain unconfirmed."""
        new_keys = keys - self.unconfirmed_keys
        self.unconfirmed_keys |= new_keys
        result = await request()
        self.unconfirmed_keys -= new_keys
        self.unconfirmed_keys |= result.in_flight
        return result

    async def refresh_histories(self, keys: Collection[str]) -> None:
        if not keys:
            return
        listed_histories = await self.store.require_versioning().list_versions(keys)
        for key in keys:
            history = self.histories[key] = listed_histories.get(key, [])
            self.versions_by_id.update((format_version_id(version), version) for version in history)
