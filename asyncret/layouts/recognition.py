"""Finds the checkpoints among the keys of `files` rules, which must not expire one file at a time."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from asyncret.core.keys import iter_path_suffixes
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.accumulator import PartialAssembly, PathAccumulator
from asyncret.layouts.assembler import Assembler
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.framework import ANY_FILE
from asyncret.layouts.matcher import get_matcher
from asyncret.layouts.registry import AUTO
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules, spans_prefix
from asyncret.layouts.steps import is_below_step_directory
from asyncret.layouts.task_files import get_task_id, iter_task_files
from asyncret_backends.types import ObjectInfo

_AUTO_RULE = Rule("**", AUTO)
_TAG_DIRECTORY = re.compile("/(?:best|last|latest|final|release)/")


@dataclass
class PartialRecognition:
    """The picklable state of a `CheckpointRecognizer`."""

    assembly: PartialAssembly
    tag_paths: set[str] = field(default_factory=set)  # checkpoints that are named by a tag, not a step

    def merge(self, other: "PartialRecognition") -> None:
        self.assembly.merge(other.assembly)
        self.tag_paths |= other.tag_paths


class Recognition(NamedTuple):
    paths: set[str]  # of checkpoints, and of the state files of their tasks
    warnings: list[RunWarning]


class CheckpointRecognizer:
    """Matches every built-in layout against each page given to `add_page`, until `finish`.

    It also reads the keys of other rules, since those may be the ones that identify a checkpoint.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._prefixes = tuple(
            {rule.literal_prefix.partition("/")[0] for rule in rules.rules if rule.spares_checkpoints}
        )
        self._assembler = Assembler(Rules([_AUTO_RULE]))
        self.partial = PartialRecognition(self._assembler.partial)

    def add_page(self, page: list[ObjectInfo]) -> None:
        if page and any(spans_prefix(page, prefix) for prefix in self._prefixes):
            self._assembler.add_entries(_AUTO_RULE, page)
            if _TAG_DIRECTORY.search("/" + "\0/".join([entry.key for entry in page])):
                self._record_tag_directories(page)

    def finish(self, claimed_ids: Collection[str]) -> Recognition:
        """`claimed_ids` are the checkpoints of framework rules, which are already kept or deleted whole."""
        assembly = self._assembler.finish()
        identified = [*assembly.checkpoints, *assembly.ambiguous_checkpoints]
        paths = self.partial.tag_paths | self.partial.assembly.numbered_paths
        for task in {(checkpoint.task_prefix, checkpoint.framework) for checkpoint in identified}:
            paths.update(key for key, _ in iter_task_files(*task))
        for checkpoint in identified:
            if checkpoint.id not in claimed_ids:
                paths.update(checkpoint.paths)
        paths.update(
            accumulator.path.removesuffix("/")
            for accumulator in assembly.unclaimed_paths
            if accumulator.path not in claimed_ids and _has_nested_checkpoint(accumulator)
        )
        return Recognition(
            # A page can also have keys that are outside every `files` rule.
            paths={path for path in paths if path.startswith(self._prefixes)},
            warnings=self._build_warnings(
                candidate for candidate in identified if candidate.id not in claimed_ids
            ),
        )

    def _record_tag_directories(self, page: Sequence[ObjectInfo]) -> None:
        for entry in page:
            tag = _TAG_DIRECTORY.search("/" + entry.key)
            if tag and _is_identifying_file(entry.key[tag.end() - 1 :]):
                self.partial.tag_paths.add(entry.key[: tag.end() - 2])

    def _build_warnings(self, checkpoints: Iterable[AssembledCheckpoint]) -> list[RunWarning]:
        """Return one warning for each layout, which names its first task that a `files` rule matches."""
        task_ids: dict[str, str] = {}
        for checkpoint in checkpoints:
            layout = checkpoint.framework.name
            if layout not in task_ids and self._rules.get_rule(checkpoint.id).spares_checkpoints:
                task_ids[layout] = get_task_id(checkpoint.task_prefix) or "."
        return [
            RunWarning(WarningCode.CHECKPOINTS_IN_FILES_LAYOUT, task=task_id, layout=layout)
            for layout, task_id in task_ids.items()
        ]


def _has_nested_checkpoint(accumulator: PathAccumulator) -> bool:
    """No layout identifies `step-100/` by `extra/__0_0.distcp`, but that file shows it to be a checkpoint."""
    name = accumulator.path.removesuffix("/").rpartition("/")[2]
    return is_below_step_directory(name) and any(
        _is_identifying_file(path) for file_set in accumulator.file_sets for path in file_set.names
    )


@lru_cache(4096)
def _is_identifying_file(path: str) -> bool:
    """Return whether a suffix of `path` identifies a checkpoint, in a layout that has specific file names."""
    suffixes = list(iter_path_suffixes(path))
    return any(
        get_matcher(framework).has_identifying_file(suffixes)
        for framework in AUTO.members
        if framework.identified_by != ANY_FILE
    )
