"""What concurrent waves share: listings that each needs fresh, and the decisions that follow from them."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel

from asyncret.core.single_flight import SingleFlight
from asyncret_backends.types import Clock

MAX_UNBATCHED_LOAD_SECONDS = 1.0
BATCH_INTERVAL_SECONDS = 0.5
MAX_BATCH_INTERVALS = 10
# A wave may wait for a load in progress and then for its own, and must still delete before its deadline.
MAX_LOAD_SECONDS = 30.0
ValueT = TypeVar("ValueT")


class SingleFlightCache(Generic[ValueT]):
    """A value that is reloaded for each caller. Callers that wait at the same time share one load."""

    def __init__(self, value: ValueT, reload: Callable[[ValueT], Awaitable[ValueT]], now: Clock) -> None:
        """`reload` takes the previous value and returns the current one."""
        self._value = value
        self._reload = reload
        self._now = now
        self._single_flight = SingleFlight()
        self._load_seconds = 0.0
        self._level: int | None = None
        self._reusable_until = 0.0

    async def get(self, level: int | None) -> ValueT:
        """Return the value from a load that began after this call.

        If two consecutive loads exceeded `MAX_LOAD_SECONDS`, no wave can wait for one. The last load is
        then reused within one plan `level` other than None, for the duration of the faster of the two.
        """
        is_reusable = level is not None and level == self._level and self._now() < self._reusable_until
        if not is_reusable:
            await self._single_flight.run(
                lambda: self._load_value(level), wait_for_callers=self._wait_for_callers
            )
        return self._value

    async def _wait_for_callers(self) -> None:
        """Delay a slow load while more calls keep arriving, so that it serves them too."""
        await anyio.lowlevel.checkpoint()
        if self._load_seconds <= MAX_UNBATCHED_LOAD_SECONDS:
            return
        for _ in range(MAX_BATCH_INTERVALS):
            call_count = self._single_flight.call_count
            await anyio.sleep(BATCH_INTERVAL_SECONDS)
            if self._single_flight.call_count == call_count:
                return

    async def _load_value(self, level: int | None) -> None:
        started_at = self._now()
        self._value = await self._reload(self._value)
        load_seconds = self._now() - started_at
        # One slow load may be a paused process or a stalled request, after which it is the most out of date.
        typical_seconds = min(load_seconds, self._load_seconds)
        self._reusable_until = self._now() + typical_seconds if typical_seconds > MAX_LOAD_SECONDS else 0.0
        self._load_seconds = load_seconds
        self._level = level


class SharedResult(Generic[ValueT]):
    """The result of an expensive computation, which is repeated only when its inputs change."""

    def __init__(self) -> None:
        self._lock = anyio.Lock()
        self._latest: tuple[object, ValueT] | None = None

    async def get(self, key: object, compute: Callable[[], Awaitable[ValueT]]) -> ValueT:
        """Return the result of `compute`, or the latest result if it was for an equal `key`."""
        async with self._lock:
            if self._latest is None or self._latest[0] != key:
                self._latest = None  # released before the next is built
                self._latest = key, await compute()
            return self._latest[1]
