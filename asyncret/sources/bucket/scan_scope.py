"""Scan scopes: which part of a target a `BucketSource` lists and reports.

A scope limits only the scan. A wave always lists the store again, and sees every key.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple, Protocol

from asyncret.collector.model import Evaluation
from asyncret.sources.bucket.classifier import KeyClassifier
from asyncret.sources.bucket.context import ScanContext
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret.sources.scopes.trim_scope import TrimScope
from asyncret_backends.types import PageSink, Upload, Version


class ObjectListing(NamedTuple):
    """The consumers of one listing. `sink` passes each page to `classifier`."""

    snapshot: TargetSnapshot
    sink: PageSink
    classifier: KeyClassifier
    create_classifier: Callable[[], KeyClassifier]  # for an empty one with the same arguments


class ListingScope(Protocol):
    """A scope in which every kind of object is evaluated: the whole target, or one shard of it."""

    @property
    def includes_manifests(self) -> bool:
        """Whether this scan may plan manifests. If not, their payloads need not be checked."""

    def lists_path(self, path: str) -> bool:
        """Whether `scan_objects` is sure to list the key `path`, and every key below it."""

    def split_evaluations(self, evaluations: list[Evaluation]) -> tuple[list[Evaluation], list[Evaluation]]:
        """Return those in the scope, and the others. A scan may have to list more than it reports."""

    async def scan_objects(self, listing: ObjectListing) -> None:
        """Pass the sink the scope's objects. The classifier also gets all on which their verdicts depend."""

    async def rescan_target(self, listing: ObjectListing, known_ids: Collection[str]) -> None:
        """Give the classifier the whole target, as listed after this call. It has `known_ids`."""

    async def list_versions(self, context: ScanContext) -> dict[str, list[Version]]:
        """List the versions and delete markers of the scope's keys."""

    async def list_uploads(self, context: ScanContext, key_filter: Callable[[str], bool]) -> list[Upload]:
        """List the unfinished uploads to those of the scope's keys that pass `key_filter`."""


class FullScope:
    """The `ListingScope` of the whole target."""

    includes_manifests = True

    def lists_path(self, path: str) -> bool:
        return True

    def split_evaluations(self, evaluations: list[Evaluation]) -> tuple[list[Evaluation], list[Evaluation]]:
        return evaluations, []

    async def scan_objects(self, listing: ObjectListing) -> None:
        await listing.snapshot.context.store.scan([""], listing.sink)

    async def rescan_target(self, listing: ObjectListing, known_ids: Collection[str]) -> None:
        await listing.snapshot.context.store.scan([""], listing.sink)

    async def list_versions(self, context: ScanContext) -> dict[str, list[Version]]:
        versioning = context.store.capabilities.versioning
        return await versioning.list_versions([""]) if versioning else {}

    async def list_uploads(self, context: ScanContext, key_filter: Callable[[str], bool]) -> list[Upload]:
        multipart_uploads = context.store.capabilities.multipart_uploads
        return await multipart_uploads.list_uploads("", key_filter) if multipart_uploads else []


ScanScope = ListingScope | TrimScope
