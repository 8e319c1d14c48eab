"""The report of a prefix below a run's target."""

import pytest

from asyncret.core.run_warnings import WarningCode
from tests.support.fake_bucket import EXPIRED_AGE

pytestmark = pytest.mark.anyio

FILES = {"layout": "files", "max_age": "7d"}
DCP = {"layout": "torch-dcp", "max_age": "7d"}


async def load_report(fake_bucket, prefix, run_id):
    async with fake_bucket.open(prefix) as store:
        return await store.report(run_id)


async def test_report_of_subtarget_shows_only_that_part_of_the_run(fake_bucket):
    for task, step_count in ("alpha/t", 3), ("alphabet/t", 5):
        for step in range(1, step_count + 1):
            fake_bucket.add_dcp_checkpoint(f"root/{task}/step-{step}")
    await fake_bucket.collect("r", prefix="root/", **DCP)
    report = await load_report(fake_bucket, "root/alpha/", "r")
    totals = report.totals
    assert (totals.scanned, totals.eligible, totals.deleted, totals.freed_bytes) == (9, 6, 6, 60)
    assert report.retention_protected_objects == {"latest_checkpoint": 3}
    assert [timeline["task"] for timeline in report.as_json()["overview"]["timelines"]] == ["t"]
    assert "alphabet" not in report.as_markdown() + report.as_html()


async def test_report_of_subtarget_without_stored_groups_counts_deletes_and_warns(fake_bucket):
    for key in "root/a/b/c/old", "root/a/b/d/old":
        fake_bucket.add(key, b"x", age=EXPIRED_AGE)
    await fake_bucket.collect("r", prefix="root/", **FILES)
    report = await load_report(fake_bucket, "root/a/b/c/", "r")
    assert (report.totals.deleted, report.warnings) == (
        1,
        [WarningCode.KEPT_COUNTS_NOT_RECORDED.value],
    )
