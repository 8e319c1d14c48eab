"""The declaration of how a training framework names and structures its checkpoints."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec

from asyncret.core.errors import InvalidInput

Metrics = Mapping[str, float]
CheckpointName = str | int  # a name in the task's directory, a path, or a step
NAME_PATTERN_FIELDS = ("pattern", "not_inside", "step_words", "temporary", "alias")
FILE_PATTERN_FIELDS = (
    "identified_by",
    "hinted_by",
    "not_hinted_by",
    "export_files",
    "export_marker",
    "confirmed_by",
    "markers",
    "delete_first",
    "unfinished",
    "shards",
    "optimizer",
    "completeness_files",
)
ANY_FILE = ".*"


@dataclass(frozen=True, kw_only=True)
class State:
    """The parsed content of a state file. A checkpoint is identified by its name, its path or its step.

    Args:
        resume: The checkpoints from which training resumes.
        listed: The checkpoints that must exist while the task is active.
        kept: The checkpoints that are kept even after the task has ended.
        best: Paths that are kept as long as the checkpoint that contains this file is.
        metrics: The metrics of the checkpoint that contains this file.
        metrics_of: The metrics of the task's checkpoints, by name or step.
        metrics_by_epoch: The metrics at the end of each epoch, for names whose step is an epoch.
        is_best: The checkpoint that contains this file was the best when it was saved. The newest such
            checkpoint of each series is kept.
        is_committed: For a `commit_record`: the save that contains this file has finished.
    """

    resume: Sequence[CheckpointName] = ()
    listed: Sequence[CheckpointName] = ()
    kept: Sequence[CheckpointName] = ()
    best: Sequence[str] = ()
    metrics: Metrics = field(default_factory=dict)
    metrics_of: Mapping[CheckpointName, Metrics] = field(default_factory=dict)
    metrics_by_epoch: Mapping[int, Metrics] = field(default_factory=dict)
    is_best: bool = False
    is_committed: bool = False


class StateFile(NamedTuple):
    """A small file in which a framework records pointers or metrics.

    Args:
        path: The file's path, relative to its checkpoint or its task's directory.
        parse: Parses the file's text. Any exception marks the file as unreadable. If None, the file is
            not read, and only its existence counts.
        may_point_elsewhere: The file is read even in a directory that has no checkpoint.
        task_name: If set, the file is read only for a task whose directory has this name.
        has_only_metrics: The file is not a pointer, so it protects nothing in sibling directories.
        confirms_layout: If the file exists, `auto` collects the task although the layout is `suggest_only`.
        encoding: How the file is decoded. "latin-1" passes the bytes of a binary file to `parse`.
        fallback: The path of another task file that records the same pointer. If that exists, invalid
            content in this file does not keep the task.
    """

    path: str
    parse: Callable[[str], State] | None
    may_point_elsewhere: bool = False
    task_name: str | None = None
    has_only_metrics: bool = False
    confirms_layout: bool = False
    encoding: str = "utf-8"
    fallback: str | None = None


class Members(msgspec.Struct, frozen=True, gc=False):
    """The argument of `Framework.is_complete`: what is known about one checkpoint.

    Args:
        name: The checkpoint's name.
        step: Its step.
        files: Its files that match `identified_by`, `markers`, `unfinished` or `completeness_files`.
        has_marker: One of its files matches `markers`.
        task_states: The parsed content of its task's readable `task_files`.
    """

    name: str
    step: int
    files: Collection[str]
    has_marker: bool
    task_states: Sequence[State]


class NameRule(NamedTuple):
    """One form of a checkpoint's name."""

    pattern: str  # as `Framework.pattern`
    series_label: str  # names whose rules have different labels are in different series
    substrings: Sequence[str]  # every matching name contains one of these


class StripRule(NamedTuple):
    """Which optimizer files `drop_optimizer_after` may remove. Each field is a file pattern.

    Args:
        files: Matches those of the layout's `optimizer` files without which the weights load.
        weights: Matches a file of weights, one of which must exist. By default, any other payload file.
        unless: Matches a file which shows that the weights are in the optimizer's files.
        loaded_with_best: Matches those of `files` that the trainer reads when it reloads its best checkpoint.
    """

    files: str | None
    weights: str | None = None
    unless: str | None = None
    loaded_with_best: str | None = None


