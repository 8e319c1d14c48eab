"""The index that spares `list` and `search` a read of each item."""

import gzip
import hashlib
import json

import pytest

import asyncret
from asyncret import NamedDataTotals
from asyncret.artifacts.named_data.index import INDEX_PREFIX, MAX_SEGMENTS, SEGMENT_HARD_LIMIT
from asyncret.artifacts.named_data.totals import count_named_data
from asyncret.layouts.scope_keys import build_object_key, build_record_key
from asyncret_backends.errors import AccessDenied
from tests.support.fake_bucket import DAY, FakeBucket

pytestmark = pytest.mark.anyio


class CountingBucket(FakeBucket):
    request_count = 0
    denied_operation = None  # on the index

    async def before_request(self, operation):
        self.request_count += 1

    async def put(self, key, body, **conditions):
        self._check_access("put", [key])
        return await super().put(key, body, **conditions)

    async def discard(self, keys):
        self._check_access("discard", keys)
        await super().discard(keys)

    def _check_access(self, operation, keys):
        if operation == self.denied_operation and any(INDEX_PREFIX in key for key in keys):
            raise AccessDenied("denied")

    def get_segment_keys(self):
        return [key for key in self.keys() if INDEX_PREFIX in key]

    def count_index_entries(self):
        return sum(int(key.rpartition("/")[2][:10]) for key in self.get_segment_keys())

    def add_unindexed_item(self, name, tags=()):
        """Write an item as version 0.1.0 does."""
        prefix = f"swarm/asyncret-scopes/data-{name}/"
        file = {"sha256": hashlib.sha256(b"").hexdigest(), "size": 0}
        record = {"type": "version", "item": name, "name": name, "owner": "o", "version": 1, "file": file}
        record |= {"content_type": "x", "tags": tags, "policy": {}}
        self.add(build_object_key(prefix, file["sha256"]))
        self.add(build_record_key(prefix, 1), json.dumps(record).encode())

    async def search_in_new_store(self, **arguments):
        """Return the names that a newly opened store finds, and its number of requests."""
        async with self.open() as store, store.data() as data:
            self.request_count = 0
            return [item.name for item in await data.search(**arguments)], self.request_count


@pytest.fixture
async def bucket():
    return CountingBucket()


@pytest.fixture
async def store(bucket):
    async with bucket.open(layout="native", max_age="1d") as opened_store:
        yield opened_store


async def test_list_in_new_store_after_separate_writers_reads_no_record(bucket, store):
    names = [f"item-{number:02}" for number in range(60)]
    for name in names:
        await store.data().put(name, b"", owner="o")
        assert len(bucket.get_segment_keys()) <= MAX_SEGMENTS
    await store.data().rename("item-59", "item-60")
    found_names, request_count = await bucket.search_in_new_store()
    assert found_names == [*names[:-1], "item-60"]
    assert request_count <= MAX_SEGMENTS + 4


async def test_list_of_2000_unindexed_items_reads_them_only_once(bucket, store):
    await store.data().put("first", b"", owner="o")
    for number in range(2000):
        bucket.add_unindexed_item(f"item-{number}", tags=["selected"] * (number == 7))
    await bucket.search_in_new_store()
    assert await bucket.search_in_new_store(tags=["selected"]) == (["item-7"], 8)


async def test_list_with_stale_or_damaged_index_shows_the_stored_items(bucket, store):
    data = store.data()
    for name in "replaced", "damaged", "truncated":
        await data.put(name, name.encode(), owner="o", tags=["old"])
    await data.put("expired", b"", owner="o", tags=["old"], lifetime="1d")
    bucket.time += 2 * DAY
    await store.collect()
    bucket.add_unindexed_item("replaced", tags=["new"])
    for key in bucket.get_segment_keys():
        body = (await bucket.get(key)).body
        if b"data-damaged" in gzip.decompress(body):
            bucket.add(key, gzip.compress(b"not JSON"))
        elif b"data-truncated" in gzip.decompress(body):
            bucket.add(key, body[:-10])
    assert (await bucket.search_in_new_store(tags=["old"]))[0] == ["damaged", "truncated"]
    assert (len(bucket.get_segment_keys()), bucket.count_index_entries()) == (1, 3)


async def test_index_without_any_list_drops_expired_items(bucket, store):
    data = store.data(lifetime="1d")
    for day in range(6):
        for number in range(10):
            await data.put(f"{day}-{number}", b"", owner="o")
        bucket.time += 2 * DAY
        await store.collect()
    assert bucket.count_index_entries() <= 20
    await data.put("last", b"", owner="o")
    await data.prune(["other"])
    assert bucket.get_segment_keys() == []


@pytest.mark.parametrize("denied_operation", ["put", "discard"])
async def test_put_and_list_without_permission_for_index_work_and_stay_bounded(
    bucket, store, denied_operation
):
    bucket.denied_operation = denied_operation
    item_count = SEGMENT_HARD_LIMIT + 3
    for number in range(item_count):
        await store.data().put(str(number), b"", owner="o")
    data = store.data()
    assert len(await data.list()) == item_count
    assert len(bucket.get_segment_keys()) <= SEGMENT_HARD_LIMIT
    bucket.request_count = 0
    assert len(await data.list()) == item_count
    assert bucket.request_count == 3


async def test_put_with_failing_index_write_is_stored_and_listed(bucket, store):
    def raise_store_error():
        raise asyncret.StoreError("down")

    bucket.before("put", INDEX_PREFIX, raise_store_error)
    await store.data().put("x", b"", owner="o")
    assert (await bucket.search_in_new_store())[0] == ["x"]


async def test_count_named_data_covers_every_corpus_and_writes_nothing(bucket, store):
    data = store.data()
    for body in b"1", b"22", b"22":
        await data.put("x", body, owner="a")
    await data.rename("x", "y")
    await data.put("x", b"333", owner="b")
    await store.data(corpus="other").put("x", b"4444", owner="a")
    for number in range(3):
        bucket.add_unindexed_item(str(number))
    keys_before = bucket.keys()
    assert await count_named_data(store.context) == NamedDataTotals(items=6, versions=8, bytes=10)
    assert bucket.keys() == keys_before
