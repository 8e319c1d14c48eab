"""One shard of a target: a range of its keys, or its native manifests."""

from typing import NamedTuple

from asyncret.collector.model import Evaluation, ObjectKind
from asyncret.layouts.scope_keys import get_scope_prefix, is_scope_key


class Shard(NamedTuple):
    """The ids above `after` and at most `upto`, except native manifests, which have a shard of their own.

    It is stored as an array, so the order of its fields is a format.
    """

    after: str = ""
    upto: str | None = None
    has_manifests: bool = False

    def contains_key(self, key: str) -> bool:
        """Return whether `key` is in the shard's range. The manifest shard has no range."""
        return (
            not self.has_manifests
            and (key > self.after or not self.after)
            and (self.upto is None or key <= self.upto)
        )

    def contains_evaluation(self, evaluation: Evaluation) -> bool:
        """Return whether this shard reports `evaluation`, and deletes its objects if they are eligible."""
        object_id = evaluation.stored.object_id
        if is_scope_key(object_id):  # a scope shares no objects, so one shard takes all of it
            return self.contains_key(get_scope_prefix(object_id))
        if evaluation.kind is ObjectKind.MANIFEST:
            return self.has_manifests
        return self.contains_key(object_id)

    def get_bucket_bounds(self, target_prefix: str) -> tuple[str, str | None]:
        """Return `after` and `upto` as keys of the bucket, for the target at `target_prefix`."""
        after = target_prefix + self.after if self.after else ""
        upto = None if self.upto is None else target_prefix + self.upto
        return after, upto
