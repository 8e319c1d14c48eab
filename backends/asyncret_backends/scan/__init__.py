"""Concurrent listing of many prefixes, for a store that returns one page for each request."""

from asyncret_backends.scan.paged_store import PagedStore, VersionedPagedStore
from asyncret_backends.scan.quirks import ListingQuirks

__all__ = ["ListingQuirks", "PagedStore", "VersionedPagedStore"]
