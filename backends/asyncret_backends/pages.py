"""One list request, and the page that answers it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Generic, TypeVar

from asyncret_backends.errors import StoreError
from asyncret_backends.prefixes import has_any_prefix
from asyncret_backends.types import ObjectInfo, Version

Item = TypeVar("Item")
Row = TypeVar("Row", ObjectInfo, Version)
Token = tuple[str, ...]  # a continuation token, opaque to everything but the store
Spans = Sequence[tuple[int, int]]


def select_spans(items: Sequence[Item], spans: Spans) -> list[Item]:
    """Return the concatenated slices of `items`."""
    selected: list[Item] = []
    for start, stop in spans:
        selected += items[start:stop]
    return selected


@dataclass(frozen=True)
class ListRequest:
    """The parameters of one list request."""

    prefix: str
    after: str = ""  # list only keys above this; the store must use byte order
    token: Token | None = None
    is_delimited: bool = False  # group keys by their next "/"
    limit: int | None = None


@dataclass(frozen=True)
class Page(Generic[Row]):
    """One response to a `ListRequest`. Rows are built on demand, so skipped ones cost little."""

    keys: list[str]  # one for each row; a key with several versions repeats
    build_rows: Callable[[Spans], list[Row]]
    token: Token | None = None  # None on the last page
    prefixes: Sequence[str] = ()  # the common prefixes of a delimited request

    @classmethod
    def from_rows(cls, rows: list[Row], token: Token | None, prefixes: Sequence[str]) -> "Page[Row]":
        """Return a page of rows that are already built."""
        return cls([row.key for row in rows], partial(select_spans, rows), token, prefixes)

    def get_rows(self, spans: Iterable[tuple[int, int]] | None = None) -> list[Row]:
        """Return the rows in `spans`, by default all."""
        if spans is None:
            spans = [(0, len(self.keys))]
        nonempty_spans = [span for span in spans if span[0] < span[1]]
        return self.build_rows(nonempty_spans) if nonempty_spans else []

    def select_sorted_rows(self, prefixes: Sequence[str]) -> list[Row]:
        """Return the rows under `prefixes`, which must come from `select_outermost`, in key order."""
        spans = ((index, index + 1) for index, key in enumerate(self.keys) if has_any_prefix(key, prefixes))
        return sorted(self.get_rows(spans), key=attrgetter("key"))  # stable, so versions keep their order

    def filter_by_prefix(self, prefix: str) -> "Page[Row]":
        """Return this page as if `prefix` had been requested."""
        indexes = [index for index, key in enumerate(self.keys) if key.startswith(prefix)]
        return Page(
            keys=[self.keys[index] for index in indexes],
            build_rows=lambda spans: self.get_rows(
                (index, index + 1) for index in select_spans(indexes, spans)
            ),
            token=self.token,
            prefixes=[child for child in self.prefixes if child.startswith(prefix)],
        )

    def get_next_request(self, request: ListRequest) -> ListRequest | None:
        """Return the request for the page after this one, which answered `request`; None at the end."""
        if self.token is None:
            return None
        if self.token == request.token:
            raise StoreError(f"The listing of {request.prefix!r} repeats a page, so it would never end.")
        return replace(request, after="", token=self.token)


PageFetcher = Callable[[ListRequest], Awaitable[Page[Row]]]
RowSink = Callable[[list[Row]], Awaitable[None]]
