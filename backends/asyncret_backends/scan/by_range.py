"""The scan for stores that list in byte order. It splits a key range once its listing proves long."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Generic

import anyio

from asyncret_backends.errors import AccessDenied, ListingOrderError
from asyncret_backends.pages import ListRequest, PageFetcher, Row, RowSink
from asyncret_backends.prefixes import get_key_prefix
from asyncret_backends.scan.key_range import KeyRange
from asyncret_backends.scan.quirks import ListingQuirks
from asyncret_backends.scan.shadows import find_shadowed_prefix
from asyncret_backends.scan.splitter import MIN_PAGES_PER_RANGE, PageHistory, RangeSplitter
from asyncret_backends.scan.worker_pool import WorkerPool

REQUEST_COST_IN_ROWS = 200  # skipping this many rows justifies one more request
MAX_PARENT_SPLITS = 128  # on the evidence of one page, which may not resemble the next


class RangeScan(Generic[Row]):
    """Lists disjoint key ranges concurrently. Each key is in one range, so its rows keep the store's order.

    `get_quirks` is called for every request, since any response can be the first to identify the server.
    """

    def __init__(
        self,
        fetch: PageFetcher[Row],
        sink: RowSink[Row],
        *,
        concurrency: int,
        keys_repeat: bool,
        get_quirks: Callable[[], ListingQuirks],
    ) -> None:
        self._fetch: PageFetcher[Row] = fetch
        self._sink: RowSink[Row] = sink
        self._keys_repeat = keys_repeat
        self._get_quirks = get_quirks
        self._pool = WorkerPool[KeyRange](concurrency)
        self._splitter = RangeSplitter(fetch, concurrency)

    async def run(self, key_range: KeyRange) -> None:
        # Most of many prefixes are short, and seeking a split point in each would double the requests.
        self._pages_before_split = 1 if len(key_range.prefixes) == 1 else 3
        await self._pool.run(self._list_range, key_range)

    async def _list_range(self, remaining: KeyRange) -> None:
        # MinIO reads a file for each key, so a page of unneeded versions costs more than many requests.
        is_row_costly = self._keys_repeat and self._get_quirks() is ListingQuirks.MINIO
        if is_row_costly and 1 < len(set(map(get_key_prefix, remaining.prefixes))) <= MAX_PARENT_SPLITS:
            self._pool.submit(remaining.split_by_parent(MAX_PARENT_SPLITS))
        request: ListRequest | None = remaining.build_first_request(self._get_quirks())
        history = PageHistory()
        last_key = ""
        while request is not None:
            has_quirks = self._get_quirks() is not ListingQuirks.NONE
            if has_quirks and (shadowed := await find_shadowed_prefix(self._fetch, request)):
                self._pool.submit(remaining.split_around(shadowed))
                return
            sent_at = anyio.current_time()
            try:
                page = await self._fetch(request)
            except AccessDenied:
                if last_key or len(remaining.prefixes) == 1:
                    raise
                # A policy may allow each prefix, but not their common prefix.
                self._pool.submit([*remaining.split_prefixes(2), remaining])
                return
            history.latency_seconds = anyio.current_time() - sent_at
            self._check_order(page.keys, request, last_key)
            rows = page.get_rows(remaining.find_spans(page.keys))
            if request.limit:  # if the range continues, it is longer than expected
                remaining.expected_count = None
                request = replace(request, limit=None)
            request = page.get_next_request(request)
            if request is not None and page.keys:
                last_key = page.keys[-1]
                request = await self._plan_next_request(remaining, request, page.keys, len(rows), history)
            if rows:
                await self._sink(rows)
            del page, rows  # while they are in the CPU's cache, and so that the next page reuses the memory

    def _check_order(self, keys: list[str], request: ListRequest, last_key: str) -> None:
        precedes = operator.le if self._keys_repeat else operator.lt
        if keys and not (request.after < keys[0] and all(map(precedes, [last_key, *keys], keys))):
            raise ListingOrderError(f"The keys under {request.prefix!r} were listed out of order. Try again.")

    async def _plan_next_request(
        self,
        remaining: KeyRange,
        continuation: ListRequest,
        keys: list[str],
        selected_count: int,
        history: PageHistory,
    ) -> ListRequest | None:
        """After a truncated page of `keys`, give work to idle workers and choose this worker's request."""
        last_key = keys[-1]
        finished = remaining.advance_to(last_key)
        if not remaining.prefixes:
            return None
        if finished:
            history.samples.clear()
        if len(remaining.prefixes) > 1:
            self._distribute_prefixes(remaining, finished, skipped_count=len(keys) - selected_count)
        if not last_key.startswith(remaining.prefixes[0]):
            seek = remaining.build_first_request(self._get_quirks())
            return seek if max(seek.after, seek.prefix) > last_key else continuation
        if keys[0].startswith(remaining.prefixes[0]):
            await self._split_long_prefix(remaining, keys, history)
        # Only a token can continue within the versions of one key.
        if self._get_quirks() is ListingQuirks.MINIO and not self._keys_repeat:
            return remaining.restart_after(last_key) or continuation
        return continuation

    def _distribute_prefixes(self, remaining: KeyRange, finished: list[str], *, skipped_count: int) -> None:
        parent_count = len({get_key_prefix(prefix) for prefix in finished})
        if skipped_count > REQUEST_COST_IN_ROWS * max(parent_count, 1):
            self._pool.submit(remaining.split_by_parent(MAX_PARENT_SPLITS))
        pages_left = -(-len(remaining.prefixes) // max(len(finished), 1))
        part_count = min(pages_left // MIN_PAGES_PER_RANGE + 1, self._pool.idle_count + 1)
        if part_count > 1:
            self._pool.submit(remaining.split_prefixes(part_count))

    async def _split_long_prefix(self, remaining: KeyRange, keys: list[str], history: PageHistory) -> None:
        """Record a page that lies wholly under one prefix, and split the range if workers are idle."""
        self._splitter.record_page(history.latency_seconds)
        history.add_page(keys)
        idle_count = self._pool.idle_count
        if idle_count and len(remaining.prefixes) == 1 and len(history.samples) >= self._pages_before_split:
            points = await self._splitter.choose_split_points(remaining, keys, history, idle_count)
            # A range that cannot start at its split point would list the preceding keys again.
            quirks = self._get_quirks()
            prefix = remaining.prefixes[0]
            points = [point for point in points if quirks.get_safe_start(point, prefix) == point]
            self._pool.submit(remaining.split_at(points))
