"""The check that a store enforces create-only writes, which numbered records and object journals need."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from asyncret.coordination import records
from asyncret.coordination.control_directory import IDENTITY_KEY, ControlDirectory
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret_backends.errors import AccessDenied, CreateOnlyUnsupported, ObjectOffline


async def probe_create_only(control: ControlDirectory) -> None:
    """Probe with `control.json`, which every role that writes is allowed to create.

    A scratch key would need permission to delete. Raises `CreateOnlyUnsupported` or another `StoreError`.
    """
    await control.files.verify_create_only(IDENTITY_KEY, records.encode(records.Record()))


async def require_create_only(control: ControlDirectory) -> None:
    """Raise `RetentionRefused` if the store would let two writers create the same key."""
    # If the probe is denied, the backend verifies its first real create-only write.
    with refuse_without_create_only(), suppress(AccessDenied, ObjectOffline):
        await probe_create_only(control)


@contextmanager
def refuse_without_create_only() -> Iterator[None]:
    """Translate the block's `CreateOnlyUnsupported` to a `RetentionRefused`."""
    try:
        yield
    except CreateOnlyUnsupported as error:
        raise RetentionRefused(RefusalReason.NO_CREATE_ONLY, str(error)) from None
