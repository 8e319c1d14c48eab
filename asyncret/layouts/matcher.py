"""Applies a framework's patterns to names: which checkpoint contains a key, and the roles of its files."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

import msgspec

from asyncret.core.keys import get_parent_prefix
from asyncret.layouts.file_summary import FileRoles, FileSetSummary, build_summary
from asyncret.layouts.framework import Framework
from asyncret.layouts.numbering import parse_rank
from asyncret.layouts.steps import ends_with_step_word, is_below_step_directory

DIGITS = re.compile(r"[0-9]+")
_RANDOM_PART = re.compile(r"[0-9a-fA-F][0-9a-fA-F-]{15,}")
_EXPORT_DIRECTORY = "/exports/"  # contains final models named by step, which no trainer rotates
intern_prefix = lru_cache(256)(str)  # so that the checkpoints of a task share one string


class NameMatch(msgspec.Struct, frozen=True, gc=False):
    """A file or directory whose name matches a framework's `pattern`."""

    id: str  # the prefix of all keys of the checkpoint
    path: str  # the file or directory that matched, which for a part is longer than the id
    task_prefix: str
    name: str
    step: int
    series: str
    container: str = ""  # as in `ParsedName`


class ParsedName(msgspec.Struct, frozen=True, gc=False):
    """A checkpoint's name without its part, and what the name says."""

    name: str
    step: int
    series: str
    container: str = ""  # the key of `Framework.containers` whose group takes part in the match


class NumberedName(msgspec.Struct, frozen=True, gc=False):
    """A name such as `seed-1`, with the text before and after its number."""

    name: str
    prefix: str
    suffix: str


