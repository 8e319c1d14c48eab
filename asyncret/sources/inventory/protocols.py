"""The interfaces that a user implements to collect a store of their own."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from asyncret.core.errors import InvalidInput
from asyncret.core.model import Checkpoint, StoredObject
from asyncret_backends.types import Removal


@dataclass(frozen=True, kw_only=True)
class HoldSet:
    """The holds on an inventory at one time.

    Args:
        restoring: The ids of the checkpoints that are being restored.
        evidence: The ids of the objects under an evidence hold.
        active_tasks: The ids of the tasks that keep their latest checkpoint. None means every task.

    Raises:
        InvalidInput: An argument is a string, and not a collection of ids.
    """

    restoring: Collection[str] = ()
    evidence: Collection[str] = ()
    active_tasks: Collection[str] | None = None

    def __post_init__(self) -> None:
        for name, ids in vars(self).items():
            if isinstance(ids, str) and ids:  # it would hold each of its characters
                raise InvalidInput(f"HoldSet.{name}: give a collection of ids, such as [{ids!r}]")


class Holds(Protocol):
    """The source of an inventory's holds. It may also implement `TokenHolds`."""

    async def current(self) -> HoldSet:
        """Return the holds in force. Without `token`, it is called again before each removal."""


@runtime_checkable
class TokenHolds(Protocol):
    """The optional change token of a `Holds`. With `ExclusiveInventory`, it allows removal in batches."""

    async def token(self) -> object:
        """Return a value that changes whenever the holds do."""


class Inventory(Protocol):
    """A store's objects and checkpoints.

    It may also implement `ExclusiveInventory` and `AtomicInventory`. An optional attribute `name`
    distinguishes its runs from those of other inventories in a journal, and defaults to the class name.
    """

    def objects(self) -> AsyncIterator[Sequence[StoredObject]]:
        """Yield every object, in pages."""

    async def checkpoints(self) -> Sequence[Checkpoint]:
        """Return every checkpoint as it is now. It is called again before each call of `remove`."""

    async def lookup(self, object_ids: Collection[str]) -> Iterable[StoredObject]:
        """Return the current state of the objects that exist.

        Args:
            object_ids: The ids to look up. Those that do not exist are left out of the result.
        """

    async def remove(self, objects: Sequence[StoredObject]) -> Mapping[str, Removal]:
        """Remove objects, and return the outcome for each id. An exception ends the run, which can resume.

        Args:
            objects: The objects as `lookup` returned them. One that has changed since must not be removed.
        """


@runtime_checkable
class ExclusiveInventory(Protocol):
    """The optional writer lock of an `Inventory`."""

    def exclusive(self) -> AbstractAsyncContextManager[None]:
        """Return a lock that excludes writers. It is held from a wave's revalidation to its last removal."""


@runtime_checkable
class AtomicInventory(Protocol):
    """The optional atomicity guarantee of an `Inventory`.

    Attributes:
        removes_atomically: Whether one call of `remove` removes all of its objects or none. If so, a
            manifest and the manifests that it references may be passed in the same call. It has an effect
            only together with `ExclusiveInventory` and `TokenHolds`.
    """

    removes_atomically: bool
