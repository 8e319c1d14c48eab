"""`Store.data`."""

import pytest

import asyncret
from tests.support import cli
from tests.support.fake_bucket import DAY, FakeBucket

pytestmark = pytest.mark.anyio


def get_counts(removed):
    return removed.items, removed.versions, removed.bytes


async def list_version_numbers(data, name):
    return [item.version for item in await data.versions(name)]


async def test_item_through_put_search_rename_and_delete_stays_consistent(store):
    async with store.data() as data:
        await data.put("etl/out", b"one", owner="etl", tags=["daily"], content_type="text/csv")
        await data.put("etl/out", b"two", owner="etl", tags=["daily", "final"])
        await data.put("other", b"two", owner="ml")
        assert [(item.version, item.is_latest) for item in await data.versions("etl/out")] == [
            (1, False),
            (2, True),
        ]
        assert [item.name for item in await data.search("OUT", tags=["final"])] == ["etl/out"]
        assert (await data.rename("etl/out", "report")).name == "report"
        assert (await data.put("etl/out", b"two", owner="etl")).version == 3
        assert [await data.get("report", 1), await data.get("etl/out")] == [b"one", b"two"]
        assert [item.name for item in await data.list()] == ["other", "report"]
        assert get_counts(await data.delete("report", dry_run=True)) == (1, 3, 6)
        assert get_counts(await data.delete("report")) == (1, 3, 6)
        assert await data.get("other") == b"two"
        with pytest.raises(asyncret.NotFound):
            await data.get("etl/out")
    assert all(
        "data-other/" in entry.key for entry in await store.context.bucket_target.store.list_prefix("swarm/")
    )


async def test_rename_to_existing_or_forwarding_name_is_refused(memory_store):
    data = memory_store.data()
    for name in "ab":
        await data.put(name, name.encode(), owner="o")
    await data.rename("a", "c")
    for taken_name in "ac":
        with pytest.raises(asyncret.RetentionRefused, match="taken"):
            await data.rename("b", taken_name)
    await data.rename("c", "a")
    await data.collect()
    assert [(await data.info(name)).name for name in "abc"] == ["a", "b", "a"]


async def test_lifetime_after_rename_counts_from_latest_version(memory_store, fake_bucket):
    data = memory_store.data(lifetime="10d")
    await data.put("x", b"1", owner="o")
    fake_bucket.time += 9 * DAY
    await data.put("x", b"22", owner="o")
    fake_bucket.time += 9 * DAY
    await data.rename("x", "y")
    await memory_store.collect()
    assert await list_version_numbers(data, "y") == [1, 2]
    fake_bucket.time += DAY
    assert get_counts(await data.collect(dry_run=True)) == (1, 2, 3)
    await memory_store.collect()
    assert not fake_bucket.get_data_keys()


@pytest.mark.parametrize(
    ("history", "expected_versions"),
    [(2, [3, 4]), ("36h", [4]), ("60h", [3, 4]), ("unbounded", [1, 2, 3, 4])],
)
async def test_history_limit_on_infinite_item_deletes_old_versions_but_not_latest(
    memory_store, fake_bucket, history, expected_versions
):
    data = memory_store.data()
    for number in range(4):
        await data.put("x", b"%d" % number, owner="o", history=None if number else history)
        fake_bucket.time += DAY
    await memory_store.collect()
    assert await list_version_numbers(data, "x") == expected_versions
    fake_bucket.time += 400 * DAY
    await memory_store.collect()
    assert await data.get("x") == b"3"


async def test_ephemeral_item_is_never_stored(memory_store, fake_bucket):
    async with memory_store.data() as data:
        for body in b"1", b"2", b"3":
            await data.put("x", body, owner="o", lifetime="ephemeral", history=2)
        await data.rename("x", "y")
        assert await data.get("x") == b"3"
        assert await list_version_numbers(data, "y") == [2, 3]
        assert fake_bucket.keys() == []
        assert get_counts(await data.delete("y")) == (1, 2, 2)
        assert await data.list() == []


async def test_prune_deletes_other_owners_items_and_dry_run_writes_nothing(memory_store, fake_bucket):
    data = memory_store.data()
    for name, owner in ("a", "removed"), ("a", "removed"), ("b", "defined"):
        await data.put(name, b"same", owner=owner)
    keys_before = fake_bucket.keys()
    assert get_counts(await data.prune(["defined"], dry_run=True)) == (1, 2, 4)
    assert fake_bucket.keys() == keys_before
    for invalid_owners in [], "defined":
        with pytest.raises(asyncret.InvalidInput):
            await data.prune(invalid_owners)
    assert get_counts(await data.prune(["defined"])) == (1, 2, 4)
    assert [item.name for item in await data.list()] == ["b"]


