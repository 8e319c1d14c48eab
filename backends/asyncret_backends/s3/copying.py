"""`Copying`, as server-side copies.

A plain copy has the ETag of its source, which is all that a later process needs to recognise it. That is
not so for a multipart source, a multipart copy, or encryption with KMS. Such a copy gets its source's ETag
as user metadata, because an object in an offline storage class cannot be read for a comparison.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import anyio

from asyncret_backends.capabilities import Copying, CopySource
from asyncret_backends.errors import AlreadyExists, NotSupported, ObjectOffline, SourceChanged, StoreError
from asyncret_backends.s3 import parsing, xml
from asyncret_backends.s3.copy_source import (
    CHANGED_CODES,
    SOURCE_ETAG_HEADER,
    ListedObject,
    head_object,
)
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request, Response
from asyncret_backends.s3.multipart_write import MAX_PARTS, PART_CONCURRENCY, UploadedPart, open_upload
from asyncret_backends.storage_classes import describe_offline_object
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

MAX_SINGLE_COPY_BYTES = 5 * 10**9  # S3's limit for CopyObject
COPY_PART_BYTES = 512 << 20
MAX_BUFFERED_BYTES = 4 << 20  # of one object, when it is compared or passes through this process
MIN_COPY_BYTES_PER_SECOND = 2_000_000


class S3Copying(Copying):
    """Copies into one bucket."""

    def __init__(self, executor: RequestExecutor) -> None:
        self.executor = executor
        # A copy can take minutes, so half the connections stay free for requests that have a deadline.
        self._slots = anyio.Semaphore(max(1, executor.concurrency // 2), fast_acquire=True)
        self._changes_etags = executor.settings.uses_kms or executor.is_directory_bucket
        self._accepts_create_only = True

    async def copy_object(
        self, source: CopySource, key: str, *, storage_class: str = "", exclusive: bool = False
    ) -> str:
        original = _get_listed_object(source)
        size = source.entry.size
        headers = {"x-amz-storage-class": storage_class} if storage_class else {}
        try:
            # MinIO ignores If-None-Match on CopyObject, but not on the other two methods.
            if size > (MAX_BUFFERED_BYTES if exclusive else MAX_SINGLE_COPY_BYTES):
                return await self._copy_in_parts(original, key, headers)
            if exclusive or (key.endswith("/") and not size):
                return await self._copy_by_upload(original, key, headers)
            return await self._copy_whole(original, key, headers)
        except ObjectOffline as error:  # its message names the request's URL, which is the copy's
            raise ObjectOffline(f"{describe_offline_object(original.url)}.", code=error.code) from None
        except StoreError as error:
            if error.code == "InvalidArgument":  # SeaweedFS's answer if the source is missing
                await original.read_headers()
            if error.code not in CHANGED_CODES:
                raise
        await original.read_headers()  # the response does not say which condition failed
        raise self._build_exists_error(key)

    async def _copy_whole(self, original: ListedObject, key: str, headers: dict[str, str]) -> str:
        entry = original.entry
        parameters = {"Key": key, **original.copy_parameters}
        request = self._build_copy_request("CopyObject", key, parameters, entry.size)
        own_etag = None
        if not (self._changes_etags or "-" in entry.etag):
            own_etag = await self._create(replace(request, headers=headers), _parse_copy_etag)
            if own_etag == entry.etag:
                return own_etag
        headers = headers | await original.read_metadata()
        headers |= {SOURCE_ETAG_HEADER: entry.etag, "x-amz-metadata-directive": "REPLACE"}
        if own_etag is None:
            return await self._create(replace(request, headers=headers), _parse_copy_etag)
        # A bucket is encrypted. The unlabelled copy is replaced, and later ones are labelled at once.
        self._changes_etags = True
        if self._accepts_create_only:
            headers["If-Match"] = f'"{own_etag}"'
        return await self._send(replace(request, headers=headers), _parse_copy_etag)

    async def _copy_in_parts(self, original: ListedObject, key: str, headers: dict[str, str]) -> str:
        size = original.entry.size
        headers = headers | await original.read_metadata() | await original.read_tagging()
        headers[SOURCE_ETAG_HEADER] = original.entry.etag
        part_size = max(COPY_PART_BYTES, -(-size // MAX_PARTS))
        async with open_upload(self.executor, key, headers) as upload:

            async def copy_part(start: int) -> UploadedPart:
                stop = min(start + part_size, size)
                parameters = {**upload.parameters, **original.copy_parameters}
                parameters["PartNumber"] = start // part_size + 1
                if size > part_size:  # S3 accepts a range only of a source above 5 MB
                    parameters["CopySourceRange"] = f"bytes={start}-{stop - 1}"
                request = self._build_copy_request("UploadPartCopy", key, parameters, stop - start)
                return UploadedPart(f'"{await self._send(request, _parse_copy_etag)}"')

            parts = await map_concurrently(copy_part, range(0, size, part_size), limit=PART_CONCURRENCY)
            # The parts took long, and a server may ignore either condition.
            await original.read_headers()
            if await head_object(self.executor, key):
                raise self._build_exists_error(key)
            request = upload.build_completion(parts)
            request.processing_seconds += part_size / MIN_COPY_BYTES_PER_SECOND
            return await self._create(request, _parse_copy_etag)

    async def _copy_by_upload(self, original: ListedObject, key: str, headers: dict[str, str]) -> str:
        headers = headers | await original.read_metadata() | await original.read_tagging()
        body = await original.read_range(0, original.entry.size)
        request = Request("PutObject", self.executor.url + key, {"Key": key}, body, headers)
        return await self._create(request, lambda response: parsing.parse_put_result(response.headers).etag)

    def _build_copy_request(
        self, operation: str, key: str, parameters: dict[str, object], size: int
    ) -> Request:
        seconds = size / MIN_COPY_BYTES_PER_SECOND
        return Request(operation, self.executor.url + key, parameters, processing_seconds=seconds)

    async def _create(self, request: Request, parse: Callable[[Response], str]) -> str:
        """Send `request` with If-None-Match, or without it to a server that rejects that header."""
        if self._accepts_create_only:
            with suppress(NotSupported):
                headers = request.headers | {"If-None-Match": "*"}
                return await self._send(replace(request, headers=headers), parse)
        etag = await self._send(request, parse)
        self._accepts_create_only &= request.operation != "CopyObject"
        return etag

    async def _send(self, request: Request, parse: Callable[[Response], str]) -> str:
        async with self._slots:
            return await self.executor.execute(request, parse)

    def _build_exists_error(self, key: str) -> AlreadyExists:
        return AlreadyExists(f"{self.executor.url}{key} already exists.")

    async def has_same_content(self, entry: ObjectInfo, source: CopySource) -> bool:
        if entry.size != source.entry.size:
            return False
        if await self.is_copy_of(entry, source.entry):
            return True
        original = _get_listed_object(source)
        candidate = ListedObject(self.executor, entry)
        for start in range(0, entry.size, MAX_BUFFERED_BYTES):
            stop = min(start + MAX_BUFFERED_BYTES, entry.size)
            expected = await original.read_range(start, stop)
            try:
                if await candidate.read_range(start, stop) != expected:
                    return False
            except SourceChanged:
                return False
        return True

    async def is_copy_of(self, entry: ObjectInfo, original: ObjectInfo) -> bool:
        if entry.size != original.size or not original.etag:
            return False
        if entry.etag == original.etag:
            return True
        headers = await head_object(self.executor, entry.key) or {}
        return (headers.get("etag"), headers.get(SOURCE_ETAG_HEADER)) == (entry.etag, original.etag)


def _get_listed_object(source: CopySource) -> ListedObject:
    if not isinstance(source.owner, S3Copying):
        raise NotSupported("S3 can copy only from a bucket on the same server.")
    original = ListedObject(source.owner.executor, source.entry)
    if not source.entry.etag:
        raise StoreError(f"{original.url} was listed without an ETag, so a copy cannot be verified.")
    return original


def _parse_copy_etag(response: Response) -> str:
    """Return the ETag in the result of a copy, of a copied part, or of a completed upload."""
    results = ("CopyObjectResult", "CopyObjectResponse", "CopyPartResult", "UploadPartCopyResponse")
    text = xml.decode_document(response.body, *results, *parsing.UPLOAD_COMPLETED_TAGS)
    return xml.require_text(text, "ETag").replace('"', "")
