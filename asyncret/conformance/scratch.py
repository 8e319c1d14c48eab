"""The scratch prefix: a store that cannot address anything outside it, and its removal."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from asyncret import api
from asyncret.conformance.expectations import expect_equal
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.store import ObjectStore
from asyncret_backends.types import PutResult, Version

SCRATCH_NAME_PREFIX = "asyncret-conformance-"


class ScratchStore(PrefixedStore):
    """Records the keys that it writes, since a faulty listing would hide them from `remove_scratch`."""

    def __init__(self, store: ObjectStore, prefix: str) -> None:
        super().__init__(store, prefix)
        self.written_keys: set[str] = set()

    async def put(
        self, key: str, body: bytes, *, create_only: bool = False, deadline: float | None = None
    ) -> PutResult:
        self.written_keys.add(key)
        return await super().put(key, body, create_only=create_only, deadline=deadline)


@asynccontextmanager
async def open_parent(url: str, connection: Mapping[str, Any]) -> AsyncIterator[ObjectStore]:
    """Open the store at `url`, with `connection` as keyword arguments of `asyncret.open`."""
    async with api.open(url, **connection) as store:
        yield store.context.bucket_target.store


def as_bucket(store: ObjectStore) -> PrefixedStore:
    """Wrap `store` as a target that `asyncret.open` takes for a whole bucket, and so never looks above."""
    return PrefixedStore(store, "")


async def list_scratch_versions(scratch: ObjectStore) -> list[Version]:
    versioning = scratch.capabilities.versioning
    histories = await versioning.list_versions([""]) if versioning else {}
    return [version for history in histories.values() for version in history]


async def remove_scratch(scratch: ScratchStore, *, has_versions: bool) -> None:
    """Delete every object and version under the scratch prefix. Raises unless a listing then shows none."""
    listed_keys = {entry.key for entry in await scratch.list_prefix("")}
    await scratch.discard(listed_keys if has_versions else listed_keys | scratch.written_keys)
    if has_versions:
        await scratch.require_versioning().remove_versions(await list_scratch_versions(scratch))
        expect_equal("the remaining versions", await list_scratch_versions(scratch), [])
    expect_equal("the remaining objects", await scratch.list_prefix(""), [])
