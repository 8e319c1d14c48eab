"""An archive inside a target is collected only by a rule that names it."""

import pytest

from tests.collector.archive.helpers import DCP, EXPIRED_KEYS, FIRST_KEYS, TARGET, create_bucket
from tests.support.fake_bucket import DAY, EXPIRED_AGE

pytestmark = pytest.mark.anyio

ALL_FILES = {"layout": "files", "include_checkpoints": True, "max_age": "1d"}
INNER_ARCHIVE = {"archive_to": f"memory://{TARGET}trash"}


async def archive_and_age(**options):
    bucket = create_bucket()
    await bucket.collect(None, TARGET, **DCP | options)
    bucket.time += EXPIRED_AGE
    return bucket


async def test_archive_inside_target_is_kept_by_later_runs():
    bucket = await archive_and_age(**INNER_ARCHIVE)
    async with bucket.open(TARGET, **DCP | INNER_ARCHIVE) as store:
        report = await store.collect()
        explanation = await store.explain(f"trash/{EXPIRED_KEYS[0]}")
    assert (report.totals.eligible, report.warnings) == (0, [])
    assert explanation.detail == "in an archive that no rule names"


async def test_configured_archive_without_marker_is_kept():
    bucket = create_bucket()
    bucket.add(f"{TARGET}trash/old", age=EXPIRED_AGE)
    assert "trash/old" not in (await bucket.collect(None, TARGET, **ALL_FILES | INNER_ARCHIVE)).deleted


@pytest.mark.parametrize("options", [ALL_FILES, {"layout": "torch-dcp", "keep_last": 1}])
async def test_archive_below_wider_target_of_another_configuration_is_kept(options):
    bucket = await archive_and_age()
    await bucket.collect(**options)
    assert bucket.read_objects("cold/").keys() == set(EXPIRED_KEYS)


async def test_archive_does_not_count_towards_max_bytes():
    bucket = await archive_and_age()
    bucket.add_dcp_checkpoint(f"{TARGET}t/step-4")
    live_bytes = sum(map(len, bucket.read_objects(TARGET).values()))
    assert (await bucket.plan(layout="torch-dcp", max_bytes=live_bytes)).totals.eligible == 0


async def test_archive_as_target_is_collected():
    bucket = await archive_and_age()
    await bucket.collect(None, "cold/", **ALL_FILES)
    assert bucket.read_objects("cold/") == {}


@pytest.mark.parametrize(
    ("match", "remaining_keys"), [("trash/**", []), ("trash/t/step-1/**", EXPIRED_KEYS[3:])]
)
async def test_rule_that_names_archive_deletes_from_it_without_another_copy(match, remaining_keys):
    bucket = await archive_and_age(**INNER_ARCHIVE)
    rules = [{"match": match, **ALL_FILES}, {"match": "**", "layout": "torch-dcp", "keep_last": 1}]
    report = await bucket.collect(None, TARGET, config={**INNER_ARCHIVE, "rules": rules})
    assert bucket.read_objects(f"{TARGET}trash/").keys() == set(remaining_keys)
    assert (report.totals.archived, report.warnings) == (0, [])


async def test_checkpoint_rule_that_names_archive_applies_its_own_policy():
    bucket = await archive_and_age(**INNER_ARCHIVE)
    rules = [{"match": "trash/**", "max_age": "7d", "idle_after": "7d"}, {"match": "**", "keep_last": 1}]
    report = await bucket.collect(None, TARGET, config={**INNER_ARCHIVE, "rules": rules})
    assert sorted(report.deleted) == sorted(f"trash/{key}" for key in EXPIRED_KEYS)


@pytest.mark.parametrize("copy_age_days", [29, 31])
@pytest.mark.parametrize("trash_rule", [ALL_FILES, {"idle_after": "1d"}])
async def test_checkpoint_archived_again_stays_in_trash_for_a_whole_period(trash_rule, copy_age_days):
    async def collect_after(days):
        bucket.time += days * DAY
        await bucket.collect(None, TARGET, config={**INNER_ARCHIVE, "rules": rules})
        return bucket.read_objects(f"{TARGET}trash/").keys() & EXPIRED_KEYS

    rules = [{"match": "trash/**", **trash_rule, "max_age": "30d"}, {"match": "**", "keep_last": 1}]
    bucket = create_bucket()
    await bucket.collect("r", TARGET, config={**INNER_ARCHIVE, "rules": rules})
    bucket.time += DAY
    await bucket.undo(key="t/step-1")
    bucket.time += DAY
    bucket.add_dcp_checkpoint(f"{TARGET}t/step-4", age=0, size=30)

    assert await collect_after(copy_age_days - 2) >= set(FIRST_KEYS)
    assert bucket.read_objects(TARGET).keys().isdisjoint(FIRST_KEYS)
    assert await collect_after(29) == set(FIRST_KEYS)
    assert not await collect_after(2)


async def test_hold_in_named_archive_keeps_its_object():
    bucket = await archive_and_age()
    async with bucket.open("cold/") as store:
        await store.add_hold(EXPIRED_KEYS[0], kind="evidence")
    await bucket.collect(config={"rules": [{"match": "cold/**", **ALL_FILES}]})
    assert EXPIRED_KEYS[0] in bucket.read_objects("cold/")
