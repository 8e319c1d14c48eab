"""Creating control directories, and which one governs a key."""

import pytest

from asyncret import RetentionRefused
from tests.coordination.helpers import DCP_POLICY
from tests.support.fake_bucket import EXPIRED_AGE

pytestmark = pytest.mark.anyio


async def test_create_control_under_hold_or_live_run_is_refused(bucket):
    async def assert_creation_refused():
        async with bucket.open("team/") as inner:
            with pytest.raises(RetentionRefused, match="would hide"):
                await inner.create_control()

    async with bucket.open() as outer:
        await outer.add_hold("team/run/step-1", kind="evidence")
        await assert_creation_refused()
        await outer.release_hold((await outer.holds())[0].id)
    bucket.before_first_wave(assert_creation_refused)
    await bucket.collect(**DCP_POLICY)
    assert not [key for key in bucket.keys() if key.startswith("team/.asyncret")]


async def test_nested_control_directory_governs_and_is_skipped_by_outer_run(bucket):
    bucket.add("a-log", age=EXPIRED_AGE)
    bucket.add("team/!sorts-first", age=EXPIRED_AGE)
    async with bucket.open("team/") as inner, bucket.open() as outer:
        await inner.create_control()
        hold = await outer.add_hold("team/run/step-1", kind="evidence")
        report = await bucket.collect(layout="files", max_age="7d")
        assert report.deleted == ["a-log"]
        assert "team/ is kept: it has its own control directory" in report.warnings[0]
        assert (await bucket.plan("team/", **DCP_POLICY)).retention_protected_objects["evidence_hold"] == 3
        await outer.release_hold(hold.id)
        assert await inner.holds() == []


async def test_collect_never_scans_control_directory(fake_bucket):
    fake_bucket.add("a", age=EXPIRED_AGE)
    await fake_bucket.collect("first", layout="files", max_age="7d")
    fake_bucket.time += EXPIRED_AGE
    assert (await fake_bucket.collect(layout="files", max_age="7d")).totals.scanned == 0
    assert await fake_bucket.read_journal("first")
