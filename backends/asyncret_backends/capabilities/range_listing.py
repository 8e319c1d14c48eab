"""The capability of starting a listing at any key, which parallel scans and sharded runs use."""

from abc import ABC, abstractmethod
from dataclasses import replace

from asyncret_backends.capabilities.adapter import PrefixAdapter
from asyncret_backends.pages import ListRequest, Page
from asyncret_backends.types import ObjectInfo, PageSink


class RangeListing(ABC):
    """Listing by key range. It depends on byte order, which a server can turn out not to follow."""

    @property
    @abstractmethod
    def uses_ranges(self) -> bool:
        """Whether the server's order is still trusted. Any response can make this False."""

    @abstractmethod
    async def probe_order(self, scratch_prefix: str) -> None:
        """Test the listing order with keys under `scratch_prefix`, and clear `uses_ranges` if it is wrong."""

    @abstractmethod
    async def scan_range(
        self, prefix: str, after: str, upto: str | None, sink: PageSink, *, expected_count: int | None = None
    ) -> None:
        """Like `ObjectStore.scan`, for the keys under `prefix` that are above `after` and at most `upto`.

        Without `uses_ranges`, `sink` receives every key under `prefix`. `expected_count` limits the size of
        the first page, so that a short range is cheap. It does not change the result.
        """

    @abstractmethod
    async def fetch_object_page(self, request: ListRequest) -> Page[ObjectInfo]:
        """Send one list request."""


class PrefixedRangeListing(PrefixAdapter[RangeListing], RangeListing):
    @property
    def uses_ranges(self) -> bool:
        return self._inner.uses_ranges

    async def probe_order(self, scratch_prefix: str) -> None:
        await self._inner.probe_order(self._prefix + scratch_prefix)

    async def scan_range(
        self, prefix: str, after: str, upto: str | None, sink: PageSink, *, expected_count: int | None = None
    ) -> None:
        key_range = self._mapper.add_to_range(prefix, after, upto)
        await self._inner.scan_range(
            *key_range, lambda page: sink(self._mapper.strip_from_items(page)), expected_count=expected_count
        )

    async def fetch_object_page(self, request: ListRequest) -> Page[ObjectInfo]:
        prefix, after, _ = self._mapper.add_to_range(request.prefix, request.after, None)
        page = await self._inner.fetch_object_page(replace(request, prefix=prefix, after=after))
        rows = self._mapper.strip_from_items(page.get_rows())
        return Page.from_rows(rows, page.token, self._mapper.strip_from_keys(page.prefixes))
