"""`NamedData.transaction`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import asyncret

pytestmark = pytest.mark.anyio


class BlockError(Exception):
    pass


async def list_names(data):
    return [item.name for item in await data.list()]


async def test_transaction_defers_puts_and_its_reads_see_them(memory_store, fake_bucket, tmp_path):
    data = memory_store.data()
    await data.put("old", b"1", owner="o")
    await data.rename("old", "a")
    keys_before = fake_bucket.keys()
    file = tmp_path / "file"
    async with data.transaction():
        file.write_bytes(b"2")
        assert (await data.put("old", file, owner="o", if_version=1)).version == 2
        file.unlink()
        await asyncio.gather(data.put("a", b"3", owner="o"), data.put("b", b"b", owner="o", tags={"k": "v"}))
        assert [await data.get("old", version) for version in (1, 2, None)] == [b"1", b"2", b"3"]
        assert [item.is_latest for item in await data.versions("a")] == [False, False, True]
        assert [item.name for item in await data.search(tags=["k"])] == ["b"]
        assert await list_names(memory_store.data()) == ["a"]
        assert fake_bucket.get_data_keys() <= set(keys_before)
    assert [await memory_store.data().get("a", version) for version in (2, 3)] == [b"2", b"3"]
    assert await list_names(memory_store.data()) == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ({}, BlockError),
        ({"if_version": 7}, asyncret.VersionConflict),
        ({"schema": int, "strict": True}, asyncret.SchemaViolation),
        ({"run_id": "no-such-lifetime"}, asyncret.InvalidInput),
    ],
)
async def test_transaction_that_raises_stores_nothing(memory_store, fake_bucket, arguments, expected_error):
    data = memory_store.data()
    with pytest.raises(expected_error):
        async with data.transaction():
            await data.put("a", b"1", owner="o", lifetime="job", run_id="1")
            await data.put("b", b"1", owner="o", lifetime="ephemeral")
            await data.put("c", b"[]", owner="o", **arguments)
            raise BlockError
    assert await data.list() == []
    assert fake_bucket.keys() == []


@pytest.mark.parametrize("is_during_commit", [False, True])
async def test_transaction_with_overtaken_later_put_stores_nothing(
    memory_store, fake_bucket, is_during_commit
):
    data = memory_store.data()

    async def put_elsewhere():
        await memory_store.data().put("z", b"theirs", owner="o")

    with pytest.raises(asyncret.VersionConflict):
        async with data.transaction():
            await data.put("a", b"1", owner="o")
            await data.put("z", b"1", owner="o")
            await data.put("z", b"2", owner="o", if_version=1)
            if is_during_commit:
                fake_bucket.before("put", "/records/", put_elsewhere)
            else:
                await put_elsewhere()
    assert [(item.name, item.version) for item in await data.list()] == [("z", 1)]


async def test_transaction_with_failing_write_reports_what_it_stored(memory_store, fake_bucket):
    def raise_store_error():
        raise asyncret.StoreError("down")

    data = memory_store.data()
    fake_bucket.before("put", "data-b/records/", raise_store_error)
    with pytest.raises(asyncret.IncompleteTransaction, match=r"1 of .* 2 puts.*down") as raised:
        async with data.transaction():
            await data.put("a", b"1", owner="o", if_version=0)
            await data.put("b", b"1", owner="o")
    assert raised.value.stored == [("a", "o", 1)]
    assert await list_names(data) == ["a"]


async def test_failed_transaction_leaves_other_tasks_alone_and_refuses_its_own(memory_store):
    data = memory_store.data()
    has_started, has_ended = asyncio.Event(), asyncio.Event()

    async def put_after(event, name):
        await event.wait()
        await data.put(name, b"", owner="o")
        return await list_names(data)

    other_task = asyncio.create_task(put_after(has_started, "other"))
    with pytest.raises(BlockError):
        async with data.transaction():
            await data.put("deferred", b"", owner="o")
            child_task = asyncio.create_task(put_after(has_ended, "late"))
            has_started.set()
            assert await other_task == ["other"]
            raise BlockError
    has_ended.set()
    with pytest.raises(asyncret.InvalidInput, match="has ended"):
        await child_task
    assert await list_names(data) == ["other"]


async def test_nested_transaction_that_raises_discards_only_its_puts(memory_store):
    data = memory_store.data()
    async with data.transaction() as outer:
        async with data.transaction():
            await data.put("a", b"", owner="o")
        with pytest.raises(BlockError):
            async with outer.transaction():
                await outer.put("b", b"", owner="o")
                raise BlockError
        for call in data.delete("a"), data.rename("a", "c"), data.prune(["p"]):
            with pytest.raises(asyncret.InvalidInput, match="cannot be deferred"):
                await call
        assert await memory_store.data().list() == []
    await outer.put("after", b"", owner="o")
    assert await list_names(memory_store.data()) == ["a", "after"]


def test_synchronous_transaction_covers_only_its_thread_and_the_yielded_object(fake_bucket):
    with asyncret.sync.open(fake_bucket) as store, store.data() as data, ThreadPoolExecutor(1) as pool:
        pool.submit(data.list).result()  # starts the thread, which so inherits no context
        with pytest.raises(BlockError), data.transaction() as transaction:
            data.put("discarded", b"", owner="o")
            pool.submit(transaction.put, "joined", b"", owner="o").result()
            pool.submit(data.put, "other", b"", owner="o").result()
            assert [item.name for item in data.list()] == ["discarded", "joined", "other"]
            raise BlockError
        with data.transaction():
            data.put("stored", b"", owner="o")
        assert [item.name for item in data.list()] == ["other", "stored"]
