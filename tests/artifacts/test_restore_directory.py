"""Restoring into a local directory."""

import hashlib
import json
import os
import stat
import subprocess
import sys
import unicodedata
from pathlib import Path

import anyio
import pytest

import asyncret
from asyncret.artifacts.transfer import download, file_download
from asyncret.artifacts.transfer.staging import STAGING_NAME_PREFIX, open_staging_directory
from tests.artifacts.helpers import save_checkpoint

pytestmark = pytest.mark.anyio
KILLED_RESTORE = """
import anyio, os, pathlib, sys
from asyncret.artifacts.transfer.staging import open_staging_directory

async def restore():
    async with open_staging_directory(pathlib.Path(sys.argv[1])) as directory:
        (directory / "0").write_text("half")
        os._exit(0)

anyio.run(restore)
"""


async def save_and_restore(store, names, directory):
    async with store.checkpoint("t") as checkpoint:
        for name in names:
            await checkpoint.put(name, name.encode())
    async with store.restore("t") as restored:
        await restored.to_folder(directory, overwrite=True)


async def test_restore_removes_only_abandoned_staging_directories(memory_store, tmp_path):
    output = tmp_path / "output"
    other_output = tmp_path / "other_output"
    for directory in output, other_output:
        subprocess.run([sys.executable, "-c", KILLED_RESTORE, directory], check=True)
    [abandoned] = output.iterdir()
    [linked] = other_output.iterdir()
    (output / f"{STAGING_NAME_PREFIX}link").symlink_to(linked)
    user_directory = output / f"{STAGING_NAME_PREFIX}mine"
    user_directory.mkdir()
    (user_directory / "lock").write_text("not a restore's")
    async with open_staging_directory(output) as live:
        await save_and_restore(memory_store, ["a"], output)
        assert not abandoned.exists()
        assert live.exists()
        assert (linked / "0").exists()
        assert (user_directory / "lock").exists()


@pytest.fixture
def case_insensitive_file_system(monkeypatch):
    """Make `os.path.lexists` ignore case and Unicode normalization, as on macOS."""

    def fold_case(path):
        return unicodedata.normalize("NFD", str(path).casefold())

    def lexists(path):
        root = next(parent for parent in Path(path).parents if parent.exists())
        return fold_case(path) in map(fold_case, root.rglob("*"))

    monkeypatch.setattr(os.path, "lexists", lexists)


SIMILAR_NAMES = [("Readme", "README"), ("caf\u00e9", "cafe\u0301"), ("Src/a", "src/a"), ("lib", "Lib/a")]


@pytest.mark.parametrize("names", SIMILAR_NAMES)
async def test_similar_names_on_case_insensitive_file_system_are_refused(
    memory_store, tmp_path, case_insensitive_file_system, names
):
    with pytest.raises(asyncret.RetentionRefused, match="one name on this file system"):
        await save_and_restore(memory_store, names, tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that is case-sensitive")
@pytest.mark.parametrize("names", SIMILAR_NAMES)
async def test_similar_names_on_case_sensitive_file_system_are_restored(memory_store, tmp_path, names):
    await save_and_restore(memory_store, names, tmp_path)
    assert tuple((tmp_path / name).read_text() for name in names) == names


async def test_restore_of_corrupt_object_writes_no_file(memory_store, fake_bucket, tmp_path):
    await save_checkpoint(memory_store, good=b"good", large=b"x" * (download.PART_BYTES + 1))
    [key] = [key for key in fake_bucket.get_data_keys() if hashlib.sha256(b"good").hexdigest() in key]
    fake_bucket.add(key, b"evil")
    async with memory_store.restore("t") as checkpoint:
        with pytest.raises(asyncret.Corrupt):
            await checkpoint.to_folder(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def reordered_ranges(fake_bucket, monkeypatch):
    """Transfer files in ranges of 2 bytes, of which every fourth arrives after its successors."""

    async def get_delayed_range(key, start, stop):
        await anyio.sleep(0.01 * (start % 8 == 0))
        blob = await fake_bucket.get(key)
        return blob and [blob.body[start:stop]]

    monkeypatch.setattr(download, "PART_BYTES", 2)
    monkeypatch.setattr(file_download, "RANGE_BYTES", 2)
    monkeypatch.setattr(file_download, "SMALL_FILES", file_download.SMALL_FILES._replace(max_bytes=3))
    monkeypatch.setattr(fake_bucket, "get_range", get_delayed_range)


async def test_download_with_reordered_ranges_restores_every_file(memory_store, tmp_path, reordered_ranges):
    bodies = {f"large-{size}": os.urandom(size) for size in range(12, 22)}
    bodies |= {f"small-{number}": b"%d" % number for number in range(2 * file_download.MAX_BATCH_FILES)}
    await save_checkpoint(memory_store, **bodies, empty=b"")
    async with memory_store.restore("t") as checkpoint:
        await checkpoint.to_folder(tmp_path)
        assert await checkpoint.get("large-21") == bodies["large-21"]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {**bodies, "empty": b""}


@pytest.mark.parametrize("damaged_body", [b"X123456789", b"012X456789", b"012345678X", b"012", None])
async def test_restore_of_damaged_range_writes_no_file(
    memory_store, fake_bucket, tmp_path, reordered_ranges, damaged_body
):
    [key] = (await save_checkpoint(memory_store, a=b"0123456789")).committed.objects
    async with memory_store.restore("t") as checkpoint:
        if damaged_body is None:
            await fake_bucket.discard([key])
        else:
            fake_bucket.add(key, damaged_body)
        with pytest.raises(asyncret.Corrupt):
            await checkpoint.to_folder(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("body", [b"012", b"0123456789"])
async def test_restore_of_truncated_object_without_checksum_is_refused(
    memory_store, fake_bucket, tmp_path, reordered_ranges, body
):
    await memory_store.commit("t", {"swarm/native_resume/a": body})
    async with memory_store.restore("t") as checkpoint:
        fake_bucket.add("swarm/native_resume/a", body[:-1])
        with pytest.raises(asyncret.Corrupt, match="recorded size"):
            await checkpoint.to_folder(tmp_path)


@pytest.mark.parametrize("name", ["../out", "{tmp}/out", "a/../../out", "..\\out", "", "link/out"])
async def test_restore_of_unsafe_name_writes_nothing(memory_store, fake_bucket, tmp_path, name):
    key = (await save_checkpoint(memory_store, a=b"a")).committed.checkpoint_id
    manifest = json.loads((await fake_bucket.get(key)).body)
    manifest["files"] = {name.format(tmp=tmp_path): manifest["files"]["a"]}
    fake_bucket.add(key, json.dumps(manifest).encode())
    directory = tmp_path / "in"
    directory.mkdir()
    (directory / "link").symlink_to(tmp_path)
    async with memory_store.restore("t") as checkpoint:
        with pytest.raises(asyncret.RetentionRefused, match="nothing was restored"):
            await checkpoint.to_folder(directory, overwrite=True)
    assert (os.listdir(tmp_path), os.listdir(directory)) == (["in"], ["link"])


async def test_restore_over_private_file_keeps_its_mode(fake_bucket, tmp_path):
    (tmp_path / ".env").write_text("new")
    (tmp_path / ".env").chmod(0o600)
    async with fake_bucket.open() as store:
        async with store.checkpoint("t") as checkpoint:
            await checkpoint.put(".env", b"old")
        async with store.restore("t") as restored:
            await restored.to_folder(tmp_path, overwrite=True)
    assert (tmp_path / ".env").read_text() == "old"
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600
