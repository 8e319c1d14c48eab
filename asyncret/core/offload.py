"""Keeps long computations from stalling the host's event loop.

Work is measured in items. One item is about 10 µs of CPU, the cost of deciding one checkpoint.
"""

import heapq
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

import anyio.from_thread
import anyio.to_thread
from anyio.lowlevel import RunVar

from asyncret_backends.time_slices import TIME_SLICE_SECONDS, yield_if_slice_expired

KEYS_PER_WORK_ITEM = 10
UNITS_PER_WORK_ITEM = 4  # units of a plan, however few keys each has
MAX_ITEMS_WITHOUT_YIELD = 100  # not yielding also keeps small runs deterministic
MAX_INLINE_ITEMS = 1000  # larger work runs in a thread, which is slower
MAX_INLINE_HASH_BYTES = 1 << 20
SORT_BATCH_SIZE = 20_000
Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThreadTimeSlice:
    """The time for which a worker thread may compute before it waits for the event loop.

    Beside a busy thread, the loop waits 5 ms for the GIL after each system call, so 40 sockets take 200 ms.
    """

    def __init__(self) -> None:
        self.ends_at = time.perf_counter() + TIME_SLICE_SECONDS

    def renew(self) -> None:
        """Block until the event loop has run one iteration, then start the next slice."""
        anyio.from_thread.run_sync(lambda: None)
        self.ends_at = time.perf_counter() + TIME_SLICE_SECONDS


# One thread for each event loop, because more would only compete for the GIL.
_thread_limiter: RunVar[anyio.CapacityLimiter] = RunVar("thread_limiter")
_time_slice: ContextVar[_ThreadTimeSlice | None] = ContextVar("time_slice", default=None)


async def run_cpu_bound(work: Callable[[], Result], item_count: int) -> Result:
    """Run `work`, in a thread if `item_count` is large. Its long loops should use `iter_cooperatively`."""
    if item_count <= MAX_INLINE_ITEMS:
        await yield_before_work(item_count)
        return work()
    limiter = _thread_limiter.get(None)
    if limiter is None:
        limiter = anyio.CapacityLimiter(1)
        _thread_limiter.set(limiter)
    return await anyio.to_thread.run_sync(_run_with_time_slices, work, limiter=limiter)


async def run_hashing(work: Callable[[], Result], size: int) -> Result:
    """Run `work`, which hashes `size` bytes. Hashing releases the GIL, so threads are not limited to one."""
    return work() if size <= MAX_INLINE_HASH_BYTES else await anyio.to_thread.run_sync(work)


async def yield_before_work(item_count: int) -> None:
    """Yield before inline work, so that the work of several tasks does not add up in one loop iteration."""
    if item_count > MAX_ITEMS_WITHOUT_YIELD:
        await yield_if_slice_expired()


def yield_to_event_loop() -> None:
    """In a thread of `run_cpu_bound`, let the event loop run if the time slice has ended. Else do nothing."""
    time_slice = _time_slice.get()
    if time_slice is not None and time.perf_counter() > time_slice.ends_at:
        time_slice.renew()


def iter_cooperatively(items: Iterable[Item]) -> Iterable[Item]:
    """Iterate over `items`, with the effect of `yield_to_event_loop` after each."""
    time_slice = _time_slice.get()
    return items if time_slice is None else _iter_in_time_slices(items, time_slice)


def sort_cooperatively(items: Sequence[Item], key: Callable[[Item], str]) -> list[Item]:
    """Sort `items` in batches and merge them, because `sorted` holds the GIL from start to end."""
    starts = iter_cooperatively(range(0, len(items), SORT_BATCH_SIZE))
    batches = [sorted(items[start : start + SORT_BATCH_SIZE], key=key) for start in starts]
    return list(iter_cooperatively(heapq.merge(*batches, key=key)))


def _run_with_time_slices(work: Callable[[], Result]) -> Result:
    _time_slice.set(_ThreadTimeSlice())
    return work()


def _iter_in_time_slices(items: Iterable[Item], time_slice: _ThreadTimeSlice) -> Iterator[Item]:
    for item in items:
        yield item
        if time.perf_counter() > time_slice.ends_at:
            time_slice.renew()
