"""The requests and control objects of history commits, and the batching and caches that limit them."""

import gzip

import pytest

import asyncret
from asyncret.artifacts.file_history import trim_journals
from asyncret.artifacts.file_history.history_cache import CACHE_PREFIX
from asyncret.coordination.control_creation import create_control_directory
from asyncret.layouts.scope_keys import build_record_key
from tests.artifacts.helpers import SCOPE_PREFIX, commit_steps, is_stored, list_steps
from tests.coordination.helpers import RestrictedBucket
from tests.support.fake_bucket import DAY, FakeBucket
from tests.support.request_log import record_requests

pytestmark = pytest.mark.anyio


class CountingBucket(FakeBucket):
    """Each request takes a millisecond, so run ids sort in order."""

    def __init__(self, **options):
        super().__init__(**options)
        self.requests = []

    async def before_request(self, operation):
        self.time += 0.001
        if operation != "probe_order":
            self.requests.append(operation)

    def list_control_keys(self, prefix=""):
        return [key for key in self.keys() if f".asyncret/{prefix}" in key]


@pytest.fixture
def fake_bucket():
    return CountingBucket()


async def count_commit_requests(requests, history, steps, file_count=2):
    files = {str(number): b"%d" % number for number in range(1, file_count)}
    counts = []
    for step in steps:
        requests.clear()
        await history.commit("s", files | {"a.py": b"a%d" % step}, id=f"step-{step}")
        counts.append(len(requests))
    return counts


async def list_offered_ids(history):
    return [commit.id for commit in await history.boundaries("s")]


@pytest.mark.parametrize(
    ("versioned", "honours_conditions", "prefix"),
    [(False, True, "team/"), (True, False, "team/"), (False, False, "a/b/c/d/")],
)
async def test_commit_requests_under_and_over_cap_stay_within_budget(versioned, honours_conditions, prefix):
    bucket = CountingBucket(versioned=versioned, honours_conditions=honours_conditions)
    async with bucket.open(prefix, guard="recheck") as store:
        counts = await count_commit_requests(bucket.requests, store.history(), range(130))
        async with store.history() as history:
            await commit_steps(history, range(130, 139), "other")
            [first_count] = await count_commit_requests(bucket.requests, history, [130])
    assert max(counts[1:109]) <= 8
    assert sum(counts[120:]) <= 16 * 10
    assert first_count <= 2 * counts[1]


@pytest.mark.integration
async def test_commit_on_versioned_minio_takes_8_requests_and_leaves_no_pin_versions(minio_server):
    minio = minio_server
    bucket = minio.create_bucket(versioned=True)
    async with asyncret.open(
        f"s3://{bucket}/team", endpoint_url=minio.endpoint, session=minio.session()
    ) as store:
        with record_requests() as requests:
            assert (await count_commit_requests(requests, store.history(), range(3)))[1:] == [8, 8]
    listing = minio.client.list_object_versions(Bucket=bucket, Prefix=".asyncret/holds/")
    assert not listing.keys() & {"Versions", "DeleteMarkers"}


async def test_boundary_beyond_keep_is_not_offered_and_is_deleted_a_tenth_late(memory_store, tmp_path):
    history = memory_store.history(keep=20)
    await commit_steps(history, range(22))
    assert await list_steps(history) == list(range(22))
    assert await list_offered_ids(memory_store.history()) == [f"step-{step}" for step in range(2, 22)]
    with pytest.raises(asyncret.NotFound):
        await history.restore("s", "step-1").__aenter__()
    async with history.restore("s", "step-1", include_expired=True) as boundary:
        assert await boundary.get("a.py") == b"a1"
        assert "step-1" not in await list_offered_ids(history)
    await history.export_scope("s", tmp_path)
    assert b'"step-1"' not in (tmp_path / "history.json").read_bytes()
    await commit_steps(history, [22])
    assert await list_steps(history) == list(range(3, 23))


async def test_held_boundaries_beyond_keep_are_offered_and_cause_no_extra_trims(memory_store, fake_bucket):
    history = memory_store.history(keep=20)
    await commit_steps(history, range(3))
    for number in 1, 2, 3:
        await memory_store.add_hold(build_record_key(SCOPE_PREFIX, number), kind="evidence")
    await commit_steps(history, range(3, 26))
    assert len(fake_bucket.list_control_keys("runs/")) == 2
    assert (await list_offered_ids(history))[:4] == ["step-0", "step-1", "step-2", "step-6"]


@pytest.mark.parametrize("versioned", [False, True])
async def test_trims_from_new_stores_leave_constant_number_of_control_objects(versioned, monkeypatch):
    monkeypatch.setattr(trim_journals, "MAX_TRIM_JOURNALS", 2)
    bucket = CountingBucket(versioned=versioned)
    counts = []
    for step in range(6):
        async with bucket.open() as store:
            await commit_steps(store.history(keep=1), [step])
        histories = await bucket.list_versions([".asyncret/"])
        counts.append((len(bucket.list_control_keys()), sum(map(len, histories.values()))))
    assert counts[2:] == [(7, 9 if versioned else 0)] * 4


