"""The state of checkpoint assembly during a listing, as plain data that can be pickled and merged.

Keys are accumulated once for each path that has a checkpoint's name, however many frameworks match that
name. Rules and frameworks are identified by their indexes, so the state is meaningful in any process that
has the same configuration.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from asyncret.core.model import ClassSizes
from asyncret.core.spool import Spool, SpoolSegment
from asyncret.layouts.framework_index import FileSet
from asyncret.layouts.unknown_series import SeriesFinder
from asyncret_backends.types import ObjectInfo

_encode = msgspec.msgpack.encode


class PathAccumulator(msgspec.Struct, eq=False, gc=False):
    """Running totals over the keys of one file or directory, except those of a matching path inside it."""

    path: str  # a key, or a prefix with its trailing slash
    rule_index: int  # the rule of its first key
    # Set for a batch of shard files of one checkpoint: `path` is the first, and names are relative to this.
    stem: str = ""
    has_mixed_rules: bool = False
    is_identified: bool = False  # by a framework of its rule
    object_count: int = 0
    size: int = 0
    last_modified: float = -math.inf
    last_changed: float = 0.0  # as `ObjectInfo.changed`
    storage_classes: ClassSizes = ()  # as in `Checkpoint`
    file_sets: tuple[FileSet, ...] = ()  # one for each batch of keys
    packed_writes: tuple[bytes, ...] = ()  # for each file set, the times and sizes of its files
    state_entries: tuple[ObjectInfo, ...] = ()
    segments: tuple[SpoolSegment, ...] = ()  # of its spooled keys

    def add_entries(self, entries: Sequence[ObjectInfo], file_set: FileSet) -> None:
        """Add one batch of keys. This is the hot loop: `max` costs more than a small checkpoint's totals."""
        last_modified = self.last_modified
        times, sizes = [], []
        has_storage_class = False
        for entry in entries:
            sizes.append(entry.size)
            times.append(modified := entry.modified)
            if modified > last_modified:
                last_modified = modified
            if entry.changed and entry.changed > self.last_changed:
                self.last_changed = entry.changed
            if entry.storage_class:
                has_storage_class = True
        if has_storage_class:
            self.storage_classes += _sum_by_storage_class(entries)
        self.last_modified = last_modified
        self.size += sum(sizes)
        self.object_count += len(entries)
        self.file_sets += (file_set,)
        self.packed_writes += (_encode((times, sizes)),)
        if file_set.state_indexes:
            self.state_entries += tuple(entries[index] for index in file_set.state_indexes)

    @property
    def name_base(self) -> str:
        """What precedes the names of `file_sets` in its keys."""
        return self.stem or self.path

    def list_parts(self) -> list[str]:
        """Return its files, or its directory without the trailing slash."""
        if not self.stem:
            return [self.path.removesuffix("/")]
        return [self.stem + name for file_set in self.file_sets for name in file_set.names]

    def merge(self, other: "PathAccumulator") -> None:
        """Add the totals of `other`, which has other keys of the same path in the same spool."""
        self.has_mixed_rules |= other.has_mixed_rules or other.rule_index != self.rule_index
        self.is_identified |= other.is_identified
        self.object_count += other.object_count
        self.size += other.size
        self.last_modified = max(self.last_modified, other.last_modified)
        self.last_changed = max(self.last_changed, other.last_changed)
        self.storage_classes += other.storage_classes
        self.file_sets += other.file_sets
        self.packed_writes += other.packed_writes
        self.state_entries += other.state_entries
        self.segments += other.segments


def _sum_by_storage_class(entries: Sequence[ObjectInfo]) -> ClassSizes:
    sizes: Counter[str] = Counter()
    for entry in entries:
        if entry.storage_class:
            sizes[entry.storage_class] += entry.size
    return tuple(sizes.items())


@dataclass
class PartialAssembly:
    """The paths with a checkpoint's name in some pages of a listing."""

    spool: Spool[ObjectInfo] = field(default_factory=lambda: Spool(list[ObjectInfo]))
    accumulators: dict[str, PathAccumulator] = field(default_factory=dict)  # by path
    series_finder: SeriesFinder = field(default_factory=SeriesFinder)
    # The files and directories with a framework's files, but a number that is not known to be a step.
    numbered_paths: set[str] = field(default_factory=set)

    @property
    def candidate_count(self) -> int:
        return len(self.accumulators)

    def merge(self, other: "PartialAssembly") -> None:
        """Add the state of `other`, which has other pages of the listing and must not be used again."""
        offset = self.spool.append_spool(other.spool)
        for path, accumulator in other.accumulators.items():
            accumulator.segments = tuple(
                SpoolSegment(segment.offset + offset, segment.length) for segment in accumulator.segments
            )
            if path in self.accumulators:
                self.accumulators[path].merge(accumulator)
            else:
                self.accumulators[path] = accumulator
        self.series_finder.merge(other.series_finder)
        self.numbered_paths |= other.numbered_paths
