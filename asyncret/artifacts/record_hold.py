"""Restore holds on a scope and on its records."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from asyncret.artifacts.transfer.download import confirm_lease_on_exit
from asyncret.coordination.hold_manager import HANDSHAKE_TIMEOUT_SECONDS, HoldManager
from asyncret.coordination.lease import Lease
from asyncret.coordination.target import Target
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.sources.scopes.reader import LoadedRecord, RecordT

READ_LEASE_TTL_SECONDS = 120.0


def acquire_read_lease(target: Target, key: str) -> AbstractAsyncContextManager[Lease]:
    """Hold a record's key, or a scope's prefix without its trailing slash, for the block."""
    return HoldManager(target).acquire_lease(
        [key], "restore", READ_LEASE_TTL_SECONDS, wait=HANDSHAKE_TIMEOUT_SECONDS
    )


@asynccontextmanager
async def hold_record(
    target: Target, find_record: Callable[[], Awaitable[LoadedRecord[RecordT]]]
) -> AsyncIterator[LoadedRecord[RecordT]]:
    """Hold the record that `find_record` returns, and so every object that it references.

    `find_record` is called again if its record is deleted or replaced before the hold is granted.
    """
    while True:
        async with AsyncExitStack() as stack:
            record = await find_record()
            try:
                lease = await stack.enter_async_context(acquire_read_lease(target, record.key))
            except RetentionRefused as refusal:
                is_deleted = refusal.reason in (RefusalReason.ABSENT, RefusalReason.BEING_DELETED)
                if not is_deleted or await find_record() == record:
                    raise
                continue
            # A key is reused if the whole scope is deleted and another is created with the same name.
            if record.entry in await target.store.list_prefix(record.key):
                async with confirm_lease_on_exit(lease):
                    yield record
                return
