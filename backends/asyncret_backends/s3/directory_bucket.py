"""An S3 Express directory bucket."""

from collections.abc import Collection
from dataclasses import replace

from asyncret_backends.capabilities import Capabilities
from asyncret_backends.prefixes import get_key_prefix, select_outermost
from asyncret_backends.s3.store import S3Store
from asyncret_backends.scan.by_directory import DirectoryScan
from asyncret_backends.types import ObjectInfo, PageSink, VersioningStatus


class DirectoryBucketStore(S3Store):
    """A bucket without versions or Object Lock, which lists whole directories and in no order."""

    uses_ranges = False

    @property
    def capabilities(self) -> Capabilities:
        return replace(super().capabilities, versioning=None, object_locking=None)

    async def get_versioning_status(self) -> VersioningStatus:
        return VersioningStatus()

    async def scan(self, prefixes: Collection[str], sink: PageSink) -> None:
        if prefixes:
            scan = DirectoryScan(self.fetch_object_page, sink, concurrency=self.scan_concurrency)
            await scan.run(select_outermost(prefixes))

    async def scan_range(
        self, prefix: str, after: str, upto: str | None, sink: PageSink, *, expected_count: int | None = None
    ) -> None:
        await self.scan([prefix], sink)

    async def list_prefix(self, prefix: str, *, limit: int | None = None) -> list[ObjectInfo]:
        if limit is None:
            return await self.scan_sorted([prefix])
        if prefix == get_key_prefix(prefix):
            return await super().list_prefix(prefix, limit=limit)
        # One level at a time, since the parent's whole tree could precede the first match.
        entries, children = await self.list_children(prefix)
        for child in children:
            if len(entries) < limit:
                entries += await super().list_prefix(child, limit=limit - len(entries))
        return sorted(entries[:limit], key=lambda entry: entry.key)
