"""The registries of jobs and workflows, on which the lifetimes of some named items depend."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from asyncret.coordination import records
from asyncret.core.errors import InvalidInput
from asyncret.layouts.scope_keys import hash_owner, quote_name
from asyncret.sources.scopes.records import RunKind, VersionRecord
from asyncret_backends.store import ObjectStore

RUN_REGISTRY_PREFIX = "runs/"
RunLookup = Callable[[RunKind, str], Awaitable[bool]]


class UnknownRunState(Exception):
    """No registry can tell whether an item's job or workflow has ended, so the item is kept."""


class HostRegistry(NamedTuple):
    """A host application's registry. It knows only that host's runs, so only items that name it use it."""

    name: str
    exists: RunLookup


class RunRegistry:
    """The registry that is stored beside the items, so that any collector can read it.

    A run is identified by its kind, id and owner, so two owners may use the same id.
    """

    def __init__(self, store: ObjectStore, scopes_root: str) -> None:
        self._store = store
        self._prefix = scopes_root + RUN_REGISTRY_PREFIX
        self._marker_key = self._prefix + "registry.json"

    async def add(self, kind: RunKind, run_id: str, *, owner: str) -> None:
        """Register a run, unless it is registered already.

        Args:
            kind: "job" or "workflow".
            run_id: The id of the job or workflow.
            owner: The owner of the run's items.

        Raises:
            InvalidInput: `kind` is unknown, `run_id` is not a valid name, or `owner` is not printable.
        """
        for key in self._build_key(kind, run_id, owner), self._marker_key:
            if await self._store.get(key) is None:  # in a versioned bucket, each write leaves a version
                await records.write(self._store, key, records.Record())

    async def remove(self, kind: RunKind, run_id: str, *, owner: str) -> bool:
        """End a run, after which its items may be collected. Return whether it was registered.

        Args:
            kind: "job" or "workflow".
            run_id: The id of the job or workflow.
            owner: The owner of the run's items.

        Raises:
            InvalidInput: As for `add`.
        """
        key = self._build_key(kind, run_id, owner)
        if await self._store.get(key) is None:
            return False
        await self._store.discard([key])
        return True

    async def exists(self, kind: RunKind, run_id: str, *, owner: str) -> bool:
        """Return whether a run is registered.

        Args:
            kind: "job" or "workflow".
            run_id: The id of the job or workflow.
            owner: The owner of the run's items.

        Raises:
            InvalidInput: As for `add`.
            LookupError: No run was ever registered here, so a missing record proves nothing.
            RetentionRefused: A record of the registry is unreadable.
        """
        if await records.read(self._store, self._marker_key, records.Record) is None:
            raise LookupError("there is no run registry")
        key = self._build_key(kind, run_id, owner)
        return await records.read(self._store, key, records.Record) is not None

    def _build_key(self, kind: RunKind, run_id: str, owner: str) -> str:
        if kind not in ("job", "workflow"):
            raise InvalidInput(f"{kind!r} is not job or workflow")
        if not (isinstance(owner, str) and owner.isprintable()):
            raise InvalidInput(f"owner: {owner!r:.60} is not printable text")
        return f"{self._prefix}{kind}-{quote_name(run_id)}-{hash_owner(owner)}.json"


async def has_run_ended(
    latest: VersionRecord, stored_registry: RunRegistry, host_registry: HostRegistry | None
) -> bool:
    """Return whether an item's lifetime is that of a job or workflow that is no longer registered.

    Raises:
        UnknownRunState: the registry that the item's `latest` version names gives no answer.
    """
    policy = latest.policy
    kind = policy.lifetime
    if kind != "job" and kind != "workflow":
        return False
    if not policy.run_id:
        raise UnknownRunState(f"it has no {kind} id")
    look_up_run: RunLookup
    if policy.registry is None:
        look_up_run = partial(stored_registry.exists, owner=latest.owner)
    elif host_registry and host_registry.name == policy.registry:
        look_up_run = host_registry.exists
    else:
        raise UnknownRunState(f"its run is in the registry {policy.registry!r}, which this run was not given")
    try:
        exists = await look_up_run(kind, policy.run_id)
    except Exception as error:  # a host's registry can fail in any way
        raise UnknownRunState(f"the record of {kind} {policy.run_id} cannot be read: {error}") from error
    if not isinstance(exists, bool):
        raise UnknownRunState(f"the run registry answered {exists!r}, not True or False")
    return not exists
