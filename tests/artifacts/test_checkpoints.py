"""`Store.checkpoint` and `Store.restore`."""

import hashlib
import os
from pathlib import Path

import anyio
import pytest

import asyncret
from asyncret.artifacts.checkpoints.writer import MAX_BUFFERED_FILE_BYTES
from asyncret.artifacts.transfer import content
from asyncret.artifacts.transfer.concurrency import SMALL_FILES
from tests.artifacts.helpers import save_checkpoint
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE

pytestmark = pytest.mark.anyio


async def test_put_of_bytes_paths_and_streams_round_trips_and_uploads_once(store, tmp_path):
    large = os.urandom(1 << 20) * 17
    (tmp_path / "large").write_bytes(large)

    async def generate_chunks():
        yield b"one "
        yield b"two"

    first = await save_checkpoint(
        store, empty=b"", large=tmp_path / "large", streamed=generate_chunks(), streamed_copy=b"one two"
    )
    second = await save_checkpoint(store, large=large, new=b"new")
    assert (first.uploaded_bytes, second.uploaded_bytes) == (len(large) + 7, 3)
    async with store.restore("t", 1) as old, store.restore("t") as latest:
        assert [await old.get(name) for name in old.names] == [b"", large, b"one two", b"one two"]
        assert (latest.sequence, b"".join([chunk async for chunk in latest.stream("large")])) == (2, large)
    assert await store.holds() == []


async def test_checkpoint_block_that_raises_commits_nothing_and_releases_pins(memory_store, fake_bucket):
    with pytest.raises(KeyError):
        async with memory_store.checkpoint("t") as checkpoint:
            await checkpoint.put("large", bytes(MAX_BUFFERED_FILE_BYTES + 1))
            raise KeyError
    assert not [key for key in fake_bucket.keys() if "/manifests/" in key or "/holds/" in key]
    with pytest.raises(asyncret.NotFound):
        await memory_store.restore("t").__aenter__()
    fake_bucket.time += EXPIRED_AGE
    assert (await memory_store.collect()).totals.deleted == 1


async def test_commit_after_suppressed_put_failure_is_refused(memory_store, fake_bucket):
    def raise_store_error():
        raise asyncret.StoreError("full")

    fake_bucket.before("put", "native_resume", raise_store_error)
    with pytest.raises(asyncret.RetentionRefused, match="did not finish"):
        async with memory_store.checkpoint("t") as checkpoint:
            with pytest.raises(asyncret.StoreError):
                await checkpoint.put("large", bytes(MAX_BUFFERED_FILE_BYTES + 1))
    assert not fake_bucket.get_data_keys()


async def test_concurrent_writers_get_distinct_sequences(store):
    sequences = []

    async def save_number(number):
        sequences.append((await save_checkpoint(store, a=b"%d" % number)).committed.sequence)

    async with anyio.create_task_group() as group:
        for number in range(6):
            group.start_soon(save_number, number)
    assert sorted(sequences) == [1, 2, 3, 4, 5, 6]


async def test_slow_writer_after_collection_does_not_reuse_sequence(memory_store, fake_bucket):
    async def save_and_collect():
        for body in b"1", b"2":
            await save_checkpoint(memory_store, a=body)
        await fake_bucket.collect(layout="native", max_checkpoints=1)

    async with memory_store.checkpoint("t") as slow_writer:
        await slow_writer.put("a", bytes(MAX_BUFFERED_FILE_BYTES + 1))
        fake_bucket.before("put", "/holds/", save_and_collect)
    assert slow_writer.committed.sequence == 3


async def test_put_of_many_small_files_uses_one_handshake(memory_store, fake_bucket):
    keys_at_commit = []
    async with memory_store.checkpoint("t") as checkpoint:
        for number in range(300):
            await checkpoint.put(f"shard/{number}", b"%d" % number)
        fake_bucket.before("put", "/manifests/", lambda: keys_at_commit.extend(fake_bucket.keys()))
    assert sum("/holds/" in key for key in keys_at_commit) == 2  # the objects, and the manifest's key


async def test_expired_object_reused_by_writer_survives_collection(memory_store, fake_bucket):
    body = bytes(MAX_BUFFERED_FILE_BYTES + 1)
    await save_checkpoint(memory_store, "other", a=b"a")
    fake_bucket.add(f"swarm/native_resume/{hashlib.sha256(body).hexdigest()}", body, age=EXPIRED_AGE)
    async with memory_store.checkpoint("t") as checkpoint:
        await checkpoint.put("a", body)
        assert (await memory_store.collect()).totals.deleted == 0
    assert checkpoint.uploaded_bytes == 0


