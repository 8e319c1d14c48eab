"""The inputs of a retention decision, and its verdict."""

import enum
from collections.abc import Collection, Container, Mapping
from typing import Annotated, Literal, NamedTuple, Protocol

import msgspec

from asyncret.core.details import DetailCode, NoncurrentKind

DATA_CLASSES = ("raw_evidence", "native_resume", "preview", "vector", "operational_log")
BUILT_IN_CORPORA = ("personal", "swarm")
Retention = Literal["retain-until-expiry", "retain-until-deleted"]
ClassSizes = tuple[tuple[str, int], ...]  # pairs of a storage class and bytes; a class may repeat
JsonInteger = int | Annotated[float, msgspec.Meta(multiple_of=1)]  # some JSON writers encode 7 as 7.0


class Reason(enum.StrEnum):
    """Why an object is kept, or `ELIGIBLE` for deletion. The first member that applies is the verdict."""

    ACTIVE_RESTORE = "active_restore"
    LATEST_CHECKPOINT = "latest_checkpoint"
    EVIDENCE_HOLD = "evidence_hold"
    UNKNOWN_CLASS = "unknown_class"
    NO_POLICY = "no_policy"
    NOT_EXPIRED = "not_expired"
    KEPT_BY_RULE = "kept_by_rule"
    REFERENCED = "referenced"
    ELIGIBLE = "eligible"

    __hash__ = str.__hash__  # `Enum.__hash__` is several times slower


# A global is faster to read than an enum member.
_ELIGIBLE = Reason.ELIGIBLE
_BEYOND_CAP = DetailCode.BEYOND_CAP


class Verdict(NamedTuple):
    """The decision on one object. It is a flat tuple because reports hash one for every object."""

    reason: Reason
    code: DetailCode = DetailCode.NONE
    argument: str = ""  # the parameter of `code`, such as a pointer's key
    noncurrent_kind: NoncurrentKind | Literal[""] = ""

    @property
    def eligible(self) -> bool:
        return self.reason is _ELIGIBLE

    @property
    def is_capped(self) -> bool:
        """Whether a cap, and not its age, makes the object eligible."""
        return self.code is _BEYOND_CAP

    @property
    def detail(self) -> str:
        """The text for reports and queries. Code that branches on a verdict reads `code` instead."""
        text = str(self.code).format(self.argument)  # `format` alone can return the enum member itself
        if not self.noncurrent_kind:
            return text
        return f"{self.noncurrent_kind}: {text}" if text else self.noncurrent_kind.value


class StoredObject(msgspec.Struct, frozen=True, gc=False):
    """The unit that is kept or deleted: one object, or all the files of a framework's checkpoint.

    Args:
        object_id: The object's key, or the checkpoint's id.
        corpus: The corpus whose policy applies.
        data_class: The data class whose max age applies. An object of an unknown class is kept.
        created_at: The time of the last write, in epoch seconds. Ages count from it.
        retention: "retain-until-deleted" exempts the object from expiry.
        size: The size in bytes.
        etag: Any text that changes when the object does.
        keep_if: A CEL expression that keeps the object if it is true or cannot be evaluated.
        changed_at: When its newest file arrived in the store, if that is known to differ from `created_at`.
        spares_checkpoints: Whether its `files` rule exempts the files of recognised checkpoints.
    """

    object_id: str
    corpus: str
    data_class: str
    created_at: float
    retention: Retention = "retain-until-expiry"
    size: int = 0
    etag: str = ""
    keep_if: str = ""
    changed_at: float = 0.0
    spares_checkpoints: bool = False


class Evidence(enum.Enum):
    """What a checkpoint's own files show about its completeness."""

    MARKED = enum.auto()  # its marker or manifest declares it complete, and nothing contradicts that
    RECORDED = enum.auto()  # it has no marker, but its commit record declares it complete
    CONFLICTING = enum.auto()  # it is declared complete, but its upload was slow or other evidence disagrees
    UNMARKED = enum.auto()  # it lacks the marker that its layout defines
    NO_MARKER_DEFINED = enum.auto()
    BROKEN = enum.auto()  # it has a temporary name or an "unfinished" file, or lacks a numbered shard


class LateFiles(NamedTuple):
    """The files of one kind in a checkpoint, all written more than `settle` after its marker."""

    size: int
    delay: float  # seconds from the marker to the first of these files


