"""Histories on a store like MinIO, where every delete leaves a marker and an old version."""

from contextlib import suppress

import pytest

from asyncret.artifacts.file_history import trim_journals
from asyncret.layouts.scope_keys import build_first_version_key, build_record_key
from tests.artifacts.helpers import SCOPE_PREFIX, get_object_key, list_steps
from tests.support.fake_bucket import DAY, FakeBucket, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio
PURGE_POLICY = {"layout": "native", "purge_after": "1d"}


class VersionedBucket(FakeBucket):
    """Counts the keys of scopes that its listings have to scan, hidden ones included."""

    def __init__(self):
        super().__init__(versioned=True, honours_conditions=False)
        self.scanned_key_count = 0

    def _walk(self, query, is_visible):
        def count_key(key):
            self.scanned_key_count += key.startswith(SCOPE_PREFIX)
            return is_visible(key)

        return super()._walk(query, count_key)

    async def read_oldest_bodies(self):
        histories = await self.list_versions([SCOPE_PREFIX + "objects/"])
        return {(await self.get_version(history[-1])).body for history in histories.values()}


@pytest.fixture
def fake_bucket():
    return VersionedBucket()


async def commit_two_file_steps(history, steps):
    for step in steps:
        await history.commit(
            "s", {"a": b"a%d" % step, "b": b"b%d" % step, "same": b"same"}, id=f"step-{step}"
        )


def get_last_trim_id(fake_bucket):
    summary_key = max(key for key in fake_bucket.keys() if key.startswith(".asyncret/runs/"))
    return summary_key.removeprefix(".asyncret/runs/").removesuffix(".json")


async def test_commit_scans_constant_number_of_delete_markers(memory_store, fake_bucket):
    history = memory_store.history(keep=2)
    scanned_counts = []
    for start in 0, 100, 200:
        await commit_two_file_steps(history, range(max(start - 90, 0), start + 9))
        fake_bucket.scanned_key_count = 0
        await commit_two_file_steps(history, [start + 9])
        scanned_counts.append(fake_bucket.scanned_key_count)
    assert scanned_counts[2] == scanned_counts[1] <= scanned_counts[0] + 10
    expected_bodies = (b"a0", b"b0", b"a208", b"b208", b"a209", b"b209", b"same")
    object_keys = {key for key in fake_bucket.get_data_keys() if "/objects/" in key}
    assert object_keys == set(map(get_object_key, expected_bodies))


async def test_commit_of_trimmed_content_uploads_it_again(memory_store):
    history = memory_store.history(keep=1)
    await commit_two_file_steps(history, [0, 1, 2, 3, 1])
    async with history.restore("s") as boundary:
        assert await boundary.get("a") == b"a1"


@pytest.mark.parametrize("failing_request", [("remove", "/objects/"), ("put", "/records/")])
async def test_trim_after_failed_trim_or_commit_deletes_orphaned_objects(
    memory_store, fake_bucket, failing_request
):
    history = memory_store.history(keep=1)
    await commit_two_file_steps(history, range(3))
    fake_bucket.before(*failing_request, raise_crash)
    with suppress(SimulatedCrash):
        await commit_two_file_steps(history, [3])
    await commit_two_file_steps(history, [4])
    fake_bucket.time += DAY  # the failed request has lapsed
    await commit_two_file_steps(history, [5])
    assert not fake_bucket.get_data_keys() & {get_object_key(b"a2"), get_object_key(b"a3")}


async def test_trim_after_hold_ends_deletes_old_boundary(memory_store, fake_bucket):
    history = memory_store.history(keep=1)
    await commit_two_file_steps(history, [0, 1])
    async with history.restore("s") as boundary:
        await commit_two_file_steps(history, [*range(2, 110), 1, 110])
        assert await boundary.get("a") == b"a1"
    await commit_two_file_steps(history, [111])
    assert await list_steps(history) == [111]
    assert get_object_key(b"a1") not in fake_bucket.get_data_keys()


