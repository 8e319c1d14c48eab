"""Warns about the entries of protection sources that name nothing, as seen in the listing of a scan."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import nsmallest

from asyncret.core.keys import iter_ancestor_prefixes
from asyncret.core.offload import KEYS_PER_WORK_ITEM, iter_cooperatively, run_cpu_bound
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.sources.protection.list_text import DELIMITERS
from asyncret.sources.protection.source import ProtectionEntries

MAX_EXAMPLES = 5
SEPARATOR_PATTERN = re.compile(rf"[{DELIMITERS}\s()]")
ROW_PATTERN = re.compile(f'[{DELIMITERS}"#]')


class StaleEntryCheck:
    """Records which keys of `sources` exist. It makes no request, and gives at most two warnings a source."""

    def __init__(self, sources: Sequence[ProtectionEntries]) -> None:
        self._existing_keys: dict[ProtectionEntries, set[str]] = {source: set() for source in sources}

    def add_keys(self, keys: Iterable[str]) -> None:
        """Record that the objects or checkpoints `keys`, and so their directories, exist."""
        if not self._existing_keys:
            return
        paths = set(keys)
        directories = {path.rpartition("/")[0] for path in paths}
        paths.update(directories)
        for parent in {directory.rpartition("/")[0] for directory in directories}:
            paths.update(prefix[:-1] for prefix in iter_ancestor_prefixes(f"{parent}/."))
        for source, existing_keys in self._existing_keys.items():
            existing_keys.update(paths & source.keys.keys)

    async def find_warnings(self, is_listed: Callable[[str], bool]) -> list[RunWarning]:
        """`is_listed` tells whether the listing would have shown a key, and everything below it."""
        if not self._existing_keys:
            return []
        key_count = sum(len(source.expected_keys) for source in self._existing_keys)
        return await run_cpu_bound(
            lambda: list(self._iter_warnings(is_listed)), key_count // KEYS_PER_WORK_ITEM
        )

    def _iter_warnings(self, is_listed: Callable[[str], bool]) -> Iterator[RunWarning]:
        for source, existing_keys in self._existing_keys.items():
            if stale_keys := list(filter(is_listed, _find_absent_keys(source, existing_keys))):
                yield RunWarning(
                    WarningCode.STALE_PROTECTION_ENTRIES,
                    source=source.source_name,
                    count=len(stale_keys),
                    examples=", ".join(map(source.describe_key, nsmallest(MAX_EXAMPLES, stale_keys))),
                )
            if not (existing_keys or source.unrooted_keys):
                yield RunWarning(WarningCode.UNMATCHED_PROTECTION_SOURCE, source=source.source_name)


def _find_absent_keys(source: ProtectionEntries, existing_keys: set[str]) -> list[str]:
    """Omit a key that only results from a wrong reading: a piece of an existing key, or a whole row."""
    pieces = {piece for key in existing_keys for piece in SEPARATOR_PATTERN.split(key)}
    return [
        key
        for key in iter_cooperatively(source.expected_keys - existing_keys - pieces)
        if not ROW_PATTERN.search(key) and existing_keys.isdisjoint(source.other_readings.get(key, ()))
    ]
