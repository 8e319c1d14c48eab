"""Finds numbered series among the keys that no layout recognizes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec

from asyncret.core.keys import get_parent_prefix, iter_ancestor_prefixes
from asyncret.layouts.steps import ends_with_step_word, is_below_step_directory

TENSOR_SUFFIXES = (
    ".bin",
    ".ckpt",
    ".distcp",
    ".eqx",
    ".h5",
    ".msgpack",
    ".npy",
    ".npz",
    ".pdparams",
    ".pkl",
    ".pt",
    ".pth",
    ".pth.tar",
    ".safetensors",
)
MIN_SERIES_LENGTH = 3  # after a step word, 2 suffice
MAX_RECORDED_NAMES = 16
_FLINK_METADATA = "_metadata"  # it names files in other directories, which no declaration can follow
_NUMBERED_NAME = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)
# Logs, tables, images and other files that show a directory to be output, and not a saved model.
_OUTPUT_FILE = re.compile(
    r".*\.(?:log|out|err|txt|md|html|jsonl?|ya?ml|[ct]sv|parquet|arrow|png|jpe?g|gif|mp4|wav|gz)"
    r"|.*tfevents.*|(?:.*/)?",
    re.DOTALL | re.IGNORECASE,
)
# These number separate models, jobs or parts of one.
_ID_WORD = re.compile(
    r"(?<![a-z])(?:seed|fold|split|rank|run|exp|experiment|job|trial|version|v"
    r"|shard|node|worker|part|layer)[-_=. ]*\Z",
    re.IGNORECASE,
)


class NamePattern(NamedTuple):
    """The names `<prefix><number><suffix>`."""

    prefix: str
    suffix: str
    is_file: bool = False
    layout: str = ""  # the one whose files they have, though their number is not known to be a step


class NumberedPath(msgspec.Struct, gc=False):
    """Totals over the unrecognized keys of one numbered file or directory."""

    size: int = 0
    has_payload: bool = False  # a file that is not a log, a table or an image
    has_tensor_file: bool = False
    names: frozenset[str] = frozenset()  # the first few in sort order, relative to the directory

    def merge(self, other: "NumberedPath") -> None:
        self.size += other.size
        self.has_payload |= other.has_payload
        self.has_tensor_file |= other.has_tensor_file
        self.names = _limit_names(self.names | other.names)


class UnknownSeries(NamedTuple):
    task_prefix: str
    pattern: NamePattern
    members: list[tuple[str, NumberedPath]]  # each path with its totals, in order of number


@dataclass
class SeriesFinder:
    """Accumulates unrecognized keys, in any order, as data that can be pickled and merged."""

    paths: dict[str, NumberedPath] = field(default_factory=dict)  # by key, or prefix with its slash
    # The paths that have a layout's files, with the pattern of their names.
    patterns: dict[str, NamePattern] = field(default_factory=dict)

    def add_files(self, prefix: str, names: Sequence[str], sizes: Sequence[int]) -> None:
        """Add the files with `names` below `prefix`, which is not itself in a recognized checkpoint."""
        directories = _list_numbered_directories(prefix)
        tensor_indexes = [index for index, name in enumerate(names) if name.endswith(TENSOR_SUFFIXES)]
        if directories:
            has_payload = not all(map(_OUTPUT_FILE.fullmatch, names))
            for directory in directories:
                relative_names = _limit_names(
                    [prefix[len(directory) :] + name for name in names[:MAX_RECORDED_NAMES]]
                )
                self.add_path(
                    directory, NumberedPath(sum(sizes), has_payload, bool(tensor_indexes), relative_names)
                )
        for index in tensor_indexes:
            parsed = _parse_name(prefix + names[index])
            if parsed and ends_with_step_word(parsed[0].prefix):
                self.add_path(prefix + names[index], NumberedPath(sizes[index], True, True))

    def add_path(self, path: str, totals: NumberedPath) -> None:
        if self.paths.setdefault(path, totals) is not totals:
            self.paths[path].merge(totals)

    def merge(self, other: "SeriesFinder") -> None:
        for path, totals in other.paths.items():
            self.add_path(path, totals)
        self.patterns |= other.patterns

    def find_series(self, recognized_task_prefixes: Collection[str]) -> list[UnknownSeries]:
        """Return the series that look like checkpoints. A directory that contains checkpoints is a run."""
        series_list = [series for series in self._iter_series() if _looks_like_checkpoints(series)]
        task_prefixes = {*recognized_task_prefixes}
        task_prefixes.update(series.task_prefix for series in series_list if series.pattern.prefix)
        run_prefixes = {
            prefix
            for task_prefix in task_prefixes
            for prefix in (task_prefix, *iter_ancestor_prefixes(task_prefix))
        }
        series_list = [series for series in series_list if run_prefixes.isdisjoint(dict(series.members))]
        member_paths = {path for series in series_list for path, _ in series.members}
        return [
            series
            for series in series_list
            if member_paths.isdisjoint([series.task_prefix, *iter_ancestor_prefixes(series.task_prefix)])
        ]

    def _iter_series(self) -> Iterator[UnknownSeries]:
        members_by_series = defaultdict(list)
        for path, totals in self.paths.items():
            parsed = _parse_name(path)
            pattern = self.patterns.get(path) or (parsed[0] if parsed else None)
            if pattern:
                members_by_series[get_parent_prefix(path), pattern].append(
                    (parsed[1] if parsed else 0, path, totals)
                )
        for (task_prefix, pattern), members in sorted(members_by_series.items()):
            yield UnknownSeries(task_prefix, pattern, [(path, totals) for _, path, totals in sorted(members)])


def is_output_file(name: str) -> bool:
    return _OUTPUT_FILE.fullmatch(name) is not None


def find_common_names(name_sets: Sequence[Collection[str]]) -> list[str]:
    """Return the names that are in most of `name_sets`, the most frequent first."""
    counts = Counter(name for names in name_sets for name in sorted(names))
    return [name for name, count in counts.most_common() if name and 2 * count > len(name_sets)]


def _looks_like_checkpoints(series: UnknownSeries) -> bool:
    pattern = series.pattern
    if pattern.layout:
        return True
    if is_below_step_directory(series.task_prefix) or _ID_WORD.search(pattern.prefix):
        return False
    if any(_FLINK_METADATA in totals.names for _, totals in series.members):
        return False
    is_bare_number = not any(map(str.isalpha, pattern.prefix + pattern.suffix))  # as in a date or a job id
    count = sum(
        totals.has_tensor_file if is_bare_number else totals.has_payload for _, totals in series.members
    )
    return count >= (2 if ends_with_step_word(pattern.prefix) else MIN_SERIES_LENGTH)


def _parse_name(path: str) -> tuple[NamePattern, int] | None:
    """Split the last segment of `path` at its last number, other than one in an extension such as `.h5`."""
    name = path[len(get_parent_prefix(path)) :]
    is_file = not name.endswith("/")
    stem = name.rpartition(".")[0] if is_file and name.endswith(TENSOR_SUFFIXES) else name.removesuffix("/")
    match = _NUMBERED_NAME.fullmatch(stem)
    if match is None:
        return None
    return NamePattern(match[1], name.removesuffix("/")[match.start(3) :], is_file), int(match[2])


@lru_cache(1024)
def _list_numbered_directories(prefix: str) -> tuple[str, ...]:
    if not prefix:
        return ()
    outer = _list_numbered_directories(get_parent_prefix(prefix))
    return (*outer, prefix) if _parse_name(prefix) else outer


def _limit_names(names: Collection[str]) -> frozenset[str]:
    return frozenset(sorted(names)[:MAX_RECORDED_NAMES])
