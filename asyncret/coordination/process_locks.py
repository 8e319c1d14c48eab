"""Locks on control records, which show that their owner is alive on a store with `ProcessLocking`.

On other stores no record is ever locked, and the lapse time of the owner's requests applies instead.
"""

from contextlib import AbstractAsyncContextManager, nullcontext

from asyncret_backends.store import ObjectStore


def lock_record(store: ObjectStore, key: str) -> AbstractAsyncContextManager[None]:
    """Lock the existing record at `key` for the duration of the block."""
    locking = store.capabilities.process_locking
    return nullcontext() if locking is None else locking.lock(key)


async def is_record_locked(store: ObjectStore, key: str) -> bool:
    """Return whether a live process holds the lock on the record at `key`."""
    locking = store.capabilities.process_locking
    return locking is not None and await locking.is_locked(key)
