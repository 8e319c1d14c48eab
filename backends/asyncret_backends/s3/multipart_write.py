"""Writing a large object in parts."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple
from xml.sax.saxutils import escape

import anyio

from asyncret_backends.errors import StoreError
from asyncret_backends.s3 import parsing
from asyncret_backends.s3.checksums import Checksum
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import RangeReader

MIN_PART_BYTES = 8 << 20
MAX_PARTS = 10_000  # S3's limit
PART_CONCURRENCY = 4
ABORT_TIMEOUT_SECONDS = 10
COMPLETION_SECONDS = 600  # for a server that is silent while it joins the parts; white space extends it


class UploadedPart(NamedTuple):
    etag: str  # with its quotes
    crc32: str | None = None  # required if the upload was created with that algorithm

    def to_xml(self, number: int) -> str:
        checksum = f"<ChecksumCRC32>{self.crc32}</ChecksumCRC32>" if self.crc32 else ""
        return f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(self.etag)}</ETag>{checksum}</Part>"


class OpenUpload(NamedTuple):
    """A multipart upload in progress."""

    url: str
    parameters: Mapping[str, object]  # they identify it in each request

    def build_completion(self, parts: Sequence[UploadedPart]) -> Request:
        """Build the request that joins `parts`, which are numbered from 1."""
        rows = "".join(part.to_xml(number) for number, part in enumerate(parts, 1))
        body = f"<CompleteMultipartUpload>{rows}</CompleteMultipartUpload>".encode()
        return Request(
            "CompleteMultipartUpload", self.url, self.parameters, body, processing_seconds=COMPLETION_SECONDS
        )


@asynccontextmanager
async def open_upload(
    executor: RequestExecutor, key: str, headers: dict[str, str]
) -> AsyncIterator[OpenUpload]:
    """Start an upload of an object with `headers`. It is aborted if the block fails or is cancelled."""
    url = executor.url + key
    create_request = Request("CreateMultipartUpload", url, {"Key": key}, headers=headers)
    upload_id = await executor.execute(
        create_request, lambda response: parsing.parse_upload_id(response.body)
    )
    parameters = {"Key": key, "UploadId": upload_id}
    try:
        yield OpenUpload(url, parameters)
    except BaseException:
        with anyio.move_on_after(ABORT_TIMEOUT_SECONDS, shield=True), suppress(StoreError):
            await executor.execute(Request("AbortMultipartUpload", url, parameters), lambda response: None)
        raise


async def write_in_parts(executor: RequestExecutor, key: str, size: int, read: RangeReader) -> None:
    """Write `size` bytes from `read(start, stop)` as a multipart upload."""
    part_size = max(MIN_PART_BYTES, -(-size // MAX_PARTS))
    uses_crc32 = executor.checksums.algorithm is Checksum.CRC32
    async with open_upload(
        executor, key, {"x-amz-checksum-algorithm": "CRC32"} if uses_crc32 else {}
    ) as upload:

        async def upload_part(start: int) -> UploadedPart:
            parameters = {**upload.parameters, "PartNumber": start // part_size + 1}
            body = await read(start, min(start + part_size, size))
            crc32 = await Checksum.CRC32.compute(body) if uses_crc32 else None
            headers = {Checksum.CRC32.value: crc32} if crc32 else {}
            request = Request("UploadPart", upload.url, parameters, body, headers)
            etag = await executor.execute(request, lambda response: parsing.require_etag(response.headers))
            return UploadedPart(etag, crc32)

        parts = await map_concurrently(upload_part, range(0, size, part_size), limit=PART_CONCURRENCY)
        request = upload.build_completion(parts)
        await executor.execute(request, lambda response: parsing.check_upload_completed(response.body))
