"""The errors and the warning of named data."""

from collections.abc import Sequence

from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret_backends.errors import AsyncretError

MAX_LISTED_OWNERS = 10


class AmbiguousName(InvalidInput):
    """Several owners have an item with this name, and no `owner` was given.

    Args:
        name: The name. It is available as the attribute `name`.
        owners: The owners, sorted. They are available as the attribute `owners`.
    """

    def __init__(self, name: str, owners: tuple[str, ...]) -> None:
        super().__init__(name, owners)
        self.name = name
        self.owners = owners

    def __str__(self) -> str:
        listed = ", ".join(map(repr, self.owners[:MAX_LISTED_OWNERS]))
        suffix = ", ..." if len(self.owners) > MAX_LISTED_OWNERS else ""
        return f"{len(self.owners)} owners have an item {self.name!r}; give the owner: {listed}{suffix}"


class VersionConflict(RetentionRefused):
    """An item is not at the version that `if_version` and `if_sha256` require, so no version was added.

    Args:
        name: The item's name. It is available as the attribute `name`.
        expected_version: The value of `if_version`. It is available as the attribute `expected_version`.
        current_version: The item's latest version, or 0 if the item does not exist. It is available as the
            attribute `current_version`.
    """

    def __init__(self, name: str, expected_version: int, current_version: int) -> None:
        state = f"is at version {current_version}" if current_version else "does not exist"
        expectation = f"version {expected_version}" if expected_version else "a new item"
        if current_version == expected_version:
            expectation = "other content in that version"
        message = f"the item {name!r} {state}, but the put expected {expectation}; read it again"
        super().__init__(RefusalReason.VERSION_CONFLICT, message)
        self.name = name
        self.expected_version = expected_version
        self.current_version = current_version


class IncompleteTransaction(AsyncretError):
    """A write of a transaction failed after another had succeeded. `__cause__` is the write's error.

    Args:
        message: How many puts were stored, and why the others were not.
        stored: The name, owner and version of each stored put. They are available as the attribute `stored`.
    """

    def __init__(self, message: str, stored: Sequence[tuple[str, str, int]] = ()) -> None:
        super().__init__(message)
        self.stored = list(stored)


class SchemaViolation(InvalidInput):
    """Content does not match the schema of a `put`. The message names fields, and never their values."""


class SecretInContent(SchemaViolation):
    """Content has, or may have, a value for a secret field. It is refused with or without `strict`."""


class SchemaWarning(UserWarning):
    """Content does not match the schema of a `put` without `strict`, and is stored nevertheless."""
