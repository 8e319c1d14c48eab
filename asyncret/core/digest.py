"""The digest of a run's policies and rules. A run resumes only under a configuration that matches it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class VersionedDescription:
    """A part of a configuration's description that differs between digest versions. Both are JSON data."""

    current: object
    version_1: object


class ConfigurationDigest:
    """The digest of one configuration. New runs store `value`; `matches` also accepts version 1."""

    def __init__(self, description: object) -> None:
        """`description` is JSON data, in which any value may be a `VersionedDescription`."""
        self.value = _hash_description(description, lambda part: part.current)
        self._version_1_value = _hash_description(description, lambda part: part.version_1)

    def matches(self, stored_digest: str) -> bool:
        """Whether `stored_digest` was computed from this configuration."""
        return stored_digest in (self.value, self._version_1_value)


def _hash_description(description: object, select_version: Callable[[VersionedDescription], object]) -> str:
    text = json.dumps(description, sort_keys=True, default=select_version)
    return hashlib.sha256(text.encode()).hexdigest()
