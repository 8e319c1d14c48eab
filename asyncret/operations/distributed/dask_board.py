"""Hosts a `ListingBoard` on a Dask worker, as an actor."""

import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Concatenate

import distributed
from anyio.to_thread import run_sync

from asyncret.sources.shard.board import BoardUnavailable, ListingBoard, Parameters, ResultT

CALL_TIMEOUT_SECONDS = 30.0
LIVENESS_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class DaskBoardClient:
    """The `BoardClient` of `actor`, which is on the worker at `address`. Only a task can call it."""

    actor: Any
    address: str

    async def call(
        self,
        method: Callable[Concatenate[ListingBoard, Parameters], ResultT],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> ResultT:
        client = distributed.get_client()
        deadline = time.monotonic() + CALL_TIMEOUT_SECONDS
        try:
            future = getattr(self.actor, method.__name__)(*args, **kwargs)
            while time.monotonic() < deadline:
                with suppress(TimeoutError):
                    result: ResultT = await run_sync(future.result, LIVENESS_INTERVAL_SECONDS)
                    return result
                # Dask tries to connect to a dead worker for much longer.
                if self.address not in await run_sync(client.nthreads):
                    break
        except Exception as error:  # Dask reports a lost actor with several types
            raise BoardUnavailable(f"{method.__name__} failed on {self.address}: {error}") from None
        raise BoardUnavailable(f"{method.__name__} got no response from {self.address}")


@asynccontextmanager
async def open_dask_board(
    client: Any, job_count: int, concurrency: int
) -> AsyncIterator[DaskBoardClient | None]:
    """Yield a new board, which exists until the block ends, or None if its worker has died already."""
    future = client.submit(ListingBoard, job_count, concurrency, actor=True, pure=False)
    try:
        board = None
        with suppress(distributed.KilledWorker, ImportError, CancelledError, OSError):
            actor = await future
            addresses = (await client.who_has([future])).get(future.key)
            board = DaskBoardClient(actor, addresses[0]) if addresses else None
        yield board
    finally:
        future.release()
