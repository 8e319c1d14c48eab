"""An event loop on a virtual clock, whose order of callbacks depends only on the seed."""

import asyncio
import heapq
from contextvars import Context, ContextVar, copy_context
from itertools import count
from operator import attrgetter

TASK_NUMBER = ContextVar("task_number", default=0)
# The running `Process`. None for the network and the store, which never pause.
CURRENT_PROCESS = ContextVar("process", default=None)
MAX_ITERATIONS = 200_000


class Deadlock(AssertionError):
    """The schedule has no runnable task and no timer, or does not terminate."""


class Handle:
    __slots__ = ("arguments", "context", "function", "task_number")

    def __init__(self, function, arguments, context):
        self.function = function
        self.arguments = arguments
        self.context = copy_context() if context is None else context
        self.task_number = self.context.get(TASK_NUMBER, 0)

    def cancel(self):
        self.function = None

    def cancelled(self):
        return self.function is None


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self._time = 0.0
        self._ready = []
        self._timers = []
        self._sequence_numbers = count(1)

    def time(self):
        return self._time

    def call_soon(self, function, *arguments, context=None):
        handle = Handle(function, arguments, context)
        self._ready.append(handle)
        return handle

    def call_at(self, when, function, *arguments, context=None):
        handle = Handle(function, arguments, context)
        heapq.heappush(self._timers, (when, next(self._sequence_numbers), handle))
        return handle

    def call_later(self, delay, function, *arguments, context=None):
        return self.call_at(self._time + delay, function, *arguments, context=context)

    def call_detached(self, delay, function, *arguments):
        """Schedule `function` outside any process, so that it runs even if the caller is paused or dead."""
        return self.call_later(delay, function, *arguments, context=Context())

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, *, name=None, context=None, **options):
        context = copy_context() if context is None else context.copy()
        context.run(TASK_NUMBER.set, next(self._sequence_numbers))
        return asyncio.Task(coroutine, loop=self, name=name, context=context, **options)

    def get_task_factory(self):
        return None

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def is_running(self):
        return True

    def call_exception_handler(self, context):
        raise AssertionError(context["message"]) from context.get("exception")

    def run_until_complete(self, coroutine):
        asyncio._set_running_loop(self)
        try:
            task = self.create_task(coroutine)
            for _ in range(MAX_ITERATIONS):
                if task.done():
                    return task.result()
                self._run_iteration()
            raise Deadlock(f"the schedule did not end in {MAX_ITERATIONS} iterations")
        finally:
            asyncio._set_running_loop(None)

    def _run_iteration(self):
        handles = self._ready
        self._ready = []
        timers = self._timers
        if not handles:
            if not timers:
                raise Deadlock("every task is waiting, and no timer is set")
            self._time = max(self._time, timers[0][0])
        while timers and timers[0][0] <= self._time:
            handles.append(heapq.heappop(timers)[2])
        # anyio cancels tasks in the order of a set, which follows their addresses in memory.
        handles.sort(key=attrgetter("task_number"))
        for handle in handles:
            if handle.function is None:
                continue
            process = handle.context.get(CURRENT_PROCESS)
            if process and process.paused_until > self._time:
                heapq.heappush(timers, (process.paused_until, next(self._sequence_numbers), handle))
            else:
                handle.context.run(handle.function, *handle.arguments)
