"""`Store.query`, `log`, `summary` and `report`, and the requests that they make."""

import gzip
import json
from datetime import timedelta
from unittest.mock import patch

import pytest

import asyncret
from asyncret.operations.audit.record_cache import RECORD_CACHE_KEY
from asyncret_backends.errors import AccessDenied
from tests.support.cli import run, run_json, write_files
from tests.support.fake_bucket import DAY, EXPIRED_AGE, HOUR
from tests.support.sharded_runs import collect_in_shards

pytestmark = pytest.mark.anyio

FILES = {"layout": "files", "max_age": "7d"}
CACHE_KEY = f".asyncret/{RECORD_CACHE_KEY}"


async def add_runs(fake_bucket, count, **options):
    """Run `r<n>` deletes `logs/<n>/a`."""
    for index in range(count):
        fake_bucket.time += HOUR
        fake_bucket.add(f"logs/{index}/a", b"x", age=EXPIRED_AGE)
        await fake_bucket.collect(f"r{index}", **FILES, **options)


async def remove_key_filters(fake_bucket):
    """Rewrite the summaries as version 0.1.0 writes them."""
    for key in fake_bucket.keys():
        if "/runs/" in key:
            summary = json.loads((await fake_bucket.get(key)).body)
            del summary["key_filter"]
            fake_bucket.add(key, json.dumps(summary).encode(), age=fake_bucket.time - summary["updated_at"])


def record_requests(fake_bucket):
    """Return a list that gets the key of each GET, and the operation of each other request."""
    requests = []
    get = fake_bucket.get

    async def record_get(key, **options):
        requests.append(key)
        return await get(key, **options)

    async def record_request(operation):
        if operation != "get":
            requests.append(operation)

    fake_bucket.get = record_get
    fake_bucket.before_request = record_request
    return requests


def count_matching(requests, text):
    return sum(text in request for request in requests)


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr("asyncret.operations.audit.record_cache.MIN_CACHED_RECORDS", 2)


async def test_query_returns_rows_or_streams_them(fake_bucket):
    fake_bucket.add("old", b"xx", age=EXPIRED_AGE)
    fake_bucket.add("new", b"x")
    batches = []
    async with fake_bucket.open(**FILES) as store:
        rows = await store.query('reason == "eligible"', select=["key,age", "size * 2"])
        assert rows == [{"key": "old", "age": timedelta(seconds=EXPIRED_AGE), "size * 2": 4}]
        assert len(await store.query(limit=1)) == 1
        assert await store.query("size == 1", select="key", on_batch=batches.append) == []
        assert len((await store.query("step > 1")).warnings) == 1
    assert batches == [{"key": ["new"]}]
    assert fake_bucket.keys() == ["new", "old"]


async def test_query_of_named_data_needs_no_policy(fake_bucket):
    async with fake_bucket.open() as store:
        async with store.data() as data:
            await data.put("notes", b"1", owner="team")
            await data.put("notes", b"22", owner="team")
        assert await store.query(data=True, select="name,size") == [{"name": "notes", "size": 2}]
        assert await store.query("!latest", history=True, select="version") == [{"version": 1}]


@pytest.mark.parametrize(("corpus", "has_index"), [("swarm", False), ("team", True)])
async def test_summary_of_wide_target_counts_named_data_or_skips_the_search(fake_bucket, corpus, has_index):
    for index in range(101):
        fake_bucket.add(f"task-{index}/a")
    async with fake_bucket.open() as store:
        with patch.object(fake_bucket, "scan", side_effect=AccessDenied("denied")):
            assert (await store.summary()).named_data == asyncret.NamedDataTotals(
                items=0, versions=0, bytes=0
            )
        async with store.data(corpus=corpus) as data:
            await data.put("notes", b"1", owner="team")
            await data.put("notes", b"22", owner="team")
        if not has_index:
            await fake_bucket.discard([key for key in fake_bucket.keys() if "/data-index/" in key])
        assert (await store.summary()).as_json()["named_data"] == {"items": 1, "versions": 2, "bytes": 3}
        with patch.object(fake_bucket, "scan", side_effect=AccessDenied("denied")):
            summary = await store.summary()
    assert (summary.named_data, summary.warnings) == (None, ["named data is not counted: denied"])


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("query", {"limit": 0}),
        ("query", {"condition": None}),
        ("query", {"select": "sise"}),
        ("log", {"by": ""}),
        ("log", {"since": "soon"}),
        ("summary", {"limit": -1}),
        ("report", {}),
        ("report", {"run_id": "missing"}),
    ],
)
async def test_invalid_argument_raises_invalid_input(fake_bucket, method, arguments):
    async with fake_bucket.open(**FILES) as store:
        with pytest.raises(asyncret.InvalidInput):
            await getattr(store, method)(**arguments)


