"""Limits on how many objects a run deletes, and at what rate."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import anyio

from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused

STOP_POLL_INTERVAL_SECONDS = 0.2
_COUNT_PATTERN = re.compile(r"[0-9]{1,18}")
_PERCENT_PATTERN = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,6})?) ?%")


@dataclass(frozen=True, kw_only=True)
class DeleteLimits:
    """The parsed values of `--max-delete` and `--max-rate`."""

    max_count: int | None = None
    max_percent: Fraction | None = None
    max_rate: float | None = None  # objects per second

    @classmethod
    def parse(cls, max_delete: int | str | None, max_rate: float | None) -> Self:
        """Parse a count or percentage and a rate. Raises `InvalidInput` if either is malformed."""
        is_number = isinstance(max_rate, int | float) and not isinstance(max_rate, bool)
        if max_rate is not None and not (is_number and 0 < max_rate < math.inf):
            raise InvalidInput(f"--max-rate: {max_rate!r} is not a number of objects a second above zero")
        if max_delete is None:
            return cls(max_rate=max_rate)
        text = str(max_delete).strip()
        if _COUNT_PATTERN.fullmatch(text):
            return cls(max_count=int(text), max_rate=max_rate)
        match = _PERCENT_PATTERN.fullmatch(text)
        if match and Fraction(match[1]) <= 100:
            return cls(max_percent=Fraction(match[1]), max_rate=max_rate)
        raise InvalidInput(f"--max-delete: {max_delete!r} is neither a count such as 5000 nor 0% to 100%")

    def check_plan_size(self, planned_count: int, *, noncurrent_count: int, scanned_count: int) -> None:
        """Raise `RetentionRefused` if a plan exceeds `max_count` or `max_percent`.

        The percentage is of current objects only, or many noncurrent versions would mask a wrong policy.

        Args:
            planned_count: The planned objects.
            noncurrent_count: Those of them that are noncurrent versions, delete markers or uploads.
            scanned_count: The current objects in the target.
        """
        current_count = planned_count - noncurrent_count
        max_percent = self.max_percent
        if self.max_count is not None and planned_count > self.max_count:
            excess = f"{planned_count:,} objects, and --max-delete allows {self.max_count:,}"
        elif max_percent is not None and scanned_count and 100 * current_count > max_percent * scanned_count:
            allowed = f"{float(max_percent):g}%"
            excess = f"{current_count:,} of {scanned_count:,} objects, and --max-delete allows {allowed}"
        else:
            return
        raise RetentionRefused(
            RefusalReason.TOO_MANY,
            f"the plan deletes {excess}; nothing was deleted.\n"
            "Review it with the `plan` command, and raise the limit if it is correct",
        )


class RateLimiter:
    """Delays waves to `max_rate` objects per second, before they are announced, so that no holder waits."""

    def __init__(self, max_rate: float, should_continue: Callable[[], bool]) -> None:
        self.wave_size = math.ceil(max_rate)  # one second's worth
        self._max_rate = max_rate
        self._should_continue = should_continue
        self._reserved_until = -math.inf

    async def acquire(self, object_count: int) -> None:
        """Wait until `object_count` more objects may be deleted, or until the run stops."""
        ready_at = max(self._reserved_until, anyio.current_time()) + object_count / self._max_rate
        self._reserved_until = ready_at
        while self._should_continue() and (delay := ready_at - anyio.current_time()) > 0:  # noqa: ASYNC110
            await anyio.sleep(min(delay, STOP_POLL_INTERVAL_SECONDS))