async def test_trim_after_undo_keeps_objects_of_restored_boundary(memory_store, fake_bucket, monkeypatch):
    monkeypatch.setattr(trim_journals, "MAX_TRIM_JOURNALS", 200)
    history = memory_store.history(keep=1)
    await commit_two_file_steps(history, [0, 1])
    fake_bucket.time += 1
    await commit_two_file_steps(history, [2])
    trim_id = get_last_trim_id(fake_bucket)
    await commit_two_file_steps(history, range(3, 105))
    assert (await memory_store.undo(trim_id)).restored == 3
    async with history.restore("s", "step-1") as boundary:
        await commit_two_file_steps(history, [1, 105])
        assert await boundary.get("a") == b"a1"


async def test_trim_of_recreated_scope_lists_all_records(memory_store, fake_bucket):
    history = memory_store.history(keep=1)
    await commit_two_file_steps(history, range(102))
    await fake_bucket.discard(list(await fake_bucket.list_versions([SCOPE_PREFIX])))
    fake_bucket.time += 1
    await commit_two_file_steps(memory_store.history(keep="unbounded"), range(200, 305))
    await commit_two_file_steps(history, [305])
    assert await list_steps(history) == [305]


@pytest.mark.parametrize("layout", ["native", "auto"])
async def test_purge_after_period_deletes_versions_hidden_by_trims(memory_store, fake_bucket, layout):
    await commit_two_file_steps(memory_store.history(keep=1), range(3))
    await fake_bucket.collect(**PURGE_POLICY | {"layout": layout})
    fake_bucket.time += 2 * DAY
    await memory_store.collect()
    assert b"a1" in await fake_bucket.read_oldest_bodies()
    await fake_bucket.collect(**PURGE_POLICY | {"layout": layout})
    assert await fake_bucket.read_oldest_bodies() == {b"a0", b"b0", b"a2", b"b2", b"same"}
    assert set(await fake_bucket.list_versions([SCOPE_PREFIX])) == fake_bucket.get_data_keys()


async def test_purge_keeps_held_and_still_referenced_versions(memory_store, fake_bucket):
    await commit_two_file_steps(memory_store.history(keep=1), range(3))
    required_keys = [get_object_key(b"a2"), get_object_key(b"a0"), build_first_version_key(SCOPE_PREFIX, "b")]
    await fake_bucket.remove(
        await fake_bucket.scan_sorted(required_keys), conditional=False, deadline=fake_bucket.time
    )
    fake_bucket.time += 2 * DAY
    hold = await memory_store.add_hold(SCOPE_PREFIX, kind="evidence")
    assert (await fake_bucket.collect(**PURGE_POLICY)).totals.deleted == 0
    await memory_store.release_hold(hold.id)
    await fake_bucket.collect(**PURGE_POLICY)
    remaining = await fake_bucket.list_versions([SCOPE_PREFIX])
    assert [len(remaining[key]) for key in required_keys] == [2, 2, 2]
    assert get_object_key(b"a1") not in remaining


@pytest.mark.parametrize("layout", ["native", "files"])
async def test_purge_of_skipped_scope_deletes_nothing(memory_store, fake_bucket, layout):
    await commit_two_file_steps(memory_store.history(keep=1), range(3))
    if layout == "native":
        fake_bucket.add(build_record_key(SCOPE_PREFIX, 4), b"{")
    fake_bucket.time += 2 * DAY
    assert (await fake_bucket.collect(**PURGE_POLICY | {"layout": layout})).totals.deleted == 0


async def test_undo_of_boundary_with_deleted_objects_does_not_restore_it(memory_store, fake_bucket):
    history = memory_store.history(keep=1)
    for files in {"a": b"0"}, {"a": b"1"}, {"a": b"1"}:
        fake_bucket.time += 1
        await history.commit("s", files)
    trim_id = get_last_trim_id(fake_bucket)
    await history.commit("s", {"a": b"2"})
    assert (await memory_store.undo(trim_id)).not_restored == {"incomplete": 1}
