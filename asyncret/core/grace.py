"""The value types of `grace`: the period of one removal, and what a scan found under each policy."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

DIGEST_SIZE = 12  # bytes


class GracePeriod(NamedTuple):
    """The grace period that one run started. Times are by the store's clock."""

    started_at: float
    notified_due_at: float = 0.0  # the date that the recipients were given, or 0 if there were none

    def get_due_time(self, grace_seconds: float) -> float:
        """A longer `grace` extends the period, and a shorter one never precedes a notified date."""
        return max(self.started_at + grace_seconds, self.notified_due_at)


GracePeriods = Mapping[bytes, GracePeriod]  # by `GraceStatus.digest`


class GraceStatus(msgspec.Struct, gc=False, kw_only=True):
    """The state of one removal whose policy has `grace`."""

    digest: bytes  # of the action and of the exact files that it removes
    due_at: float
    is_pending: bool  # False once its period has ended
    is_new: bool  # its period has not started, so `due_at` assumes that it starts now
    object_count: int
    byte_count: int
    outcome: str  # such as "to be deleted"


class PendingItem(NamedTuple):
    """A checkpoint or an object to name in a notification. The greatest are named first."""

    is_checkpoint: bool
    byte_count: int
    object_id: str
    object_count: int
    outcome: str


class GraceList(msgspec.Struct):
    """The removals under one corpus's `grace` that a scan, or one shard of it, found.

    The digests are concatenated, so that a million of them are not a million Python objects.
    """

    corpus: str
    new_digests: bytearray = msgspec.field(default_factory=bytearray)
    waiting_digests: bytearray = msgspec.field(default_factory=bytearray)
    due_digests: bytearray = msgspec.field(default_factory=bytearray)
    new_items: list[PendingItem] = []  # a bounded selection
    new_object_count: int = 0
    new_byte_count: int = 0
    waiting_object_count: int = 0
    waiting_due_at: float = float("inf")  # the earliest


def split_digests(digests: bytes | bytearray) -> Iterator[bytes]:
    data = bytes(digests)
    return (data[start : start + DIGEST_SIZE] for start in range(0, len(data), DIGEST_SIZE))


def get_started_period(periods: GracePeriods, digest: bytes, *, has_recipients: bool) -> GracePeriod | None:
    """Return the period of `digest`. With `has_recipients`, only one that was notified has started."""
    period = periods.get(digest)
    return period if period and (period.notified_due_at or not has_recipients) else None
