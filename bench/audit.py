"""Compares the keys that remain after a client's run with the expected keys."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from bench.shapes import Item


@dataclass
class Audit:
    objects: int = 0
    deleted: int = 0
    lost_count: int = 0  # deleted, but expected to remain
    missed_count: int = 0  # remaining, but expected to be deleted
    unexpected_count: int = 0  # remaining, and not part of the workload
    protected_deleted: int = 0
    # Only the simulator reports these:
    requests: dict[str, int] = field(default_factory=dict)
    server_cpu: float | None = None
    throttled_count: int = 0
    throttle_seconds: float | None = None  # the least time that the throttle allows

    @property
    def is_exact(self) -> bool:
        return not (self.lost_count or self.missed_count or self.unexpected_count)


def is_data_key(key: str) -> bool:
    return not key.startswith(".asyncret/") and "/.asyncret/" not in key


def audit_keys(
    items: Iterable[Item], remaining_keys: Collection[str], should_delete: Callable[[Item], bool]
) -> Audit:
    audit = Audit()
    for item in items:
        if not is_data_key(item.key):
            continue
        audit.objects += 1
        if item.key in remaining_keys:
            audit.missed_count += should_delete(item)
        else:
            audit.deleted += 1
            audit.lost_count += not should_delete(item)
            audit.protected_deleted += item.protected
    audit.unexpected_count = sum(map(is_data_key, remaining_keys)) - (audit.objects - audit.deleted)
    return audit
