"""A store must declare every capability, and a `PrefixedStore` has the same ones for relative keys."""

import math
from dataclasses import fields, replace

import pytest

from asyncret_backends.capabilities import Capabilities, ObjectLocking
from asyncret_backends.errors import NotSupported
from asyncret_backends.local import LocalStore
from asyncret_backends.memory import MemoryStore
from asyncret_backends.pages import ListRequest
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.store import ObjectStore, collect_sorted
from asyncret_backends.types import ObjectLock, Removal, Upload
from tests.backends.helpers import get_keys

pytestmark = pytest.mark.anyio

CAPABILITY_NAMES = [field.name for field in fields(Capabilities)]


def list_capabilities(store):
    return [name for name in CAPABILITY_NAMES if getattr(store.capabilities, name) is not None]


@pytest.fixture
def bucket():
    bucket = MemoryStore(versioned=True, page_size=2)
    for key in "a", "p/a", "p/b", "p/c/d", "p/e", "q":
        bucket.add(key, key.encode())
    return bucket


@pytest.fixture
def prefixed(bucket):
    return PrefixedStore(bucket, "p/")


@pytest.mark.parametrize("omitted", CAPABILITY_NAMES)
def test_capabilities_with_omitted_field_raises(omitted):
    with pytest.raises(TypeError, match=omitted):
        Capabilities(**{name: None for name in CAPABILITY_NAMES if name != omitted})


def test_store_without_capabilities_cannot_be_instantiated():
    other_members = dict.fromkeys(ObjectStore.__abstractmethods__ - {"capabilities"})
    with pytest.raises(TypeError, match="capabilities"):
        type("Wrapper", (ObjectStore,), other_members)()


@pytest.mark.parametrize("name", ["versioning", "multipart_uploads", "range_listing"])
def test_require_missing_capability_raises_not_supported(name):
    with pytest.raises(NotSupported):
        getattr(LocalStore(), f"require_{name}")()


async def test_prefixed_store_has_the_capabilities_of_its_store(s3_store):
    stores = [s3_store, MemoryStore(), LocalStore()]
    for store in stores:
        assert list_capabilities(PrefixedStore(store, "p/")) == list_capabilities(store)
    assert {name for store in stores for name in list_capabilities(store)} == set(CAPABILITY_NAMES)


@pytest.mark.parametrize(
    ("after", "upto", "expected"),
    [("", None, ["a", "b", "c/d", "e"]), ("a", "c/d", ["b", "c/d"]), ("b", None, ["c/d", "e"])],
)
async def test_prefixed_range_listing_uses_relative_bounds(prefixed, after, upto, expected):
    range_listing = prefixed.require_range_listing()
    assert (
        get_keys(await collect_sorted(lambda sink: range_listing.scan_range("", after, upto, sink)))
        == expected
    )
    assert sorted(await prefixed.require_versioning().list_versions_in_range("", after, upto)) == expected


async def test_prefixed_fetch_object_page_paginates_with_relative_keys(prefixed):
    range_listing = prefixed.require_range_listing()
    request = ListRequest("", after="a", is_delimited=True)
    first = await range_listing.fetch_object_page(request)
    second = await range_listing.fetch_object_page(first.get_next_request(request))
    assert (first.keys, first.prefixes) == (["b"], ["c/"])
    assert (get_keys(second.get_rows()), second.token) == (["e"], None)


async def test_prefixed_versioning_reads_and_purges_only_under_the_prefix(bucket, prefixed):
    versioning = prefixed.require_versioning()
    [version] = (await versioning.list_versions(["a"]))["a"]
    assert (await versioning.get_version(version)).body == b"p/a"
    assert (await versioning.purge_versions([version], deadline=math.inf)).outcomes == {"a": Removal.DELETED}
    assert bucket.keys() == ["a", "p/b", "p/c/d", "p/e", "q"]


async def test_prefixed_multipart_uploads_lists_and_aborts_only_under_the_prefix(bucket, prefixed):
    bucket.unfinished_uploads = {key: Upload(key, upload_id=key) for key in ("a", "p/a", "p/b")}
    uploads = prefixed.require_multipart_uploads()
    [upload] = await uploads.list_uploads("", lambda key: key == "a")
    assert (await uploads.abort_upload(upload, deadline=math.inf)).outcomes == {"a": Removal.DELETED}
    assert sorted(bucket.unfinished_uploads) == ["a", "p/b"]


async def test_prefixed_object_locking_queries_the_full_key():
    class LockingStore(MemoryStore, ObjectLocking):
        @property
        def capabilities(self):
            return replace(super().capabilities, object_locking=self)

        async def has_object_lock(self, prefix=""):
            return prefix == "p/"

        async def get_object_lock(self, key, version_id=None):
            return ObjectLock(legal_hold=(key, version_id) == ("p/a", "1"))

    locking = PrefixedStore(LockingStore(), "p/").capabilities.object_locking
    assert await locking.has_object_lock()
    assert (await locking.get_object_lock("a", "1")).legal_hold
