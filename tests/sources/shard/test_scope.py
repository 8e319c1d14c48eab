"""Scans of one shard, compared with a scan of the whole target."""

import pickle

import pytest

from asyncret.collector.planner import Planner
from asyncret.operations.collector_factory import create_planner
from asyncret.sources.shard.key_range import Shard
from asyncret.sources.shard.pointer_scan import find_cross_shard_pointer
from asyncret.sources.shard.scope import ShardScope
from tests.support.fake_bucket import EXPIRED_AGE

pytestmark = pytest.mark.anyio


async def plan_shard(store, shard, *, requires_full_scan=False):
    planner = await create_planner(store.context)
    source = planner.source.with_scope(ShardScope(shard, requires_full_scan=requires_full_scan))
    return (await Planner(source, planner.policies).plan(details=True)).decisions


@pytest.mark.parametrize("requires_full_scan", [False, True])
async def test_shards_of_native_root_report_each_object_once(fake_bucket, requires_full_scan):
    first, second, third = (fake_bucket.add_blob(name) for name in "abc")
    manifest_key = fake_bucket.add_manifest("t", 1, [third])
    shards = [Shard(has_manifests=True), Shard(upto=first), Shard(after=first)]
    async with fake_bucket.open(layout="native", max_age="7d") as store:
        decisions = [
            await plan_shard(store, shard, requires_full_scan=requires_full_scan) for shard in shards
        ]
    assert decisions == [
        {manifest_key: "latest_checkpoint"},
        {first: "eligible"},
        {second: "eligible", third: "latest_checkpoint"},
    ]


async def test_shard_with_control_directory_beyond_its_bounds_keeps_that_prefix(fake_bucket):
    for key in "team/logs/.asyncret/control.json", "team/logs/a", "team/logs/b", "team/other":
        fake_bucket.add(key, age=EXPIRED_AGE)
    async with fake_bucket.open("team/", layout="files", max_age="7d") as store:
        decisions = await plan_shard(store, Shard(after="logs/a"))
    assert decisions == {"logs/b": "unknown_class", "other": "eligible"}


async def test_pointer_scan_finds_adapter_only_in_its_own_shard(fake_bucket):
    fake_bucket.add_dcp_checkpoint("a/step-1")
    fake_bucket.add("b/adapter_config.json", b"{}")
    async with fake_bucket.open(layout="torch-dcp", max_age="7d") as store:
        target = store.context.bucket_target
        rules = store.context.settings.rules
        assert await find_cross_shard_pointer(target, rules, Shard(upto="b"), lambda: False) is None
        pointer = await find_cross_shard_pointer(target, rules, Shard(after="b"), lambda: False)
    assert "b/adapter_config.json" in pointer.description
    assert pickle.loads(pickle.dumps(pointer)) == pointer
