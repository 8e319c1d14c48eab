"""The result of `Store.log`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from asyncret.core.run_warnings import RunWarning


@dataclass(kw_only=True)
class LogEvent:
    """One line of the log. The field names are those of `log --json`.

    Attributes:
        at: When it happened, in epoch seconds on the store's clock.
        what: For a run: `planned`, its state, `deleted`, `undone` or `history expired`. For a key: its
            outcome, such as `deleted` or `skipped`. For a hold: `hold placed`, `hold renewed` or
            `hold released`.
        by: Who acted, as the process reported it: `user@host pid 123`.
        run_id: The run, unless this is the event of a hold.
        hold_id: The hold, if this is the event of one.
        keys: The keys, checkpoints or prefixes, relative to the target. Empty for a whole run.
        objects: The number of objects.
        bytes: Their size.
        bytes_by_action: For a whole run, its bytes by how they are removed.
        policies: The run's policy version for each corpus.
        detail: A description for people, such as why the key was eligible.
    """

    at: float
    what: str
    by: str
    run_id: str | None = None
    hold_id: str | None = None
    keys: list[str] = field(default_factory=list)
    objects: int = 0
    bytes: int = 0
    bytes_by_action: dict[str, int] = field(default_factory=dict)
    policies: dict[str, str] = field(default_factory=dict)
    detail: str = ""


class Log(list[LogEvent]):
    """A list of `LogEvent`, oldest first.

    Attributes:
        policies: The policies of each run that has an event, by run id and then by corpus. Newest run first.
        typed_warnings: The records and journals that could not be read, as codes and fields.
    """

    def __init__(
        self,
        events: Iterable[LogEvent],
        policies: dict[str, dict[str, dict[str, Any]]],
        typed_warnings: list[RunWarning],
    ) -> None:
        super().__init__(events)
        self.policies: dict[str, dict[str, dict[str, Any]]] = policies
        self.typed_warnings: list[RunWarning] = typed_warnings

    @property
    def warnings(self) -> list[str]:
        """The text of each of `typed_warnings`."""
        return [str(warning) for warning in self.typed_warnings]

    def as_json(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        return {
            "events": msgspec.to_builtins(list(self)),
            "policies": self.policies,
            "warnings": self.warnings,
        }