class LayoutMatcher:
    """The compiled patterns of one framework. Results are cached, since names repeat across tasks."""

    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        state_files = (*framework.own_files, *filter(None, [framework.commit_record]))
        self.state_paths = frozenset(file.path for file in state_files)
        self._excluded = re.compile(framework.not_inside, re.DOTALL) if framework.not_inside else None
        group_members = (f"(?:{pattern})" for group in framework.identified_by_all for pattern in group)
        self._group_member_pattern = "|".join(group_members) or None
        self.find_enclosing_match = lru_cache(1024)(self._find_enclosing_match)
        self.is_excluded = lru_cache(1024)(self._is_excluded)
        self.is_temporary = lru_cache(4096)(self._is_temporary)
        self.is_step_an_epoch = lru_cache(4096)(self._is_step_an_epoch)
        self.is_alias = lru_cache(4096)(self._is_alias)
        self.classify_file = lru_cache(16_384)(self._classify_file)
        self.summarize_files = lru_cache(256)(self._summarize_files)
        self.get_delete_order = lru_cache(256)(self._get_delete_order)
        self.has_framework_file = lru_cache(256)(self._has_framework_file)
        self.parse_name = lru_cache(4096)(self._parse_name)
        self._find_keep_reason_cached = lru_cache(4096)(self._find_keep_reason)

    def match_path(self, path: str, *, is_directory: bool) -> NameMatch | None:
        """Match the last segment of `path`, which has no trailing slash, as a checkpoint's name."""
        framework = self.framework
        if not (framework.as_folders if is_directory else framework.as_files):
            return None
        name_start = path.rfind("/") + 1
        parsed = self.parse_name(path[name_start:])
        if not isinstance(parsed, ParsedName) or (parsed.container and not is_directory):
            return None
        task_prefix = intern_prefix(path[:name_start])
        checkpoint_id = task_prefix + parsed.name if framework.as_files else path + "/"
        return NameMatch(
            checkpoint_id, path, task_prefix, parsed.name, parsed.step, parsed.series, parsed.container
        )

    def iter_enclosing_matches(self, key: str) -> Iterator[NameMatch]:
        """Yield a match for each checkpoint that could contain `key`, innermost first."""
        if match := self.match_path(key, is_directory=False):
            yield match
        prefix = key + "/"
        while match := self.find_enclosing_match(prefix):
            yield match
            prefix = get_parent_prefix(match.path)

    def select_evidence_names(self, names: list[str], *, is_step_name: bool) -> list[str]:
        """Return the file names that can identify their directory; see `Framework.nested_needs_step_name`."""
        if self.framework.nested_needs_step_name and not is_step_name:
            return [name for name in names if "/" not in name]
        return names

    def identifies_checkpoint(self, name: str, file_names: list[str], container: str = "") -> bool:
        """Return whether `file_names`, which are relative to its id, show that `name` is a checkpoint."""
        evidence_names = self.select_evidence_names(file_names, is_step_name=is_below_step_directory(name))
        return (
            self.has_identifying_file(evidence_names, container)
            or self.has_export_file(evidence_names)
            or self.has_identifying_group(file_names)
        )

    def has_identifying_file(self, names: Iterable[str], container: str = "") -> bool:
        framework = self.framework
        return self._has_matching_file(framework.containers.get(container, framework.identified_by), names)

    def has_identifying_group(self, names: Sequence[str]) -> bool:
        return any(
            all(self._has_matching_file(pattern, names) for pattern in group)
            for group in self.framework.identified_by_all
        )

    def has_group_member(self, names: Iterable[str]) -> bool:
        return self._has_matching_file(self._group_member_pattern, names)

    def has_export_file(self, names: Iterable[str]) -> bool:
        return self._has_matching_file(self.framework.export_files, names)

    def has_export_marker(self, names: Iterable[str]) -> bool:
        return self._has_matching_file(self.framework.export_marker, names)

    def has_hint(self, names: Iterable[str]) -> bool:
        return self._has_matching_file(self.framework.hinted_by, names)

    def rejects_hints(self, names: Iterable[str]) -> bool:
        return self._has_matching_file(self.framework.not_hinted_by, names)

    def has_marker(self, names: Iterable[str]) -> bool:
        return self._has_matching_file(self.framework.markers, names)

    def get_keep_reason(self, task_prefix: str, name: str) -> str:
        """Return why the checkpoint `name` is kept permanently, or an empty string if it is not."""
        if f"/{task_prefix}".endswith(_EXPORT_DIRECTORY):
            return "an export"
        return self._find_keep_reason_cached(name)

    @cached_property
    def _name_patterns(self) -> list[tuple[re.Pattern[str], str]]:
        return [
            (re.compile(rule.pattern, re.DOTALL), rule.series_label) for rule in self.framework.name_rules
        ]

    def _parse_name(self, name: str) -> ParsedName | NumberedName | None:
        """Return a `NumberedName` if the name has a checkpoint's form, but its number may not be a step."""
        for pattern, series_label in self._name_patterns:
            if match := pattern.fullmatch(name):
                return self._parse_match(match, series_label)
        return None

    def _parse_match(self, match: re.Match[str], series_label: str) -> ParsedName | NumberedName:
        framework = self.framework
        groups = match.groupdict()
        name = match[0].removesuffix(groups.get("part") or "") if framework.as_files else match[0]
        if framework.needs_step_word and groups.get("step") is not None:
            start, end = match.span("step")
            if not self._precedes_step(name[:start]):
                return NumberedName(name, prefix=name[:start], suffix=name[end:])
        series = f"{framework.name} {series_label}{framework.series(match)}"
        container = next((group for group in framework.containers if groups.get(group) is not None), "")
        return ParsedName(name, framework.step(match), series, container)

    def _is_step_an_epoch(self, name: str) -> bool:
        match = next(filter(None, (pattern.fullmatch(name) for pattern, _ in self._name_patterns)), None)
        return match is not None and match.groupdict().get("epoch") is not None

    def _precedes_step(self, text: str) -> bool:
        if not text:
            return self.framework.writes_bare_steps
        return ends_with_step_word(text, self.framework.step_words)

    def _find_enclosing_match(self, prefix: str) -> NameMatch | None:
        """Return the innermost directory at or above `prefix` that has a checkpoint's name."""
        while prefix:
            if match := self.match_path(prefix[:-1], is_directory=True):
                return match
            prefix = get_parent_prefix(prefix)
        return None

    def _is_excluded(self, prefix: str) -> bool:
        """Return whether `prefix` is below a directory that matches `not_inside`."""
        return self._excluded is not None and any(map(self._excluded.fullmatch, prefix.split("/")))

    def _is_temporary(self, name: str) -> bool:
        return matches_pattern(self.framework.temporary, name)

    def _is_alias(self, name: str) -> bool:
        return matches_pattern(self.framework.alias, name)

    def _find_keep_reason(self, name: str) -> str:
        reasons = (
            reason for pattern, reason in self.framework.kept.items() if matches_pattern(pattern, name)
        )
        return next(reasons, "")

    def _has_framework_file(self, names: tuple[str, ...]) -> bool:
        """Return whether `names` show this framework, in a path whose number is not known to be a step."""
        # If a framework's markers need other files beside them, their names are too common to go by.
        has_evidence = self.has_identifying_group if self.framework.identified_by_all else self.has_marker
        return self.has_identifying_file(names) or has_evidence(names)

    def _has_matching_file(self, pattern: str | None, names: Iterable[str]) -> bool:
        if pattern is None:
            return False
        return not all(
            map(self._is_directory_marker, filter(re.compile(pattern, re.DOTALL).fullmatch, names))
        )

    def _is_directory_marker(self, name: str) -> bool:
        return name.endswith("/") or not (name or self.framework.as_files)

    def _classify_file(self, name: str) -> FileRoles:
        """`name` is what follows the checkpoint's id in a key."""
        framework = self.framework
        is_directory = self._is_directory_marker(name)
        stable_name = _RANDOM_PART.sub("*", name)
        identifying_patterns = framework.identified_by, self._group_member_pattern, framework.export_files
        return FileRoles(
            name=name,
            kind="" if is_directory else sys.intern("/" + DIGITS.sub("#", stable_name)),
            numbers=() if is_directory else tuple(map(int, DIGITS.findall(stable_name))),
            rank=parse_rank(stable_name),
            is_confirming=matches_pattern(framework.confirmed_by, name),
            is_deleted_first=matches_pattern(framework.delete_first, name),
            is_completeness_file=matches_pattern(framework.completeness_files, name),
            is_identifying=not is_directory
            and any(matches_pattern(pattern, name) for pattern in identifying_patterns),
            is_hint=not is_directory and matches_pattern(framework.hinted_by, name),
            is_marker=matches_pattern(framework.markers, name),
            is_part_marker="/" in name and matches_pattern(framework.markers, name.rpartition("/")[2]),
            is_commit_record=framework.commit_record is not None and name == framework.commit_record.path,
            is_unfinished=matches_pattern(framework.unfinished, name),
            is_shard=matches_pattern(framework.shards, name),
            is_optimizer=matches_pattern(framework.optimizer, name),
            is_state=any(name == state_file.path for state_file in framework.own_files),
        )

    def _summarize_files(self, name_prefix: str, packed_names: bytes) -> FileSetSummary:
        """The files' names are `name_prefix` followed by each of `packed_names`."""
        return build_summary(
            [self.classify_file(name_prefix + name) for name in msgspec.msgpack.decode(packed_names)]
        )

    def _get_delete_order(self, names: tuple[str, ...]) -> tuple[list[int], int, int]:
        """Return the indexes of `names` in delete order, and how many must be deleted first and last."""
        first, middle, last = [], [], []
        for index, file in enumerate(map(self.classify_file, names)):
            if file.marks_commit or file.is_deleted_first:
                first.append(index)
            elif file.is_unfinished or not file.kind:
                last.append(index)
            else:
                middle.append(index)
        return first + middle + last, len(first), len(last)


@lru_cache(256)
def get_matcher(framework: Framework) -> LayoutMatcher:
    return LayoutMatcher(framework)


def matches_pattern(pattern: str | None, name: str) -> bool:
    return pattern is not None and re.fullmatch(pattern, name, re.DOTALL) is not None
