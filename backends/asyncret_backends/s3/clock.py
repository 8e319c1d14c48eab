"""The store's time, estimated from the Date header of its responses."""

from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache

from asyncret_backends.errors import ClockSkew
from asyncret_backends.types import Clock

MAX_SKEW_SECONDS = 300
# A signature carries the local time, which may be MAX_SKEW_SECONDS ahead. The current offset is not a safe
# bound, since it can change between computing a lapse time and signing. The rest covers Date's resolution.
LAPSE_MARGIN_SECONDS = MAX_SKEW_SECONDS + 5


class StoreClock:
    """The local clock, plus the store's estimated offset from it."""

    def __init__(self, local_clock: Clock) -> None:
        self.local_clock = local_clock
        self._offset = 0.0

    def now(self) -> float:
        return self.local_clock() + self._offset

    def observe_date(self, date: str | None, sent_at: float) -> None:
        """Clamp the offset to the bounds that a Date header implies. A slow response only widens them."""
        second = _parse_date(date) if date else None
        if second is not None:
            min_offset = second - self.local_clock()
            max_offset = second + 1 - sent_at
            self._offset = max(min_offset, min(self._offset, max_offset))

    def check_skew(self) -> None:
        if abs(self._offset) > MAX_SKEW_SECONDS:
            raise self.build_skew_error()

    def build_skew_error(self) -> ClockSkew:
        return ClockSkew(
            f"This machine's clock reads {_format_time(self.local_clock())} "
            f"and the store's {_format_time(self.now())}.\n"
            f"They must agree within {MAX_SKEW_SECONDS} s: synchronise both, for example with NTP."
        )


@lru_cache(maxsize=8)
def _parse_date(date: str) -> int | None:
    parts = parsedate_tz(date)
    return mktime_tz(parts) if parts else None


def _format_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d %H:%M:%S} UTC"