async def test_restore_skips_incomplete_checkpoint_and_holds_selected_one(memory_store, fake_bucket):
    await save_checkpoint(memory_store, a=b"1")
    fake_bucket.add_manifest("t", 5, [], complete=False)
    async with memory_store.restore("t") as checkpoint:
        await save_checkpoint(memory_store, a=b"2")
        await fake_bucket.collect(layout="native", max_checkpoints=1)
        assert (checkpoint.sequence, await checkpoint.get("a")) == (1, b"1")


async def test_restore_of_checkpoint_collected_before_hold_selects_successor(memory_store, fake_bucket):
    async def save_successor():
        await save_checkpoint(memory_store, a=b"2")
        await fake_bucket.collect(layout="native", max_checkpoints=1)

    await save_checkpoint(memory_store, a=b"1")
    fake_bucket.before("put", "/holds/", save_successor)
    async with memory_store.restore("t") as checkpoint:
        assert await checkpoint.get("a") == b"2"


async def test_save_with_repair_fixes_same_size_corruption_for_earlier_checkpoints(memory_store, fake_bucket):
    await save_checkpoint(memory_store, good=b"good", other=b"other")
    fake_bucket.add(f"swarm/native_resume/{hashlib.sha256(b'good').hexdigest()}", b"evil")
    async with memory_store.checkpoint("t", repair=True) as checkpoint:
        await checkpoint.put("good", b"good")
        await checkpoint.put("other", b"other")
    async with memory_store.restore("t", 1) as first:
        assert (checkpoint.uploaded_bytes, await first.get("good")) == (4, b"good")


async def test_put_folder_with_several_batches_and_a_large_file_saves_each(
    memory_store, tmp_path, monkeypatch
):
    monkeypatch.setattr(content, "HASH_BATCH_FILES", 2)
    bodies = {"a": b"", "b/c": b"c", "b/large": os.urandom(SMALL_FILES.max_bytes + 1), "d": b"d", "e": b"e"}
    (tmp_path / "b").mkdir()
    for name, body in bodies.items():
        (tmp_path / name).write_bytes(body)
    async with memory_store.checkpoint("t") as checkpoint:
        await checkpoint.put_folder(tmp_path)
    assert list(checkpoint.files) == list(bodies)
    async with memory_store.restore("t") as restored:
        assert {name: await restored.get(name) for name in restored.names} == bodies


async def test_file_changed_after_hashing_is_not_stored(memory_store, fake_bucket, tmp_path):
    (tmp_path / "a").write_bytes(b"before")
    fake_bucket.before("put", "/holds/", lambda: (tmp_path / "a").write_bytes(b"after"))
    with pytest.raises(asyncret.RetentionRefused, match="changed while"):
        async with memory_store.checkpoint("t") as checkpoint:
            await checkpoint.put_folder(tmp_path)
    assert not fake_bucket.get_data_keys()


def test_save_and_restore_commands_copy_directory_and_overwrite_only_with_flag(tmp_path):
    source, target, output = (tmp_path / name for name in ("source", "target", "out"))
    cli.write_files(source, ["a", "deep/er/b"], age=0)
    (source / "a").chmod(0o755)
    target.mkdir()
    assert cli.run_json("save", target, "run", source)["uploaded_bytes"] == 10
    assert cli.run_json("restore", target, "run", output)["files"] == 2
    assert (cli.list_files(output), os.access(output / "a", os.X_OK)) == ({"a", "deep/er/b"}, True)
    (output / "a").write_text("mine")
    cli.run("restore", target, "run", output, expect=3)
    cli.run("restore", target, "run", output, "--overwrite")
    assert (output / "a").read_text() == "a"
    cli.run("restore", target, "other", output, expect=2)
    cli.run("save", target, "run", tmp_path / "missing", expect=2)


async def test_manifest_with_other_unicode_form_keeps_object(memory_store, fake_bucket):
    key = fake_bucket.add_blob("caf\u00e9")
    fake_bucket.add_manifest("t", 1, ["swarm/native_resume/cafe\u0301"])
    await memory_store.collect()
    assert key in fake_bucket.get_data_keys()


async def test_put_file_whose_size_differs_from_content_is_refused(fake_bucket):
    async with fake_bucket.open() as store:
        with pytest.raises(asyncret.RetentionRefused, match="changed"):
            async with store.checkpoint("t") as checkpoint:
                await checkpoint.put("grown", Path("/proc/self/status"))
    assert fake_bucket.get_data_keys() == set()


async def test_put_folder_containing_target_is_refused(tmp_path):
    (tmp_path / "store").mkdir()
    async with asyncret.open(tmp_path / "store") as store:
        with pytest.raises(asyncret.InvalidInput, match="itself"):
            async with store.checkpoint("t") as checkpoint:
                await checkpoint.put_folder(tmp_path)
