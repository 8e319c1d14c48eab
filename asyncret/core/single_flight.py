"""Lets concurrent tasks share one read, although each needs a read that began after it asked."""

from collections.abc import Awaitable, Callable

import anyio
import anyio.lowlevel


class SingleFlight:
    """Runs one operation at a time, on behalf of all the callers that were waiting when it began.

    They all resume in the same iteration of the event loop, and so share their next operation too.
    """

    def __init__(self) -> None:
        self.call_count = 0
        self._served_call_count = 0
        self._finished: anyio.Event | None = None  # None unless an operation is in progress

    async def run(
        self,
        operation: Callable[[], Awaitable[object]],
        *,
        wait_for_callers: Callable[[], Awaitable[None]] = anyio.lowlevel.checkpoint,
    ) -> None:
        """Return once an `operation` that began after this call has succeeded. All callers pass the same.

        An exception reaches only the caller that ran the operation, and the next caller runs it again.
        """
        call_index = self.call_count
        self.call_count += 1
        while call_index >= self._served_call_count:
            if self._finished is not None:
                await self._finished.wait()
                continue
            finished = self._finished = anyio.Event()
            try:
                await wait_for_callers()
                call_count = self.call_count
                await operation()
                self._served_call_count = call_count
            finally:
                self._finished = None
                finished.set()
