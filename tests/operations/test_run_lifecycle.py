"""The checks of the run lifecycle, which local and sharded runs must pass alike."""

import pytest

from asyncret import RetentionRefused
from tests.support.fake_bucket import EXPIRED_AGE, FakeBucket, SimulatedCrash, raise_crash
from tests.support.sharded_runs import collect_in_shards

pytestmark = pytest.mark.anyio
KEY_COUNT = 20


@pytest.fixture
def bucket():
    bucket = FakeBucket()
    for index in range(KEY_COUNT):
        bucket.add(f"logs/{index:02}/a", age=EXPIRED_AGE)
    return bucket


@pytest.fixture(params=["local", "sharded"])
def collect(request, bucket):
    """Start or resume the run `r` on `bucket`."""

    async def collect_run(prefix="", max_age="7d", **options):
        async with bucket.open(prefix, layout="files", max_age=max_age, **options) as store:
            if request.param == "local":
                return await store.collect("r", details=True)
            return await collect_in_shards(store, "r")

    return collect_run


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"prefix": "logs/"}, "other_target"),
        ({"max_age": "8d"}, "configuration_changed"),
        ({"max_delete": KEY_COUNT - 1}, "too_many"),
    ],
)
async def test_sealed_plan_under_incompatible_options_is_refused(bucket, collect, options, reason):
    await collect(dry_run=True)
    with pytest.raises(RetentionRefused) as raised:
        await collect(**options)
    assert raised.value.reason == reason
    assert len(bucket.get_data_keys()) == KEY_COUNT


async def test_plan_over_limit_is_not_sealed(bucket, collect):
    with pytest.raises(RetentionRefused, match="max-delete"):
        await collect(max_delete=1)
    assert await bucket.read_journal("r") == []


async def test_finished_run_under_changed_configuration_is_reported(collect):
    await collect()
    report = await collect(max_age="8d")
    assert report.already_finished
    assert report.totals.deleted == KEY_COUNT


async def test_crashed_run_is_claimed_and_removed_from_unfinished_index(bucket, collect):
    bucket.before("remove", "logs/10/a", raise_crash)
    with pytest.raises(SimulatedCrash):
        await collect()
    assert ".asyncret/unfinished/r.json" in bucket.keys()

    report = await collect()

    assert report.totals.deleted == KEY_COUNT
    assert "resumed" in [entry["op"] for entry in await bucket.read_journal("r")]
    assert ".asyncret/unfinished/r.json" not in bucket.keys()
