"""Best-effort cleanup of control records."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from asyncret_backends.errors import StoreError

CLEANUP_TIMEOUT_SECONDS = 10


@asynccontextmanager
async def shielded_cleanup() -> AsyncIterator[None]:
    """Run the block even if the task is cancelled, for at most `CLEANUP_TIMEOUT_SECONDS`.

    A timeout or `StoreError` is ignored, because a record that is left behind expires by itself.
    """
    with anyio.move_on_after(CLEANUP_TIMEOUT_SECONDS, shield=True), suppress(StoreError):
        yield
