"""Validation of the arguments of named data: names, owners, tags, versions and run registries."""

import re
from collections.abc import Iterable

from asyncret.core.errors import InvalidInput
from asyncret.layouts.scope_keys import quote_name
from asyncret.sources.scopes.job_registry import HostRegistry, RunLookup

MAX_TEXT_LENGTH = 200


def validate_text(parameter: str, value: str) -> str:
    """Return `value`, or raise an `InvalidInput` that names `parameter`."""
    if not (
        isinstance(value, str) and value.isprintable() and value.strip() and len(value) <= MAX_TEXT_LENGTH
    ):
        raise InvalidInput(
            f"{parameter}: {value!r:.60} is not printable text of 1 to {MAX_TEXT_LENGTH} characters"
        )
    return value


def validate_texts(parameter: str, values: Iterable[str], max_count: int | None = None) -> frozenset[str]:
    """Validate each of `values`, and return the distinct ones. A single string is refused."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidInput(f"{parameter}: give a list of strings, not {values!r:.60}")
    texts = frozenset(validate_text(parameter, value) for value in values)
    if max_count and len(texts) > max_count:
        raise InvalidInput(f"{parameter}: give at most {max_count} values, not {len(texts)}")
    return texts


def validate_lookup(name: str, owner: str | None) -> None:
    """Validate the arguments that identify an item."""
    quote_name(name)
    if owner is not None:
        validate_text("owner", owner)


def validate_if_version(if_version: int | None) -> int | None:
    if if_version is not None and (type(if_version) is not int or if_version < 0):
        raise InvalidInput(f"if_version: {if_version!r:.60} is not a version number, or 0 for a new item")
    return if_version


def validate_if_sha256(if_sha256: str | None, if_version: int | None) -> str | None:
    if if_sha256 is None:
        return None
    if not (isinstance(if_sha256, str) and re.fullmatch("[0-9a-fA-F]{64}", if_sha256)):
        raise InvalidInput(f"if_sha256: {if_sha256!r:.80} is not 64 hexadecimal digits")
    if not if_version:
        raise InvalidInput("if_sha256 requires an if_version of 1 or more")
    return if_sha256.lower()


def parse_host_registry(name: str | None, run_exists: RunLookup | None) -> HostRegistry | None:
    """Validate the `registry` and `run_exists` arguments of `Store.data`: both or neither must be given."""
    if name is None and run_exists is None:
        return None
    if name is None or not callable(run_exists):
        raise InvalidInput(
            'give run_exists together with a name for it, such as registry="billing-jobs", '
            "so that it is never asked about another host's runs"
        )
    return HostRegistry(validate_text("registry", name), run_exists)
