"""An in-memory bucket that behaves like S3. It starts no threads, and reads time only from its clock."""

import hashlib
import threading
from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import count, islice
from operator import attrgetter
from typing import NamedTuple

import anyio.lowlevel
from msgspec.structs import replace

from asyncret_backends.capabilities import Capabilities, Copying, CopySource, MultipartUploads
from asyncret_backends.conditions import SIGNATURE_LIFETIME_SECONDS, check_deadline, select_deletable
from asyncret_backends.errors import AlreadyExists, SourceChanged, StoreError, TooLarge
from asyncret_backends.pages import ListRequest, Page, Row
from asyncret_backends.prefixes import find_prefix_span, get_child
from asyncret_backends.scan import VersionedPagedStore
from asyncret_backends.types import (
    Blob,
    Clock,
    DeleteResult,
    ObjectInfo,
    PutResult,
    Removal,
    Upload,
    Version,
    VersioningStatus,
    wall_clock,
)

# Guards `_sorted_keys` against a write from another thread. It is global so that a store can be copied.
_INDEX_LOCK = threading.RLock()


class _StoredVersion(NamedTuple):
    serial: int  # its version id
    body: bytes | None  # None for a delete marker
    etag: str
    modified: float


_VersionSelector = Callable[[str], list[_StoredVersion]]  # the versions of a key that a listing shows


