"""The ListObjectsV2 and ListObjectVersions requests for one `ListRequest`."""

from collections.abc import AsyncIterator
from dataclasses import replace

from asyncret_backends.pages import ListRequest, Page
from asyncret_backends.prefixes import get_key_prefix
from asyncret_backends.s3 import parsing
from asyncret_backends.s3.executor import RequestExecutor
from asyncret_backends.s3.messages import Request
from asyncret_backends.types import ObjectInfo, Version


async def fetch_object_page(executor: RequestExecutor, request: ListRequest) -> Page[ObjectInfo]:
    """Send one request. A directory bucket ignores `request.after`, and can return an empty page."""
    if executor.is_directory_bucket:
        request = replace(request, after="")
        if (parent := get_key_prefix(request.prefix)) != request.prefix:
            parent_page = await fetch_object_page(executor, replace(request, prefix=parent, limit=None))
            return parent_page.filter_by_prefix(request.prefix)
    start = {"ContinuationToken": request.token[0]} if request.token else {"StartAfter": request.after}
    return await executor.execute(
        _build_request(executor, "ListObjectsV2", request, start),
        lambda response: parsing.parse_object_page(response.body),
    )


async def iter_object_pages(executor: RequestExecutor, first: ListRequest) -> AsyncIterator[Page[ObjectInfo]]:
    """Yield the page that answers `first`, and every later one."""
    request: ListRequest | None = first
    while request is not None:
        page = await fetch_object_page(executor, request)
        yield page
        request = page.get_next_request(request)


async def fetch_version_page(executor: RequestExecutor, request: ListRequest) -> Page[Version]:
    key, version_id = request.token or (request.after, "")
    start = {"KeyMarker": key, "VersionIdMarker": version_id}
    return await executor.execute(
        _build_request(executor, "ListObjectVersions", request, start),
        lambda response: parsing.parse_version_page(response.body),
    )


def _build_request(
    executor: RequestExecutor, operation: str, request: ListRequest, start: dict[str, str]
) -> Request:
    optional = {"Delimiter": "/" if request.is_delimited else None, "MaxKeys": request.limit, **start}
    given = {name: value for name, value in optional.items() if value}
    parameters = {"Prefix": request.prefix, "EncodingType": "url", **given}
    return Request(operation, executor.url + request.prefix, parameters)
