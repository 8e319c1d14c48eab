"""The contract of `ObjectStore`, run against every backend. `asyncret conformance` shares most of it."""

import anyio
import pytest
from msgspec.structs import replace

from asyncret.conformance.contract import CONTRACT_CHECKS, Requirement
from asyncret_backends.errors import AlreadyExists, NotSupported, StoreError
from asyncret_backends.types import Removal, Version
from tests.backends.helpers import put_keys, remove_entries
from tests.backends.stores import STORE_FACTORIES

pytestmark = pytest.mark.anyio


def list_cases(*, versioned):
    """Pair each store with each check. MinIO ignores conditions on deletes, so runs probe for them."""
    return [
        pytest.param(name, check, id=f"{name}-{check.name}")
        for name in STORE_FACTORIES
        for check in CONTRACT_CHECKS
        if (Requirement.VERSIONING in check.requirements) == versioned
        and not (name == "minio" and Requirement.CONDITIONAL_DELETES in check.requirements)
        and not (name == "local" and versioned)
    ]


@pytest.mark.parametrize(("store", "check"), list_cases(versioned=False), indirect=["store"])
async def test_contract_check_on_unversioned_store_passes(store, check):
    await check.run(store)


@pytest.mark.parametrize(
    ("versioned_store", "check"), list_cases(versioned=True), indirect=["versioned_store"]
)
async def test_contract_check_on_versioned_store_passes(versioned_store, check):
    await check.run(versioned_store)


async def test_put_in_unversioned_store_returns_no_version_id(store):
    assert (await store.put("a", b"a")).version_id is None


@pytest.mark.parametrize("etag", ["", "*"])
async def test_remove_conditional_with_empty_or_wildcard_etag_fails(store, etag):
    [entry] = await put_keys(store, ["a"])
    result = await remove_entries(store, [replace(entry, etag=etag)])
    assert result.outcomes == {"a": Removal.FAILED}
    assert "ETag" in str(result.errors["a"])
    assert await store.get("a")
    result = await remove_entries(store, [replace(entry, etag=etag)], conditional=False)
    assert result.outcomes["a"] is Removal.DELETED


async def test_unversioned_store_lists_and_removes_no_version(store):
    await put_keys(store, ["a"])
    if (versioning := store.capabilities.versioning) is None:
        with pytest.raises(NotSupported, match="keeps no versions"):
            store.require_versioning()
        return
    assert not (await versioning.get_versioning_status()).enabled
    assert await versioning.list_versions([""]) == {}
    with pytest.raises(StoreError, match="keeps no versions"):
        await versioning.remove_versions(
            [Version("a", "unknown", "", 0, 0, is_marker=False, is_current=False)]
        )
    assert await store.get("a")


async def test_probe_order_leaves_no_objects(store):
    if range_listing := store.capabilities.range_listing:
        await range_listing.probe_order("scratch/")
    assert await store.list_prefix("") == []


async def test_scan_sink_exception_propagates_unwrapped(store):
    async def sink(page):
        await anyio.lowlevel.checkpoint()
        raise LookupError

    await put_keys(store, ["a"])
    with pytest.raises(LookupError):
        await store.scan([""], sink)


async def test_verify_create_only_keeps_the_existing_body(store):
    await store.put("marker", b"existing")
    await store.verify_create_only("marker", b"default")
    assert (await store.get("marker")).body == b"existing"
    with pytest.raises(AlreadyExists):
        await store.put("marker", b"other", create_only=True)
