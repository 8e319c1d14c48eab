"""The values that pass through a run: an evaluation becomes a unit of the plan, and then outcomes."""

import enum
from collections.abc import Mapping
from typing import Literal

import msgspec

from asyncret.core.details import NoncurrentKind
from asyncret.core.grace import GraceStatus
from asyncret.core.model import Checkpoint, StoredObject, Verdict
from asyncret.core.strip_selection import StripSelection
from asyncret.policy.verdicts import OPTIMIZER_STATE
from asyncret_backends.types import ObjectInfo

# A plan is executed in order of level, and the values are stored in journals. Manifests have the levels
# from 0 up, each below the manifests that it references.
PAYLOAD_LEVEL = 1_000_000_000  # plain objects and frameworks' checkpoints
REQUIRED_CHECKPOINT_LEVEL = PAYLOAD_LEVEL + 1  # checkpoints that must exist while others are revalidated
NONCURRENT_LEVEL = PAYLOAD_LEVEL + 2  # noncurrent versions, delete markers and unfinished uploads
STRIP_LEVEL = PAYLOAD_LEVEL + 3  # optimizer files, once the checkpoints that the run deletes are gone

CHANGED = "changed"  # the skip reason of an object that differs from the plan

# Not a list: Python's garbage collector would traverse a million of those, and stall the event loop.
Entries = tuple[ObjectInfo, ...]
Parameters = tuple[str, ...]  # an action's settings for one unit, as the journal stores them
Operation = Literal["deleted", "skipped", "absent", "failed"]


class ObjectKind(enum.Enum):
    """What an evaluation or a unit consists of."""

    OBJECT = enum.auto()  # one plain object
    MANIFEST = enum.auto()  # a native manifest or a scope's record; in a unit, possibly a cycle of them
    CHECKPOINT = enum.auto()  # files of a framework's checkpoint
    VERSION = enum.auto()  # noncurrent versions and delete markers of one key
    UPLOAD = enum.auto()  # an unfinished multipart upload

    __hash__ = object.__hash__  # `Enum.__hash__` is several times slower

    @property
    def is_noncurrent(self) -> bool:
        """Whether its entries have the ids of `noncurrent_ids` in place of object keys."""
        return self is ObjectKind.VERSION or self is ObjectKind.UPLOAD


class Evaluation(msgspec.Struct, gc=False):
    """The verdict on one object, or on all the files of a framework's checkpoint."""

    stored: StoredObject
    verdict: Verdict
    # In delete order. Empty for a kept checkpoint of many files, unless `ScanOptions.include_all_keys`.
    entries: Entries
    object_count: int = 1
    checkpoint: Checkpoint | None = None
    leading_count: int = 0  # the entries that must be deleted before the others
    trailing_count: int = 0  # the entries that must be deleted after the others
    is_required_checkpoint: bool = False  # another checkpoint is eligible only while this one exists
    is_locked: bool = False  # the decision allowed an action on it, but Object Lock keeps it
    noncurrent_kind: NoncurrentKind | None = None  # None for current objects
    strip: StripSelection = StripSelection()  # set only if it is kept, and the decision lets it be stripped
    grace: GraceStatus | None = None  # set by `GraceGate` if an action would select it

    @property
    def kind(self) -> ObjectKind:
        if self.checkpoint is not None:
            return ObjectKind.MANIFEST if self.checkpoint.is_native else ObjectKind.CHECKPOINT
        if self.noncurrent_kind is None:
            return ObjectKind.OBJECT
        return ObjectKind.UPLOAD if self.noncurrent_kind is NoncurrentKind.UPLOAD else ObjectKind.VERSION


def is_stripped(evaluation: Evaluation) -> bool:
    """Whether it is a checkpoint whose optimizer files an earlier run removed."""
    traits = evaluation.checkpoint.traits if evaluation.checkpoint else None
    return traits is not None and traits.is_stripped


def split_stripped(evaluations: list[Evaluation]) -> list[Evaluation]:
    """Give the optimizer files that would be stripped an eligible evaluation of their own, for display."""
    if not any(evaluation.strip.entries for evaluation in evaluations):
        return evaluations
    result = []
    for evaluation in evaluations:
        if not (strip_entries := evaluation.strip.entries):
            result.append(evaluation)
            continue
        strip_keys = {entry.key for entry in strip_entries}
        kept_entries = tuple(entry for entry in evaluation.entries if entry.key not in strip_keys)
        for verdict, entries in (evaluation.verdict, kept_entries), (OPTIMIZER_STATE, strip_entries):
            stored = msgspec.structs.replace(evaluation.stored, size=sum(entry.size for entry in entries))
            result.append(Evaluation(stored, verdict, entries, len(entries), evaluation.checkpoint))
    return result


class DeletionUnit(msgspec.Struct, array_like=True, gc=False):
    """Planned entries that one action removes together or not at all."""

    entries: Entries
    action: str  # the `name` of an `Action`
    kind: ObjectKind
    level: int
    is_capped: bool = False  # it expired with a checkpoint beyond a cap, whatever its own age
    checkpoint_id: str | None = None  # only for `ObjectKind.CHECKPOINT`
    leading_count: int = 0
    trailing_count: int = 0
    parameters: Parameters = ()  # from `Action.get_parameters`

    @property
    def action_key(self) -> tuple[str, Parameters]:
        """Equal for the units that one call of an action can handle together."""
        return self.action, self.parameters

    @property
    def evaluation_ids(self) -> list[str]:
        """The ids under which a wave returns this unit's evaluations."""
        return [self.checkpoint_id] if self.checkpoint_id else [entry.key for entry in self.entries]

    def get_evaluations(self, evaluations: Mapping[str, Evaluation]) -> list[Evaluation]:
        """Select this unit's among a wave's `evaluations`. An object that no longer exists has none."""
        return [evaluations[object_id] for object_id in self.evaluation_ids if object_id in evaluations]

    def split_into_steps(self) -> tuple[Entries, ...]:
        """Split the entries into the groups that are removed one after the other."""
        if not (self.checkpoint_id or self.trailing_count):
            return (self.entries,)
        start = self.leading_count
        end = len(self.entries) - self.trailing_count
        return self.entries[:start], self.entries[start:end], self.entries[end:]


class Outcome(msgspec.Struct, gc=False):
    """What happened to one planned entry."""

    operation: Operation
    entry: ObjectInfo
    reason: str = ""
    action: str = ""  # the action that was applied to it, if any
    is_still_linked: bool = False  # deleted, but another hard link keeps its bytes
