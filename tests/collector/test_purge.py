"""The `purge` and `abort` actions, which `purge_after` and `abort_uploads_after` enable."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asyncret
from asyncret.core.errors import HoldPending
from asyncret_backends.types import Upload
from tests.support.fake_bucket import (
    DAY,
    EXPIRED_AGE,
    HOUR,
    FakeBucket,
    SimulatedCrash,
    build_policy,
    get_dcp_keys,
    raise_crash,
)
from tests.support.versions import before_purge, hide_key

pytestmark = pytest.mark.anyio
PURGE_OPTIONS = {"layout": "files", "max_age": "7d", "purge_after": "3d"}


async def describe_history(fake_bucket, key):
    return [
        "marker" if version.is_marker else version.size
        for version in (await fake_bucket.list_versions([key])).get(key, [])
    ]


async def add_expired_hidden_keys(fake_bucket, *keys):
    for key in keys:
        fake_bucket.add(key, b"old", age=EXPIRED_AGE)
        await hide_key(fake_bucket, key)
    fake_bucket.time += 4 * DAY


async def test_purge_of_versions_and_marker_frees_bytes_that_delete_only_hid(versioned_bucket):
    versioned_bucket.add("a", b"123", age=EXPIRED_AGE + 1)
    versioned_bucket.add("a", b"12345", age=EXPIRED_AGE)
    report = await versioned_bucket.collect(layout="files", max_age="7d")
    assert (report.totals.freed_bytes, report.hidden_bytes) == (0, 5)
    versioned_bucket.time += 3 * DAY

    report = await versioned_bucket.collect("r", **PURGE_OPTIONS)

    assert (report.totals.freed_bytes, report.hidden_bytes, report.purged_versions) == (8, 0, 3)
    assert await describe_history(versioned_bucket, "a") == []
    planned, *settled = await versioned_bucket.read_journal("r")
    assert [entry["object_id"] for entry in settled] == planned["eligible"]
    assert (await versioned_bucket.collect(**PURGE_OPTIONS)).totals.eligible == 0


async def test_purge_measures_age_from_when_version_became_noncurrent(versioned_bucket):
    for body, age in (b"1", EXPIRED_AGE), (b"22", 5 * DAY), (b"333", DAY):
        versioned_bucket.add("a", body, age=age)
    await versioned_bucket.collect(**PURGE_OPTIONS)
    assert await describe_history(versioned_bucket, "a") == [3, 2]


@pytest.mark.parametrize("dry_run_options", [{"dry_run": True}, {"destructive": False}])
async def test_purge_dry_run_removes_nothing_and_its_run_id_removes_only_its_plan(
    versioned_bucket, dry_run_options
):
    await add_expired_hidden_keys(versioned_bucket, "a")
    versioned_bucket.unfinished_uploads["1"] = Upload("big", "1", versioned_bucket.time - EXPIRED_AGE)
    options = PURGE_OPTIONS | {"abort_uploads_after": "1d"}
    assert (await versioned_bucket.collect("r", **options, **dry_run_options)).totals.eligible == 3
    assert (await describe_history(versioned_bucket, "a"), len(versioned_bucket.unfinished_uploads)) == (
        ["marker", 3],
        1,
    )
    await add_expired_hidden_keys(versioned_bucket, "b")
    await versioned_bucket.collect("r", **options)
    assert (
        await describe_history(versioned_bucket, "a"),
        await describe_history(versioned_bucket, "b"),
        versioned_bucket.unfinished_uploads,
    ) == ([], ["marker", 3], {})


@pytest.mark.parametrize("is_after_planning", [False, True])
@pytest.mark.parametrize("kind", ["restore", "evidence"])
async def test_purge_with_hold_on_one_file_keeps_versions_of_whole_checkpoint(
    versioned_bucket, kind, is_after_planning
):
    for age in EXPIRED_AGE, EXPIRED_AGE - DAY:
        versioned_bucket.add_dcp_checkpoint("t/step-1", age=age)
        versioned_bucket.add_dcp_checkpoint("t/step-2", age=age - HOUR)

    async def add_hold():
        async with versioned_bucket.open() as store:
            await store.add_hold("t/step-1/__0_0.distcp", kind=kind)

    versioned_bucket.before_first_wave(add_hold) if is_after_planning else await add_hold()
    await versioned_bucket.collect(layout="torch-dcp", keep_last=2, purge_after="3d")
    assert [len(await describe_history(versioned_bucket, key)) for key in get_dcp_keys("t/step-1")] == [
        2,
        2,
        2,
    ]
    assert [len(await describe_history(versioned_bucket, key)) for key in get_dcp_keys("t/step-2")] == [
        1,
        1,
        1,
    ]


async def test_hold_during_purge_of_its_key_is_pending(versioned_bucket):
    versioned_bucket.add("a", b"1", age=EXPIRED_AGE)
    versioned_bucket.add("a", b"22", age=5 * DAY)

    async def add_hold():
        async with versioned_bucket.open() as store:
            with pytest.raises(HoldPending):
                await store.add_hold("a", kind="evidence", wait=0)

    before_purge(versioned_bucket, add_hold)
    assert (await versioned_bucket.collect(**PURGE_OPTIONS)).purged_versions == 1


async def test_purge_keeps_versions_of_unrecognized_retained_or_referenced_keys(versioned_bucket):
    kept = [
        "swarm/native_resume/named",
        "swarm/oddity/a",
        "swarm/raw_evidence/a",
        "personal/preview/a",
        "keep/a",
    ]
    await add_expired_hidden_keys(versioned_bucket, *kept, "swarm/native_resume/loose")
    versioned_bucket.add_manifest("t", 1, kept[:1])
    retained = {"corpus": "swarm", "data_class": "preview", "retention": "retain-until-deleted"}
    rules = [{"match": "keep/", "layout": "files", **retained}, {"match": "**", "layout": "native"}]
    policies = [build_policy(purge_after="3d", ages={"raw_evidence": "keep"}), build_policy("personal")]
    assert (
        await versioned_bucket.collect(config={"rules": rules, "policies": policies})
    ).purged_versions == 2
    assert [await describe_history(versioned_bucket, key) for key in kept] == [["marker", 3]] * 5


async def test_purge_removes_hidden_checkpoint_by_name_and_keeps_adjacent_log(versioned_bucket):
    await add_expired_hidden_keys(versioned_bucket, *get_dcp_keys("t/step-1"), "t/train.log")
    assert (await versioned_bucket.collect(layout="torch-dcp", purge_after="3d")).purged_versions == 6
    assert await describe_history(versioned_bucket, "t/train.log") == ["marker", 3]


async def test_purge_skips_version_that_became_current_after_planning(versioned_bucket):
    await add_expired_hidden_keys(versioned_bucket, "a")
    marker = (await versioned_bucket.list_versions(["a"]))["a"][0]
    versioned_bucket.before_first_wave(lambda: versioned_bucket.remove_versions([marker]))
    report = await versioned_bucket.collect(**PURGE_OPTIONS)
    assert (report.deleted, report.skipped) == ([], {"a?versionId=1": "changed"})
    assert versioned_bucket.get_data_keys() == {"a"}


async def test_purge_keeps_marker_above_version_that_failed(versioned_bucket):
    await add_expired_hidden_keys(versioned_bucket, "a")
    purge = versioned_bucket.purge_versions
    versioned_bucket.purge_versions = lambda versions, **deadline: purge(
        [version for version in versions if version.is_marker], **deadline
    )
    report = await versioned_bucket.collect("r", **PURGE_OPTIONS)
    assert (report.totals.failed, await describe_history(versioned_bucket, "a")) == (1, ["marker", 3])
    versioned_bucket.purge_versions = purge
    assert not (await versioned_bucket.collect("r", **PURGE_OPTIONS)).needs_resume
    assert await describe_history(versioned_bucket, "a") == []


@pytest.mark.parametrize("step", [0, 1])
async def test_purge_after_crash_resumes_and_keeps_new_write(versioned_bucket, step):
    await add_expired_hidden_keys(versioned_bucket, "a", "b")
    before_purge(versioned_bucket, raise_crash, skip=step)
    with pytest.raises(SimulatedCrash):
        await versioned_bucket.collect("r", **PURGE_OPTIONS)
    assert versioned_bucket.get_data_keys() == set()
    versioned_bucket.add("b", b"fresh")
    await versioned_bucket.collect("r", **PURGE_OPTIONS)
    assert (await describe_history(versioned_bucket, "a"), versioned_bucket.get_data_keys()) == ([], {"b"})


async def test_purge_keeps_overwrite_hidden_by_dead_wave():
    fake_bucket = FakeBucket(versioned=True, honours_conditions=False)
    fake_bucket.add("a", b"old", age=EXPIRED_AGE)

    async def overwrite_delete_and_crash():
        fake_bucket.add("a", b"precious")
        await hide_key(fake_bucket, "a")
        raise_crash()

    fake_bucket.before("remove", "a", overwrite_delete_and_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect(layout="files", max_age="7d")
    fake_bucket.time += 60
    await fake_bucket.collect(**PURGE_OPTIONS | {"purge_after": "1s"})
    assert (await fake_bucket.get("a")).body == b"precious"


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.booleans(), st.integers(0, 3)), max_size=10),
    st.integers(0, 2),
)
async def test_purge_with_crash_at_any_step_never_changes_current_objects(steps, crash_step):
    fake_bucket = FakeBucket(versioned=True, page_size=3)
    for number, (key, is_write, days) in enumerate(steps):
        fake_bucket.add(key, bytes([number])) if is_write else await hide_key(fake_bucket, key)
        fake_bucket.time += days * DAY + 1
    current = await fake_bucket.scan_sorted("ab")
    options = {"layout": "files", "purge_after": "3d"}
    before_purge(fake_bucket, raise_crash, skip=crash_step)
    try:
        await fake_bucket.collect("r", **options)
    except SimulatedCrash:
        assert await fake_bucket.scan_sorted("ab") == current
        await fake_bucket.collect("r", **options)
    assert await fake_bucket.scan_sorted("ab") == current
    assert (await fake_bucket.plan(**options)).totals.eligible == 0


async def test_abort_removes_only_expired_dated_uploads_in_target(versioned_bucket):
    for name, key, age in ("old", "t/a", 10 * DAY), ("new", "t/a", 300), ("outside", "t-2/a", 10 * DAY):
        versioned_bucket.unfinished_uploads[name] = Upload(key, name, versioned_bucket.time - age, 1, 50)
    versioned_bucket.unfinished_uploads["undated"] = Upload("t/b", "undated")
    report = await versioned_bucket.collect(prefix="t/", layout="files", abort_uploads_after="7d")
    assert (report.deleted, report.aborted_uploads, report.totals.freed_bytes) == (["a?uploadId=old"], 1, 50)
    assert versioned_bucket.unfinished_uploads.keys() == {"new", "outside", "undated"}


async def test_abort_skips_upload_that_gained_part_after_planning(versioned_bucket):
    versioned_bucket.unfinished_uploads["1"] = Upload("a", "1", versioned_bucket.time - EXPIRED_AGE, 1)
    versioned_bucket.before_first_wave(
        lambda: versioned_bucket.unfinished_uploads.update({"1": Upload("a", "1", versioned_bucket.time, 2)})
    )
    report = await versioned_bucket.collect(layout="files", abort_uploads_after="7d")
    assert (report.skipped, len(versioned_bucket.unfinished_uploads)) == ({"a?uploadId=1": "changed"}, 1)


@pytest.mark.parametrize("value", [0, -1, True, "100"])
async def test_invalid_purge_or_abort_duration_is_refused_with_its_field_name(value):
    for name in "purge_after", "abort_uploads_after":
        with pytest.raises(asyncret.InvalidInput, match=name):
            asyncret.Policies.parse([build_policy(**{name: value})])
