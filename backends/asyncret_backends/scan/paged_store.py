"""Base classes that derive every kind of listing from a single list request."""

from abc import abstractmethod
from collections.abc import Collection
from functools import partial
from operator import attrgetter

import anyio.lowlevel

from asyncret_backends.capabilities import RangeListing, Versioning
from asyncret_backends.errors import ListingOrderError
from asyncret_backends.pages import ListRequest, Page, PageFetcher, Row, RowSink
from asyncret_backends.prefixes import get_key_prefix, select_outermost
from asyncret_backends.scan.by_prefix import PrefixScan
from asyncret_backends.scan.by_range import RangeScan
from asyncret_backends.scan.key_range import KeyRange
from asyncret_backends.scan.quirks import ListingQuirks
from asyncret_backends.store import ObjectStore, collect_sorted
from asyncret_backends.types import Children, ObjectInfo, PageSink, Version, VersionHistories


class PagedStore(ObjectStore, RangeListing):
    """A store whose listings are built on `fetch_object_page`."""

    scan_concurrency = 32
    uses_ranges = True
    quirks = ListingQuirks.NONE

    async def scan(self, prefixes: Collection[str], sink: PageSink) -> None:
        await self._scan(self.fetch_object_page, KeyRange(select_outermost(prefixes)), sink)

    async def scan_range(
        self, prefix: str, after: str, upto: str | None, sink: PageSink, *, expected_count: int | None = None
    ) -> None:
        await self._scan(self.fetch_object_page, KeyRange([prefix], after, upto, expected_count), sink)

    async def list_after(self, prefix: str, after: str) -> list[ObjectInfo]:
        return await collect_sorted(partial(self.scan_range, prefix, after, None))

    async def list_prefix(self, prefix: str, *, limit: int | None = None) -> list[ObjectInfo]:
        request = ListRequest(prefix, limit=limit)
        page = await self.fetch_object_page(request)
        if page.token and limit is None and not self.uses_ranges:
            return await self.scan_sorted([prefix])  # see `PrefixScan._list_delimited`
        return (await self._paginate(request, page, prefix)).entries

    async def list_children(self, prefix: str) -> Children:
        request = ListRequest(prefix, is_delimited=True)
        page = await self.fetch_object_page(request)
        parent = get_key_prefix(prefix)
        if page.token and prefix != parent and not self.uses_ranges:
            request = ListRequest(parent, is_delimited=True)  # see `PrefixScan._list_delimited`
            page = await self.fetch_object_page(request)
        return await self._paginate(request, page, prefix)

    async def _paginate(self, request: ListRequest, page: Page[ObjectInfo], prefix: str) -> Children:
        """Return everything under `prefix` on `page`, which answered `request`, and on the later pages."""
        entries: list[ObjectInfo] = []
        prefixes: set[str] = set()
        while True:
            matching = page if request.prefix == prefix else page.filter_by_prefix(prefix)
            entries += matching.get_rows()
            prefixes.update(matching.prefixes)
            next_request = page.get_next_request(request)
            if next_request is None or (request.limit is not None and len(entries) >= request.limit):
                return Children(sorted(entries[: request.limit], key=attrgetter("key")), sorted(prefixes))
            request = next_request
            page = await self.fetch_object_page(request)

    async def _scan(
        self,
        fetch: PageFetcher[Row],
        key_range: KeyRange,
        sink: RowSink[Row],
        *,
        keys_repeat: bool = False,
        allow_ranges: bool = True,
    ) -> None:
        """Scan by ranges while the server's order is trusted. Otherwise scan the whole prefixes."""
        prefixes = key_range.prefixes  # a range scan consumes `key_range`
        if not prefixes:
            await anyio.lowlevel.checkpoint()
            return
        has_delivered = False

        async def fetch_ordered(request: ListRequest) -> Page[Row]:
            page = await fetch(request)
            if not self.uses_ranges:  # this response can be the first to identify the server
                raise ListingOrderError(f"{self.url} does not list keys in byte order. Try again.")
            return page

        async def deliver_rows(rows: list[Row]) -> None:
            nonlocal has_delivered
            has_delivered = True
            await sink(rows)

        if self.uses_ranges and allow_ranges:
            range_scan = RangeScan(
                fetch_ordered,
                deliver_rows,
                concurrency=self.scan_concurrency,
                keys_repeat=keys_repeat,
                get_quirks=lambda: self.quirks,
            )
            try:
                await range_scan.run(key_range)
                return
            except ListingOrderError:
                self.uses_ranges = False
                if has_delivered:  # a restart would deliver those rows twice
                    raise
        await PrefixScan(fetch, sink, concurrency=self.scan_concurrency).run(prefixes)


class VersionedPagedStore(PagedStore, Versioning):
    """A `PagedStore` whose version listings are built on `fetch_version_page`."""

    uses_version_ranges = True  # effective only with `uses_ranges`

    @abstractmethod
    async def fetch_version_page(self, request: ListRequest) -> Page[Version]:
        """Send one request for versions and delete markers. Those of a key come newest first."""

    async def list_versions(self, prefixes: Collection[str]) -> VersionHistories:
        return await self._scan_versions(KeyRange(select_outermost(prefixes)))

    async def list_versions_in_range(self, prefix: str, after: str, upto: str | None) -> VersionHistories:
        return await self._scan_versions(KeyRange([prefix], after, upto))

    async def _scan_versions(self, key_range: KeyRange) -> VersionHistories:
        histories: VersionHistories = {}

        async def append_page(page: list[Version]) -> None:
            for version in page:
                histories.setdefault(version.key, []).append(version)

        await self._scan(
            self.fetch_version_page,
            key_range,
            append_page,
            keys_repeat=True,
            allow_ranges=self.uses_version_ranges,
        )
        return histories
