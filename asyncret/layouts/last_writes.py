"""The time of the newest write below each prefix, which shows whether a task is still active."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from asyncret.core.keys import get_parent_prefix, iter_ancestor_prefixes
from asyncret.core.offload import iter_cooperatively
from asyncret_backends.types import ObjectInfo


@dataclass
class LastWrites:
    """The newest modification time among the objects directly under each prefix."""

    times_by_prefix: dict[str, float] = field(default_factory=dict)

    def add_page(self, page: Iterable[ObjectInfo]) -> None:
        times = self.times_by_prefix
        for entry in page:
            if entry.modified > times.get(prefix := get_parent_prefix(entry.key), 0):
                times[prefix] = entry.modified

    def merge(self, other: "LastWrites") -> None:
        for prefix, modified in other.times_by_prefix.items():
            self.times_by_prefix[prefix] = max(modified, self.times_by_prefix.get(prefix, 0))

    def aggregate_by_task_id(self) -> dict[str, float]:
        """Return the newest write at any depth below each prefix, keyed by the prefix without its slash."""
        times: dict[str, float] = {}
        for prefix, modified in iter_cooperatively(self.times_by_prefix.items()):
            for ancestor in (prefix, *iter_ancestor_prefixes(prefix)):
                task_id = ancestor[:-1]
                times[task_id] = max(modified, times.get(task_id, 0))
        return times
