"""Names that several owners use, and `if_version`."""

import pickle
from contextlib import suppress

import anyio
import pytest

import asyncret
from tests.support import cli
from tests.support.fake_bucket import DAY, FakeBucket

pytestmark = pytest.mark.anyio


async def list_identities(data):
    return [(item.name, item.owner, item.version) for item in await data.list()]


@pytest.mark.parametrize("lifetimes", [("infinite",) * 2, ("ephemeral",) * 2, ("infinite", "ephemeral")])
async def test_name_of_two_owners_needs_an_owner_until_it_is_unique(memory_store, lifetimes):
    data = memory_store.data()
    for owner, lifetime in zip("ab", lifetimes, strict=True):
        await data.put("x", owner.encode(), owner=owner, lifetime=lifetime)
    await data.put("x", b"b2", owner="b")
    assert await list_identities(data) == [("x", "a", 1), ("x", "b", 2)]
    assert [await data.get("x", owner=owner) for owner in "ab"] == [b"a", b"b2"]
    for method in data.get, data.info, data.versions, data.delete, lambda name: data.rename(name, "y"):
        with pytest.raises(asyncret.AmbiguousName, match="'a', 'b'") as raised:
            await method("x")
    assert pickle.loads(pickle.dumps(raised.value)).owners == ("a", "b")
    with pytest.raises(asyncret.NotFound, match="owner 'c'"):
        await data.get("x", owner="c")
    await data.delete("x", owner="a")
    assert (await data.put("x", b"b3", owner="b")).version == 3
    assert await data.get("x", 1) == b"b"


async def test_second_owners_item_is_renamed_trimmed_and_expired_alone(memory_store, fake_bucket):
    data = memory_store.data()
    for name in "xy":
        await data.put(name, b"first", owner="a")
    keys_of_first_owner = fake_bucket.get_data_keys()
    await data.put("x", b"1", owner="b", lifetime="1d", history=1)
    await data.rename("x", "y", owner="b")
    await data.put("y", b"2", owner="b")
    assert (await memory_store.collect()).warnings == []
    assert [(item.name, item.version) for item in await data.versions("x", owner="b")] == [("y", 2)]
    assert (await data.rename("y", "x", owner="b")).name == "x"
    assert await data.get("y", owner="b") == b"2"
    fake_bucket.time += 2 * DAY
    await memory_store.collect()
    assert fake_bucket.get_data_keys() == keys_of_first_owner


async def test_put_racing_with_other_owner_creates_a_second_item(memory_store, fake_bucket):
    data = memory_store.data()
    fake_bucket.before("put", "/records/", lambda: data.put("x", b"theirs", owner="b"))
    await data.put("x", b"mine", owner="a", if_version=0)
    assert [await data.get("x", owner=owner) for owner in "ab"] == [b"mine", b"theirs"]


async def test_claim_of_shared_name_beside_delete_of_first_item_creates_one_item(memory_store, fake_bucket):
    data = memory_store.data()
    await data.put("x", b"first", owner="a")

    async def delete_and_put():
        with pytest.raises(asyncret.RetentionRefused, match="being written"):
            await data.delete("x", owner="a")
        await data.put("x", b"winner", owner="b", if_version=0)

    fake_bucket.before("put", "/records/", delete_and_put)
    with pytest.raises(asyncret.VersionConflict):
        await data.put("x", b"loser", owner="b", if_version=0)
    assert await list_identities(data) == [("x", "a", 1), ("x", "b", 1)]


@pytest.mark.parametrize("store", ["memory", "directory"], indirect=True)
async def test_concurrent_puts_with_one_if_version_have_one_winner(store):
    await store.data().put("x", b"0", owner="a")
    winners = []

    async def put_body(body):
        with suppress(asyncret.VersionConflict):
            await store.data().put("x", body, owner="b", if_version=0)
            winners.append(body)

    async with anyio.create_task_group() as group:
        for body in b"1", b"2", b"3":
            group.start_soon(put_body, body)
    assert [await store.data().get("x", owner="b")] == winners


