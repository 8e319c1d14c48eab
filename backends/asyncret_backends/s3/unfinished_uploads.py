"""Listing and aborting unfinished multipart uploads."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from operator import attrgetter
from typing import TypeVar

from asyncret_backends.capabilities import MultipartUploads
from asyncret_backends.errors import AccessDenied, DeadlinePassed, StoreError
from asyncret_backends.s3 import parsing
from asyncret_backends.s3.errors import S3ClientError, TransientError
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import DeleteResult, Removal, Upload

Item = TypeVar("Item")

NO_SUCH_UPLOAD = "NoSuchUpload"


class S3MultipartUploads(MultipartUploads):
    def __init__(self, executor: RequestExecutor) -> None:
        self._executor = executor

    async def list_uploads(self, prefix: str, key_filter: Callable[[str], bool]) -> list[Upload]:
        try:
            # MinIO treats a prefix as an exact key, and would return no uploads.
            uploads = await self._list_without_parts("")
        except AccessDenied:
            if not prefix:
                raise
            uploads = await self._list_without_parts(prefix)
        selected = [upload for upload in uploads if upload.key.startswith(prefix) and key_filter(upload.key)]
        with_parts = await map_concurrently(self._add_parts, selected)
        return sorted(filter(None, with_parts), key=attrgetter("key", "upload_id"))

    async def abort_upload(self, upload: Upload, *, deadline: float) -> DeleteResult:
        key = upload.key
        result = DeleteResult()
        parameters = {"Key": key, "UploadId": upload.upload_id}
        request = Request("AbortMultipartUpload", self._executor.url + key, parameters, deadline=deadline)

        async def attempt_abort() -> None:
            try:
                await self._executor.send_once(request, lambda response: None)
            except TransientError as error:
                if error.is_unanswered:
                    result.in_flight.add(key)
                raise

        try:
            await self._executor.send_with_retries(attempt_abort)
            result.outcomes[key] = Removal.DELETED
        except DeadlinePassed:
            result.outcomes[key] = Removal.LATE
        except StoreError as error:
            if isinstance(error, S3ClientError) and error.code == NO_SUCH_UPLOAD:
                result.outcomes[key] = Removal.ABSENT
            else:
                result.record_failure(key, error)
        return result

    async def _list_without_parts(self, prefix: str) -> list[Upload]:
        parameters = {"EncodingType": "url"} | ({"Prefix": prefix} if prefix else {})
        request = Request("ListMultipartUploads", self._executor.url + prefix, parameters)
        uploads = self._paginate(request, parsing.parse_upload_page)
        unique_uploads = {(upload.key, upload.upload_id): upload async for upload in uploads}
        return list(unique_uploads.values())

    async def _add_parts(self, upload: Upload) -> Upload | None:
        """Add the totals of its parts to `upload`. Return None if it has since been completed or aborted."""
        parameters = {"Key": upload.key, "UploadId": upload.upload_id}
        request = Request("ListParts", self._executor.url + upload.key, parameters)
        try:
            async for size, modified in self._paginate(request, parsing.parse_part_page):
                upload.parts += 1
                upload.size += size
                upload.written = max(upload.written or modified, modified)
        except S3ClientError as error:
            if error.code == NO_SUCH_UPLOAD:
                return None
            raise
        return upload

    async def _paginate(
        self, request: Request, parse: Callable[[bytes], tuple[list[Item], dict[str, str] | None]]
    ) -> AsyncIterator[Item]:
        """Yield the items of every page. `parse` returns a page's items, and the next page's markers."""
        markers: dict[str, str] = {}
        while True:
            page_request = replace(request, parameters={**request.parameters, **markers})
            items, next_markers = await self._executor.execute(
                page_request, lambda response: parse(response.body)
            )
            for item in items:
                yield item
            if next_markers is None:
                return
            if next_markers == markers:
                raise StoreError(f"{request} repeats a page, so it would never end.")
            markers = next_markers
