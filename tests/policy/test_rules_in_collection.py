"""Keep rules and caps, from the options of a collection to the objects that remain."""

from datetime import datetime

import pytest

from tests.layouts import listings
from tests.layouts.listings import build_bucket, build_files
from tests.support.fake_bucket import DAY, EXPIRED_AGE, build_policy

pytestmark = pytest.mark.anyio


async def collect_dcp_steps(fake_bucket, **options):
    for _ in range(2):
        report = await fake_bucket.collect(layout="torch-dcp", **options)
    assert report.totals.eligible == 0
    return {int(prefix.rpartition("-")[2]) for prefix in fake_bucket.get_prefixes() if "step-" in prefix}


def add_ten_checkpoints(fake_bucket):
    """Add steps 1 to 10, of 30 bytes each."""
    for step in range(1, 11):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", age=EXPIRED_AGE - step)


@pytest.mark.parametrize(
    ("rule", "times", "expected_steps"),
    [
        ("keep_hourly", "01-01T09:00 01-01T09:59 01-01T10:00 01-02T10:00 01-02T10:30", {2, 3, 5}),
        ("keep_daily", "01-01T00:00 01-02T00:00 01-02T23:59 01-03T00:00 01-09T05:00", {3, 4, 5}),
        # Monday 28 December and Sunday 3 January are in one week.
        ("keep_weekly", "12-27T23:59 12-28T00:00 01-03T23:59 01-04T00:00 01-10T23:59", {1, 3, 5}),
        ("keep_monthly", "06-01T00:00 09-30T23:59 12-01T00:00 12-31T23:59 01-01T00:00", {2, 4, 5}),
    ],
)
async def test_periodic_rule_keeps_the_newest_of_the_last_nonempty_utc_periods(
    fake_bucket, rule, times, expected_steps
):
    for step, time in enumerate(times.split(), 1):
        timestamp = datetime.fromisoformat(f"{2027 if time < '02' else 2026}-{time}Z").timestamp()
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", age=fake_bucket.time - timestamp)
    assert await collect_dcp_steps(fake_bucket, **{rule: 3}) == expected_steps


async def test_keep_rules_combine_and_override_caps(fake_bucket):
    add_ten_checkpoints(fake_bucket)
    assert await collect_dcp_steps(fake_bucket, keep_every=4, keep_last=2, max_checkpoints=1) == {4, 8, 9, 10}


async def test_keep_rule_with_a_cap_implies_no_max_age(fake_bucket):
    add_ten_checkpoints(fake_bucket)
    assert await collect_dcp_steps(fake_bucket, keep_every=4, max_checkpoints=4) == {4, 7, 8, 9, 10}


@pytest.mark.parametrize("cap", [{"max_checkpoints": 2}, {"max_bytes": 90}])
async def test_cap_expires_superseded_failed_saves(fake_bucket, cap):
    for step in range(1, 7):
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", age=EXPIRED_AGE - step, marker=step not in (2, 6))
    assert await collect_dcp_steps(fake_bucket, **cap) == {4, 5, 6}


@pytest.mark.parametrize(("max_bytes", "kept_count"), [(300, 10), (299, 9), ("120B", 4), (1, 1)])
async def test_max_bytes_expires_the_oldest_until_the_corpus_fits(fake_bucket, max_bytes, kept_count):
    fake_bucket.add("datasets/corpus.tar", b"x" * 1000, age=EXPIRED_AGE)  # unrecognised, so in no corpus
    add_ten_checkpoints(fake_bucket)
    assert await collect_dcp_steps(fake_bucket, max_bytes=max_bytes) == set(range(11 - kept_count, 11))


async def test_max_bytes_skips_latest_checkpoints_and_does_not_count_held_ones(fake_bucket):
    add_ten_checkpoints(fake_bucket)
    fake_bucket.add_dcp_checkpoint("older/step-99", age=2 * EXPIRED_AGE)
    async with fake_bucket.open() as store:
        await store.add_hold("run/step-1", kind="restore")
    assert await collect_dcp_steps(fake_bucket, max_bytes=120) == {99, 1, 8, 9, 10}


async def test_max_bytes_frees_a_shared_object_only_with_its_last_manifest(fake_bucket):
    shared = fake_bucket.add_blob("s" * 500)
    manifests = []
    for step in 1, 2, 3, 4:
        names = [fake_bucket.add_blob(str(step) * 100), *[shared] * (step < 3)]
        manifests.append(fake_bucket.add_manifest("t", step, names, age=EXPIRED_AGE - step))
    config = {
        "rules": [{"match": "**", "layout": "native"}],
        "policies": [build_policy(max_age=None, max_bytes=900)],
    }
    await fake_bucket.collect(config=config)
    assert fake_bucket.get_data_keys() == {
        *manifests[2:],
        *(f"swarm/native_resume/{digit * 100}" for digit in "34"),
    }


async def test_keep_best_keeps_a_whole_task_only_if_no_checkpoint_has_the_metric():
    plain = [listings.format_lightning_name(10), listings.format_lightning_name(20)]
    fake_bucket = build_bucket(
        build_files("a", *plain, listings.format_lightning_name(10, "-eval_loss=1"))
        | build_files("b", *plain)
    )
    report = await fake_bucket.collect(layout="lightning", keep_best={"metric": "eval_loss", "mode": "min"})
    assert report.deleted == [f"a/{plain[0]}"]
    assert [line.partition(":")[0] for line in report.warnings] == ["training run b is kept whole"]


async def test_plan_with_time_offset_reports_what_is_eligible_then(fake_bucket):
    for step in 1, 2, 3:
        fake_bucket.add_dcp_checkpoint(f"run/step-{step}", age=(4 - step) * DAY)
    async with fake_bucket.open(layout="torch-dcp", max_age="7d", idle_after="30d") as store:
        reports = [await store.plan(at=offset) for offset in (None, "4d", "20d", "30d")]
    assert [report.totals.eligible for report in reports] == [0, 3, 6, 9]
