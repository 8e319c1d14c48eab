"""`ObjectStore` and its capabilities, as S3 requests."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from asyncret_backends.capabilities import Capabilities
from asyncret_backends.conditions import select_deletable
from asyncret_backends.errors import AccessDenied, StoreError
from asyncret_backends.pages import ListRequest, Page
from asyncret_backends.s3 import (
    listing,
    multipart_write,
    objects,
    offline,
    parsing,
    range_read,
    server_profile,
)
from asyncret_backends.s3.bucket_rules import S3Lifecycle, S3ObjectLocking
from asyncret_backends.s3.clock import LAPSE_MARGIN_SECONDS
from asyncret_backends.s3.copying import S3Copying
from asyncret_backends.s3.deletion import DeleteItem, delete_items, delete_items_or_raise
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request
from asyncret_backends.s3.server_probing import S3ServerProbing
from asyncret_backends.s3.server_profile import ServerProfile
from asyncret_backends.s3.unfinished_uploads import S3MultipartUploads
from asyncret_backends.scan import ListingQuirks, VersionedPagedStore
from asyncret_backends.scan.key_range import KeyRange
from asyncret_backends.storage_classes import POSSIBLY_OFFLINE_CLASSES, OfflineStatus
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import (
    NULL_VERSION_ID,
    Blob,
    ChunkSink,
    DeleteResult,
    ObjectInfo,
    PutResult,
    RangeReader,
    Removal,
    Version,
    VersionHistories,
    VersioningStatus,
)


class S3Store(VersionedPagedStore):
    """One bucket. Its listing strategy adapts once a response or a probe has identified the server."""

    can_reopen = True
    non_matching_etag = "0" * 32

    def __init__(
        self,
        executor: RequestExecutor,
        connect: Callable[[str], AbstractAsyncContextManager[ObjectStore]],
    ) -> None:
        self.url = executor.url
        self.scan_concurrency = executor.concurrency
        self._executor = executor
        self._connect = connect
        self._writer = objects.ObjectWriter(executor)
        self._server_probing = S3ServerProbing(executor, self)
        self._copying = S3Copying(executor)
        self.uses_version_ranges = False
        self.quirks = ListingQuirks.SUSPECTED
        self._is_profiled = False
        self._truncates_at_markers = False
        self._may_purge = True
        self._versioning_status: VersioningStatus | None = None
        self._was_ever_versioned = False

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            versioning=self,
            multipart_uploads=S3MultipartUploads(self._executor),
            object_locking=S3ObjectLocking(self._executor),
            lifecycle=S3Lifecycle(self._executor),
            range_listing=self,
            process_locking=None,
            file_system=None,
            server_probing=self._server_probing,
            copying=self._copying,
        )

    def reopen(self) -> AbstractAsyncContextManager[ObjectStore]:
        """Open another client, since the connections of a client belong to one event loop."""
        return self._connect(self._executor.bucket)

    def check_peer(self, url: str) -> None:
        if not url.startswith("s3://"):
            super().check_peer(url)

    def open_peer(self, url: str) -> AbstractAsyncContextManager[ObjectStore]:
        self.check_peer(url)
        return nullcontext(self) if url.startswith(self.url) else self._connect(url.split("/")[2])

    def now(self) -> float:
        return self._executor.clock.now()

    def get_lapse_time(self, deadline: float) -> float:
        return deadline + self._server_probing.get_signature_lifetime().seconds + LAPSE_MARGIN_SECONDS

    # Listing

    async def fetch_object_page(self, request: ListRequest) -> Page[ObjectInfo]:
        if await self._must_list_versions():
            return _select_current_objects(await self.fetch_version_page(request))
        page = await listing.fetch_object_page(self._executor, request)
        self._identify_server()
        # This response may be the first, and have identified a server whose object listing is incomplete.
        return await self.fetch_object_page(request) if await self._must_list_versions() else page

    async def fetch_version_page(self, request: ListRequest) -> Page[Version]:
        page = await listing.fetch_version_page(self._executor, request)
        self._identify_server()
        return page

    async def probe_order(self, scratch_prefix: str) -> None:
        if self._executor.last_headers is None:
            await self.list_prefix(scratch_prefix, limit=1)
        self._identify_server()
        if self.uses_ranges and not self._is_profiled:
            profile = ServerProfile()  # also applies if the probe fails
            try:
                profile = await server_profile.probe_server_profile(self, scratch_prefix)
            finally:
                self._apply_profile(profile)

    async def _must_list_versions(self) -> bool:
        return self._truncates_at_markers and await self.may_have_versions()

    def _identify_server(self) -> None:
        headers = self._executor.last_headers or {}
        if not self._is_profiled and (profile := server_profile.get_known_server_profile(headers)):
            self._truncates_at_markers = server_profile.truncates_at_delete_markers(headers)
            self._apply_profile(profile)

    def _apply_profile(self, profile: ServerProfile) -> None:
        self._is_profiled = True
        self.uses_ranges &= profile.uses_ranges
        self.uses_version_ranges = profile.uses_version_ranges
        self.quirks = profile.quirks

    # Objects

    async def get(self, key: str, *, limit: int | None = None) -> Blob | None:
        return await objects.get_object(self._executor, key, limit=limit)

    async def get_range(self, key: str, start: int, stop: int) -> Sequence[bytes] | None:
        return await range_read.get_object_range(self._executor, key, start, stop)

    async def stream_range(self, key: str, start: int, stop: int, sink: ChunkSink) -> bool:
        return await range_read.stream_object_range(self._executor, key, start, stop, sink)

    async def get_offline_status(self, entry: ObjectInfo) -> OfflineStatus | None:
        if entry.storage_class not in POSSIBLY_OFFLINE_CLASSES:
            return None
        return await offline.fetch_offline_status(self._executor, entry.key)

    async def put(
        self, key: str, body: bytes, *, create_only: bool = False, deadline: float | None = None
    ) -> PutResult:
        return await self._writer.put(key, body, create_only=create_only, deadline=deadline)

    async def upload(self, key: str, size: int, read: RangeReader) -> None:
        if size <= multipart_write.MIN_PART_BYTES:
            await super().upload(key, size, read)
        else:
            await multipart_write.write_in_parts(self._executor, key, size, read)

    async def verify_create_only(self, key: str, default_body: bytes) -> None:
        await self._writer.verify_create_only(key, default_body)

    async def remove(
        self, entries: Sequence[ObjectInfo], *, conditional: bool, deadline: float
    ) -> DeleteResult:
        result = DeleteResult()
        deletable = select_deletable(entries, result, conditional=conditional)
        items = [DeleteItem(entry.key, entry.etag if conditional else None) for entry in deletable]
        await delete_items(self._executor, items, result, deadline)
        await self._reclassify_absent_keys(result)
        return result

    async def _reclassify_absent_keys(self, result: DeleteResult) -> None:
        """Correct CHANGED to ABSENT for missing keys, whose condition SeaweedFS fails as well."""
        if Removal.CHANGED not in result.outcomes.values():
            return
        keys = [key for key, outcome in result.outcomes.items() if outcome is Removal.CHANGED]
        try:
            present = {entry.key for entry in await self.scan_sorted(keys)}
        except StoreError as error:
            failure = StoreError(f"Its condition failed, and so did listing it. {error}", code=error.code)
            for key in keys:
                result.record_failure(key, failure)
        else:
            result.outcomes.update((key, Removal.ABSENT) for key in keys if key not in present)

    async def discard(self, keys: Collection[str]) -> None:
        await delete_items_or_raise(self._executor, [DeleteItem(key) for key in sorted(set(keys))])
        if not (keys and self._may_purge):
            return
        with suppress(StoreError):  # the remaining versions are hidden, and only cost storage
            try:
                if (self._versioning_status or await self.get_versioning_status()).enabled:
                    await self._purge_deleted_keys(keys)
            except AccessDenied:
                self._may_purge = False

    async def discard_writes(self, writes: Mapping[str, PutResult]) -> None:
        if self._may_purge and not any(result.was_repeated for result in writes.values()):
            items = [DeleteItem(key, version_id=result.version_id) for key, result in sorted(writes.items())]
            try:
                await delete_items_or_raise(self._executor, items)
                return
            except StoreError as error:
                if not any(result.version_id for result in writes.values()):
                    raise
                self._may_purge = not isinstance(error, AccessDenied)
        await self.discard(writes.keys())

    async def _purge_deleted_keys(self, keys: Collection[str]) -> None:
        histories = await self.list_versions(keys)
        versions: list[Version] = []
        for key in set(keys) & histories.keys():
            history = histories[key]
            # Skip a key that was written again, or that has a version id which a new write could reuse.
            if history[0].is_marker and all(version.version_id != NULL_VERSION_ID for version in history):
                versions += history
        # Markers are deleted last, and only if no version remains that would become current.
        await self.remove_versions([version for version in versions if not version.is_marker])
        await self.remove_versions([version for version in versions if version.is_marker])

    # Versions

    async def get_versioning_status(self) -> VersioningStatus:
        configuration = await self._executor.execute_or_none(
            Request("GetBucketVersioning", self.url),
            lambda response: parsing.parse_versioning(response.body),
            absent_codes=("NotImplemented", "MethodNotAllowed"),
        )
        status = configuration or VersioningStatus()
        self._versioning_status = status
        self._was_ever_versioned = status.was_ever_enabled
        self._identify_server()
        return status

    async def may_have_versions(self) -> bool:
        if self._versioning_status is None:
            await self.get_versioning_status()
        return self._was_ever_versioned

    async def enable_versioning(self) -> None:
        body = (
            b'<VersioningConfiguration xmlns="http://s3.amazonaws.com/doc/2006-03-01/">'
            b"<Status>Enabled</Status></VersioningConfiguration>"
        )
        headers = {"Content-Type": "application/xml"}
        request = Request("PutBucketVersioning", self.url, body=body, headers=headers)
        await self._executor.execute(request, lambda response: None)
        await self.get_versioning_status()  # listings and `discard` depend on the cached status

    async def get_version(self, version: Version, *, limit: int | None = None) -> Blob | None:
        return await objects.get_object(
            self._executor, version.key, limit=limit, version_id=version.version_id
        )

    async def remove_versions(self, versions: Sequence[Version]) -> None:
        await delete_items_or_raise(self._executor, await self._build_version_items(versions))

    async def purge_versions(self, versions: Sequence[Version], *, deadline: float) -> DeleteResult:
        result = DeleteResult()
        await delete_items(self._executor, await self._build_version_items(versions), result, deadline)
        return result

    async def _has_versions(self) -> bool:
        if not self._was_ever_versioned:  # once true, it remains true
            await self.get_versioning_status()
        return self._was_ever_versioned

    async def _scan_versions(self, key_range: KeyRange) -> VersionHistories:
        if key_range.prefixes and await self._has_versions():
            return await super()._scan_versions(key_range)
        return {}

    async def _build_version_items(self, versions: Sequence[Version]) -> list[DeleteItem]:
        # Given a version id that they do not know, some servers delete the object itself.
        if versions and not await self._has_versions():
            raise StoreError(f"{self.url} keeps no versions.")
        if not all(version.version_id for version in versions):
            raise StoreError(f"A version in {self.url} has no id, so it cannot be deleted on its own.")
        return [DeleteItem(version.key, version_id=version.version_id) for version in versions]


def _select_current_objects(page: Page[Version]) -> Page[ObjectInfo]:
    entries = [
        ObjectInfo(
            version.key, version.etag, version.size, version.modified, storage_class=version.storage_class
        )
        for version in page.get_rows()
        if version.is_current and not version.is_marker
    ]
    return Page.from_rows(entries, page.token, page.prefixes)
