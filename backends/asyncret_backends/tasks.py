"""Running store calls concurrently, with plain exceptions in place of exception groups."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

Item = TypeVar("Item")
Result = TypeVar("Result")


@asynccontextmanager
async def open_task_group() -> AsyncIterator[TaskGroup]:
    """Open a task group that raises its first exception unwrapped, so that callers can catch it by type."""
    try:
        async with anyio.create_task_group() as group:
            yield group
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def map_concurrently(
    function: Callable[[Item], Awaitable[Result]], items: Iterable[Item], *, limit: int = 32
) -> list[Result]:
    """Return the results of `function` in the order of `items`, with at most `limit` concurrent calls."""
    indexed_items = list(enumerate(items))
    if len(indexed_items) <= 1:  # the usual case, and a task costs more than a small call
        return [await function(item) for _, item in indexed_items]
    pending = iter(indexed_items)
    results: dict[int, Result] = {}

    async def run_worker() -> None:
        for index, item in pending:
            results[index] = await function(item)

    async with open_task_group() as group:
        for _ in range(min(limit, len(indexed_items))):
            group.start_soon(run_worker)
    return [results[index] for index in range(len(indexed_items))]