def test_log_by_selects_whole_names_in_library_and_command(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "host")
    for user in "al", "alice", "al@corp":
        monkeypatch.setattr("getpass.getuser", lambda user=user: user)
        write_files(tmp_path, ["logs/a"], EXPIRED_AGE)
        run("collect", tmp_path, "--layout", "files", "--max-age", "7d", "--run-id", f"r{len(user)}")
    with asyncret.sync.open(tmp_path) as store:
        log = store.log(by="al")
        assert ([event.what for event in log], list(log.policies)) == (["planned", "finished"], ["r2"])
        for name, run_ids in ("al@corp", ["r7"]), ("alice@host", ["r5"]), (log[0].by, ["r2"]), ("host", []):
            assert [event.run_id for event in store.log(key="logs/a", by=name)] == run_ids
        assert len(store.log(by="@host")) == 6
        documents = [log.as_json(), store.summary().as_json(), store.report().as_json()]
    commands = [("log", tmp_path, "--by", "al"), ("summary", tmp_path), ("report", tmp_path)]
    assert json.loads(json.dumps(documents)) == [run_json(*command) for command in commands]


@pytest.mark.parametrize("has_filters", [True, False])
async def test_report_defaults_to_newest_run_that_planned_in_target(fake_bucket, monkeypatch, has_filters):
    monkeypatch.setattr("asyncret.operations.audit.run_report.SEARCH_LIMITS", (1, 100))
    await add_runs(fake_bucket, 2)
    fake_bucket.time += HOUR
    await fake_bucket.collect("idle", **FILES)
    if not has_filters:
        await remove_key_filters(fake_bucket)
    for prefix, run_id in ("", "r1"), ("logs/0/", "r0"), ("other/", "idle"):
        async with fake_bucket.open(prefix) as store:
            assert (await store.report()).run_id == run_id


@pytest.mark.parametrize("has_filters", [True, False])
async def test_log_of_key_reads_outcomes_of_only_the_run_that_planned_it(fake_bucket, has_filters):
    await add_runs(fake_bucket, 8)
    if not has_filters:
        await remove_key_filters(fake_bucket)
    requests = record_requests(fake_bucket)
    async with fake_bucket.open() as store:
        assert [(event.run_id, event.keys) for event in await store.log(key="logs/3")] == [
            ("r3", ["logs/3/a"])
        ]
    assert count_matching(requests, "/journals/") == (2 if has_filters else 9)
    assert count_matching(requests, "list") <= 6


async def test_log_of_key_finds_it_in_any_shard_or_plan_part(fake_bucket, monkeypatch):
    monkeypatch.setattr("asyncret.collector.run_journal.MAX_PLAN_PART_OBJECTS", 3)
    for directory in "sharded", "parts":
        keys = [f"{directory}-{index}/a" for index in range(8)]
        for key in keys:
            fake_bucket.add(key, b"x", age=EXPIRED_AGE)
        async with fake_bucket.open(**FILES) as store:
            await (store.collect() if directory == "parts" else collect_in_shards(store, "r"))
            for key in keys:
                assert [event.keys for event in await store.log(key=key)] == [[key]]


@pytest.mark.parametrize("config", [{}, {"keep_runs": "keep"}])
async def test_summary_reads_only_summaries_without_a_current_copy(fake_bucket, small_cache, config):
    await add_runs(fake_bucket, 7, config=config)
    changed = json.loads((await fake_bucket.get(".asyncret/runs/r0.json")).body)
    changed["report"]["totals"]["deleted"] = 100
    fake_bucket.add(".asyncret/runs/r0.json", json.dumps(changed).encode())
    await fake_bucket.discard([".asyncret/runs/r1.json"])
    requests = record_requests(fake_bucket)
    async with fake_bucket.open() as store:
        assert (await store.summary()).totals["deleted"] == 105
    assert {key for key in requests if "/runs/" in key} == {
        ".asyncret/runs/r0.json",
        ".asyncret/runs/r6.json",
    }
    assert not {"put", "delete"} & set(requests)


async def test_damaged_cache_changes_no_answer(fake_bucket, small_cache):
    await add_runs(fake_bucket, 3)
    body = (await fake_bucket.get(CACHE_KEY)).body
    wrong_type = gzip.compress(gzip.decompress(body).replace(b'"pending":0', b'"pending":""'))
    for damaged in b"", b"text", body[:-9], body[:50] + b"xx" + body[52:], wrong_type:
        fake_bucket.add(CACHE_KEY, damaged)
        async with fake_bucket.open() as store:
            summary = await store.summary()
        assert (summary.totals["deleted"], summary.warnings) == (3, [])


async def test_expired_runs_leave_the_cache(fake_bucket, small_cache):
    await add_runs(fake_bucket, 3)
    assert CACHE_KEY in fake_bucket.keys()
    fake_bucket.time += 100 * DAY
    await fake_bucket.collect(**FILES)
    assert CACHE_KEY not in fake_bucket.keys()
