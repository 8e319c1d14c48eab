"""Covers some checkpoints and files of a large task with few key ranges."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret_backends.pages import select_spans
from asyncret_backends.scan.bounds import get_predecessor
from asyncret_backends.types import ObjectInfo

MAX_SKIPPED_KEYS = 300  # listing more unneeded keys than this takes longer than another request
MAX_RANGE_KEYS = 980  # with `EXTRA_KEYS`, one page
EXTRA_KEYS = 16  # the key that shows the end of a range, and some that are in no checkpoint


@dataclass
class TaskRange:
    """The keys above `after` and at most `upto`, which include all of `paths`."""

    after: str
    upto: str
    expected_count: int
    paths: list[str]  # sorted keys, and prefixes that end in "/"

    def select_entries(self, page: list[ObjectInfo]) -> list[ObjectInfo]:
        """Return those of the sorted `page` that are in `paths`."""
        keys = [entry.key for entry in page]
        spans = ((bisect_left(keys, path), bisect_left(keys, _get_successor(path))) for path in self.paths)
        return select_spans(page, list(spans))


class TaskIndex:
    """The checkpoints that the scan found in one task. They are directories, in order of id."""

    def __init__(self, checkpoints: Sequence[AssembledCheckpoint]) -> None:
        self.by_id = {checkpoint.id: checkpoint for checkpoint in checkpoints}
        self._ids = list(self.by_id)
        self._offsets = [0, *accumulate(checkpoint.object_count for checkpoint in checkpoints)]

    def select_ranges(self, paths: Iterable[str]) -> list[TaskRange]:
        """Return disjoint ranges that cover `paths`, which are keys, and prefixes that end in "/"."""
        ranges: list[TaskRange] = []
        range_start = previous_end = 0
        for path in sorted(paths):
            index = bisect_left(self._ids, path)
            start = self._offsets[index]
            end = self._offsets[index + 1] if path in self.by_id else start
            after = get_predecessor(path)
            upto = _get_successor(path) if path.endswith("/") else path
            is_near = start - previous_end <= MAX_SKIPPED_KEYS and end - range_start <= MAX_RANGE_KEYS
            if ranges and (is_near or after < ranges[-1].upto):
                ranges[-1].upto = max(ranges[-1].upto, upto)
                ranges[-1].expected_count = end - range_start + EXTRA_KEYS
            else:
                ranges.append(TaskRange(after, upto, end - start + EXTRA_KEYS, []))
                range_start = start
            ranges[-1].paths.append(path)
            previous_end = end
        return ranges


def _get_successor(path: str) -> str:
    """Return the first string above the key `path`, or above every key under the prefix `path`."""
    return path[:-1] + "0" if path.endswith("/") else path + "\0"