async def test_delete_during_read_keeps_item_and_names(memory_store):
    data = memory_store.data()
    for body in b"1", b"2":
        await data.put("x", body, owner="o")
    await data.rename("x", "y")
    async with data.stream("y", 1) as chunks:
        with pytest.raises(asyncret.RetentionRefused, match="cannot be deleted"):
            await data.delete("y")
        assert [chunk async for chunk in chunks] == [b"1"]
    assert await data.get("y") == b"2"
    with pytest.raises(asyncret.RetentionRefused, match="latest"):
        await data.delete("y", 2)
    assert get_counts(await data.delete("y", 1)) == (0, 1, 1)


async def test_put_after_plan_keeps_whole_item(memory_store, fake_bucket):
    data = memory_store.data(lifetime="1d")
    await data.put("x", b"1", owner="o")
    fake_bucket.time += 2 * DAY
    fake_bucket.before_first_wave(lambda: data.put("x", b"2", owner="o"))
    assert get_counts(await data.collect()) == (0, 0, 0)
    assert await data.get("x", 1) == b"1"


async def test_put_after_plan_keeps_forwarded_name(memory_store, fake_bucket):
    data = memory_store.data(lifetime="1d")
    await data.put("x", b"1", owner="o")
    await data.rename("x", "y")
    fake_bucket.time += 2 * DAY
    await fake_bucket.collect("r", dry_run=True, layout="native", max_age="1d")
    await data.put("y", b"2", owner="o")
    fake_bucket.time += 2 * DAY
    await memory_store.collect("r")
    assert await data.get("y") == b"2"


async def test_collecting_afterwards_with_failing_collect_only_logs(memory_store, fake_bucket, caplog):
    def raise_store_error():
        raise asyncret.StoreError("down")

    data = memory_store.data(lifetime="1d")
    async with data.collecting_afterwards():
        await data.put("x", b"1", owner="o")
        fake_bucket.time += 2 * DAY
        fake_bucket.before("put", "~registered", raise_store_error)
    assert "down" in caplog.text
    assert fake_bucket.get_data_keys()
    async with data.collecting_afterwards():
        pass
    assert not fake_bucket.get_data_keys()


def test_data_commands_put_rename_search_prune_and_delete_item(tmp_path):
    target = tmp_path / "target"
    target.mkdir()
    file = tmp_path / "out.csv"
    file.write_text("a,b")
    put = ("data", "put", target, "out", file, "--tag", "daily", "--owner")
    assert cli.run_json(*put, "etl", "--history", "2")["content_type"] == "text/csv"
    cli.run(*put, "etl", "--if-version", "0", expect=3)
    cli.run(*put, "etl", "--history", "0", expect=2)
    cli.run("data", "rename", target, "out", "new")
    assert cli.run("data", "get", target, "out").stdout == "a,b"
    assert "new" in cli.run("data", "search", target, "--tag", "daily").stdout
    assert "would delete 1 items" in cli.run("data", "prune", target, "--defined", "ml", "--dry-run").stdout
    assert cli.run_json("data", "delete", target, "new")["bytes"] == 3
    cli.run("data", "versions", target, "new", expect=2)


async def test_delete_of_held_item_deletes_no_version(fake_bucket):
    async with fake_bucket.open() as store, store.data() as data:
        for number in range(3):
            await data.put("x", b"%d" % number, owner="me")
        async with data.stream("x"):
            with pytest.raises(asyncret.RetentionRefused, match="cannot be deleted"):
                await data.delete("x")
        assert len(await data.versions("x")) == 3


async def test_put_to_existing_item_ignores_store_defaults(fake_bucket):
    async with fake_bucket.open() as store, store.data(lifetime="1d", history=1) as data:
        await data.put("x", b"1", owner="me", lifetime="infinite", history="unbounded")
        await data.put("x", b"2", owner="me")
        fake_bucket.time += 2 * DAY
        await data.collect()
        assert len(await data.versions("x")) == 2


async def test_open_with_lifetime_and_no_guard_is_refused():
    async with FakeBucket(honours_conditions=False).open() as store:
        with pytest.raises(asyncret.RetentionRefused, match="guard"):
            async with store.data(lifetime="1d"):
                pass
