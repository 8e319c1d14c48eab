"""The contract of `Versioning`, run against every backend that has it."""

import anyio
import pytest

from asyncret_backends.types import VersioningStatus
from tests.backends.helpers import get_keys, put_keys, remove_entries

pytestmark = pytest.mark.anyio


async def test_list_versions_orders_versions_and_markers_newest_first(versioned_store, request):
    assert await versioned_store.require_versioning().get_versioning_status() == VersioningStatus(
        enabled=True
    )
    delay_seconds = (
        1 if "moto" in request.node.name else 0
    )  # it lists markers separately, with times in whole seconds
    version_ids = []
    for body in (b"1", b"22"):
        version_ids.append((await versioned_store.put("a b+c", body)).version_id)
        await anyio.sleep(delay_seconds)
        await remove_entries(versioned_store, await versioned_store.list_prefix(""), conditional=False)
        await anyio.sleep(delay_seconds)
    history = (await versioned_store.require_versioning().list_versions([""]))["a b+c"]
    assert [(version.is_marker, version.is_current, version.size) for version in history] == [
        (True, True, 0),
        (False, False, 2),
        (True, False, 0),
        (False, False, 1),
    ]
    assert [history[3].version_id, history[1].version_id] == version_ids


@pytest.mark.parametrize(
    ("versioned_store", "key"),
    # Only MinIO can list the versions of a key with a control character.
    [("memory", "a"), ("moto", "a"), ("seaweedfs", "a"), ("minio", "a"), ("minio", "a\x01")],
    indirect=["versioned_store"],
)
async def test_remove_versions_of_top_marker_restores_the_object(versioned_store, key):
    entries = await put_keys(versioned_store, [key])
    await remove_entries(versioned_store, entries, conditional=False)
    await versioned_store.require_versioning().remove_versions(
        (await versioned_store.require_versioning().list_versions([key]))[key][:1]
    )
    assert await versioned_store.list_prefix("") == entries


async def test_discard_purges_its_versions_and_keeps_adjacent_keys(versioned_store):
    for _ in range(2):
        await put_keys(versioned_store, ["a", "ab", "c/d"])
    await versioned_store.discard(["a", "c/d", "never"])
    assert get_keys(await versioned_store.list_prefix("")) == ["ab"]
    assert {
        key: len(history)
        for key, history in (await versioned_store.require_versioning().list_versions([""])).items()
    } == {"ab": 2}