class MemoryStore(VersionedPagedStore, MultipartUploads, Copying):
    """A bucket in memory, for tests. Pass it to `asyncret.open` as the target.

    Args:
        clock: Returns the store's time, in epoch seconds.
        versioned: Keep noncurrent versions and delete markers.
        honours_conditions: If False, deletes ignore their ETag condition, as MinIO's do.
        page_size: The maximum number of rows in one list response.
    """

    url = "memory://"
    can_reopen = True
    non_matching_etag = "0" * 32

    def __init__(
        self,
        clock: Clock = wall_clock,
        *,
        versioned: bool = False,
        honours_conditions: bool = True,
        page_size: int = 1000,
    ) -> None:
        self.clock = clock
        self.versioned = versioned
        self.honours_conditions = honours_conditions
        self.page_size = page_size
        self.unfinished_uploads: dict[str, Upload] = {}  # by upload id
        self._histories: dict[str, list[_StoredVersion]] = {}  # newest first
        self._sorted_keys: list[str] = []
        self._serials = count(1)

    def add(self, key: str, body: bytes = b"", *, age: float = 0.0) -> ObjectInfo:
        """Write an object synchronously, and return it as a listing would.

        Args:
            key: The object's key.
            body: Its content.
            age: How many seconds ago it appears to have been written.
        """
        return _to_object_info(key, self._push(key, body, age))

    def keys(self) -> list[str]:
        """Return the keys that a listing would show, in order."""
        with _INDEX_LOCK:
            return [key for key in self._sorted_keys if self._get_current(key)]

    async def before_request(self, operation: str) -> None:
        """Run before each request takes effect. Override it to inject delays or faults.

        Args:
            operation: The kind of request, such as "list", "get", "put" or "remove".
        """
        await anyio.lowlevel.checkpoint()

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            versioning=self,
            multipart_uploads=self,
            object_locking=None,
            lifecycle=None,
            range_listing=self,
            process_locking=None,
            file_system=None,
            server_probing=None,
            copying=self,
        )

    def now(self) -> float:
        return self.clock()

    def get_lapse_time(self, deadline: float) -> float:
        return deadline + SIGNATURE_LIFETIME_SECONDS

    async def probe_order(self, scratch_prefix: str) -> None:
        await self.before_request("probe_order")

    async def verify_create_only(self, key: str, default_body: bytes) -> None:
        """Do nothing: `put` always enforces the condition."""

    async def fetch_object_page(self, request: ListRequest) -> Page[ObjectInfo]:
        await self.before_request("list")
        return self._build_page(
            request, lambda key: [stored] if (stored := self._get_current(key)) else [], _to_object_info
        )

    async def fetch_version_page(self, request: ListRequest) -> Page[Version]:
        await self.before_request("versions")
        return self._build_page(
            request, lambda key: self._histories[key] if self.versioned else [], self._to_version
        )

    async def get(self, key: str, *, limit: int | None = None) -> Blob | None:
        await self.before_request("get")
        return self._to_blob(key, self._get_current(key), limit)

    async def put(
        self, key: str, body: bytes, *, create_only: bool = False, deadline: float | None = None
    ) -> PutResult:
        await self.before_request("put")
        check_deadline(self.now(), deadline, f"write {self.url}{key}")
        if create_only and self._get_current(key):
            raise AlreadyExists(f"{self.url}{key} already exists.")
        stored = self._push(key, body)
        return PutResult(stored.etag, str(stored.serial) if self.versioned else None)

    async def remove(
        self, entries: Sequence[ObjectInfo], *, conditional: bool, deadline: float
    ) -> DeleteResult:
        await self.before_request("remove")
        result = DeleteResult()
        is_late = self.now() > deadline
        for entry in select_deletable(entries, result, conditional=conditional):
            etag = entry.etag if conditional and self.honours_conditions else None
            result.outcomes[entry.key] = Removal.LATE if is_late else self._delete(entry.key, etag)
        return result

    async def discard(self, keys: Collection[str]) -> None:
        await self.before_request("discard")
        for key in keys:
            self._set_history(key, [])

    async def copy_object(
        self, source: CopySource, key: str, *, storage_class: str = "", exclusive: bool = False
    ) -> str:
        await self.before_request("copy")
        stored = self._get_current(source.entry.key)
        if stored is None or stored.etag != source.entry.etag:
            raise SourceChanged(self.url + source.entry.key)
        if self._get_current(key):
            raise AlreadyExists(f"{self.url}{key} already exists.")
        return self._push(key, stored.body).etag

    async def has_same_content(self, entry: ObjectInfo, source: CopySource) -> bool:
        return await self.is_copy_of(entry, source.entry)

    async def is_copy_of(self, entry: ObjectInfo, original: ObjectInfo) -> bool:
        return entry.etag == original.etag

    async def get_versioning_status(self) -> VersioningStatus:
        await self.before_request("versioning")
        return VersioningStatus(enabled=self.versioned)

    async def enable_versioning(self) -> None:
        await self.before_request("versioning")
        self.versioned = True

    async def get_version(self, version: Version, *, limit: int | None = None) -> Blob | None:
        await self.before_request("get")
        history = self._histories.get(version.key, [])
        stored = next((stored for stored in history if str(stored.serial) == version.version_id), None)
        return self._to_blob(version.key, stored, limit)

    async def remove_versions(self, versions: Sequence[Version]) -> None:
        await self.before_request("remove_versions")
        self._delete_versions(versions)

    async def purge_versions(self, versions: Sequence[Version], *, deadline: float) -> DeleteResult:
        await self.before_request("purge")
        if self.now() > deadline:
            return DeleteResult({version.key: Removal.LATE for version in versions})
        self._delete_versions(versions)
        return DeleteResult({version.key: Removal.DELETED for version in versions})

    async def list_uploads(self, prefix: str, key_filter: Callable[[str], bool]) -> list[Upload]:
        await self.before_request("uploads")
        uploads = (upload for upload in self.unfinished_uploads.values() if upload.key.startswith(prefix))
        return sorted(
            (replace(upload) for upload in uploads if key_filter(upload.key)), key=attrgetter("key")
        )

    async def abort_upload(self, upload: Upload, *, deadline: float) -> DeleteResult:
        await self.before_request("abort")
        if self.now() > deadline:
            return DeleteResult({upload.key: Removal.LATE})
        aborted = self.unfinished_uploads.pop(upload.upload_id, None)
        return DeleteResult({upload.key: Removal.DELETED if aborted else Removal.ABSENT})

    def _get_current(self, key: str) -> _StoredVersion | None:
        history = self._histories.get(key)
        return history[0] if history and history[0].body is not None else None

    def _set_history(self, key: str, history: list[_StoredVersion]) -> None:
        with _INDEX_LOCK:
            if history:
                if key not in self._histories:
                    insort(self._sorted_keys, key)
                self._histories[key] = history
            elif self._histories.pop(key, None):
                del self._sorted_keys[bisect_left(self._sorted_keys, key)]

    def _push(self, key: str, body: bytes | None, age: float = 0.0) -> _StoredVersion:
        """Put a new version, or a delete marker if `body` is None, on top of the history of `key`."""
        etag = "" if body is None else hashlib.md5(body, usedforsecurity=False).hexdigest()
        stored = _StoredVersion(next(self._serials), body, etag, self.now() - age)
        self._set_history(key, [stored, *self._histories.get(key, [])] if self.versioned else [stored])
        return stored

    def _delete(self, key: str, etag: str | None) -> Removal:
        if etag is not None:
            current = self._get_current(key)
            if current is None:
                return Removal.ABSENT
            if current.etag != etag:
                return Removal.CHANGED
        if self.versioned:
            self._push(key, None)
        else:
            self._set_history(key, [])
        return Removal.DELETED  # as S3 reports for an unconditional delete, even of a missing key

    def _delete_versions(self, versions: Sequence[Version]) -> None:
        if versions and not self.versioned:
            raise StoreError(f"{self.url} keeps no versions.")
        for version in versions:
            history = self._histories.get(version.key, [])
            others = [stored for stored in history if str(stored.serial) != version.version_id]
            self._set_history(version.key, others)

    def _to_blob(self, key: str, stored: _StoredVersion | None, limit: int | None) -> Blob | None:
        if stored is None or stored.body is None:
            return None
        if limit is not None and len(stored.body) > limit:
            raise TooLarge(f"{self.url}{key} is larger than {limit:,} bytes.")
        return Blob(stored.body, stored.etag)

    def _to_version(self, key: str, stored: _StoredVersion) -> Version:
        return Version(
            key=key,
            version_id=str(stored.serial),
            etag=stored.etag,
            size=len(stored.body or b""),
            modified=stored.modified,
            is_marker=stored.body is None,
            is_current=stored is self._histories[key][0],
        )

    def _build_page(
        self, request: ListRequest, select: _VersionSelector, to_row: Callable[[str, _StoredVersion], Row]
    ) -> Page[Row]:
        size = min(request.limit or self.page_size, self.page_size)
        with _INDEX_LOCK:
            matches = list(islice(self._iter_matches(request, select), size + 1))
        token = None
        if len(matches) > size:
            del matches[size:]
            last_name, last_version = matches[-1]
            token = (last_name, str(last_version.serial if last_version and self.versioned else 0))
        rows = [to_row(key, stored) for key, stored in matches if stored]
        return Page.from_rows(rows, token, [name for name, stored in matches if not stored])

    def _iter_matches(
        self, request: ListRequest, select: _VersionSelector
    ) -> Iterator[tuple[str, _StoredVersion | None]]:
        """Yield each key with a version, and each common prefix with None, in order."""
        after, serial = request.token or (request.after, "0")
        serial_bound = int(serial)
        keys = self._sorted_keys
        index, stop = find_prefix_span(keys, request.prefix)
        index = max(index, bisect_left(keys, after))
        while index < stop:
            key = keys[index]
            index += 1
            if request.is_delimited and "/" in key[len(request.prefix) :] and select(key):
                child = get_child(request.prefix, key)
                index = find_prefix_span(keys, child)[1]
                if child > after:
                    yield child, None
            else:
                yield from (
                    (key, stored) for stored in select(key) if key > after or stored.serial < serial_bound
                )


def _to_object_info(key: str, stored: _StoredVersion) -> ObjectInfo:
    return ObjectInfo(key, stored.etag, len(stored.body or b""), stored.modified)
