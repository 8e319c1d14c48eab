"""`Store.usage` sums one listing by prefix."""

from dataclasses import asdict

import pytest

from asyncret import InvalidInput
from tests.layouts.listings import build_files, build_megatron, build_trainer, populate_bucket
from tests.support.fake_bucket import DAY

pytestmark = pytest.mark.anyio

IDLE_RUN = build_trainer("alice/idle/checkpoint-1") | build_files("alice/idle/checkpoint-1/extra", "notes")
ACTIVE_RUN = build_trainer("alice/active/checkpoint-1")
SUGGESTED_RUN = build_megatron("bob/gpt/iter_0000001")


def sum_sizes(*listings):
    return sum(len(body) for objects in listings for body in objects.values())


async def measure_usage(bucket, config=None, **options):
    async with bucket.open(config=config) as store:
        report = await store.usage(**options)
    return report, {group.prefix: group for group in report.groups}


@pytest.fixture
def bucket(fake_bucket):
    populate_bucket(fake_bucket, IDLE_RUN | ACTIVE_RUN, age=31 * DAY)
    populate_bucket(fake_bucket, SUGGESTED_RUN | build_files("alice/active/logs", "train.log"), age=29 * DAY)
    fake_bucket.add("README", b"x" * 7)
    fake_bucket.add("bob/.asyncret/journal", b"x" * 5)
    return fake_bucket


async def test_usage_classifies_bytes_without_reading_or_writing(bucket):
    bucket.get = bucket.put = None
    report, groups = await measure_usage(bucket, price=1000)
    assert list(groups) == ["alice/", "bob/", ""]
    size = sum_sizes(IDLE_RUN, ACTIVE_RUN) + 100
    assert asdict(groups["alice/"]) == {
        "prefix": "alice/",
        "objects": 12,
        "bytes": size,
        "checkpoint_bytes": size - 100,
        "optimizer_bytes": 2000,
        "idle_bytes": sum_sizes(IDLE_RUN),
        "unrecognised_bytes": 100,
        "offline_bytes": 0,
        "monthly_cost": pytest.approx(size / 1e6),
    }
    assert groups["bob/"].bytes == groups["bob/"].checkpoint_bytes == sum_sizes(SUGGESTED_RUN)
    assert report.totals.unrecognised_bytes == 107


@pytest.mark.parametrize("depth", range(6))
async def test_usage_at_any_depth_has_consistent_groups(bucket, depth):
    expected, _ = await measure_usage(bucket)
    report, _ = await measure_usage(bucket, depth=depth)
    assert report.totals == expected.totals
    for name, total in asdict(report.totals).items():
        assert sum(getattr(group, name) for group in report.groups) == pytest.approx(total)
    for group in report.groups:
        assert group.prefix.count("/") <= depth
        assert group.unrecognised_bytes == group.bytes - group.checkpoint_bytes >= 0


async def test_usage_with_files_rule_recognizes_its_objects(bucket):
    rule = {"match": "**/logs/**", "layout": "files", "corpus": "swarm", "data_class": "operational_log"}
    report, _ = await measure_usage(bucket, config={"rules": [rule]})
    assert report.totals.unrecognised_bytes == 7
    assert report.totals.checkpoint_bytes == sum_sizes(IDLE_RUN, ACTIVE_RUN, SUGGESTED_RUN)


async def test_usage_of_native_root_counts_payloads_as_checkpoints(fake_bucket):
    fake_bucket.add_manifest("a", 1, [fake_bucket.add_blob("weights", age=40 * DAY)], age=40 * DAY)
    fake_bucket.add("personal/preview/image", b"x" * 3)
    fake_bucket.add("other/project/preview/image", b"x" * 5)
    report, groups = await measure_usage(fake_bucket)
    assert groups["swarm/"].bytes == report.totals.checkpoint_bytes == report.totals.idle_bytes
    assert report.totals.unrecognised_bytes == 5


@pytest.mark.parametrize("options", [{"depth": -1}, {"depth": 1.5}, {"price": float("nan")}, {"price": "1"}])
async def test_usage_with_invalid_option_is_rejected(fake_bucket, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        await measure_usage(fake_bucket, **options)
