"""Tags of named items, as lists and as mappings."""

import json

import pytest

import asyncret
from tests.support import cli

pytestmark = pytest.mark.anyio
TAGS = {"type": "report", "note": "", "query": "a=b, c"}


@pytest.mark.parametrize("lifetime", ["infinite", "ephemeral"])
async def test_put_with_tag_mapping_keeps_values_through_rename(fake_bucket, lifetime):
    async with fake_bucket.open() as store, store.data(lifetime=lifetime) as data:
        assert (await data.put("a", b"1", owner="etl", tags=TAGS)).tags == TAGS
        assert (await data.rename("a", "b")).tags == TAGS
        await data.put("b", b"2", owner="etl", tags=["y", "x"])
        versions = await data.versions("b")
    assert [item.tags for item in versions] == [TAGS, ("x", "y")]
    assert len(set(versions)) == 2


@pytest.mark.parametrize(
    ("tags", "expected_names"),
    [
        ({"type": "report"}, ["plain-pair", "report"]),
        (["type=report"], ["plain-pair", "report"]),
        ({"type": "report", "note": ""}, ["report"]),
        ({"type": "other"}, []),
        (["type"], ["model", "plain", "report"]),
        (["report"], []),
    ],
)
async def test_search_by_tag_matches_names_and_values(fake_bucket, tags, expected_names):
    stored = {"report": TAGS, "model": {"type": "model"}, "plain": ["type"], "plain-pair": ["type=report"]}
    async with fake_bucket.open() as store, store.data() as data:
        for name, item_tags in stored.items():
            await data.put(name, b"", owner="etl", tags=item_tags)
    async with fake_bucket.open() as store, store.data() as data:
        assert [item.name for item in await data.search(tags=tags)] == expected_names


@pytest.mark.parametrize("tags", ["report", {"n": 3}, {"n": None}, {"n": ["a"]}, {3: "a"}, [("type", "a")]])
async def test_put_with_invalid_tags_is_refused_and_stores_nothing(fake_bucket, tags):
    async with fake_bucket.open() as store, store.data() as data:
        with pytest.raises(asyncret.InvalidInput, match=r"^tags"):
            await data.put("a", b"", owner="etl", tags=tags)
    assert fake_bucket.keys() == []


async def test_data_commands_with_tag_values_show_and_query_them(tmp_path):
    async with asyncret.open(tmp_path) as store, store.data() as data:
        await data.put("q3", b"", owner="etl", tags={"type": "report"})
        await data.put("other", b"", owner="etl", tags=["type"])
    assert "type=report" in cli.run("data", "list", tmp_path).stdout
    found = json.loads(cli.run("data", "search", tmp_path, "--tag", "type=report", "--json").stdout)
    assert [item["tags"] for item in found["items"]] == [{"type": "report"}]
    condition = '"type" in tags && has(tag_values.type) && tag_values.type == "report"'
    result = cli.run(
        "query", tmp_path, "--data", condition, "--select", "name,tag_values", "--format", "jsonl"
    )
    assert json.loads(result.stdout) == {"name": "q3", "tag_values": {"type": "report"}}
    assert "warning" not in result.stderr
