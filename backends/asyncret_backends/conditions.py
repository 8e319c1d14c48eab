"""The rules for deadlines and ETag conditions that every store shares."""

from collections.abc import Iterable

from asyncret_backends.errors import DeadlinePassed, StoreError
from asyncret_backends.types import DeleteResult, ObjectInfo

SIGNATURE_LIFETIME_SECONDS = 900  # S3 rejects a signed request that is older


def check_deadline(now: float, deadline: float | None, action: str) -> None:
    """Raise `DeadlinePassed`, naming `action`, if `now` is after `deadline`."""
    if deadline is not None and now > deadline:
        raise DeadlinePassed(f"Did not {action}: its deadline passed {now - deadline:.1f} s ago.")


def select_deletable(
    entries: Iterable[ObjectInfo], result: DeleteResult, *, conditional: bool
) -> list[ObjectInfo]:
    """Return one entry for each key. One whose ETag would disable the condition fails in `result` instead."""
    deletable = []
    for entry in {entry.key: entry for entry in entries}.values():
        if conditional and entry.etag.strip('" ') in ("", "*"):
            error = StoreError("It was listed without an ETag, so its delete cannot be guarded.")
            result.record_failure(entry.key, error)
        else:
            deletable.append(entry)
    return deletable
