"""Queries over objects and named data."""

import csv
import io
import json

import anyio
import pytest

import asyncret
from asyncret.operations.query.objects import VARIABLES, query_objects
from asyncret.operations.query.query import RowQuery
from asyncret_backends.errors import ListingOrderError
from tests.support.cli import run, write_files
from tests.support.fake_bucket import DAY, EXPIRED_AGE, FakeBucket, get_dcp_keys

pytestmark = pytest.mark.anyio

FILES = "--layout", "files", "--max-age", "7d"


async def query_keys(fake_bucket, condition, limit=None):
    batches = []
    async with fake_bucket.open(layout="torch-dcp", max_age="7d") as store:
        await query_objects(
            store.context, query := RowQuery(condition, ["key"], VARIABLES, limit), batches.append
        )
    return sorted(key for columns in batches for key in columns["key"]), query.error_count


class OutOfOrderOnceBucket(FakeBucket):
    has_failed = False

    async def scan(self, prefixes, sink):
        await super().scan(prefixes, sink)
        if "" in prefixes and not self.has_failed:
            self.has_failed = True
            raise ListingOrderError("out of order")


async def test_query_returns_each_object_with_its_plan_decision(fake_bucket):
    for step in 1, 2:
        fake_bucket.add_dcp_checkpoint(f"t/step-{step}", age=(40 - step) * DAY, ranks=9)
    fake_bucket.add("notes.txt", b"x")
    decisions = (await fake_bucket.plan(layout="torch-dcp", max_age="7d")).decisions
    for reason in set(decisions.values()):
        expected = sorted(key for key in decisions if decisions[key] == reason)
        assert await query_keys(fake_bucket, f'reason == "{reason}"') == (expected, 0)
    assert await query_keys(fake_bucket, 'step == 2 && key.endsWith(".metadata")') == (
        ["t/step-2/.metadata"],
        0,
    )
    assert await query_keys(fake_bucket, "step == 1 || size == 1") == (
        sorted(["notes.txt", *get_dcp_keys("t/step-1", ranks=9)]),
        0,
    )
    assert await query_keys(fake_bucket, 'age < duration("1d")') == (["notes.txt"], 0)
    assert await query_keys(fake_bucket, "step > 5") == ([], 1)
    assert len((await query_keys(fake_bucket, "true", limit=4))[0]) == 4


async def test_batched_evaluation_matches_per_object_evaluation(fake_bucket):
    files = {f"f{index}": (index % 3, (1 + index // 20) * DAY) for index in range(60)}
    files |= {f"g{index}": (index, 9 * DAY + index) for index in range(10)}
    for key, (size, age) in files.items():
        fake_bucket.add(key, b"x" * size, age=age)

    def select_keys(condition):
        return sorted(key for key, (size, age) in files.items() if condition(key, size, age / DAY))

    expression = 'age > duration("60h") && size == 1 || key.endsWith("7")'
    expected = select_keys(lambda key, size, days: (days > 2.5 and size == 1) or key.endswith("7"))
    assert await query_keys(fake_bucket, expression) == (expected, 0)
    error_count = len(select_keys(lambda key, size, days: size == 0))
    expected = select_keys(lambda key, size, days: size == 2 and key != "f2")
    assert await query_keys(fake_bucket, '4 / size == 2 && key != "f2"') == (expected, error_count)


def test_query_with_unsatisfiable_comparison_exits_2(tmp_path):
    assert "step is a number" in run("query", tmp_path, 'step == "100"', *FILES, expect=2).stderr
    assert "did you mean 'eligible'" in run("query", tmp_path, 'reason == "eligble"', *FILES, expect=2).stderr
    assert "tag is text" in run("query", tmp_path, "tags.exists(tag, tag == 1)", "--data", expect=2).stderr


def test_query_escapes_keys_in_every_output_format(tmp_path):
    keys = ["=1+1", "@x", "-2", " +1", "007", "1e5", 'a,"b"\n\x1b[2J', "é{}"]
    write_files(tmp_path, keys, EXPIRED_AGE)
    query = "query", tmp_path, "true", *FILES, "--select", "key,size", "--format"
    assert {json.loads(line)["key"] for line in run(*query, "jsonl").stdout.splitlines()} == set(keys)
    cells = {row["key"] for row in csv.DictReader(io.StringIO(run(*query, "csv").stdout))}
    assert cells == {*("'" + key for key in keys[:6]), *keys[6:]}
    table = run(*query, "table").stdout
    assert "\x1b" not in table
    assert len(table.splitlines()) == 2 + len(keys)


def test_query_one_without_exactly_one_match_exits_1_and_prints_nothing(tmp_path):
    write_files(tmp_path, ["a", "bb"], EXPIRED_AGE)
    options = *FILES, "--one", "--format", "jsonl", "--select", "size * 2"
    assert json.loads(run("query", tmp_path, 'key == "bb"', *options).stdout) == {"size * 2": 4}
    assert (
        run("query", tmp_path, "size == 1", *options[:-1], 'key + "!"').stdout == '{"key + \\"!\\"":"a!"}\n'
    )
    for condition in "true", "false":
        assert run("query", tmp_path, condition, *options, expect=1).stdout == ""
    assert (
        "did you mean 'size'" in run("query", tmp_path, "true", *FILES, "--select", "szie", expect=2).stderr
    )


def test_data_query_reads_only_latest_version_without_history_flag(tmp_path):
    async def write_items():
        async with asyncret.open(tmp_path) as store, store.data() as data:
            as_json = {"owner": "eval", "tags": ["nightly"], "content_type": "application/json"}
            for accuracy in 0.95, 0.8:
                await data.put("first", json.dumps({"accuracy": accuracy}).encode(), **as_json)
            await data.rename("first", "scores")
            await data.put("broken", b"{", **as_json)
            await data.put("weights", b"\xff", owner="train")

    def query_rows(condition, *options):
        select = "--select", "name,version,content.accuracy", "--format", "jsonl"
        lines = run("query", tmp_path, condition, *select, *options).stdout.splitlines()
        return sorted(tuple(json.loads(line).values()) for line in lines)

    anyio.run(write_items)
    assert query_rows("true", "--data") == [("broken", 1, None), ("scores", 2, 0.8), ("weights", 1, None)]
    assert query_rows("content.accuracy > 0.9", "--data") == []
    assert query_rows('"nightly" in tags && content.accuracy > 0.9', "--history") == [("scores", 1, 0.95)]


async def test_query_after_listing_restart_repeats_no_row():
    fake_bucket = OutOfOrderOnceBucket()
    fake_bucket.add("notes.txt", b"x")
    assert await query_keys(fake_bucket, "true") == (["notes.txt"], 0)
    assert fake_bucket.has_failed
