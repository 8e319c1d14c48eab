"""The records that a scope stores. They are numbered in commit order, and the newest one's policy applies."""

from typing import Annotated, Literal

from msgspec import Meta

from asyncret.coordination.records import Record
from asyncret.core.model import FileRef

Count = Annotated[int, Meta(ge=1)]
Seconds = Annotated[float, Meta(gt=0)]
KeepLimit = Count | Literal["unbounded"]
RunKind = Literal["job", "workflow"]


class BoundaryRecord(Record, kw_only=True, tag="boundary"):
    """One commit of a file history."""

    id: str
    keep: KeepLimit
    files: dict[str, FileRef]
    commit: str  # distinguishes this write from that of any other writer


class FirstVersionRecord(Record, kw_only=True, tag="first"):
    """The content that a path in a file history had before its first commit."""

    path: str
    file: FileRef | None  # None marks the base as unavailable


class ItemPolicy(Record, kw_only=True):
    """The retention policy of one named item."""

    lifetime: Seconds | Literal["infinite", "job", "workflow"] = "infinite"
    versions: Count | None = None
    version_seconds: Seconds | None = None
    run_id: str | None = None
    registry: str | None = None  # the name of a `HostRegistry`; None for the stored `RunRegistry`


class VersionRecord(Record, kw_only=True, tag="version"):
    """One version of a named item."""

    item: str  # a random id, so that a reused name is a different item
    name: str
    owner: str
    version: Count
    file: FileRef
    content_type: str
    tags: list[str]
    tag_values: dict[str, str] = {}  # noqa: RUF012 - by name; empty if the tags were given as a list
    policy: ItemPolicy
    forwards: dict[str, int] = {}  # noqa: RUF012 - the item's other names, and their records' numbers
    age: float = 0.0  # of the version when this was written: a rename repeats the latest version's record
    commit: str = ""


class ForwardRecord(Record, kw_only=True, tag="forward"):
    """A later name of an item, whose versions remain in the scope of its first name, `home`."""

    item: str
    home: str
    commit: str


ScopeRecord = BoundaryRecord | FirstVersionRecord | VersionRecord | ForwardRecord
