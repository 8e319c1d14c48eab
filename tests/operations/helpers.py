"""Helpers for tests of runs and their records."""

from asyncret.operations.audit.run_archive import RunArchive
from asyncret_backends.errors import AccessDenied
from asyncret_backends.types import Removal


def deny_deletes(fake_bucket, prefix):
    """Make every delete below `prefix` fail, until `del fake_bucket.remove`."""
    remove = fake_bucket.remove

    async def remove_unless_denied(entries, **conditions):
        result = await remove([entry for entry in entries if not entry.key.startswith(prefix)], **conditions)
        for entry in entries:
            if entry.key.startswith(prefix):
                result.outcomes[entry.key] = Removal.FAILED
                result.errors[entry.key] = AccessDenied("Permission denied")
        return result

    fake_bucket.remove = remove_unless_denied


async def load_runs(fake_bucket):
    async with fake_bucket.open() as store:
        archive = await RunArchive.open(store.context)
        runs, _ = await archive.list_runs()
    return runs
