"""Parsing the `lifetime` and `history` arguments, and applying them to an item's stored policy."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from asyncret.artifacts.limit_validation import GarbageBound, parse_count_limit
from asyncret.core.errors import InvalidInput
from asyncret.core.quantities import parse_retention_period
from asyncret.layouts.scope_keys import quote_name
from asyncret.sources.scopes.records import ItemPolicy

EPHEMERAL = "ephemeral"
NAMED_LIFETIMES = ("infinite", EPHEMERAL, "job", "workflow")


class HistoryLimit(NamedTuple):
    """Which earlier versions are kept. At most one field is set; with neither, all are kept."""

    max_versions: int | None = None
    max_age_seconds: float | None = None


@dataclass(frozen=True)
class PolicyOptions:
    """The policies that a caller specified. None leaves an item's unchanged; a new item then keeps all."""

    lifetime: Any = None  # seconds, or one of `NAMED_LIFETIMES`
    history: HistoryLimit | None = None

    @classmethod
    def parse(cls, store_label: str, lifetime: str | float | None, history: str | int | None) -> Self:
        """Validate the arguments. `store_label` appears in error messages."""
        if lifetime is not None and lifetime not in NAMED_LIFETIMES:
            hint = f"or write {', '.join(NAMED_LIFETIMES)}"
            lifetime = _parse_seconds(store_label, "lifetime", lifetime, hint=hint)
        return cls(lifetime, None if history is None else _parse_history(store_label, history))

    @property
    def limits_stored_history(self) -> bool:
        """Whether a `put` with these options may need a trim."""
        return self.lifetime != EPHEMERAL and self.history not in (None, HistoryLimit())

    def with_defaults(self, defaults: "PolicyOptions") -> "PolicyOptions":
        return PolicyOptions(self.lifetime or defaults.lifetime, self.history or defaults.history)

    def apply(self, policy: ItemPolicy, *, run_id: str | None, registry: str | None) -> ItemPolicy:
        """Return `policy` updated with these options, and with the run that writes the new version."""
        if self.history is not None:
            policy = replace(
                policy, versions=self.history.max_versions, version_seconds=self.history.max_age_seconds
            )
        policy = replace(policy, lifetime=self.lifetime or policy.lifetime)
        if run_id is not None:
            quote_name(run_id)  # validates it
            if policy.lifetime not in ("job", "workflow"):
                raise InvalidInput(f"run_id requires the lifetime job or workflow, not {policy.lifetime!r}")
        # The run of an earlier version is never inherited: its end must not delete this version.
        return replace(policy, run_id=run_id, registry=registry)


def _parse_history(store_label: str, history: str | int) -> HistoryLimit:
    if isinstance(history, str) and history != "unbounded":
        seconds = _parse_seconds(store_label, "history", history, hint='or give a count, or "unbounded"')
        return HistoryLimit(max_age_seconds=seconds)
    count = parse_count_limit(
        store_label, "history", history, default_effect="leaves the item's history as it is"
    )
    return HistoryLimit(max_versions=count)


def _parse_seconds(store_label: str, option: str, value: object, *, hint: str) -> float:
    try:
        return parse_retention_period(value)
    except ValueError as error:
        raise GarbageBound(f"{store_label}: {option}: {error}; {hint}") from None
