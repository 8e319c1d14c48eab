"""Progress events of plans, runs and trims, for a progress bar or a host's own monitoring.

Pass a `Listener` to `asyncret.open(listener=...)`. It is called on the event loop, so it must not block.
"""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import anyio

from asyncret.core.report import Report
from asyncret.core.run_warnings import RunWarning


@dataclass(frozen=True)
class RunStarted:
    """A run has started or resumed under the id `run_id`."""

    run_id: str


@dataclass(frozen=True)
class Scanned:
    """The scan has evaluated `objects` objects so far."""

    objects: int


@dataclass(frozen=True)
class Warned:
    """A run that is about to delete has `warnings`, whose text is their `str`. Its report may repeat them."""

    warnings: tuple[RunWarning, ...]


@dataclass(frozen=True)
class Settled:
    """`settled` of the run's `planned` objects have an outcome.

    Sent once the plan is journaled, and after each wave.
    """

    run_id: str
    settled: int
    planned: int


@dataclass(frozen=True)
class RunFinished:
    """A run of `collect_every` has ended with `report`."""

    report: Report


@dataclass(frozen=True)
class RunFailed:
    """A run of `collect_every` raised `error`. It is retried in the next interval."""

    error: Exception


@dataclass(frozen=True)
class Trimmed:
    """The trim after a commit deleted `deleted` objects of the history or item at the prefix `folder`."""

    folder: str
    deleted: int


@dataclass(frozen=True)
class TrimFailed:
    """The trim of the history or item at the prefix `folder` raised `error`. The commit is unaffected."""

    folder: str
    error: Exception


Event = RunStarted | Scanned | Warned | Settled | RunFinished | RunFailed | Trimmed | TrimFailed
Listener = Callable[[Event], None]


def notify_listener(listener: Listener | None, event: Event) -> None:
    """Call `listener`, logging any exception. For background work that its listener must not fail."""
    try:
        if listener:
            listener(event)
    except Exception:
        logging.getLogger("asyncret").exception("the listener failed on %s", type(event).__name__)


class EventStream:
    """A `Listener` that buffers events for `async for`. It never blocks a run.

    Args:
        limit: The maximum number of unread events. Beyond it, the oldest are dropped.
    """

    def __init__(self, limit: int = 1000) -> None:
        self._buffer: deque[Event] = deque(maxlen=limit)
        self._wakeup: anyio.Event | None = None
        self._is_closed = False

    def __call__(self, event: Event) -> None:
        self._buffer.append(event)
        self._wake_readers()

    def close(self) -> None:
        """End the iteration after the events that are already buffered."""
        self._is_closed = True
        self._wake_readers()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._buffer:
            if self._is_closed:
                raise StopAsyncIteration
            self._wakeup = self._wakeup or anyio.Event()
            await self._wakeup.wait()
        return self._buffer.popleft()

    def _wake_readers(self) -> None:
        if self._wakeup:
            self._wakeup.set()
            self._wakeup = None
