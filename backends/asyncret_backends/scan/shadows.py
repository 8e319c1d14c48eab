"""The workaround for a MinIO defect, by which a listing that starts under a prefix omits keys.

With StartAfter "run/x", MinIO walks on from "run". The keys in between, such as all of "run-2/", are dropped
from the response but count towards its size. The resulting page has gaps, and is marked as the last.
Such keys *shadow* the prefix "run/". A start is safe if none of its ancestors below the listing's prefix is
shadowed.
"""

from typing import Any

from asyncret_backends.errors import AccessDenied
from asyncret_backends.pages import ListRequest, PageFetcher
from asyncret_backends.scan.bounds import sanitize_start_after
from asyncret_backends.tasks import map_concurrently


async def find_shadowed_prefix(fetch: PageFetcher[Any], request: ListRequest) -> str | None:
    """Return the outermost prefix that makes `request.after` unsafe, if any."""
    after = request.after
    indexes = range(len(request.prefix), len(after))
    ancestors = [after[: index + 1] for index in indexes if after[index] == "/"]
    if not ancestors:
        return None

    async def is_shadowed(prefix: str) -> bool:
        try:
            # MinIO treats a limit of 1 as a special case.
            page = await fetch(ListRequest(sanitize_start_after(prefix[:-1]), limit=2))
        except AccessDenied:
            return True
        return page.keys[0] < prefix if page.keys else page.token is not None

    results = await map_concurrently(is_shadowed, ancestors)
    return ancestors[results.index(True)] if True in results else None
