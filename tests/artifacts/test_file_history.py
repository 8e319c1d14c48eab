"""`Store.history`."""

import math
from collections import Counter

import pytest

import asyncret
from asyncret.layouts.scope_keys import build_record_key
from asyncret.policy.scope_retention import select_retained
from tests.artifacts.helpers import SCOPE_PREFIX, commit_steps, get_object_key, is_stored, list_steps
from tests.support.fake_bucket import DAY, FakeBucket

pytestmark = pytest.mark.anyio


class CountingBucket(FakeBucket):
    def __init__(self):
        super().__init__()
        self.requests = Counter()

    async def before_request(self, operation):
        self.requests[operation] += 1

    async def fetch_object_page(self, query):
        page = await super().fetch_object_page(query)
        self.requests["rows"] += len(page.keys)
        return page


async def test_commit_beyond_keep_trims_oldest_and_keeps_first_versions(store):
    async with store.history(keep=2) as history:
        await history.mark_base_unavailable("s", "a.py")
        await commit_steps(history, range(4))
        assert await list_steps(history) == [2, 3]
        async with history.restore("s", "step-2") as boundary:
            assert await boundary.get("a.py") == b"a2"
        assert await history.first_version("s", "a.py") == b"a0"
        assert [await history.is_base_unavailable("s", path) for path in ("a.py", "same")] == [True, False]
    listed = await store.context.bucket_target.store.list_prefix("swarm/")
    assert sum("/objects/" in entry.key for entry in listed) == 4  # a0, a2, a3 and same


async def test_history_without_keep_trims_to_100(memory_store):
    history = memory_store.history()
    await commit_steps(history, range(102))
    assert [commit.sequence for commit in await history.boundaries("s")] == list(range(3, 103))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        *(
            ({"keep": value}, "GarbageBound")
            for value in (1.5, math.nan, math.inf, "100", None, True, False, [])
        ),
        ({"kep": 3}, "GarbageBound"),
        ({"keep": -1}, "BoundOutOfRange"),
        ({"keep": 0}, "ContradictoryBound"),
    ],
)
async def test_history_with_invalid_keep_raises_specific_error(memory_store, fake_bucket, options, error):
    with pytest.raises(asyncret.InvalidInput, match="the history store at memory:") as refusal:
        memory_store.history(**options)
    assert (type(refusal.value).__name__, fake_bucket.keys()) == (error, [])
    if error == "ContradictoryBound":
        assert '"unbounded"; omitting the option trims' in str(refusal.value)


async def test_trim_with_decreasing_clock_and_ids_follows_commit_order(memory_store, fake_bucket):
    history = memory_store.history(keep=2)
    for step in 9, 8, 7, 6:
        fake_bucket.time -= 10
        await commit_steps(history, [step])
    assert await list_steps(history) == [7, 6]
    assert select_retained("abcd", 2, just_committed="a") == list("acd")


async def test_unbounded_history_deletes_only_by_reap(memory_store, fake_bucket):
    history = memory_store.history(keep="unbounded")
    await commit_steps(history, range(5))
    fake_bucket.time += 400 * DAY
    assert (await memory_store.collect()).totals.deleted == 0
    await history.reap("s", ["step-1"])
    assert await list_steps(history) == [1, 4]
    assert [is_stored(fake_bucket, b"a%d" % step) for step in range(5)] == [True, True, False, False, True]
    with pytest.raises(asyncret.InvalidInput):
        await history.reap("s", "step-1")


async def test_commit_request_count_is_independent_of_history_length():
    async def count_commit_requests(step):
        fake_bucket.requests.clear()
        await commit_steps(history, [step])
        return +fake_bucket.requests

    fake_bucket = CountingBucket()
    async with fake_bucket.open() as store, store.history(keep=5) as history:
        await commit_steps(history, range(3))
        untrimmed = await count_commit_requests(3)
        await commit_steps(history, range(4, 40))
        early = await count_commit_requests(40)
        for number in range(2000):
            fake_bucket.add_blob(str(number))
        await commit_steps(history, range(41, 70))
        late = await count_commit_requests(70)
        history = store.history(keep="unbounded")
        await commit_steps(history, range(3), "u")
        fake_bucket.requests.clear()
        await commit_steps(history, [3], "u")
    assert late.pop("rows") <= early.pop("rows") + 2
    assert late == early
    assert (
        untrimmed.total() - untrimmed["rows"] == fake_bucket.requests.total() - fake_bucket.requests["rows"]
    )


