"""A framework's checkpoint, as assembled from a complete listing."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Self

import msgspec

from asyncret.core.model import ClassSizes, get_checkpoint_paths
from asyncret.core.spool import Spool, SpoolSegment
from asyncret.layouts.accumulator import PathAccumulator
from asyncret.layouts.file_summary import FileSetSummary, MergedSummary, merge_summaries
from asyncret.layouts.framework import Framework, StateFile
from asyncret.layouts.matcher import LayoutMatcher
from asyncret.layouts.numbering import Numbering
from asyncret.layouts.rule import Rule
from asyncret_backends.types import ObjectInfo


class AssembledCheckpoint(msgspec.Struct, eq=False, gc=False, kw_only=True):
    """The totals over a checkpoint's keys. The keys themselves are in `spool`, if they are needed."""

    id: str  # the prefix of all its keys
    task_prefix: str
    name: str
    step: int
    series: str
    rule: Rule
    framework: Framework
    matcher: LayoutMatcher
    spool: Spool[ObjectInfo]
    parts: tuple[str, ...] = ()  # as in `FrameworkAttributes`
    is_unfinished: bool = False
    is_confirmed: bool = False  # it has a file that matches `confirmed_by`
    has_optimizer: bool = False
    has_marker: bool = False
    has_rank_zero: bool = False  # as in `FileSetSummary`
    can_be_base_model: bool = False  # an adapter could name it, or a directory in it, as its base
    object_count: int = 0
    size: int = 0
    metadata_size: int = 0  # of its markers and state files
    last_modified: float = -math.inf
    last_changed: float = 0.0  # as `ObjectInfo.changed`
    storage_classes: ClassSizes = ()  # as in `Checkpoint`
    marker_time: float = math.inf  # of its first marker or commit record
    identified_time: float = math.inf  # of its first identifying file; tracked only without a marker
    summaries: tuple[FileSetSummary, ...] = ()  # one for each batch of keys
    packed_writes: tuple[bytes, ...] = ()  # for each summary, the times and sizes of its files
    state_entries: tuple[ObjectInfo, ...] = ()
    # The `own_files` of the frameworks that also identify it, but with a lower precedence.
    outranked_state_files: tuple[StateFile, ...] = ()
    segments: tuple[SpoolSegment, ...] = ()  # of its spooled keys

    def add_path(self, accumulator: PathAccumulator) -> None:
        """Add the keys of one of its parts, or of a path inside one."""
        self.object_count += accumulator.object_count
        self.size += accumulator.size
        self.last_modified = max(self.last_modified, accumulator.last_modified)
        self.last_changed = max(self.last_changed, accumulator.last_changed)
        self.storage_classes += accumulator.storage_classes
        self.packed_writes += accumulator.packed_writes
        self.segments += accumulator.segments
        self.state_entries += accumulator.state_entries
        name_prefix = accumulator.name_base[len(self.id) :]
        for file_set, packed_writes in zip(accumulator.file_sets, accumulator.packed_writes, strict=True):
            summary = self.matcher.summarize_files(name_prefix, file_set.packed_names)
            self._add_summary(summary, packed_writes)
            if len(summary.state_indexes) > len(file_set.state_indexes):
                # A state file is in a subdirectory with a checkpoint's name, which did not keep its entry.
                entries = (entry for segment in accumulator.segments for entry in self.spool.get(segment))
                state_keys = {self.id + path for path in self.matcher.state_paths}
                self.state_entries += tuple(entry for entry in entries if entry.key in state_keys)

    def with_files(self, entries: Collection[ObjectInfo]) -> Self:
        """Return a copy whose totals include `entries`. Their keys are relative to `id`, and not spooled."""
        copy = msgspec.structs.replace(self)
        times = [entry.modified for entry in entries]
        sizes = [entry.size for entry in entries]
        copy.object_count += len(entries)
        copy.size += sum(sizes)
        copy.last_modified = max(self.last_modified, *times)
        packed_writes = msgspec.msgpack.encode((times, sizes))
        copy.packed_writes += (packed_writes,)
        packed_names = msgspec.msgpack.encode([entry.key for entry in entries])
        copy._add_summary(self.matcher.summarize_files("", packed_names), packed_writes)
        return copy

    def _add_summary(self, summary: FileSetSummary, packed_writes: bytes) -> None:
        self.summaries += (summary,)
        self.is_unfinished |= summary.is_unfinished
        self.is_confirmed |= summary.has_confirming_file
        self.has_optimizer |= summary.has_optimizer
        self.has_marker |= summary.has_marker
        self.has_rank_zero |= summary.has_rank_zero
        self.can_be_base_model |= summary.has_model_config
        times, sizes = msgspec.msgpack.decode(packed_writes)
        for index in summary.marker_indexes:
            self.marker_time = min(self.marker_time, times[index])
        if summary.has_identifying_file and not summary.marker_indexes:
            self.identified_time = min(
                self.identified_time, *[times[index] for index in summary.identifying_indexes]
            )
        for index in summary.metadata_indexes:
            self.metadata_size += sizes[index]

    @property
    def paths(self) -> tuple[str, ...]:
        """The files and directories that it consists of."""
        return get_checkpoint_paths(self.id, self.parts)

    @property
    def series_key(self) -> tuple[str, str]:
        return self.task_prefix, self.series

    @property
    def is_auto_detected(self) -> bool:
        """Whether its rule has the `auto` layout, and so does not name its framework."""
        return self.rule.layout is not self.framework

    @property
    def has_marker_time(self) -> bool:
        return self.marker_time < math.inf

    @property
    def commit_time(self) -> float:
        """When the trainer saved it. Files may have been added later."""
        if self.has_marker_time:
            return self.marker_time
        if self.identified_time < math.inf:
            return self.identified_time
        return min(modified for _, modified, _ in self.iter_writes())

    @property
    def optimizer_size(self) -> int:
        """The bytes of the files that contain only optimizer state."""
        size = 0
        for summary, packed in zip(self.summaries, self.packed_writes, strict=True):
            if summary.optimizer_indexes:
                _, sizes = msgspec.msgpack.decode(packed)
                size += sum([sizes[index] for index in summary.optimizer_indexes])
        return size

    @property
    def files(self) -> FileSetSummary | MergedSummary:
        """The summary of all its file names."""
        return self.summaries[0] if len(self.summaries) == 1 else merge_summaries(self.summaries)

    @property
    def kind_counts(self) -> Mapping[str, int]:
        return self.files.kind_counts

    @property
    def marker_kinds(self) -> frozenset[str]:
        return self.files.marker_kinds

    @property
    def evidence_files(self) -> Sequence[str]:
        return self.files.evidence_files

    @property
    def numbering(self) -> Numbering:
        return self.files.numbering

    def iter_writes(self) -> Iterator[tuple[str, float, int]]:
        """Yield the kind, modification time and size of each file."""
        for summary, packed in zip(self.summaries, self.packed_writes, strict=True):
            yield from zip(summary.file_kinds, *msgspec.msgpack.decode(packed), strict=True)

    def iter_state_files(self) -> Iterator[tuple[ObjectInfo, StateFile]]:
        """Yield each of the framework's `own_files` and of `outranked_state_files` that it has."""
        for entry in self.state_entries:
            for state_file in (*self.framework.own_files, *self.outranked_state_files):
                if entry.key == self.id + state_file.path:
                    yield entry, state_file
                    break

    def get_commit_record(self) -> tuple[ObjectInfo, StateFile] | None:
        """Return the file that can show the checkpoint to be complete, if it has no marker."""
        record = self.framework.commit_record
        if record is None or self.has_marker:
            return None
        record_key = self.id + record.path
        return next(((entry, record) for entry in self.state_entries if entry.key == record_key), None)

    def load_entries(self) -> tuple[ObjectInfo, ...]:
        """Read its spooled keys. Those of a checkpoint that is too new to expire may be missing."""
        entries: list[ObjectInfo] = []
        for segment in self.segments:
            entries += self.spool.get(segment)
        return tuple(entries)

    def load_in_delete_order(self) -> tuple[tuple[ObjectInfo, ...], int, int]:
        """Return its entries in delete order, and how many of them must be deleted first and last."""
        entries = self.load_entries()
        name_start = len(self.id)
        names = tuple([entry.key[name_start:] for entry in entries])
        indexes, first_count, last_count = self.matcher.get_delete_order(names)
        return tuple([entries[index] for index in indexes]), first_count, last_count


CheckpointsByTask = Mapping[str, Sequence[AssembledCheckpoint]]  # by task prefix
