"""The result of classifying a listing: partial and mergeable while it is in progress, and then final."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from asyncret.core.run_warnings import RunWarning
from asyncret.layouts.accumulator import PartialAssembly
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.framework import Framework
from asyncret.layouts.last_writes import LastWrites
from asyncret.layouts.recognition import PartialRecognition
from asyncret.layouts.reference_files import ReferenceFiles
from asyncret.layouts.rule import Rule
from asyncret_backends.types import ObjectInfo


@dataclass(kw_only=True)
class PartialClassification:
    """What some pages of a listing contain, as picklable data. The fields are as in `Classification`.

    Merging the results for any partition of the pages is equivalent to classifying them all in one
    pass, provided that every `KeyClassifier` had the same arguments.
    """

    assembly: PartialAssembly
    recognition: PartialRecognition
    reference_files: ReferenceFiles = field(default_factory=ReferenceFiles)
    last_writes: LastWrites = field(default_factory=LastWrites)
    keep_files: dict[str, ObjectInfo] = field(default_factory=dict)
    link_targets: set[str] = field(default_factory=set)
    foreign_paths: set[str] = field(default_factory=set)
    archive_prefixes: set[str] = field(default_factory=set)
    manifest_roots: set[str] = field(default_factory=set)  # whether or not a rule claims them
    scope_entries: dict[str, list[ObjectInfo]] = field(default_factory=dict)
    matched_rule_indexes: set[int] = field(default_factory=set)

    @property
    def candidate_count(self) -> int:
        return self.assembly.candidate_count + self.recognition.assembly.candidate_count

    def merge(self, other: "PartialClassification") -> None:
        """Add the result for other pages. It is associative. `other` must not be used again."""
        self.assembly.merge(other.assembly)
        self.recognition.merge(other.recognition)
        self.reference_files.merge(other.reference_files)
        self.last_writes.merge(other.last_writes)
        self.keep_files |= other.keep_files
        self.link_targets |= other.link_targets
        self.foreign_paths |= other.foreign_paths
        self.archive_prefixes |= other.archive_prefixes
        self.manifest_roots |= other.manifest_roots
        for scope_prefix, entries in other.scope_entries.items():
            self.scope_entries.setdefault(scope_prefix, []).extend(entries)
        self.matched_rule_indexes |= other.matched_rule_indexes


@dataclass(frozen=True, kw_only=True, eq=False)
class Classification:
    """What a complete listing contains, other than its plain objects."""

    tasks: dict[str, tuple[AssembledCheckpoint, ...]]  # by task prefix
    frameworks: set[Framework]  # of the checkpoints in `tasks`
    ambiguous_checkpoints: list[AssembledCheckpoint]  # as in `Assembly`
    # Batches of keys whose paths only have a checkpoint's name. Iteration reads them from the spool.
    unclaimed_entries: Iterator[list[ObjectInfo]]
    reference_files: ReferenceFiles
    scope_entries: dict[str, list[ObjectInfo]]  # by scope prefix
    keep_files: dict[str, ObjectInfo]  # by key; they are in no checkpoint, and are no write of a task
    link_targets: set[str]  # the keys that symbolic links end at or pass through
    foreign_paths: set[str]  # directories that have their own control directory
    archive_prefixes: set[str]  # prefixes that have an archive's marker; "" for the target itself
    unclaimed_native_roots: set[str]  # prefixes with native manifests that no rule reads
    excluded_paths: set[str]  # directories from which this run must delete nothing
    recognized_paths: set[str]  # checkpoints and state files, which `files` rules must not expire
    last_writes: dict[str, float]  # by task id; empty unless the classifier tracks writes
    matched_rules: set[Rule]
    warnings: list[RunWarning]  # about what is kept for lack of evidence