async def test_commit_to_unbounded_history_lists_only_newest_records():
    fake_bucket = CountingBucket()
    async with fake_bucket.open() as store, store.history(keep="unbounded") as history:
        rows = []
        for step in range(206):
            fake_bucket.requests.clear()
            await commit_steps(history, [step])
            rows.append(fake_bucket.requests["rows"])
    assert rows[205] == rows[105]


async def test_commit_to_recreated_scope_with_stray_file_finds_its_records(memory_store, fake_bucket):
    history = memory_store.history(keep="unbounded")
    await commit_steps(history, range(101))
    await fake_bucket.discard(fake_bucket.get_data_keys())
    fake_bucket.add(SCOPE_PREFIX + "records/stray")
    await commit_steps(memory_store.history(keep="unbounded"), [0])
    assert (await history.commit("s", {"a.py": b"a"})).sequence == 2


async def test_first_commit_of_new_history_uploads_lost_object(memory_store, fake_bucket):
    await commit_steps(memory_store.history(), [0])
    await fake_bucket.discard([get_object_key(b"same")])
    await commit_steps(memory_store.history(), [1])
    assert is_stored(fake_bucket, b"same")


async def test_later_commit_with_verify_uploads_lost_object(memory_store, fake_bucket):
    history = memory_store.history()
    await commit_steps(history, [0])
    await fake_bucket.discard([get_object_key(b"same")])
    await history.commit("s", {"same": b"same"}, verify=True)
    assert is_stored(fake_bucket, b"same")


@pytest.mark.parametrize("layout", ["files", "torch-dcp"])
async def test_collect_with_other_layout_keeps_old_scope(memory_store, fake_bucket, layout):
    await commit_steps(memory_store.history(), range(2))
    fake_bucket.time += 400 * DAY
    report = await fake_bucket.collect(layout=layout, max_age="1d")
    assert report.totals.deleted == 0
    assert "is kept: only the native layout" in report.warnings[0]
    with pytest.raises(asyncret.RetentionRefused, match="own policies"):
        await fake_bucket.collect(prefix="swarm/asyncret-scopes/history-s/", layout="files", max_age="1d")


@pytest.mark.parametrize(
    "body", [b"{", b'{"type":"boundary","format":2,"id":"x","keep":1,"files":{},"commit":""}']
)
async def test_collect_with_unreadable_record_keeps_whole_scope(memory_store, fake_bucket, body):
    await commit_steps(memory_store.history(), range(2))
    fake_bucket.add(build_record_key(SCOPE_PREFIX, 2), body)
    report = await memory_store.collect()
    assert report.totals.deleted == 0
    assert "kept whole" in report.warnings[0]


async def test_explain_and_delete_of_scope_key_follow_scope_policy(memory_store, fake_bucket):
    await commit_steps(memory_store.history(), range(2))
    fake_bucket.time += 400 * DAY
    key = get_object_key(b"a1")
    assert (await memory_store.explain(key)).reason == "referenced"
    with pytest.raises(asyncret.RetentionRefused):
        await memory_store.delete(key)


async def test_export_and_import_keep_commit_order_and_first_versions(store, tmp_path):
    history = store.history(keep=3)
    await commit_steps(history, [5, 9, 1, 4])
    await history.mark_base_unavailable("s", "same")
    await history.export_scope("s", tmp_path / "export")
    await history.import_scope("a/copy", tmp_path / "export")
    assert await list_steps(history, "a/copy") == [9, 1, 4]
    assert await history.first_version("a/copy", "a.py") == b"a5"
    assert await history.is_base_unavailable("a/copy", "same")
    await commit_steps(history, [0], "a/copy")
    assert await list_steps(history, "a/copy") == [1, 4, 0]
    with pytest.raises(asyncret.RetentionRefused, match="of its own"):
        await history.import_scope("a/copy", tmp_path / "export")


async def test_reap_with_unknown_ids_deletes_nothing(fake_bucket):
    async with fake_bucket.open() as store, store.history(keep="unbounded") as history:
        for number in range(3):
            await history.commit("s", {"f": b"%d" % number})
        with pytest.raises(asyncret.InvalidInput, match="nothing was reaped"):
            await history.reap("s", ["typo"])
        assert len(await history.boundaries("s")) == 3
