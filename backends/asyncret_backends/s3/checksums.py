"""The one checksum header of a request that has a body.

Some servers require Content-MD5, directory buckets reject it, and Cloudflare R2 rejects two checksums.
"""

import base64
import hashlib
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from enum import Enum
from typing import TypeVar

from anyio.to_thread import run_sync

from asyncret_backends.errors import NotSupported
from asyncret_backends.s3.errors import S3ClientError
from asyncret_backends.s3.messages import Request

Result = TypeVar("Result")

MAX_INLINE_BYTES = 1 << 20  # a larger body is hashed in a thread


class Checksum(Enum):
    """An algorithm. Its value is the name of its header."""

    MD5 = "Content-MD5"
    CRC32 = "x-amz-checksum-crc32"

    async def compute(self, body: bytes) -> str:
        """Return the header's value for `body`."""
        return self._encode(body) if len(body) < MAX_INLINE_BYTES else await run_sync(self._encode, body)

    def _encode(self, body: bytes) -> str:
        if self is Checksum.MD5:
            digest = hashlib.md5(body, usedforsecurity=False).digest()
        else:
            digest = zlib.crc32(body).to_bytes(4)
        return base64.b64encode(digest).decode()


class ChecksumSelector:
    """Adds the checksum that one bucket accepts, and changes from MD5 to CRC32 if the server requires it."""

    def __init__(self, algorithm: Checksum) -> None:
        self.algorithm = algorithm

    async def send(self, request: Request, send: Callable[[Request], Awaitable[Result]]) -> Result:
        """Call `send` with `request` and its checksum, and again with CRC32 if MD5 may have been rejected."""
        algorithm = self.algorithm
        try:
            return await send(await _add_checksum(request, algorithm))
        except S3ClientError as error:
            if algorithm is Checksum.CRC32 or not _may_reject_md5(error):
                raise
            md5_error = error
        try:
            result = await send(await _add_checksum(request, Checksum.CRC32))
        except S3ClientError as error:
            if error.code != "PreconditionFailed":
                raise md5_error from None
            self.algorithm = Checksum.CRC32
            raise
        self.algorithm = Checksum.CRC32
        return result


async def _add_checksum(request: Request, algorithm: Checksum) -> Request:
    if request.body is None or Checksum.CRC32.value in request.headers:
        return request
    # On this operation, the CRC32 header would describe the assembled object instead of the body.
    if algorithm is Checksum.CRC32 and request.operation == "CompleteMultipartUpload":
        return request
    return replace(
        request, headers={**request.headers, algorithm.value: await algorithm.compute(request.body)}
    )


def _may_reject_md5(error: S3ClientError) -> bool:
    """A 501 need not name the header that caused it. A digest mismatch is corruption, not a rejection."""
    if isinstance(error, NotSupported):
        return True
    message = error.document.message.lower()
    return error.code in ("InvalidRequest", "InvalidArgument") and ("md5" in message or "checksum" in message)
