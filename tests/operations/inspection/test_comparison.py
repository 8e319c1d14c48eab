"""`Store.compare` reports what only one of two configurations would delete."""

import pytest

from asyncret import InvalidInput
from tests.collector.strip.helpers import DCP_FILES, add_files
from tests.support.fake_bucket import DAY, build_policy

pytestmark = pytest.mark.anyio


def build_config(layout="auto", rule_fields=None, **policy_fields):
    rule = {"match": "**", "layout": layout, "corpus": "swarm", **(rule_fields or {})}
    return {"rules": [rule], "policies": [build_policy(**policy_fields)]}


async def compare(bucket, current, other, **options):
    async with bucket.open(config=current) as store:
        return await store.compare(other, **options)


@pytest.fixture
def bucket(fake_bucket):
    for step in range(1, 6):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", age=(20 - step) * DAY)
    return fake_bucket


async def test_compare_reports_each_side_and_writes_nothing(bucket):
    keys = set(bucket.keys())
    comparison = await compare(bucket, build_config(keep_every=2), build_config(keep_last=3))
    assert [(item.key, item.kept_reason) for item in comparison.only_current.items] == [
        ("run/step-3/", "kept_by_rule")
    ]
    assert [(item.key, item.objects, item.bytes) for item in comparison.only_other.items] == [
        ("run/step-2/", 3, 30)
    ]
    assert (comparison.shared_objects, comparison.shared_bytes) == (3, 30)
    assert set(bucket.keys()) == keys


async def test_compare_distinguishes_strips_from_deletes(fake_bucket):
    for step, days in (1, 40), (2, 20), (3, 1):
        add_files(fake_bucket, f"run/step-{step}", DCP_FILES, days * DAY)
    stripping = build_config(max_age="90d", drop_optimizer_after="14d")
    comparison = await compare(fake_bucket, stripping, build_config(max_age="30d"))
    assert [
        (item.key, item.objects, item.is_strip, item.is_stripped_by_other)
        for item in comparison.only_current.items + comparison.only_other.items
    ] == [("run/step-2/", 3, True, False), ("run/step-1/", 2, False, True)]


async def test_compare_with_other_layout_matches_by_key(bucket):
    files = build_config("files", {"data_class": "operational_log", "include_checkpoints": True})
    comparison = await compare(bucket, build_config(), files)
    assert (comparison.only_current.objects, comparison.shared_objects) == (0, 12)
    assert {item.key.rpartition("/")[0] for item in comparison.only_other.items} == {"run/step-5"}


async def test_compare_ignores_time_and_writes_between_the_decisions(bucket):
    scan = bucket.scan

    async def scan_then_change(prefixes, sink):
        await scan(prefixes, sink)
        bucket.time += 10 * DAY
        bucket.add_dcp_checkpoint("run/step-0")

    bucket.scan = scan_then_change
    config = build_config(max_age="18d")
    comparison = await compare(bucket, config, config)
    assert (comparison.only_current.items, comparison.only_other.items) == ([], [])
    assert comparison.shared_objects == 6


async def test_compare_at_later_time_applies_to_both(bucket):
    comparison = await compare(bucket, build_config(max_age="20d"), build_config(max_age="23d"), at="4d")
    assert (comparison.only_current.objects, comparison.shared_objects) == (9, 3)


@pytest.mark.parametrize(
    ("other", "message"),
    [({}, "needs rules and a policy"), (build_config() | {"target": "s3://other"}, "is for s3://other")],
)
async def test_compare_with_unusable_configuration_is_rejected(bucket, other, message):
    with pytest.raises(InvalidInput, match=message):
        await compare(bucket, build_config(), other)
