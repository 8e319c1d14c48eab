"""Calls async objects from synchronous code, through an event loop in another thread."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, suppress
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import BlockingPortal

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Wrapped = TypeVar("Wrapped")
Value = TypeVar("Value")


class BlockingProxy(Generic[Wrapped]):
    """The base of a synchronous view of an async object. Plain attributes are read from that object."""

    def __init__(self, wrapped: Wrapped, portal: BlockingPortal) -> None:
        self._wrapped = wrapped
        self._portal = portal

    def __getattr__(self, name: str) -> Any:
        value = getattr(object.__getattribute__(self, "_wrapped"), name)
        if callable(value):
            raise AttributeError(f"{type(self).__name__}.{name} needs an event loop; use asyncret.open")
        return value


class _BlockFailed(Exception):
    """Raised in an `async with` block in place of the exception of its synchronous counterpart."""


def wrap_method(
    method: Callable[Concatenate[Wrapped, Parameters], Awaitable[Result]],
) -> Callable[Concatenate[BlockingProxy[Wrapped], Parameters], Result]:
    """Return a method of a proxy that waits for `method`, and cancels it on `KeyboardInterrupt`."""

    @wraps(method)
    def call_method(
        proxy: BlockingProxy[Wrapped], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        has_ended = threading.Event()

        async def run_method() -> Result:
            try:
                return await method(proxy._wrapped, *args, **kwargs)
            finally:
                has_ended.set()

        future = proxy._portal.start_task_soon(run_method)
        try:
            return future.result()
        finally:
            if future.cancel():
                has_ended.wait()

    return call_method


def wrap_context_method(
    method: Callable[Concatenate[Wrapped, Parameters], AbstractAsyncContextManager[Value]],
    create_proxy: Callable[[Value, BlockingPortal], Result],
) -> Callable[Concatenate[BlockingProxy[Wrapped], Parameters], AbstractContextManager[Result]]:
    """Return a method of a proxy for `with`, from one for `async with`."""

    @wraps(method)
    @contextmanager
    def enter_method(
        proxy: BlockingProxy[Wrapped], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Iterator[Result]:
        with enter_async_context(proxy._portal, lambda: method(proxy._wrapped, *args, **kwargs)) as value:
            yield create_proxy(value, proxy._portal)

    return enter_method


@contextmanager
def enter_async_context(
    portal: BlockingPortal, create_manager: Callable[[], AbstractAsyncContextManager[Value]]
) -> Iterator[Value]:
    """Keep an `async with` block open in one task for as long as the `with` block lasts.

    anyio's `wrap_async_context_manager` exits a cancelled block as if it had succeeded, which could
    commit half a checkpoint. Here only a `with` block that ends normally does so.
    """
    block_ended = anyio.Event()
    has_succeeded = False

    async def hold_open(*, task_status: TaskStatus[Value]) -> None:
        with suppress(_BlockFailed):
            async with create_manager() as value:
                task_status.started(value)
                await block_ended.wait()
                if not has_succeeded:
                    raise _BlockFailed

    future, value = portal.start_task(hold_open)
    try:
        yield value
        has_succeeded = True
    finally:
        portal.call(block_ended.set)
        future.result()