def parse_step_group(match: re.Match[str]) -> int:
    return int(match["step"] or 0)


def parse_series_group(match: re.Match[str]) -> str:
    return (match["series"] or "") if "series" in match.re.groupindex else ""


@dataclass(frozen=True, kw_only=True, eq=False)
class Framework:
    """The layout of one training framework's checkpoints.

    Every pattern is a regular expression that must match in full. A file pattern matches what follows
    the checkpoint's name: the path in its directory, or with `as_files` the part and any "/path".

    Args:
        name: The layout's name, by which rules refer to it.
        pattern: Matches a checkpoint's name. Its groups are `step`; optionally `series`, which
            separates several series in one directory; and optionally a final `part`, which is removed
            from the name, so that `ckpt-1.index` and `ckpt-1.data` are one checkpoint. If a group `epoch`
            takes part in the match, the step is an epoch.
        step: Returns the step for a match of `pattern`.
        series: Returns the series for a match of `pattern`.
        name_substrings: Every name contains one of these, so other keys need not be matched.
        as_folders: A checkpoint can be a directory.
        as_files: A checkpoint can be a file, or several files and directories with one name.
        not_inside: Matches the name of a directory below which nothing belongs to this layout.
        needs_step_word: The number is a step only after a step word. Set it if `pattern` allows any
            text before the number.
        step_words: The framework's own step words, in addition to step, iter, epoch, checkpoint and ckpt.
        writes_bare_steps: With `needs_step_word`, a name that is only a number is a step too.
        identified_by: Matches a file that identifies a checkpoint.
        containers: By a group of `pattern`, those files of `identified_by` that identify a name in whose
            match the group takes part. Such a name is a directory, and includes a checkpoint file in it
            that has the same name and an extension.
        identified_by_all: Groups of patterns. A directory in which each pattern of one group matches a
            file is a checkpoint too.
        nested_needs_step_name: Files in subdirectories count for `identified_by`, `export_files` and
            `hinted_by` only under a name of step words and numbers. `llama-epoch3/` may be a run.
        export_files: Matches a file of a format in which final models are saved too. Directories that
            have only that format are collected only as a series of several, with no other checkpoint.
        export_marker: Matches the identifying file that ends a save of the model alone. A newest save
            that has it, and no marker or optimizer state, may be the final model rather than a crashed save.
        hinted_by: Matches a file that identifies a checkpoint only beside another of the same series.
        not_hinted_by: Matches a file with which `hinted_by` does not apply, since it shows an export.
        suggest_only: Its names are common, so `auto` only suggests it unless a file confirms it.
        confirmed_by: Matches a file with which `auto` collects a checkpoint despite `suggest_only`.
        markers: Matches the files that are deleted first. By default, one makes a checkpoint complete.
        delete_first: Matches other files that are deleted first, since a loader looks for them.
        parts_have_markers: A marker identifies a checkpoint, unless it is inside another checkpoint.
        unfinished: Matches a file that makes a checkpoint incomplete, or unverified if it also has a
            marker. Such files are deleted last.
        temporary: Matches the names of saves that were never committed, which are incomplete.
        shards: Matches the files of ranks. The rank is the first number in the file's name, or else in
            its path. A gap makes a checkpoint unverified.
        optimizer: Matches the files that contain optimizer state.
        strip: Limits `drop_optimizer_after`. By default, it may remove all that `optimizer` matches.
        commit_record: A file in each checkpoint, which is read if the checkpoint has no marker.
        is_complete: Returns whether a checkpoint is marked complete, or None if it defines no marker.
        completeness_files: Matches further files that `is_complete` needs to see.
        alias: Matches the names of copies. They are a separate series, whose newest outlives its task.
        kept: The reason why a checkpoint is kept permanently, by the pattern of its name.
        metrics_in_name: Returns the metrics in a checkpoint's name.
        links_series: The same step in each series of a task is one save, so they keep each other.
        own_files: The state files in each checkpoint.
        task_files: The state files of each task, relative to the task's directory.
        needs_task_file: A directory without one of `task_files` is not known to have this layout.
        points_at_other_tasks: A state file can name a checkpoint of another task.
        verified: The layout was checked against the running framework.
        version: Part of a run's digest. Change it when code that these functions call changes.

    Raises:
        InvalidInput: A pattern is not a regular expression, or `pattern` lacks a required `step` group.
    """

    name: str
    pattern: str
    step: Callable[[re.Match[str]], int] = parse_step_group
    series: Callable[[re.Match[str]], str] = parse_series_group
    name_substrings: Sequence[str] = ()
    as_folders: bool = True
    as_files: bool = False
    not_inside: str | None = None
    needs_step_word: bool = False
    step_words: str | None = None
    writes_bare_steps: bool = False

    identified_by: str = ANY_FILE
    containers: Mapping[str, str] = field(default_factory=dict)
    identified_by_all: Sequence[Sequence[str]] = ()
    nested_needs_step_name: bool = False
    export_files: str | None = None
    export_marker: str | None = None
    hinted_by: str | None = None
    not_hinted_by: str | None = None
    suggest_only: bool = False
    confirmed_by: str | None = None
    markers: str | None = None
    delete_first: str | None = None
    parts_have_markers: bool = False
    unfinished: str | None = None
    temporary: str | None = None
    shards: str | None = None
    optimizer: str | None = None
    strip: StripRule | None = None
    commit_record: StateFile | None = None
    is_complete: Callable[[Members], bool | None] | None = None
    completeness_files: str | None = None

    alias: str | None = None
    kept: Mapping[str, str] = field(default_factory=dict)
    metrics_in_name: Callable[[str], Metrics] | None = None
    links_series: bool = False
    own_files: Sequence[StateFile] = ()
    task_files: Sequence[StateFile] = ()
    needs_task_file: bool = False
    points_at_other_tasks: bool = False
    verified: bool = False
    version: str = ""

    def __post_init__(self) -> None:
        patterns = [(name, getattr(self, name)) for name in (*NAME_PATTERN_FIELDS, *FILE_PATTERN_FIELDS)]
        patterns += [("kept", pattern) for pattern in self.kept]
        patterns += [("containers", pattern) for pattern in self.containers.values()]
        patterns += [("identified_by_all", pattern) for group in self.identified_by_all for pattern in group]
        for field_name, pattern in patterns:
            try:
                re.compile("" if pattern is None else pattern)
            except (re.error, TypeError) as error:
                raise InvalidInput(f"layout {self.name!r}: {field_name}: {error}") from None
        needs_step_group = self.step is parse_step_group or self.needs_step_word
        if needs_step_group and "step" not in re.compile(self.pattern).groupindex:
            raise InvalidInput(f"layout {self.name!r}: pattern needs a group such as (?P<step>[0-9]+)")

    @property
    def name_rules(self) -> Sequence[NameRule]:
        """The forms of its checkpoints' names. The first that matches a name applies."""
        return (NameRule(self.pattern, "", self.name_substrings or ("",)),)

    @cached_property
    def has_pointer(self) -> bool:
        """Whether a task file can name a checkpoint: in its own directory, a sibling one or by a path."""
        return not all(file.has_only_metrics for file in self.task_files)

    @cached_property
    def can_cross_tasks(self) -> bool:
        """Whether a state file in one task can keep a checkpoint of another."""
        return self.points_at_other_tasks or self.has_pointer

    @property
    def frameworks(self) -> Sequence["Framework"]:
        """The frameworks that assemble this layout's keys into checkpoints."""
        return (self,)

    @property
    def can_have_native_root(self) -> bool:
        """Whether this layout's keys can include native manifests and scopes."""
        return False

    def classify_object(self, key: str, native_root: str, corpus: str, data_class: str) -> tuple[str, str]:
        """Return `corpus` and no data class: a framework never expires an object outside a checkpoint."""
        return corpus, ""


@dataclass(frozen=True, kw_only=True, eq=False)
class CompositeFramework(Framework):
    """The `auto` layout: each checkpoint has the layout of the one member that recognizes it."""

    members: Sequence[Framework]

    @property
    def frameworks(self) -> Sequence[Framework]:
        return self.members

    @property
    def can_have_native_root(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True, eq=False)
class DeclaredFramework(Framework):
    """A `Framework` built from a `[[layouts]]` table. A run's digest covers only `declaration`."""

    declaration: Mapping[str, object]  # the keys of the table that differ from their defaults
    declared_name_rules: Sequence[NameRule]

    def __post_init__(self) -> None:
        """The table was validated, so patterns are compiled only when they are used."""

    @property
    def name_rules(self) -> Sequence[NameRule]:
        return self.declared_name_rules
