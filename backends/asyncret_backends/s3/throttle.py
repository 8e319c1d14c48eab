"""The adaptive limit on requests in flight."""

import math

import anyio

MIN_CONCURRENCY = 2  # so that one slow request cannot block all others


class Throttle:
    """AIMD: halves the limit when the store throttles, and adds one for each limit's worth of successes."""

    def __init__(self, max_concurrency: int) -> None:
        self.slots = anyio.CapacityLimiter(max_concurrency)
        self._max_concurrency = max_concurrency
        self._limit = float(max_concurrency)
        self._decreased_at = -math.inf

    def increase_limit(self) -> None:
        if self._limit < self._max_concurrency:
            self._set_limit(self._limit + 1 / self._limit)

    def decrease_limit(self, request_started_at: float) -> None:
        if request_started_at > self._decreased_at:  # an older request says nothing about the new limit
            self._decreased_at = anyio.current_time()
            self._set_limit(max(self._limit / 2, MIN_CONCURRENCY))

    def _set_limit(self, limit: float) -> None:
        self._limit = min(limit, self._max_concurrency)
        self.slots.total_tokens = int(self._limit)
