"""The monthly cost of stored bytes."""

import math

from asyncret.core.errors import InvalidInput

BYTES_PER_GB = 10**9
DEFAULT_PRICE = 0.023  # per GB-month, in no particular currency
MAX_PRICE = 1e6


def resolve_price(price: float | None) -> float:
    """Return `price`, or the default for None. Raises `InvalidInput` if it is not a plausible number."""
    if price is None:
        return DEFAULT_PRICE
    if type(price) not in (int, float) or not (math.isfinite(price) and 0 <= price <= MAX_PRICE):
        raise InvalidInput(f"--price: {price!r} is not a price per GB-month, such as {DEFAULT_PRICE}")
    return price


def compute_monthly_cost(byte_count: int, price: float) -> float:
    return price * byte_count / BYTES_PER_GB


def format_cost(cost: float) -> str:
    return f"{cost:,.2f}"