async def test_journal_limit_keeps_running_trim_and_reap(memory_store, fake_bucket, monkeypatch):
    monkeypatch.setattr(trim_journals, "MAX_TRIM_JOURNALS", 1)
    history = memory_store.history(keep=1)
    await commit_steps(history, [0])
    await history.reap("s", [])
    journal_counts = []

    async def trim_other_scope():
        await commit_steps(memory_store.history(keep=1), range(4), "other")
        journal_counts.append(len({key.split("/")[2] for key in fake_bucket.list_control_keys("journals/")}))

    fake_bucket.before("remove", "history-s/records/", trim_other_scope)
    await commit_steps(history, [1])
    assert journal_counts == [3]
    assert await list_steps(history) == [1]


async def test_journal_limit_with_keep_runs_keep_deletes_nothing(fake_bucket, monkeypatch):
    monkeypatch.setattr(trim_journals, "MAX_TRIM_JOURNALS", 1)
    async with fake_bucket.open(config={"keep_runs": "keep"}) as store:
        await commit_steps(store.history(keep=1), range(3))
    async with fake_bucket.open() as store:
        await commit_steps(store.history(keep=1), range(3, 6))
    assert len(fake_bucket.list_control_keys("runs/")) == 3


@pytest.mark.parametrize("damage", [None, lambda body: body[:-4], lambda _: gzip.compress(b"[]")])
async def test_first_trim_of_new_store_reads_first_versions_from_intact_cache(
    memory_store, fake_bucket, damage
):
    await count_commit_requests([], memory_store.history(keep=1), [0], file_count=40)
    [cache_key] = fake_bucket.list_control_keys(CACHE_PREFIX)
    if damage:
        fake_bucket.add(cache_key, damage((await fake_bucket.get(cache_key)).body))
    await count_commit_requests(fake_bucket.requests, memory_store.history(keep=1), [1])
    assert (fake_bucket.requests.count("get") > 40) == bool(damage)
    assert await list_steps(memory_store.history()) == [1]
    assert is_stored(fake_bucket, b"39")


async def test_trim_with_record_replaced_since_cache_keeps_its_objects(memory_store, fake_bucket):
    history = memory_store.history(keep=3)
    await commit_steps(history, range(2))
    await count_commit_requests([], history, [2], file_count=10)
    replacement = await fake_bucket.get(build_record_key(SCOPE_PREFIX, 2))
    fake_bucket.add(build_record_key(SCOPE_PREFIX, 3), replacement.body)
    await commit_steps(memory_store.history(keep=3), [3, 4])
    assert is_stored(fake_bucket, b"a1")


async def test_new_cache_without_any_trim_deletes_cache_of_idle_scope(memory_store, fake_bucket):
    history = memory_store.history()
    for scope in "ab":
        await history.commit(scope, {str(number): b"" for number in range(10)})
        fake_bucket.time += 31 * DAY
    assert len(fake_bucket.list_control_keys(CACHE_PREFIX)) == 1


@pytest.mark.parametrize("fault", ["denied", "unreadable"])
async def test_boundaries_without_readable_holds_lists_those_within_keep(fault):
    bucket = RestrictedBucket()
    async with bucket.open("team/") as store:
        await commit_steps(store.history(keep=10), range(11))
    if fault == "denied":
        bucket.denied_operations = ("list", "get", "put")
    else:
        bucket.add(".asyncret/holds/0123456789abcdef.0123456789abcdef.json", b"{")
    async with bucket.open("team/") as store:
        assert await list_offered_ids(store.history()) == [f"step-{step}" for step in range(1, 11)]


async def test_trim_deletes_cache_of_idle_scope(memory_store, fake_bucket):
    await count_commit_requests([], memory_store.history(), [0], file_count=10)
    assert fake_bucket.list_control_keys(CACHE_PREFIX)
    fake_bucket.time += 31 * DAY
    await commit_steps(memory_store.history(keep=1), range(2), "other")
    assert not fake_bucket.list_control_keys(CACHE_PREFIX)


@pytest.mark.parametrize("root", ["a/", "a/b/", "a/b/c/", "a/b/c/swarm/"])
@pytest.mark.parametrize("other_key", ["z", "a/-first", "a/b/b"])
async def test_commit_after_nearer_control_directory_appears_is_pinned_there(fake_bucket, root, other_key):
    fake_bucket.add(other_key)
    pin_keys = []
    async with fake_bucket.open("a/b/c/") as store, store.history(keep=1) as history:
        await commit_steps(history, [0])
        await create_control_directory(fake_bucket, root)
        fake_bucket.before(
            "put", "/records/", lambda: pin_keys.extend(fake_bucket.list_control_keys("holds/"))
        )
        await commit_steps(history, [1])
    assert [key.partition(".asyncret/")[0] for key in pin_keys] == [root]


async def test_commit_after_control_directory_is_removed_is_pinned_in_outer_one(fake_bucket):
    await create_control_directory(fake_bucket, "team/")
    pin_keys = []
    async with fake_bucket.open("team/") as store, store.history() as history:
        await commit_steps(history, [0])
        await fake_bucket.discard(fake_bucket.list_control_keys())
        fake_bucket.before(
            "put", "/records/", lambda: pin_keys.extend(fake_bucket.list_control_keys("holds/"))
        )
        await commit_steps(history, [1])
    assert [key.partition("/")[0] for key in pin_keys] == [".asyncret"]


async def test_commit_of_stored_earlier_content_uploads_nothing(memory_store, fake_bucket):
    history = memory_store.history()
    await commit_steps(history, range(2))
    await count_commit_requests(fake_bucket.requests, history, [0], file_count=1)
    assert fake_bucket.requests.count("put") == 2  # the pin and the record
