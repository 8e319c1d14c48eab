"""Gives each policy its `notify` URLs, and removes them from what is sent to a Dask worker."""

from collections.abc import Mapping, Sequence
from typing import Any

from asyncret.core.errors import InvalidInput
from asyncret.core.notify_urls import parse_notify_urls, redact_url
from asyncret.policy.model import Policies


def parse_notify_option(value: object) -> tuple[str, ...]:
    """Validate the flag or keyword `notify`. Raises `InvalidInput`."""
    try:
        return parse_notify_urls(value)
    except ValueError as error:
        raise InvalidInput(f"--notify: {error}") from None


def apply_default_recipients(policies: Policies | None, urls: tuple[str, ...]) -> Policies | None:
    """Return `policies` with `urls` as the recipients of each that does not set `notify`."""
    if policies is None or not urls:
        return policies
    return Policies(
        policy.model_copy(update={"notify": urls}) if policy.notify is None else policy for policy in policies
    )


def redact_recipients(table: Mapping[str, Any]) -> dict[str, Any]:
    """Copy a valid configuration or its options, with placeholders for URLs. Dask logs a task's arguments."""
    redacted = dict(table)
    urls: str | Sequence[str] | None = table.get("notify")
    if urls:
        redacted["notify"] = [redact_url(url) for url in parse_notify_urls(urls)]
    for name in table.keys() & {"rules", "policies"}:
        redacted[name] = [
            redact_recipients(item) if isinstance(item, Mapping) else item for item in table[name]
        ]
    return redacted