class FrameworkAttributes(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """What a layout infers about a framework's checkpoint, which has no manifest."""

    kinds: Mapping[str, int]  # the file count, or rank count, of each kind of file
    parts: tuple[str, ...] = ()  # its keys and prefixes, unless it is a single prefix
    evidence: Evidence = Evidence.BROKEN
    marker_kinds: frozenset[str] = frozenset()
    # The kinds of numbered files whose numbers have a gap, and those whose numbers are consecutive.
    kinds_with_gap: frozenset[str] = frozenset()
    consecutive_kinds: frozenset[str] = frozenset()
    has_payload: bool = True  # it has bytes outside its markers and state files
    has_optimizer: bool = False
    may_be_export: bool = False  # it has a whole model and no training state, like a save that crashed then
    late_files: Mapping[str, LateFiles] = {}  # by kind
    saved_at: float | None = None  # its marker's time, if files were written more than `settle` after it
    is_alias: bool = False  # a copy such as last.ckpt, which supersedes no other checkpoint
    keep_reason: str = ""  # why its layout keeps it permanently
    referenced_ids: tuple[str, ...] = ()  # checkpoints that are kept while this one is
    split_parts: tuple[str, ...] = ()  # also kept: the same step in the other directories of a split task
    is_partially_deleted: bool = False  # by the current run
    # A run has removed optimizer files of this size. The other fields describe the checkpoint with them.
    is_stripped: bool = False
    stripped_size: int = 0


class Checkpoint(msgspec.Struct, frozen=True, gc=False):
    """One saved state of a task.

    Args:
        checkpoint_id: The `object_id` of its manifest.
        task_id: The task that saved it.
        sequence: Its step. The highest complete one of an active task is that task's latest.
        complete: Whether its writer declared it complete.
        objects: The ids of the objects that its manifest references.
        metrics: The values that `keep_best` ranks by.
        series: Each series of a task has its own latest checkpoint, keep rules and caps.
        traits: Set by a framework's layout, and None for a checkpoint with a manifest.
        missing_object: One of `objects` that does not exist, so that `complete` cannot be trusted.
        payload_size: The total bytes of `objects`, if sizes are to be compared within the series.
        storage_classes: Its storage classes other than STANDARD, each with the bytes of its files there. If
            one is offline, the checkpoint supersedes no readable one.
    """

    checkpoint_id: str
    task_id: str
    sequence: int
    complete: bool
    objects: Collection[str] = ()
    metrics: Mapping[str, float] = {}
    series: str = ""
    traits: FrameworkAttributes | None = None
    missing_object: str = ""
    payload_size: int | None = None
    storage_classes: ClassSizes = ()

    def has_storage_class(self, names: Container[str]) -> bool:
        """Return whether one of its files is in one of the storage classes `names`."""
        return any(name in names for name, _ in self.storage_classes)

    @property
    def is_native(self) -> bool:
        """Whether a manifest describes it, as opposed to a framework's layout."""
        return self.traits is None

    @property
    def paths(self) -> tuple[str, ...]:
        """The keys and prefixes of a framework's checkpoint. Empty for a checkpoint with a manifest."""
        return get_checkpoint_paths(self.checkpoint_id, self.traits.parts) if self.traits else ()


def get_checkpoint_paths(checkpoint_id: str, parts: tuple[str, ...]) -> tuple[str, ...]:
    """The keys and prefixes of a framework's checkpoint, without a trailing "/"."""
    return parts or (checkpoint_id.removesuffix("/"),)


class CheckpointPosition(Protocol):
    """The task and step of a checkpoint, which is all that an expression needs. An unknown step is None."""

    @property
    def task_id(self) -> str: ...

    @property
    def sequence(self) -> int | None: ...


class Pointer(NamedTuple):
    """A framework's state file, and the checkpoints that it references.

    `kind` is "resume" for where training continues, "listed" for checkpoints that are kept while the task
    is active, "kept" for those that are kept permanently, and "broken" for a file that is unreadable or
    references nothing, which keeps its whole task.
    """

    task_id: str
    key: str
    checkpoint_ids: tuple[str, ...] = ()
    kind: Literal["resume", "listed", "kept", "broken"] = "resume"


class FileRef(msgspec.Struct, frozen=True, omit_defaults=True):
    """A content-addressed file, as a manifest or a scope's record stores it."""

    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]
    executable: bool = False
