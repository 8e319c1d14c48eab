"""The worker tasks of one scan."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from asyncret_backends.tasks import open_task_group

Job = TypeVar("Job")


class WorkerPool(Generic[Job]):
    """Runs jobs, which may submit more, in at most `size` tasks. That also bounds the pages in memory."""

    def __init__(self, size: int) -> None:
        self._queue: deque[Job] = deque()
        self.idle_count = size

    async def run(self, handler: Callable[[Job], Awaitable[None]], first_job: Job) -> None:
        """Call `handler` for `first_job` and for every job that is submitted, until none is left."""
        self._handler = handler
        try:
            async with open_task_group() as self._group:
                self.submit([first_job])
        finally:
            # The handler's scan refers to this pool, and the cycle would retain all that its sink collected.
            del self._handler

    def submit(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if self.idle_count:
                self.idle_count -= 1
                self._group.start_soon(self._run_worker, job)
            else:
                self._queue.append(job)

    async def _run_worker(self, job: Job) -> None:
        await self._handler(job)
        while self._queue:
            await self._handler(self._queue.pop())
        self.idle_count += 1
