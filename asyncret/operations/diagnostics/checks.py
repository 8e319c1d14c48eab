"""The result of `verify`, `doctor` and `conformance`."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

CheckStatus = Literal["ok", "warning", "problem", "skipped"]


class Check(NamedTuple):
    """One result. Several can share a `name`."""

    name: str
    status: CheckStatus
    message: str


class Capability(NamedTuple):
    """Whether a store has one of the properties that safety depends on."""

    name: str
    supported: bool | None  # None: unknown
    evidence: Literal["probed", "known", "assumed", "none"]  # "known": from the identity of the server
    detail: str  # the finding, and its consequence


@dataclass
class Checks:
    """The results for one target, in the order in which they were found. `verify` has no `capabilities`."""

    target: str
    checks: list[Check] = field(default_factory=list)
    capabilities: list[Capability] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there is no problem. Warnings do not count."""
        return all(check.status != "problem" for check in self.checks)

    def add_result(self, name: str, status: CheckStatus, message: object) -> None:
        """Add a result, with `message` as one line."""
        self.checks.append(Check(name, status, str(message).replace("\n", " ")))

    def add_ok_unless_failed(self, name: str, message: str) -> None:
        """Add an "ok" result, unless there is a problem with this `name`."""
        if not any(check.name == name and check.status == "problem" for check in self.checks):
            self.add_result(name, "ok", message)

    def as_json(self) -> dict[str, Any]:
        """Return the results as JSON data."""
        document = {"target": self.target, "ok": self.ok, "checks": [row._asdict() for row in self.checks]}
        if self.capabilities:
            document["capabilities"] = [row._asdict() for row in self.capabilities]
        return document
