"""The interface of a protection source, and the result of reading one."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Protocol

from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.policy.protected_keys import ProtectedKeys
from asyncret_backends.tasks import map_concurrently


@dataclass(frozen=True, kw_only=True, eq=False)
class ProtectionEntries:
    """What one source protects in the target. Every plausible reading of an entry is protected."""

    source_name: str
    keys: ProtectedKeys
    unrooted_keys: ProtectedKeys = field(default_factory=ProtectedKeys)  # as in `UnrootedKeys`
    # The keys that are surely meant as locations, so that each is stale unless one of its readings exists.
    expected_keys: Set[str]
    other_readings: Mapping[str, Sequence[str]]
    describe_key: Callable[[str], str] = str  # for a warning


class ProtectionSource(Protocol):
    """A file or a service that names keys to keep."""

    async def read_entries(self) -> ProtectionEntries:
        """Return the current entries: the same object as before, if they have not changed.

        Raises:
            RetentionRefused: The source cannot be read completely and with confidence.
        """


async def read_sources(sources: Sequence[ProtectionSource]) -> tuple[ProtectionEntries, ...]:
    """Read all `sources` concurrently. Raises `RetentionRefused` if one is unreadable."""
    if not sources:
        return ()
    return tuple(await map_concurrently(lambda source: source.read_entries(), sources))


def make_unreadable_error(source_name: str, problem: object) -> RetentionRefused:
    """Build the error for a source whose entries are unknown, and so could name any key."""
    return RetentionRefused(
        RefusalReason.UNREADABLE_PROTECTION,
        f"cannot read {source_name}, which may protect any key: {problem}",
    )
