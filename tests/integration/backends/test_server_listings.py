"""On real servers, a scan finds exactly what a plain listing finds."""

import random
from dataclasses import replace

import pytest

from asyncret_backends.s3 import server_profile
from asyncret_backends.scan import ListingQuirks
from tests.backends.helpers import get_keys, put_keys, remove_entries
from tests.backends.scan.helpers import choose_prefixes, generate_key_tree, scan_keys, select_keys
from tests.backends.stores import SERVER_NAMES, open_server_bucket

pytestmark = pytest.mark.anyio


def limit_page_size(store, monkeypatch, size: int) -> None:
    for method in ("fetch_object_page", "fetch_version_page"):
        fetch = getattr(store, method)
        monkeypatch.setattr(
            store,
            method,
            lambda list_request, fetch=fetch: fetch(replace(list_request, limit=list_request.limit or size)),
        )


@pytest.mark.parametrize("versioned", [False, True], ids=["objects", "versions"])
@pytest.mark.parametrize("name", SERVER_NAMES)
async def test_scan_agrees_with_plain_listing(name, versioned, request, monkeypatch):
    server = request.getfixturevalue(f"{name}_server")
    rng = random.Random(1)
    keys = generate_key_tree(rng, 60 if name == "moto" else 200)
    async with open_server_bucket(server, server.create_bucket(versioned=versioned)) as store:
        await store.probe_order("scratch/")
        assert store.uses_ranges == (name != "seaweedfs")
        assert get_keys(await put_keys(store, keys)) == sorted(keys)
        if versioned:
            await remove_entries(store, (await put_keys(store, sorted(keys)[::2]))[::3], conditional=False)
            assert get_keys(await store.list_prefix("")) == sorted(keys - set(sorted(keys)[::3]))
        else:
            for marker in ("s-1/", "empty/"):
                await store.put(marker, b"")
        listed = get_keys(await store.list_prefix(""))
        histories = await store.list_versions([""])
        limit_page_size(store, monkeypatch, 5)
        assert get_keys(await store.list_prefix("")) == listed
        assert (await store.list_children("s")).prefixes == sorted(
            {key[: key.find("/") + 1] for key in select_keys(listed, "s")} - {""}
        )
        for prefixes in ([""], *(choose_prefixes(rng, keys) for _ in range(8))):
            assert await scan_keys(store, prefixes) == select_keys(listed, prefixes)
            assert await store.list_versions(prefixes) == {
                key: histories[key] for key in select_keys(histories, prefixes)
            }
        assert store.uses_ranges == (name != "seaweedfs")


@pytest.mark.parametrize("server_header", [True, False])
async def test_scan_on_minio_finds_keys_under_a_shadowed_prefix(minio_server, monkeypatch, server_header):
    if not server_header:  # as behind a proxy
        monkeypatch.setattr(server_profile, "get_known_server_profile", lambda headers: None)
    keys = sorted(["a", *(f"run-2/{n}" for n in range(30)), "run/x1", "run/x2", "run0", "z"])
    async with open_server_bucket(minio_server, minio_server.create_bucket()) as store:
        await put_keys(store, keys)
        await store.probe_order("scratch/")
        assert store.uses_ranges and store.quirks is ListingQuirks.MINIO
        limit_page_size(store, monkeypatch, 3)
        assert await scan_keys(store, ["run/x2", "z"]) == ["run/x2", "z"]
        assert await scan_keys(store, [""]) == keys
