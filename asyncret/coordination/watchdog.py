"""A daemon thread with its own event loop, for requests that must be sent while the caller's is blocked."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

import anyio

from asyncret_backends.store import ObjectStore


@dataclass
class _Connection:
    """A reopened store, which is closed when its last user exits."""

    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    store: ObjectStore | None = None
    user_count: int = 0


class Watchdog:
    """The process-wide background thread. It starts on first use, and is idle unless a loop is blocked."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # a forked child has no threads

    def _reset(self) -> None:
        self._start_lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connections: dict[int, _Connection] = {}

    def _get_loop(self) -> asyncio.AbstractEventLoop:
        with self._start_lock:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                threading.Thread(target=loop.run_forever, name="asyncret-watchdog", daemon=True).start()
                self._loop = loop
            return self._loop

    @contextmanager
    def run_task(self, function: Callable[[], Coroutine[Any, Any, None]]) -> Iterator[None]:
        """Run `function` in the thread, and cancel it when the block ends."""
        # An empty context, since the caller's context variables belong to its own event loop.
        future = Context().run(asyncio.run_coroutine_threadsafe, function(), self._get_loop())
        try:
            yield
        finally:
            future.cancel()

    @asynccontextmanager
    async def connect(self, bucket: ObjectStore) -> AsyncIterator[ObjectStore]:
        """Reopen `bucket` for a task of this thread. Concurrent tasks share one connection."""
        connection = self._connections.setdefault(id(bucket), _Connection())
        connection.user_count += 1
        try:
            async with connection.lock:
                if connection.store is None:
                    connection.store = await connection.stack.enter_async_context(bucket.reopen())
            yield connection.store
        finally:
            connection.user_count -= 1
            if not connection.user_count:
                del self._connections[id(bucket)]
                with anyio.CancelScope(shield=True):
                    await connection.stack.aclose()


WATCHDOG = Watchdog()
