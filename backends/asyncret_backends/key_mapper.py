"""Translation between the keys of a store and keys that are relative to a prefix of it."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from asyncret_backends.types import DeleteResult, ObjectInfo, Upload, Version

Keyed = TypeVar("Keyed", ObjectInfo, Version, Upload)


class KeyMapper:
    """Adds `prefix` to the keys of arguments, and strips it from the keys of results."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def add_to_keys(self, keys: Iterable[str]) -> list[str]:
        return [self.prefix + key for key in keys]

    def add_to_items(self, items: Iterable[Keyed]) -> list[Keyed]:
        return [replace(item, key=self.prefix + item.key) for item in items]

    def add_to_range(self, prefix: str, after: str, upto: str | None) -> tuple[str, str, str | None]:
        """Translate a key range. An empty `after` and an `upto` of None remain unbounded."""
        return (
            self.prefix + prefix,
            self.prefix + after if after else "",
            None if upto is None else self.prefix + upto,
        )

    def strip_from_keys(self, keys: Iterable[str]) -> list[str]:
        return [key.removeprefix(self.prefix) for key in keys]

    def strip_from_items(self, items: list[Keyed]) -> list[Keyed]:
        """Modify `items` in place and return them. A listing belongs to its caller, and copying is slow."""
        if length := len(self.prefix):
            for item in items:
                item.key = item.key[length:]
        return items

    def strip_from_result(self, result: DeleteResult) -> DeleteResult:
        length = len(self.prefix)
        return DeleteResult(
            outcomes={key[length:]: outcome for key, outcome in result.outcomes.items()},
            errors={key[length:]: error for key, error in result.errors.items()},
            in_flight={key[length:] for key in result.in_flight},
            still_linked={key[length:] for key in result.still_linked},
            fatal_error=result.fatal_error,
        )
