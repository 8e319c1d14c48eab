"""Behaviour specific to the local store: links, names, locks and interrupted deletes."""

import os

import anyio
import pytest

from asyncret_backends.errors import AccessDenied, StoreError
from asyncret_backends.local import LocalStore
from asyncret_backends.local import rename as rename_module
from asyncret_backends.local.deletion import get_quarantine_name
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import Removal
from tests.backends.helpers import get_keys, put_keys, remove_entries

pytestmark = pytest.mark.anyio


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve()


@pytest.fixture
def store(root):
    return PrefixedStore(LocalStore(), f"{root}/"[1:])


@pytest.fixture(params=["renameat2", "hard link"])
def rename_method(request, monkeypatch):
    if request.param == "hard link":
        monkeypatch.setattr(rename_module, "_renameat2", None)


def read_files(root):
    return {path.name: path.read_bytes() for path in root.iterdir()}


async def test_list_symbolic_link_reports_target_and_intermediate_links(store, root):
    await put_keys(store, ["step-1/model"])
    for name, target in {"latest": "step-1", "best": "latest/../step-1/model", "loop": "loop"}.items():
        (root / name).symlink_to(target)
    best, latest, _loop, _model = await store.list_prefix("")
    assert (best.link, best.via) == (store.prefix + "step-1/model", (store.prefix + "latest",))
    assert (latest.link, latest.via) == (store.prefix + "step-1", ())
    await remove_entries(store, [best, latest])
    assert get_keys(await store.list_prefix("")) == ["loop", "step-1/model"]


async def test_directory_replaced_by_link_is_not_followed(store, root):
    entries = await put_keys(store, ["run/a"])
    (root / "run").rename(root / "moved")
    (root / "run").symlink_to("moved")
    assert (await remove_entries(store, entries)).outcomes == {"run/a": Removal.FAILED}
    for call in (store.get("run/a"), store.get("run"), store.put("run/b", b""), store.list_prefix("run/")):
        with pytest.raises(StoreError, match="symbolic link"):
            await call
    await store.capabilities.file_system.prune_directories(["run/"])
    assert read_files(root / "moved") == {"a": b"run/a"}


@pytest.mark.parametrize("key", ["../a", "a/../b", "a//b", "a/", "a\0"])
async def test_put_key_that_is_not_a_plain_path_fails(store, key):
    with pytest.raises(StoreError, match="cannot name"):
        await store.put(key, b"")


@pytest.mark.parametrize("is_written_again", [False, True])
async def test_remove_file_replaced_just_before_rename_is_kept(
    store, root, monkeypatch, rename_method, is_written_again
):
    entries = await put_keys(store, ["a"])
    rename = os.rename

    def write_then_rename(*names, **descriptors):
        (root / "a").write_bytes(b"second")
        rename(*names, **descriptors)
        if is_written_again:
            (root / "a").write_bytes(b"third")

    monkeypatch.setattr(os, "rename", write_then_rename)
    assert (await remove_entries(store, entries)).outcomes == {"a": Removal.CHANGED}
    bodies = [(await store.get(key)).body for key in get_keys(await store.list_prefix(""))]
    assert bodies == ([b"third", b"second"] if is_written_again else [b"second"])


async def test_quarantined_file_is_hidden_until_recovered(store, root, rename_method):
    name = "n" * 255
    entries = await put_keys(store, [name])
    (root / name).rename(root / get_quarantine_name(name))
    assert await store.list_prefix("") == []
    await store.capabilities.file_system.recover_deletes(entries)
    assert await store.list_prefix("") == entries
    assert (await remove_entries(store, entries)).outcomes == {name: Removal.DELETED}
    assert read_files(root) == {}


async def test_recover_deletes_never_replaces_a_newer_file(store, root, rename_method):
    entries = await put_keys(store, ["a"])
    (root / "a").rename(root / get_quarantine_name("a"))
    (root / "a").write_bytes(b"newer")
    await store.capabilities.file_system.recover_deletes(entries)
    assert read_files(root) == {"a": b"newer"}


async def test_lock_is_visible_to_other_tasks_until_released(store):
    await put_keys(store, ["a"])
    with anyio.CancelScope() as scope:
        async with store.capabilities.process_locking.lock("a"):
            assert await store.capabilities.process_locking.is_locked("a")
            scope.cancel()
            await anyio.sleep_forever()
    assert (
        await map_concurrently(store.capabilities.process_locking.is_locked, ["a"] * 20 + ["missing"])
        == [False] * 21
    )


async def test_scan_sorted_unreadable_directory_raises_access_denied(store, monkeypatch):
    def deny_access(directory):  # permissions would not stop root
        raise PermissionError(13, "Permission denied")

    await put_keys(store, ["a/b"])
    monkeypatch.setattr(os, "scandir", deny_access)
    with pytest.raises(AccessDenied, match="Cannot list"):
        await store.scan_sorted(["a/"])


async def test_scan_many_keys_of_one_directory_reads_it_once(store, root, monkeypatch):
    for index in range(2500):
        (root / f"{index:04}").touch()
    reads = []
    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", lambda directory: reads.append(directory) or scandir(directory))
    expected = [f"{index:04}" for index in range(0, 2500, 2)]
    assert get_keys(await store.scan_sorted(expected)) == expected
    assert len(reads) == 1


async def test_list_pipes_and_non_utf8_names_are_skipped(store, root, caplog):
    (root / os.fsdecode(b"bad\xff")).touch()
    os.mkfifo(root / "pipe")
    assert await store.list_prefix("") == []
    assert await store.get("pipe") is None
    assert "not UTF-8" in caplog.text


async def test_discard_concurrent_with_writes_loses_none_and_leaves_no_directory(store, root):
    async def write_and_discard(index):
        key = f".asyncret/inbox/{index % 2}/{index}"
        await store.put(key, b"x")
        assert await store.get(key)
        await store.discard([key])

    await map_concurrently(write_and_discard, range(200), limit=4)
    assert list(root.iterdir()) == []


async def test_prune_directories_removes_only_named_directories_without_files(store, root):
    await put_keys(store, ["a/full/x"])
    for directory in ("a/empty/deep", "b/empty", "c"):
        (root / directory).mkdir(parents=True)
    await store.capabilities.file_system.prune_directories(["a/", "b/", "missing/"])
    assert sorted(str(path.relative_to(root)) for path in root.rglob("*")) == ["a", "a/full", "a/full/x", "c"]
