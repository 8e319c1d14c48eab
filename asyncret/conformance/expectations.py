"""The assertions of the conformance suite. Unlike `assert`, they remain under `python -O`."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager

_REPR = reprlib.Repr()
_REPR.maxstring = _REPR.maxother = 120


class ConformanceFailure(Exception):
    """The store did not behave as required."""


def expect_equal(subject: str, actual: object, expected: object) -> None:
    """Raise `ConformanceFailure`, naming `subject` and both values, unless they are equal."""
    if actual != expected:
        raise ConformanceFailure(f"{subject}: expected {_REPR.repr(expected)}, got {_REPR.repr(actual)}")


@contextmanager
def expect_error(subject: str, error_class: type[Exception]) -> Iterator[None]:
    """Raise `ConformanceFailure`, naming `subject`, unless the block raises `error_class`."""
    try:
        yield
    except error_class:
        return
    raise ConformanceFailure(f"{subject}: expected {error_class.__name__}, but it succeeded")
