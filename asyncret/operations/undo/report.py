"""The result of `undo`."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from asyncret.core.run_warnings import RunWarning


class RestoreResult(StrEnum):
    """What `undo` did with one planned key. All but the first two say why it was not restored."""

    RESTORED = "restored"
    IN_PLACE = "in_place"  # never hidden, or restored earlier
    OVERWRITTEN = "overwritten"
    GONE = "gone"  # the planned version no longer exists, and has no copy in an archive
    NOT_OURS = "not_ours"  # hidden by something other than the run
    INCOMPLETE = "incomplete"  # its checkpoint cannot be restored completely
    DEFERRED = "deferred"  # a delete of its checkpoint can still land
    FAILED = "failed"


@dataclass(kw_only=True)
class UndoReport:
    """What `Store.undo` restored, and why it did not restore the rest."""

    run_id: str
    target: str
    restored: int = 0
    restored_bytes: int = 0
    in_place: int = 0
    not_restored: Counter[str] = field(default_factory=Counter)  # by `RestoreResult`
    hold_id: str | None = None  # of the hold on the restored objects
    hold_ends_at: float | None = None
    repeat_after: float | None = None  # until this time a delete of the run can still land
    errors: dict[str, str] = field(default_factory=dict)
    typed_warnings: list[RunWarning] = field(default_factory=list)
    results: dict[str, str] | None = None  # by key; only with `details`

    @property
    def warnings(self) -> list[str]:
        return [str(warning) for warning in self.typed_warnings]

    def as_json(self) -> dict[str, Any]:
        """Return the report as JSON data, without the fields that are None."""
        values = {}
        for name, value in vars(self).items():
            if name == "typed_warnings":
                values["warnings"] = self.warnings
            elif value is not None:
                values[name] = value
        return values | {"not_restored": dict(self.not_restored)}
