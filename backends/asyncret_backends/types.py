"""The values that stores accept and return."""

import enum
import re
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from asyncret_backends.errors import StoreError

NULL_VERSION_ID = "null"  # the version id of an object that was written while versioning was off
# XML cannot represent most of these, and servers corrupt the others, so such a key is deleted singly.
XML_UNSAFE_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
Clock = Callable[[], float]
wall_clock: Clock = time.time  # noqa: TID251 - the only reference to the system clock


class ObjectInfo(msgspec.Struct, array_like=True, gc=False, eq=False):
    """One listed object. An unchanged object compares equal in every listing. The field order is stored."""

    key: str
    etag: str  # without quotes
    size: int
    modified: float  # epoch seconds, by the store's clock
    link: str | None = None  # for a symbolic link: the key of the file or directory that it resolves to
    via: tuple[str, ...] = ()  # the intermediate links, which it also depends on
    changed: float = 0.0  # its arrival time, if a copy preserved an earlier `modified`; otherwise 0
    is_unreadable: bool = False  # it represents a directory that cannot be listed; `key` ends in "/"
    storage_class: str = ""  # empty for STANDARD, and in a store without classes

    def __eq__(self, other: object) -> bool:
        """Ignore `changed` and `storage_class`, which change without a write and are not journaled."""
        return (
            type(other) is ObjectInfo
            and self.key == other.key
            and self.etag == other.etag
            and self.size == other.size
            and self.modified == other.modified
            and self.link == other.link
            and self.via == other.via
            and self.is_unreadable == other.is_unreadable
        )

    def __ne__(self, other: object) -> bool:
        """Negate `__eq__`. A Struct with `eq=False` would otherwise compare by identity here."""
        return not self.__eq__(other)


class Version(msgspec.Struct, gc=False):
    """One version of a key, or a delete marker."""

    key: str
    version_id: str
    etag: str
    size: int
    modified: float
    is_marker: bool
    is_current: bool
    storage_class: str = ""  # as in `ObjectInfo`


class Upload(msgspec.Struct, gc=False):
    """An unfinished multipart upload."""

    key: str
    upload_id: str
    written: float | None = None  # the time of its newest part, or else of its start; None if unknown
    parts: int = 0
    size: int = 0


class ObjectLock(NamedTuple):
    """The Object Lock state of one version."""

    retain_until: float = 0.0
    legal_hold: bool = False


class LifecycleTransition(NamedTuple):
    """A lifecycle rule's move of objects to another storage class."""

    storage_class: str
    schedule: str  # display text
    is_noncurrent: bool = False  # it applies to noncurrent versions


class LifecycleRule(NamedTuple):
    """A lifecycle rule. `current` and `noncurrent` are when it deletes, as display text, or else empty."""

    name: str
    prefix: str
    current: str
    noncurrent: str
    transitions: tuple[LifecycleTransition, ...] = ()


class VersioningStatus(NamedTuple):
    """The versioning configuration of a bucket."""

    enabled: bool = False  # False while versioning is suspended
    excluded_prefixes: tuple[str, ...] = ()  # MinIO's unversioned prefixes, which may contain wildcards
    suspended: bool = False  # versioning was enabled before, so old versions may exist

    @property
    def was_ever_enabled(self) -> bool:
        """Whether the bucket can have noncurrent versions and delete markers."""
        return self.enabled or self.suspended


class Children(NamedTuple):
    """The result of a listing with the delimiter "/"."""

    entries: list[ObjectInfo]
    prefixes: list[str]  # complete prefixes, each ending in "/"


class Blob(NamedTuple):
    """The content of an object."""

    body: bytes
    etag: str


class PutResult(NamedTuple):
    """The result of a successful write."""

    etag: str
    version_id: str | None  # None unless the store kept this write as a separate version
    in_flight: bool = False  # an earlier attempt got no response, and can write again until it lapses
    was_repeated: bool = False  # an earlier attempt may have created another version


class Removal(enum.Enum):
    """The outcome of deleting one object."""

    DELETED = enum.auto()
    ABSENT = enum.auto()
    CHANGED = enum.auto()  # the condition failed, and the key has another object
    REPLACED = enum.auto()  # deleted, and its key has been written again since
    FAILED = enum.auto()
    LATE = enum.auto()  # the deadline passed before the store accepted the request

    __hash__ = object.__hash__  # `Enum.__hash__` is several times slower


@dataclass
class DeleteResult:
    """The outcome for every key of one delete call."""

    outcomes: dict[str, Removal] = field(default_factory=dict)
    errors: dict[str, StoreError] = field(default_factory=dict)  # for each FAILED key
    # The keys of a request that got no response, and so can still be applied, even if a retry succeeded.
    in_flight: set[str] = field(default_factory=set)
    still_linked: set[str] = field(default_factory=set)  # DELETED, but another hard link keeps the bytes
    # Set when a whole request failed permanently, so that further requests would fail too.
    fatal_error: StoreError | None = None

    def record_failure(self, key: str, error: StoreError) -> None:
        """Mark `key` as FAILED because of `error`."""
        self.outcomes[key] = Removal.FAILED
        self.errors[key] = error


PageSink = Callable[[list[ObjectInfo]], Awaitable[None]]
Chunk = bytes | memoryview
# Called in a worker thread, so it may block. A chunk's memory can be reused once it returns.
ChunkSink = Callable[[Sequence[Chunk]], None]
RangeReader = Callable[[int, int], Coroutine[Any, Any, bytes]]
VersionHistories = dict[str, list[Version]]  # by key, its versions and delete markers, newest first
