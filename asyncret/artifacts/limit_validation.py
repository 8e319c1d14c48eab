"""Validation of the retention options of `Store.history` and `Store.data`, with an error type per mistake."""

from collections.abc import Collection

from asyncret.core.errors import InvalidInput
from asyncret.core.validation import format_suggestion

MAX_COUNT = (1 << 63) - 1


class GarbageBound(InvalidInput):
    """A retention option has the wrong type or format, or its name is unknown."""


class BoundOutOfRange(InvalidInput):
    """A count is negative, or does not fit in 63 bits."""


class ContradictoryBound(InvalidInput):
    """A count is zero. The newest version is always kept, so zero can only have been meant as "unbounded"."""


def parse_count_limit(store_label: str, option: str, value: object, *, default_effect: str) -> int | None:
    """Return `value` as a count, or None for "unbounded".

    `store_label`, `option` and `default_effect` (what omitting the option does) appear in error messages.
    """
    subject = f"{store_label}: {option}={value!r}"
    if isinstance(value, str) and value == "unbounded":
        return None
    if not isinstance(value, int) or isinstance(value, bool):
        raise GarbageBound(f'{subject} is not a whole number or "unbounded"')
    if not 0 <= value <= MAX_COUNT:
        raise BoundOutOfRange(f"{subject} is out of range: give a count of 1 or more")
    if value == 0:
        raise ContradictoryBound(
            f"{subject} is contradictory, since the newest is always kept. "
            f'To turn trimming off, write "unbounded"; omitting the option {default_effect}'
        )
    return value


def reject_unknown_options(store_label: str, unknown: Collection[str], known: list[str]) -> None:
    """Raise `GarbageBound` unless `unknown` is empty. The message suggests one of the `known` names."""
    if unknown:
        option = next(iter(unknown))
        raise GarbageBound(f"{store_label}: unknown option {option!r}; {format_suggestion(option, known)}")
