"""Parses and formats durations, counts, sizes and timestamps."""

import math
import re
from datetime import UTC, datetime
from decimal import Decimal

from asyncret.core.errors import InvalidInput

Duration = str | float  # text such as "30d", or seconds

HOUR = 3600
DAY = 24 * HOUR
SECONDS_PER_UNIT = {
    "s": 1,
    "m": 60,
    "min": 60,
    "h": HOUR,
    "d": DAY,
    "w": 7 * DAY,
    "mo": 30 * DAY,
    "y": 365 * DAY,
}
BYTES_PER_UNIT = {
    "B": 1,
    **{f"{letter}B": 1000**power for power, letter in enumerate("KMGTP", 1)},
    **{f"{letter}IB": 1024**power for power, letter in enumerate("KMGTP", 1)},
}
MAX_DURATION_SECONDS = 1000 * SECONDS_PER_UNIT["y"]
MAX_AMBIGUOUS_MONTHS = 24  # a larger count of "m" is unlikely to mean months
DURATION_PATTERN = re.compile(rf"(?P<count>[0-9]{{1,12}})(?P<unit>{'|'.join(SECONDS_PER_UNIT)})")
# Three decimals are rejected, because "1.500GB" means 1,500 GB in many locales.
SIZE_PATTERN = re.compile(r"(?P<count>[0-9]{1,20}(?:\.[0-9]{1,2})?) ?(?P<unit>[KMGTP]I?B|B)")


class AmbiguousDurationError(ValueError):
    """A duration such as "6m", which other tools read as months."""


def parse_duration(value: object) -> float:
    """The seconds in a positive number or in text such as "30d". Raises `ValueError`."""
    seconds: float = math.nan
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif match := _match_duration(value):
        seconds = int(match["count"]) * SECONDS_PER_UNIT[match["unit"]]
    if not 0 < seconds <= MAX_DURATION_SECONDS:
        raise ValueError(
            f"{value!r} is not a duration greater than 0 and at most 1000y: write a whole number "
            'and one of s, min, h, d, w, mo (months), y, such as "30d"'
        )
    return float(seconds)


def check_unambiguous_unit(value: object) -> None:
    """Raise `AmbiguousDurationError` for "1m" to "24m"."""
    match = _match_duration(value)
    if match is None or match["unit"] != "m":
        return
    count = int(match["count"])
    if 0 < count <= MAX_AMBIGUOUS_MONTHS:
        raise AmbiguousDurationError(
            f"{value!r} is ambiguous: write {count}mo for months or {count}min for minutes"
        )


def parse_retention_period(value: object) -> float:
    """As `parse_duration`, for a period after which data is deleted. Minutes in place of months lose data."""
    check_unambiguous_unit(value)
    return parse_duration(value)


def parse_duration_argument(name: str, duration: Duration) -> float:
    """As `parse_duration`, but raises an `InvalidInput` that names the argument or option `name`."""
    try:
        return parse_duration(duration)
    except ValueError as error:
        raise InvalidInput(f"{name}: {error}") from None


def parse_count(value: object) -> int:
    """`value`, if it is a positive integer. Raises `ValueError`."""
    if isinstance(value, str) and value.isascii() and value.isdigit():
        raise ValueError(f"{value!r} is not a whole number but text: write it without quotes")
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{value!r} is not a whole number of 1 or more")
    return value


def parse_count_argument(name: str, value: object, *, minimum: int = 1) -> int:
    """`value`, if it is an integer of at least `minimum`. Raises an `InvalidInput` that names `name`."""
    if not isinstance(value, int) or isinstance(value, bool) or value < minimum:
        raise InvalidInput(f"{name}: {value!r} is not a whole number of {minimum} or more")
    return value


def parse_size(value: object) -> int:
    """The bytes in a positive integer or in text such as "2TB" or "1.5 GiB". Raises `ValueError`."""
    if not isinstance(value, str):
        return parse_count(value)
    match = SIZE_PATTERN.fullmatch(value.strip().upper())
    size = int(Decimal(match["count"]) * BYTES_PER_UNIT[match["unit"]]) if match else 0
    if size < 1:
        raise ValueError(f'{value!r} is not a size above zero, such as "2TB" or "1.5GiB"')
    return size


def format_duration(seconds: float) -> str:
    """`seconds` in the largest unit, up to days, of which it has at least two."""
    unit = next((unit for unit in "dhm" if seconds >= 2 * SECONDS_PER_UNIT[unit]), "s")
    return f"{max(seconds, 0) / SECONDS_PER_UNIT[unit]:.0f}{unit}"


def format_count(count: int, noun: str) -> str:
    """Return "1 object" or "1,200 objects". `noun` must have a regular plural."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _match_duration(value: object) -> re.Match[str] | None:
    return DURATION_PATTERN.fullmatch(value.strip()) if isinstance(value, str) else None
