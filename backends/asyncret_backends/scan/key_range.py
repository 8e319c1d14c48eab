"""The part of a scan that one worker lists."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import groupby, islice, pairwise

from asyncret_backends.pages import ListRequest
from asyncret_backends.prefixes import find_prefix_span, get_common_prefix, get_key_prefix
from asyncret_backends.scan.bounds import get_predecessor, sanitize_start_after
from asyncret_backends.scan.quirks import ListingQuirks


@dataclass
class KeyRange:
    """The keys under `prefixes` (sorted and disjoint) that are above `after` and at most `upto`."""

    prefixes: list[str]
    after: str = ""
    upto: str | None = None
    expected_count: int | None = None  # the size of the first page, for a range that is likely to be short

    def build_first_request(self, quirks: ListingQuirks) -> ListRequest:
        prefix = get_common_prefix(self.prefixes[0], self.prefixes[-1])
        if self.upto is not None:
            prefix = max(prefix, get_common_prefix(self.after, self.upto), key=len)
        prefix = sanitize_start_after(prefix)
        after = max(self.after, get_predecessor(self.prefixes[0]))
        after = sanitize_start_after(quirks.get_safe_start(after, prefix))
        after = after if after >= prefix else ""
        return ListRequest(prefix, after, limit=quirks.get_safe_limit(self.expected_count, after, prefix))

    def restart_after(self, last_key: str) -> ListRequest | None:
        """Drop the keys up to `last_key`. Return the request for the others, if it needs no token."""
        self.after = max(self.after, last_key)
        request = self.build_first_request(ListingQuirks.MINIO)
        return request if request.after >= last_key or request.prefix > last_key else None

    def find_spans(self, keys: list[str]) -> list[tuple[int, int]]:
        """Return the slices of the sorted `keys` that are in this range."""
        if not keys:
            return []
        low = bisect_right(keys, self.after)
        high = len(keys) if self.upto is None else bisect_right(keys, self.upto)
        reached = self.prefixes[: bisect_right(self.prefixes, keys[-1])]
        spans = (find_prefix_span(keys, prefix) for prefix in reached)
        return [(max(start, low), min(stop, high)) for start, stop in spans]

    def advance_to(self, last_key: str) -> list[str]:
        """Drop and return the prefixes that can contain no key from `last_key` on."""
        finished_count = bisect_right(self.prefixes, last_key)
        if self.upto is not None and last_key > self.upto:
            finished_count = len(self.prefixes)
        elif finished_count and last_key.startswith(self.prefixes[finished_count - 1]):
            finished_count -= 1
        finished = self.prefixes[:finished_count]
        self.prefixes = self.prefixes[finished_count:]
        return finished

    def split_at(self, points: list[str]) -> list["KeyRange"]:
        """End this range, which has one prefix, at the first of `points`. Return the ranges after it."""
        ends = [*points, self.upto]
        self.upto = ends[0]
        return [KeyRange(self.prefixes, after, upto) for after, upto in zip(points, ends[1:], strict=True)]

    def split_around(self, prefix: str) -> list["KeyRange"]:
        """Return the same keys as ranges wholly inside or outside `prefix`, where this one starts."""
        if self.prefixes[0].startswith(prefix):
            _, stop = find_prefix_span(self.prefixes, prefix)
            inside = KeyRange(self.prefixes[:stop], self.after, self.upto)
            # With `after`, this range would start under `prefix` again, and be split indefinitely.
            outside = KeyRange(self.prefixes[stop:], "", self.upto)
            return [part for part in (inside, outside) if part.prefixes]
        parts = [KeyRange([prefix], self.after, self.upto)]
        successor = prefix[:-1] + "0"  # the first string above every key under `prefix`; it may be a key
        if self.upto is None or self.upto >= successor:
            parts += [KeyRange([successor], upto=successor), KeyRange(self.prefixes, successor, self.upto)]
        return parts

    def split_by_parent(self, max_count: int) -> list["KeyRange"]:
        """Keep the prefixes of the first parent. Return a range each for `max_count` others, and the rest."""
        by_parent = islice(groupby(self.prefixes, get_key_prefix), max_count + 1)
        kept, *groups = (list(group) for _, group in by_parent)
        groups.append(self.prefixes[len(kept) + sum(map(len, groups)) :])
        self.prefixes = kept
        return [KeyRange(group) for group in groups if group]

    def split_prefixes(self, part_count: int) -> list["KeyRange"]:
        """Divide the prefixes into about `part_count` groups. Keep the first, and return the others."""
        prefixes = self.prefixes
        edges = [len(prefixes) * index // part_count for index in range(part_count)] + [len(prefixes) - 1]
        midpoints = [(low + high + 1) // 2 for low, high in pairwise(edges)]
        midpoints[0] = min(midpoints[0], edges[1] - 1)
        boundaries = {_find_widest_gap(prefixes, low, high) for low, high in pairwise(midpoints)} - {0}
        groups = [prefixes[start:stop] for start, stop in pairwise([0, *sorted(boundaries), len(prefixes)])]
        self.prefixes = groups[0]
        return [KeyRange(group) for group in groups[1:]]


def _find_widest_gap(prefixes: list[str], low: int, high: int) -> int:
    """Return the index from `low` to `high` where adjacent prefixes differ most, so seldom share a page."""
    common_length = len(get_common_prefix(prefixes[low], prefixes[high]))
    return bisect_left(prefixes, prefixes[high][: common_length + 1], low, high)
