"""The scan for stores whose listing order is not trusted. It uses only prefixes and continuation tokens."""

from itertools import groupby
from typing import Generic

from asyncret_backends.errors import AccessDenied
from asyncret_backends.pages import ListRequest, Page, PageFetcher, Row, RowSink
from asyncret_backends.prefixes import get_common_prefix, get_key_prefix
from asyncret_backends.scan.bounds import sanitize_start_after
from asyncret_backends.scan.worker_pool import WorkerPool


class PrefixScan(Generic[Row]):
    """Lists the common prefix of a group of prefixes, and splits the group if that exceeds one page."""

    def __init__(self, fetch: PageFetcher[Row], sink: RowSink[Row], *, concurrency: int) -> None:
        self._fetch: PageFetcher[Row] = fetch
        self._sink: RowSink[Row] = sink
        self._pool = WorkerPool[list[str]](concurrency)

    async def run(self, prefixes: list[str]) -> None:
        await self._pool.run(self._list_group, prefixes)

    async def _list_group(self, prefixes: list[str]) -> None:
        common_prefix = sanitize_start_after(get_common_prefix(prefixes[0], prefixes[-1]))
        try:
            page = await self._fetch(ListRequest(common_prefix))
        except AccessDenied:  # a policy may allow each prefix, but not their common prefix
            if len(prefixes) == 1:
                raise
            self._split_group(prefixes)
            return
        if page.token is None:
            await self._deliver_page(page, prefixes)
        elif len(prefixes) > 1:
            self._split_group(prefixes)
        else:
            await self._list_delimited(prefixes[0])

    async def _list_delimited(self, prefix: str) -> None:
        """Paginate one whole level of the hierarchy. SeaweedFS skips rows under any other pagination."""
        request: ListRequest | None = ListRequest(get_key_prefix(prefix), is_delimited=True)
        children: set[str] = set()
        while request is not None:
            page = await self._fetch(request)
            await self._deliver_page(page, [prefix])
            children.update(child for child in page.prefixes if child.startswith(prefix))
            request = page.get_next_request(request)
        children.discard(prefix)
        if children:
            self._split_group(sorted(children))

    def _split_group(self, prefixes: list[str]) -> None:
        length = len(get_common_prefix(prefixes[0], prefixes[-1])) + 1
        self._pool.submit(list(group) for _, group in groupby(prefixes, lambda prefix: prefix[:length]))

    async def _deliver_page(self, page: Page[Row], prefixes: list[str]) -> None:
        if rows := page.select_sorted_rows(prefixes):
            await self._sink(rows)
