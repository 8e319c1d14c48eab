"""Journaled plans: parts, formats, dry runs and unfinished runs."""

import pytest

from asyncret import JournalError, RetentionRefused
from asyncret.collector import run_journal
from tests.collector.helpers import FILES_OPTIONS
from tests.support.fake_bucket import EXPIRED_AGE, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio


@pytest.fixture
def bucket(fake_bucket, monkeypatch):
    monkeypatch.setattr(run_journal, "MAX_PLAN_PART_OBJECTS", 10)
    for number in range(25):
        fake_bucket.add(f"{number:02}", age=EXPIRED_AGE)
    return fake_bucket


async def test_plan_in_parts_counts_only_when_sealed(bucket):
    bucket.before("put", "journals/r/", lambda: bucket.before("put", "journals/r/", raise_crash))
    with pytest.raises(SimulatedCrash):
        await bucket.collect("r", **FILES_OPTIONS)
    assert bucket.removed == []
    bucket.add("00", b"young again")
    await bucket.collect("r", **FILES_OPTIONS, dry_run=True)

    report = await bucket.collect("r", **FILES_OPTIONS)

    assert (report.totals.eligible, report.totals.deleted, bucket.get_data_keys()) == (24, 24, {"00"})


async def test_journal_with_unknown_format_is_refused(bucket):
    await bucket.collect("r", **FILES_OPTIONS, dry_run=True)
    key = next(key for key in bucket.keys() if "journals/r/" in key)
    bucket.add(key, (await bucket.get(key)).body.replace(b'"format":1', b'"format":3'))
    with pytest.raises(JournalError, match="format"):
        await bucket.collect("r", **FILES_OPTIONS)


async def test_resume_option_never_executes_dry_run(bucket):
    await bucket.collect("dry", **FILES_OPTIONS, dry_run=True)
    async with bucket.open(**FILES_OPTIONS) as store:
        assert (await store.collect(resume=True)).totals.deleted == 25
    assert {entry["op"] for entry in await bucket.read_journal("dry")} == {"planned"}


async def test_run_id_in_another_journal_is_refused(bucket, tmp_path):
    await bucket.collect("dry", **FILES_OPTIONS, dry_run=True)
    with pytest.raises(RetentionRefused, match="journal elsewhere"):
        await bucket.collect("dry", **FILES_OPTIONS, journal=tmp_path / "other.jsonl")


async def test_new_run_warns_of_unfinished_run_until_it_is_abandoned(bucket):
    bucket.before("remove", "00", raise_crash)
    with pytest.raises(SimulatedCrash):
        await bucket.collect("r", **FILES_OPTIONS)
    assert "r is unfinished" in (await bucket.collect(**FILES_OPTIONS, dry_run=True)).warnings[0]
    async with bucket.open() as store:
        await store.abandon_run("r")
    assert (await bucket.collect(**FILES_OPTIONS, dry_run=True)).warnings == []
    assert (await bucket.collect("r", **FILES_OPTIONS)).already_finished
    assert len(bucket.get_data_keys()) == 25
