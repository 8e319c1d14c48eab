"""Runs that are repeated or resumed."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.operations.helpers import deny_deletes, load_runs
from tests.support.fake_bucket import DAY, EXPIRED_AGE, HOUR, FakeBucket

pytestmark = pytest.mark.anyio

FILES = {"layout": "files", "max_age": "7d"}


@settings(max_examples=40)
@given(st.integers(1, 6), st.floats(0, 1))
async def test_resume_with_journal_truncated_at_any_byte_settles_each_object_once(
    tmp_path_factory, count, fraction
):
    path, fake_bucket = tmp_path_factory.mktemp("truncated") / "journal.jsonl", FakeBucket()
    keys = [f"é{number}" for number in range(count)]
    for key in keys:
        fake_bucket.add(key, age=EXPIRED_AGE)
    await fake_bucket.collect("r", **FILES, journal=path)
    content = path.read_bytes()
    plan_length = content.index(b"\n") + 1
    path.write_bytes(content[: plan_length + int(fraction * (len(content) - plan_length))])

    report = await fake_bucket.collect("r", **FILES, journal=path)

    entries = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert sorted(entry["object_id"] for entry in entries if "object_id" in entry) == keys
    assert report.totals.deleted + report.totals.absent == count


async def test_repeated_dry_run_reports_current_decisions_and_keeps_its_plan(fake_bucket):
    for key, age in ("held", EXPIRED_AGE), ("old", EXPIRED_AGE), ("expiring", 7 * DAY - HOUR), ("young", 0):
        fake_bucket.add(key, b"x", age=age)
    await fake_bucket.collect("dry", **FILES, dry_run=True)
    async with fake_bucket.open() as store:
        await store.add_hold("held", kind="evidence")
    report = await fake_bucket.collect("dry", **FILES, dry_run=True)
    assert (report.run_id, report.totals.eligible) == ("dry", 1)
    assert report.retention_protected_objects == {"evidence_hold": 1, "not_expired": 2}
    assert "planned 2 deletes" in report.warnings[0]
    fake_bucket.time += DAY
    report = await fake_bucket.collect("dry", **FILES, dry_run=True)
    expected = {"held": "evidence_hold", "old": "eligible", "expiring": "eligible", "young": "not_expired"}
    assert report.decisions == expected
    assert (await fake_bucket.collect("dry", **FILES)).deleted == ["old"]


@pytest.mark.parametrize("are_more_denied_each_hour", [False, True])
async def test_hourly_resume_with_undeletable_objects_leaves_one_unfinished_run(
    fake_bucket, are_more_denied_each_hour
):
    deny_deletes(fake_bucket, "denied/")
    for hour in range(4):
        if are_more_denied_each_hour or hour == 0:
            fake_bucket.add(f"denied/{hour}", b"x", age=EXPIRED_AGE)
        fake_bucket.add(f"allowed/{hour}", b"x", age=EXPIRED_AGE)
        async with fake_bucket.open(**FILES) as store:
            report = await store.collect(resume=True)
        assert report.needs_resume or report.unfinished_runs
        assert [run.state for run in await load_runs(fake_bucket)].count("unfinished") == 1
        fake_bucket.time += HOUR
    assert fake_bucket.get_prefixes() == {"denied"}
    del fake_bucket.remove
    async with fake_bucket.open(**FILES) as store:
        await store.collect(resume=True)
    assert not fake_bucket.get_data_keys()
    assert "unfinished" not in [run.state for run in await load_runs(fake_bucket)]
