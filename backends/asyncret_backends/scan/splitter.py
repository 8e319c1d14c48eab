"""Choosing where to split the remainder of a long range, so that idle workers can share it."""

from bisect import bisect_left, bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from asyncret_backends.errors import AccessDenied
from asyncret_backends.pages import ListRequest, PageFetcher
from asyncret_backends.prefixes import find_prefix_span, get_child, get_key_prefix
from asyncret_backends.scan.bounds import sanitize_start_after
from asyncret_backends.scan.interpolation import KeyInterpolator
from asyncret_backends.scan.key_range import KeyRange

MIN_PAGES_PER_RANGE = 3  # the last page of every range is partly wasted
EXTRA_REQUESTS_PER_PAGE = 0.25
LONG_RANGE_PAGES = 4  # half of the request budget is reserved for ranges that have proved this long
MIN_LOOKAHEAD_PAGES = 10  # the pages of keys that a page of child names must span to be worth a request
SAMPLE_STEP = 37  # coprime with the usual bases, so that the sample shows every last digit
SAMPLE_PAGES = 8
# A page whose latency exceeds the first page's by this much indicates a saturated store or client.
SATURATION_FACTOR = 3
SATURATION_MARGIN_SECONDS = 0.02


@dataclass
class PageHistory:
    """A sample of the keys from each of the latest pages of a range."""

    samples: list[list[str]] = field(default_factory=list)
    latency_seconds: float = 0.0  # of the latest page

    def add_page(self, keys: list[str]) -> None:
        self.samples = [*self.samples[1 - SAMPLE_PAGES :], [*keys[::SAMPLE_STEP], keys[-1]]]


@dataclass
class _ChildPage:
    """One page of the keys and prefixes directly under a prefix."""

    after: str
    names: list[str]
    is_last: bool

    def covers(self, key: str) -> bool:
        return self.after <= key and (self.is_last or key < self.names[-1])

    def choose_split_points(
        self, last_key: str, upto: str | None, children_per_page: int, max_count: int
    ) -> list[str]:
        end = len(self.names) if upto is None else bisect_left(self.names, upto)
        ahead = [name.removesuffix("/") for name in self.names[bisect_right(self.names, last_key) : end]]
        if ahead and not self.is_last and end == len(self.names):
            # More names follow: start one worker at the last known name, and split sparingly before it.
            count = min(len(ahead) // (children_per_page * 4 * MIN_PAGES_PER_RANGE), max_count - 1)
            return [*_select_evenly(ahead, count), ahead[-1]]
        if children_per_page == 1:  # a child that fills a page may be of any size, so it justifies a worker
            count = len(ahead)
        else:
            count = len(ahead) // (children_per_page * MIN_PAGES_PER_RANGE) - 1
        return _select_evenly(ahead, min(count, max_count))


class RangeSplitter:
    """Splits at existing prefixes if there are any, and else at interpolated keys, within a request budget.

    The budget grows with the pages that have been listed, so that a short listing stays cheap.
    """

    def __init__(self, fetch: PageFetcher[Any], concurrency: int) -> None:
        self._fetch = fetch
        self._concurrency = concurrency
        self._child_pages: dict[str, list[_ChildPage]] = {}
        self._page_count = 0
        self._extra_request_count = 0
        self._saturated_latency_seconds = 0.0

    def record_page(self, latency_seconds: float) -> None:
        """Count a full page towards the budget."""
        self._page_count += 1
        if not self._saturated_latency_seconds:
            self._saturated_latency_seconds = SATURATION_FACTOR * latency_seconds + SATURATION_MARGIN_SECONDS

    async def choose_split_points(
        self, remaining: KeyRange, keys: list[str], history: PageHistory, max_count: int
    ) -> list[str]:
        """Return up to `max_count` sorted keys in `remaining`, whose latest page is `keys`."""
        max_count = min(max_count, self._get_remaining_budget(history))
        if history.latency_seconds > self._saturated_latency_seconds or max_count <= 0:
            return []
        candidates = await self._split_at_children(remaining, keys, max_count)
        candidates = candidates or self._split_by_interpolation(remaining, history, max_count)
        lower = max(keys[-1], remaining.after)
        upper = remaining.upto
        points = {point for point in candidates if lower < point and (upper is None or point < upper)}
        self._extra_request_count += len(points)
        return sorted(points)

    def _get_remaining_budget(self, history: PageHistory) -> int:
        budget = 2 * self._concurrency + EXTRA_REQUESTS_PER_PAGE * self._page_count
        if len(history.samples) < LONG_RANGE_PAGES:
            budget /= 2
        return int(min(4 * self._page_count, budget)) - self._extra_request_count

    async def _split_at_children(self, remaining: KeyRange, keys: list[str], max_count: int) -> list[str]:
        """Try each prefix that contains the whole page, outermost first."""
        [prefix] = remaining.prefixes
        last_key = keys[-1]
        parent = get_key_prefix(prefix)
        child_limit = max(len(keys) // MIN_LOOKAHEAD_PAGES, 2)
        while keys[0].startswith(parent):
            child_count = _count_children(parent, keys, child_limit)
            if child_count >= child_limit:
                break
            child = get_child(parent, last_key)
            if remaining.upto is None or not remaining.upto.startswith(child):
                page = await self._get_child_page(max(parent, prefix, key=len), child)
                if points := page.choose_split_points(last_key, remaining.upto, child_count, max_count):
                    return points
            if child == last_key:
                break
            parent = child
        return []

    async def _get_child_page(self, prefix: str, child: str) -> _ChildPage:
        cached_pages = self._child_pages.setdefault(prefix, [])
        for child_page in cached_pages:
            if child_page.covers(child):
                return child_page
        child_page = _ChildPage("", [], is_last=True)
        if prefix == sanitize_start_after(prefix):
            self._extra_request_count += 1
            with suppress(AccessDenied):  # a policy can forbid delimiters, and the names are only hints
                page = await self._fetch(ListRequest(prefix, sanitize_start_after(child), is_delimited=True))
                names = sorted([*page.prefixes, *page.keys])
                child_page = _ChildPage(child, names, is_last=page.token is None or not names)
        cached_pages.append(child_page)
        return child_page

    def _split_by_interpolation(self, remaining: KeyRange, history: PageHistory, max_count: int) -> list[str]:
        sample = [key for page_sample in history.samples for key in page_sample]
        interpolator = KeyInterpolator(sample, fixed_length=len(remaining.prefixes[0]))
        position = interpolator.to_number(sample[-1])
        page_width = (position - interpolator.to_number(sample[0])) // len(history.samples)
        if page_width <= 0:
            return []
        distance = interpolator.to_number(remaining.upto) - position
        count = min(distance // (page_width * MIN_PAGES_PER_RANGE) - 1, max_count)
        if count <= 0:
            return []
        # The keys may end long before the numeric range does, so ranges grow only as the listing proves long.
        max_pages = 2 * MIN_PAGES_PER_RANGE + 2 * self._page_count // self._concurrency
        step = min(distance // (count + 1), page_width * max_pages)
        return [interpolator.to_key(position + step * (index + 1)) for index in range(count)]


def _select_evenly(names: list[str], count: int) -> list[str]:
    return [names[len(names) * (index + 1) // (count + 1)] for index in range(count)]


def _count_children(parent: str, keys: list[str], limit: int) -> int:
    """Return how many children of `parent` the sorted `keys` span, up to `limit`."""
    count = index = 0
    while index < len(keys) and count < limit:
        child = get_child(parent, keys[index])
        index = find_prefix_span(keys, child)[1] if child != keys[index] else index + 1
        count += 1
    return count
