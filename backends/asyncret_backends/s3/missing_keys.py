"""Telling a missing key from a denied one.

S3 answers 403 for a missing key unless the caller has `s3:ListBucket` on the whole bucket. A policy that
limits that action with `s3:prefix` still allows a listing of the key, which settles the question.
"""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from asyncret_backends.errors import AccessDenied
from asyncret_backends.pages import ListRequest
from asyncret_backends.s3.errors import S3ClientError
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.listing import iter_object_pages
from asyncret_backends.s3.messages import Request, Response

Result = TypeVar("Result")

_MISSING_OBJECT_CODES = ("NoSuchKey", "NoSuchVersion")
_AMBIGUOUS_CODES = ("AccessDenied", "")  # the response to HeadObject has no code


async def read_or_none(
    executor: RequestExecutor, request: Request, parse: Callable[[Response], Result]
) -> Result | None:
    """Send a GetObject or HeadObject `request`. Return None only on evidence that the object is missing."""
    return await retry_read_or_none(executor, request, lambda: executor.send_once(request, parse))


async def retry_read_or_none(
    executor: RequestExecutor, request: Request, attempt: Callable[[], Awaitable[Result]]
) -> Result | None:
    """Like `read_or_none`, for a caller whose `attempt` sends `request`, or the rest of its range, once."""
    try:
        return await _retry_unless_missing(executor, attempt)
    except AccessDenied as error:
        if error.code not in _AMBIGUOUS_CODES or "VersionId" in request.parameters:
            raise
        read_error = error
    try:
        if not await _is_listed(executor, str(request.parameters["Key"])):
            return None
    except AccessDenied:
        message = f"{read_error} A missing key is denied too, until s3:ListBucket is allowed for its prefix."
        raise AccessDenied(message, code=read_error.code) from None
    # The object may have been created between the two requests.
    return await _retry_unless_missing(executor, attempt)


async def _retry_unless_missing(
    executor: RequestExecutor, attempt: Callable[[], Awaitable[Result]]
) -> Result | None:
    try:
        return await executor.send_with_retries(attempt)
    except S3ClientError as error:
        if error.code in _MISSING_OBJECT_CODES:
            return None
        raise


async def _is_listed(executor: RequestExecutor, key: str) -> bool:
    pages = iter_object_pages(executor, ListRequest(key, is_delimited=True))
    return any([key in page.keys async for page in pages])
