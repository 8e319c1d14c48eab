"""Matches names against many frameworks at once, at a cost that does not grow with their number.

Directory names and sets of file names repeat across tasks and steps, so every result is cached by them.
A framework is identified by its position in the index, which is the same in every process.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from asyncret.core.keys import get_parent_prefix
from asyncret.layouts.framework import ANY_FILE, Framework
from asyncret.layouts.matcher import DIGITS, NumberedName, ParsedName, get_matcher
from asyncret.layouts.registry import FRAMEWORKS, is_built_in
from asyncret.layouts.steps import is_below_step_directory


class FileSet(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """The names of a batch of keys below one path, and the frameworks for which they are evidence."""

    packed_names: bytes
    identifies: tuple[int, ...]  # positions of frameworks, as are the next four
    partly_identifies: tuple[int, ...]  # a name matches a pattern of `identified_by_all`
    exports: tuple[int, ...]
    hints_at: tuple[int, ...]
    marks: tuple[int, ...]  # only of frameworks whose parts have markers too
    evidence_positions: frozenset[int]  # all of the above
    state_indexes: tuple[int, ...]  # of the names that some framework reads
    file_match_indexes: tuple[int, ...]  # of the names that may be checkpoints themselves

    @property
    def names(self) -> list[str]:
        return msgspec.msgpack.decode(self.packed_names, type=list[str])


@dataclass(frozen=True, eq=False)
class Signature:
    """The frameworks that match a path: for each, its position, text before file names, and container."""

    items: tuple[tuple[int, str, str], ...]
    is_step_name: bool  # the name has only step words and numbers


class NameMatches(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """What every framework makes of the name of one file or directory."""

    parsed: tuple[tuple[int, ParsedName], ...]  # by position
    numbered: tuple[tuple[int, NumberedName], ...]
    signature: Signature
    # A directory is identified by files in its numbered subdirectories, unless it may be a job id or a
    # year. If it may be a run, as `llama-epoch3` may, only by those that are not checkpoints themselves.
    reads_subdirectories: bool
    reads_nested_checkpoints: bool
    # The position and checkpoint name, for a numbered file that only one framework matches, and that
    # identifies its checkpoint. Such files mean the same one by one or together, so they can be batched.
    shard_of: tuple[int, str] | None


class FrameworkIndex:
    """The built-in frameworks, and those of a configuration."""

    def __init__(self, custom_frameworks: Sequence[Framework]) -> None:
        self.matchers = [get_matcher(framework) for framework in (*custom_frameworks, *FRAMEWORKS.values())]
        self.positions = {matcher.framework: position for position, matcher in enumerate(self.matchers)}
        self._directory_filters = self._list_filters(is_directory=True)
        self._file_filters = self._list_filters(is_directory=False)
        self._file_substrings = tuple({substring for substring, _ in self._file_filters})
        self._intern_signature = lru_cache(1024)(Signature)
        self.match_name = lru_cache(8192)(self._match_name)
        self.find_enclosing_directory = lru_cache(1024)(self._find_enclosing_directory)
        self.inspect_files = lru_cache(256)(self._inspect_files)

    def match_path(self, path: str) -> NameMatches | None:
        """`path` is a key, or a prefix with its trailing slash."""
        if path.endswith("/"):
            return self.match_name(path[path.rfind("/", 0, -1) + 1 : -1], True)
        return self.match_name(path[path.rfind("/") + 1 :], False)

    def inspect_shards(self, position: int, packed_suffixes: bytes) -> FileSet:
        """Inspect the files that have one `NameMatches.shard_of`, by what follows the checkpoint's name."""
        return self.inspect_files(self._intern_signature(((position, "", ""),), False), packed_suffixes)

    def iter_enclosing_directories(self, prefix: str) -> Iterator[tuple[str, NameMatches]]:
        """Yield each directory at or above `prefix` that has a checkpoint's name, innermost first."""
        while directory := self.find_enclosing_directory(prefix):
            yield directory
            prefix = get_parent_prefix(directory[0])

    def find_file_matches(self, names: Sequence[str]) -> tuple[int, ...]:
        """Return the indexes of the paths in `names` whose last segment a framework of files matches."""
        joined_names = "/" + "/".join(names)
        substrings = [substring for substring in self._file_substrings if substring in joined_names]
        indexes = {index for text in substrings for index, name in enumerate(names) if text in f"/{name}"}
        return tuple(
            index for index in sorted(indexes) if self.match_name(names[index].rpartition("/")[2], False)
        )

    def _list_filters(self, *, is_directory: bool) -> list[tuple[str, int]]:
        """List (substring, position) pairs. A framework matches only names with one of its substrings."""
        return [
            (substring, position)
            for position, matcher in enumerate(self.matchers)
            if (matcher.framework.as_folders if is_directory else matcher.framework.as_files)
            for substring in {text for rule in matcher.framework.name_rules for text in rule.substrings}
        ]

    def _match_name(self, name: str, is_directory: bool) -> NameMatches | None:
        filters = self._directory_filters if is_directory else self._file_filters
        parsed, numbered = [], []
        anchored_name = f"/{name}"  # so that a substring can stand for the start of a name
        for position in dict.fromkeys([position for text, position in filters if text in anchored_name]):
            result = self.matchers[position].parse_name(name)
            if isinstance(result, NumberedName):
                numbered.append((position, result))
            elif result is not None and (is_directory or not result.container):
                parsed.append((position, result))
        if not (parsed or numbered):
            return None
        frameworks = [self.matchers[position].framework for position, _ in parsed]
        separator = "/" if is_directory else ""
        signature = tuple(
            (position, name[len(result.name) :] + separator if framework.as_files else "", result.container)
            for (position, result), framework in zip(parsed, frameworks, strict=True)
        )
        is_step_name = is_below_step_directory(name)
        reads_nested_checkpoints = bool(parsed) and (
            is_step_name
            or any(
                framework.identified_by == ANY_FILE or not is_built_in(framework) for framework in frameworks
            )
        )
        return NameMatches(
            parsed=tuple(parsed),
            numbered=tuple(numbered),
            signature=self._intern_signature(signature, is_step_name),
            reads_subdirectories=reads_nested_checkpoints or not name.isdigit(),
            reads_nested_checkpoints=reads_nested_checkpoints,
            shard_of=None if is_directory or numbered else self._find_shard_owner(name, parsed),
        )

    def _find_shard_owner(self, name: str, parsed: list[tuple[int, ParsedName]]) -> tuple[int, str] | None:
        (position, result), *others = parsed
        suffix = name[len(result.name) :]
        is_shard = DIGITS.search(suffix) and self.matchers[position].has_identifying_file([suffix])
        return (position, result.name) if is_shard and not others else None

    def _find_enclosing_directory(self, prefix: str) -> tuple[str, NameMatches] | None:
        if not prefix:
            return None
        matches = self.match_path(prefix)
        if matches and matches.parsed:
            return prefix, matches
        return self.find_enclosing_directory(get_parent_prefix(prefix))

    def _inspect_files(self, signature: Signature, packed_names: bytes) -> FileSet:
        names: list[str] = msgspec.msgpack.decode(packed_names)
        identifies, partly_identifies, exports, hints_at, marks = [], [], [], [], []
        state_indexes: set[int] = set()
        file_match_indexes = self.find_file_matches(names)
        for position, name_prefix, container in signature.items:
            matcher = self.matchers[position]
            full_names = [name_prefix + name for name in names] if name_prefix else names
            evidence_names = matcher.select_evidence_names(full_names, is_step_name=signature.is_step_name)
            if matcher.has_identifying_file(evidence_names, container):
                identifies.append(position)
                if matcher.framework.identified_by != ANY_FILE:
                    # A file that identifies its directory is a part of it, even with a checkpoint's name.
                    file_match_indexes = tuple(
                        index
                        for index in file_match_indexes
                        if not matcher.has_identifying_file([full_names[index]], container)
                    )
            else:
                if matcher.has_group_member(full_names):
                    partly_identifies.append(position)
                if matcher.has_export_file(evidence_names):
                    exports.append(position)
                if matcher.has_hint(evidence_names):
                    hints_at.append(position)
            if matcher.framework.parts_have_markers and matcher.has_marker(full_names):
                marks.append(position)
            state_indexes.update(full_names.index(path) for path in matcher.state_paths if path in full_names)
        return FileSet(
            packed_names=packed_names,
            identifies=tuple(identifies),
            partly_identifies=tuple(partly_identifies),
            exports=tuple(exports),
            hints_at=tuple(hints_at),
            marks=tuple(marks),
            evidence_positions=frozenset(identifies + partly_identifies + exports + hints_at + marks),
            state_indexes=tuple(sorted(state_indexes)),
            file_match_indexes=file_match_indexes,
        )


@lru_cache(16)
def get_framework_index(custom_frameworks: tuple[Framework, ...]) -> FrameworkIndex:
    return FrameworkIndex(custom_frameworks)
