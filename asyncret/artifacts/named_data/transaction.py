"""Transactions: puts that wait in memory, as an overlay on the committed items or on an outer transaction.

A context variable records which transaction a task is in, so other users of the same `NamedData` are not
affected. A store cannot write several keys atomically, so a commit checks every put before it writes any.
"""

import enum
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

from asyncret.artifacts.named_data.committed import CommittedItems
from asyncret.artifacts.named_data.errors import IncompleteTransaction
from asyncret.artifacts.named_data.items import Item, PutRequest, select_unique
from asyncret.artifacts.transfer.content import load_into_memory
from asyncret.artifacts.transfer.download import FileReader
from asyncret.core.errors import InvalidInput
from asyncret_backends.tasks import map_concurrently

COMMIT_CONCURRENCY = 8
# The transactions that the current task is in, outermost first.
_active_transactions: ContextVar[tuple["Transaction", ...]] = ContextVar("data_transactions", default=())


class _State(enum.Enum):
    OPEN = enum.auto()
    COMMITTED = enum.auto()  # from the start of the commit
    ABORTED = enum.auto()


class _DeferredPut(NamedTuple):
    request: PutRequest
    item: Item  # the version that it adds, unless another writer adds one first


class Transaction:
    """Defers puts for `parent`, and has the same methods for reading."""

    def __init__(self, parent: "CommittedItems | Transaction", committed: CommittedItems) -> None:
        self.parent = parent
        self.committed = committed
        self.state = _State.OPEN
        self._puts: dict[str, dict[str, list[_DeferredPut]]] = {}  # by the item's current name, then owner

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Put the calling task, and the tasks that it starts, in this transaction for the block."""
        previous = _active_transactions.get()
        _active_transactions.set((*previous, self))
        try:
            yield
        finally:
            _active_transactions.set(previous)

    async def find_items(self, name: str, owner: str | None) -> dict[str, Item]:
        items = await self.parent.find_items(name, owner)
        for item_owner in {*items, *self._puts.get(name, ())}:
            current_name = items[item_owner].name if item_owner in items else name
            puts = self._get_puts(current_name, item_owner) or self._get_puts(name, item_owner)
            if puts and owner in (None, item_owner):
                items[item_owner] = puts[-1].item
        return items

    async def list_versions(self, name: str, owner: str | None) -> list[Item]:
        latest = select_unique(name, owner, await self.find_items(name, owner))
        deferred = [put.item for put in self._get_puts(latest.name, latest.owner)]
        if not deferred:
            return await self.parent.list_versions(name, latest.owner)
        first_version = deferred[0].version
        earlier = await self.parent.list_versions(name, latest.owner) if first_version > 1 else []
        *older, newest = [item for item in earlier if item.version < first_version] + deferred
        return [*(replace(item, is_latest=False) for item in older), newest]

    async def list_items(self) -> list[Item]:
        items = [item for item in await self.parent.list_items() if not self._get_puts(item.name, item.owner)]
        return items + [puts[-1].item for puts in self._list_puts_by_item()]

    @asynccontextmanager
    async def open_version(
        self, name: str, owner: str | None, version: int | None
    ) -> AsyncIterator[bytes | FileReader]:
        latest = select_unique(name, owner, await self.find_items(name, owner))
        for request, item in reversed(self._get_puts(latest.name, latest.owner)):
            if version in (None, item.version):
                yield await request.content.read(0, item.size)
                return
        async with self.parent.open_version(name, latest.owner, version) as source:
            yield source

    async def put(self, request: PutRequest) -> Item:
        """Check `request` and defer it. Its content is copied, since a file may change before the commit."""
        request = replace(request, content=await load_into_memory(request.content))
        await self.committed.require_guard(request)
        # Nothing is awaited between the last read of `_puts` and its update.
        latest = (await self.find_items(request.name, request.owner)).get(request.owner)
        if self.state is not _State.OPEN:
            raise InvalidInput(f"the put of {request.name!r} is not stored: its transaction has ended")
        item = self.committed.preview_put(request, latest)
        self._puts.setdefault(item.name, {}).setdefault(item.owner, []).append(_DeferredPut(request, item))
        return item

    def abort(self) -> None:
        self.state = _State.ABORTED
        self._puts = {}

    async def commit(self) -> None:
        """Check every put against the present state of `parent`, then pass them all to it."""
        self.state = _State.COMMITTED
        checked = Transaction(self.parent, self.committed)

        async def check_puts(puts: list[_DeferredPut]) -> None:
            for put in puts:
                await checked.put(put.request)

        await map_concurrently(check_puts, self._list_puts_by_item())
        self._puts = {}
        await _write_puts(self.parent, checked._list_puts_by_item())

    def _get_puts(self, name: str, owner: str) -> list[_DeferredPut]:
        return self._puts.get(name, {}).get(owner, [])

    def _list_puts_by_item(self) -> list[list[_DeferredPut]]:
        """Return the puts of each item, in the order of names and owners."""
        return [puts for name in sorted(self._puts) for _, puts in sorted(self._puts[name].items())]


def find_transaction(committed: CommittedItems, bound: Transaction | None) -> Transaction | None:
    """Return the calling task's innermost transaction on `committed`, if any. With `bound`, one within that.

    A task that outlives a successful block leaves the transaction. After a failed block it stays in it, so
    that its puts are refused.
    """
    innermost = bound
    for transaction in _active_transactions.get():
        if transaction.committed is committed and (bound is None or transaction.parent is innermost):
            innermost = transaction
    while innermost and innermost.state is _State.COMMITTED:
        innermost = innermost.parent if isinstance(innermost.parent, Transaction) else None
    return innermost


async def _write_puts(parent: CommittedItems | Transaction, puts_by_item: list[list[_DeferredPut]]) -> None:
    """Write the items that have an `if_version` first, one at a time, and then the others.

    So a conflict on the first such item stores nothing. Their order is the same for all writers, so of two
    transactions with conditions on the same items, one fails on its first write.
    """
    stored: list[Item] = []
    errors: list[Exception] = []

    async def write_item(puts: list[_DeferredPut]) -> None:
        is_conditional = _has_condition(puts)
        for request, item in puts:
            if errors:
                return
            # A condition on a later put of the item also depends on the numbers of the earlier ones.
            if_version = item.version - 1 if is_conditional else None
            try:
                stored.append(await parent.put(replace(request, if_version=if_version)))
            except Exception as error:  # concurrent writes are not cancelled, so that `stored` is complete
                errors.append(error)

    await map_concurrently(write_item, filter(_has_condition, puts_by_item), limit=1)
    other_items = [puts for puts in puts_by_item if not _has_condition(puts)]
    await map_concurrently(write_item, other_items, limit=COMMIT_CONCURRENCY)
    if errors and stored:
        raise IncompleteTransaction(
            f"only {len(stored)} of the transaction's {sum(map(len, puts_by_item))} puts are known to be "
            f"stored: {errors[0]}",
            [(item.name, item.owner, item.version) for item in stored],
        ) from errors[0]
    if errors:
        raise errors[0]


def _has_condition(puts: list[_DeferredPut]) -> bool:
    return any(put.request.if_version is not None for put in puts)
