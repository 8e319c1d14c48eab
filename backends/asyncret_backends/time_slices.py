"""Time slicing, so that dozens of tasks that become ready together do not stall the event loop."""

import math

import anyio
from anyio.lowlevel import RunVar

TIME_SLICE_SECONDS = 0.005
URGENT_TIME_SLICE_SECONDS = 3 * TIME_SLICE_SECONDS


class _TimeSlice:
    def __init__(self) -> None:
        self.started_at = -math.inf
        self.lock = anyio.Lock()  # it changes owner once in each iteration of the event loop


_current_slice: RunVar[_TimeSlice] = RunVar("time_slice")  # one for each event loop


async def yield_if_slice_expired(*, is_urgent: bool = False) -> None:
    """Return at once during the current time slice. After it, wait for a later iteration of the loop."""
    time_slice = _current_slice.get(None)
    if time_slice is None:
        time_slice = _TimeSlice()
        _current_slice.set(time_slice)
    duration = URGENT_TIME_SLICE_SECONDS if is_urgent else TIME_SLICE_SECONDS
    if anyio.current_time() - time_slice.started_at > duration:
        async with time_slice.lock:
            time_slice.started_at = anyio.current_time()
