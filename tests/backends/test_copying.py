"""The contract of `Copying`, on every store."""

import pytest

from asyncret_backends.errors import AlreadyExists, NotSupported, SourceChanged
from asyncret_backends.local import LocalStore
from asyncret_backends.prefixed_store import PrefixedStore

pytestmark = pytest.mark.anyio


async def put_and_list(store, key, body):
    await store.put(key, body)
    return await get_entry(store, key)


async def get_entry(store, key):
    return next(entry for entry in await store.scan_sorted([key]) if entry.key == key)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize(
    ("name", "body"), [("plain", b"weights"), ("a b+c%20?versionId=é&", b"x"), ("empty", b"")]
)
async def test_copy_has_the_content_and_the_returned_etag(store, name, body, exclusive):
    copying = store.require_copying()
    original = await put_and_list(store, f"source/{name}", body)

    etag = await copying.copy_object(copying.locate(original), f"copy/{name}", exclusive=exclusive)

    copy = await get_entry(store, f"copy/{name}")
    assert (copy.etag, (await store.get(copy.key)).body) == (etag, body)
    assert await copying.has_same_content(copy, copying.locate(original))
    assert await copying.is_copy_of(copy, original)
    assert await get_entry(store, original.key) == original


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("is_deleted", [False, True])
async def test_copy_of_changed_source_raises_and_creates_nothing(store, is_deleted, exclusive, request):
    copying = store.require_copying()
    original = await put_and_list(store, "source", b"first")
    await (store.discard(["source"]) if is_deleted else store.put("source", b"other"))

    with pytest.raises(SourceChanged):
        await copying.copy_object(copying.locate(original), "copy", exclusive=exclusive)

    # moto ignores the condition of CopyObject, so there only the returned ETag shows the change.
    is_copied = request.node.callspec.params["store"] == "moto" and not (is_deleted or exclusive)
    assert (await store.get("copy") is not None) == is_copied


async def test_exclusive_copy_onto_existing_object_raises_and_keeps_it(store):
    copying = store.require_copying()
    original = await put_and_list(store, "source", b"first")
    await store.put("copy", b"newer")

    with pytest.raises(AlreadyExists):
        await copying.copy_object(copying.locate(original), "copy", exclusive=True)

    assert (await store.get("copy")).body == b"newer"


@pytest.mark.parametrize(("body", "expected"), [(b"first", True), (b"other", False), (b"longer", False)])
async def test_has_same_content_of_independent_write_compares_bytes(store, body, expected):
    copying = store.require_copying()
    original = await put_and_list(store, "source", b"first")
    other = await put_and_list(store, "other", body)
    assert await copying.has_same_content(other, copying.locate(original)) is expected


async def test_open_peer_of_another_kind_raises(store):
    with pytest.raises(NotSupported):
        store.open_peer("other://bucket/prefix/")


async def test_copy_of_symbolic_link_is_a_link_with_the_same_text(tmp_path):
    store = PrefixedStore(LocalStore(), f"{tmp_path.resolve()}/"[1:])
    copying = store.require_copying()
    (tmp_path / "link").symlink_to("../base/weights")
    original = await get_entry(store, "link")

    await copying.copy_object(copying.locate(original), "copies/link")

    assert str((tmp_path / "copies/link").readlink()) == "../base/weights"
    assert await copying.has_same_content(await get_entry(store, "copies/link"), copying.locate(original))
