"""Background tasks that show other processes that this one is alive."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio

from asyncret_backends.errors import StoreError
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import open_task_group

EMPTY_HEARTBEAT = b"{}"  # readers use only a heartbeat's modification time


@asynccontextmanager
async def run_in_background(function: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Run `function` in a task until the block ends. If it raises, the block is cancelled with that error."""
    async with open_task_group() as group:
        group.start_soon(function)
        yield
        group.cancel_scope.cancel()


def send_heartbeats(
    store: ObjectStore, key: str, body: bytes, *, interval_seconds: float
) -> AbstractAsyncContextManager[None]:
    """Write `body` to `key` after every interval until the block ends. A failed write is skipped."""

    async def write_periodically() -> None:
        while True:
            await anyio.sleep(interval_seconds)
            with suppress(StoreError):
                await store.put(key, body)

    return run_in_background(write_periodically)