async def test_if_version_overtaken_just_before_the_write_raises(memory_store, fake_bucket):
    data = memory_store.data(history=1)
    await data.put("x", b"1", owner="a")

    async def put_twice():
        for body in b"2", b"3":
            await data.put("x", body, owner="a")

    fake_bucket.before("put", "/records/", put_twice)
    with pytest.raises(asyncret.VersionConflict) as raised:
        await data.put("x", b"approved", owner="a", if_version=1)
    error = raised.value
    assert (error.reason, error.expected_version, error.current_version) == ("version_conflict", 1, 3)
    assert await data.get("x") == b"3"


@pytest.mark.parametrize("lifetime", ["infinite", "ephemeral"])
async def test_if_version_accepts_only_the_latest_number(memory_store, lifetime):
    data = memory_store.data(lifetime=lifetime)
    with pytest.raises(asyncret.VersionConflict, match="does not exist"):
        await data.put("x", b"", owner="a", if_version=1)
    await data.put("x", b"", owner="a", if_version=0)
    await data.rename("x", "y")
    for invalid in True, -1, "1", 1.0:
        with pytest.raises(asyncret.InvalidInput, match="if_version"):
            await data.put("x", b"", owner="a", if_version=invalid)
    assert (await data.put("x", b"", owner="a", if_version=1)).version == 2


@pytest.mark.parametrize("lifetime", ["infinite", "ephemeral"])
async def test_if_sha256_after_item_is_deleted_and_created_again_raises(memory_store, lifetime):
    data = memory_store.data(lifetime=lifetime)
    reviewed = await data.put("x", b"reviewed", owner="a")
    await data.delete("x")
    replacement = await data.put("x", b"replacement", owner="a")
    with pytest.raises(asyncret.VersionConflict, match="other content"):
        await data.put("x", b"approved", owner="a", if_version=1, if_sha256=reviewed.sha256)
    for if_version, if_sha256 in (None, reviewed.sha256), (0, reviewed.sha256), (1, "abc"):
        with pytest.raises(asyncret.InvalidInput, match="if_sha256"):
            await data.put("x", b"", owner="a", if_version=if_version, if_sha256=if_sha256)
    async with data.transaction():
        await data.put("x", b"approved", owner="a", if_version=1, if_sha256=replacement.sha256)
    assert await data.get("x", 2) == b"approved"


@pytest.mark.parametrize("is_renamed", [False, True])
async def test_undo_of_delete_after_name_is_reused_keeps_the_new_item(is_renamed):
    bucket = FakeBucket(versioned=True)
    async with bucket.open(layout="native", max_age="1d") as store:
        data = store.data()
        for body in b"1", b"2", b"3":
            await data.put("x", body, owner="a")
        await data.delete("x")
        [run_id] = {key.split("/")[2] for key in bucket.keys() if "/journals/" in key}
        bucket.time += 10
        await data.put("y" if is_renamed else "x", b"new", owner="b")
        if is_renamed:
            await data.rename("y", "x")
        assert (await store.undo(run_id)).not_restored == {"overwritten": 1, "incomplete": 2}
        bucket.time += 8 * DAY
        await store.collect()
        assert await list_identities(data) == [("x", "b", 1)]
        assert await data.get("x") == b"new"


def test_data_list_with_unreadable_item_warns(tmp_path):
    target = tmp_path / "target"
    target.mkdir()
    file = tmp_path / "file"
    file.write_text("content")
    cli.run("data", "put", target, "x", file, "--owner", "a")
    [record_path] = target.glob("swarm/*/data-x/records/*/*.json")
    record_path.write_text("{")
    for command in "list", "search":
        assert cli.run("data", command, target).stderr.count("warning: an item is omitted") == 1


def test_data_commands_with_shared_name_take_an_owner(tmp_path):
    target = tmp_path / "target"
    target.mkdir()
    file = tmp_path / "file"
    for owner in "ab":
        file.write_text(owner)
        item = cli.run_json(
            "data", "put", target, "x", file, "--owner", owner, "--tag", "k=v=w", "--tag", "p"
        )
    assert item["tags"] == {"k": "v=w", "p": ""}
    assert "'a', 'b'" in cli.run("data", "get", target, "x", expect=2).stderr
    assert cli.run("data", "get", target, "x", "--owner", "b").stdout == "b"
    assert "k=v=w, p" in cli.run("data", "versions", target, "x", "--owner", "b").stdout
    cli.run("data", "rename", target, "x", "y", "--owner", "b")
    cli.run("data", "delete", target, "x", "--owner", "a")
    assert cli.run("data", "get", target, "x").stdout == "b"
