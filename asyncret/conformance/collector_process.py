"""The child process of the conformance suite. It collects, and gets SIGKILL in the middle of a wave.

It reads a `CollectionJob` from stdin. If the run is refused or fails, it writes a `JobError` to stdout.
"""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal

import anyio
import msgspec

from asyncret import api
from asyncret.conformance.scratch import as_bucket, open_parent
from asyncret.core.errors import RetentionRefused
from asyncret.core.keys import is_control_key
from asyncret.store import Store
from asyncret_backends.errors import AsyncretError
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import DeleteResult, ObjectInfo

MAX_AGE_SECONDS = 1


class CollectionJob(msgspec.Struct, kw_only=True):
    """A run on `prefix` under `parent_url`. `connection`, `journal` and `guard` go to `asyncret.open`."""

    parent_url: str
    connection: dict[str, Any]
    prefix: str
    run_id: str = ""
    journal: str | None = None
    guard: Literal["recheck"] | None = None


class JobError(msgspec.Struct):
    message: str
    refusal_reason: str | None = None


class _KillingStore(PrefixedStore):
    """Kills this process once the first delete in the target has been applied, before it is journaled."""

    async def remove(
        self, entries: Sequence[ObjectInfo], *, conditional: bool, deadline: float
    ) -> DeleteResult:
        result = await super().remove(entries, conditional=conditional, deadline=deadline)
        if entries and not is_control_key(entries[0].key):
            os.kill(os.getpid(), signal.SIGKILL)
        return result


def open_collector(store: ObjectStore, job: CollectionJob) -> AbstractAsyncContextManager[Store]:
    """Open `store`, the prefix of `job`, with a policy that expires all but the newest checkpoint."""
    return api.open(
        as_bucket(store),
        layout="torch-dcp",
        max_age=MAX_AGE_SECONDS,
        settle=MAX_AGE_SECONDS,
        keep_last=1,
        journal=job.journal,
        guard=job.guard,
    )


async def _collect_until_killed(job: CollectionJob) -> JobError:
    try:
        async with (
            open_parent(job.parent_url, job.connection) as parent,
            open_collector(_KillingStore(parent, job.prefix), job) as store,
        ):
            await store.collect(job.run_id)
    except AsyncretError as error:
        return JobError(str(error), error.reason if isinstance(error, RetentionRefused) else None)
    return JobError("the run deleted nothing")


if __name__ == "__main__":
    job_error = anyio.run(
        _collect_until_killed, msgspec.json.decode(sys.stdin.buffer.read(), type=CollectionJob)
    )
    sys.stdout.buffer.write(msgspec.json.encode(job_error))
