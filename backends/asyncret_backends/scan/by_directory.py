"""The scan for a store that lists in no order, and accepts only prefixes that end in "/"."""

from collections import defaultdict

from asyncret_backends.pages import ListRequest, Page, PageFetcher
from asyncret_backends.prefixes import get_child, get_common_prefix, get_key_prefix, has_any_prefix
from asyncret_backends.scan.worker_pool import WorkerPool
from asyncret_backends.types import ObjectInfo, PageSink


class DirectoryScan:
    """Lists the directory that contains a group of prefixes. If it exceeds one page, the group is split.

    Any page can hold any key, so a listing is either used to its last page or not at all.
    """

    def __init__(self, fetch: PageFetcher[ObjectInfo], sink: PageSink, *, concurrency: int) -> None:
        self._fetch = fetch
        self._sink = sink
        self._pool = WorkerPool[list[str]](concurrency)

    async def run(self, prefixes: list[str]) -> None:
        """Scan `prefixes`, which must come from `select_outermost` and not be empty."""
        await self._pool.run(self._list_group, prefixes)

    async def _list_group(self, prefixes: list[str]) -> None:
        directory = get_key_prefix(get_common_prefix(prefixes[0], prefixes[-1]))
        if prefixes == [directory]:
            await self._list_all_pages(ListRequest(directory), prefixes)
            return
        page = await self._fetch(ListRequest(directory))
        if page.token is None:
            await self._deliver_page(page, prefixes)
            return
        groups_by_child: defaultdict[str, list[str]] = defaultdict(list)
        partial_names: list[str] = []
        for prefix in prefixes:
            child = get_child(directory, prefix)
            (groups_by_child[child] if child.endswith("/") else partial_names).append(prefix)
        self._pool.submit(groups_by_child.values())
        if partial_names:
            children = await self._list_all_pages(ListRequest(directory, is_delimited=True), partial_names)
            self._pool.submit([child] for child in sorted(children))

    async def _list_all_pages(self, first: ListRequest, prefixes: list[str]) -> set[str]:
        """Deliver the objects that match `prefixes`, and return the common prefixes that do."""
        children: set[str] = set()
        request: ListRequest | None = first
        while request is not None:
            page = await self._fetch(request)
            await self._deliver_page(page, prefixes)
            children.update(child for child in page.prefixes if has_any_prefix(child, prefixes))
            request = page.get_next_request(request)
        return children

    async def _deliver_page(self, page: Page[ObjectInfo], prefixes: list[str]) -> None:
        if rows := page.select_sorted_rows(prefixes):
            await self._sink(rows)
