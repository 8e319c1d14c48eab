"""Scans of the native layout, in which manifests protect the objects that they name."""

import itertools

import pytest

import asyncret
from asyncret import RetentionRefused
from tests.support.fake_bucket import DAY, EXPIRED_AGE, build_manifest, build_policy

pytestmark = pytest.mark.anyio
NATIVE = {"layout": "native", "max_age": "7d"}


async def test_manifest_name_with_percent_escape_is_not_decoded(fake_bucket):
    named = fake_bucket.add_blob("t=01 00%3A00/x")
    unnamed = fake_bucket.add_blob("t=01 00:00/x")
    fake_bucket.add_manifest("t", 1, [named])
    assert (await fake_bucket.collect(**NATIVE)).deleted == [unnamed]


@pytest.mark.parametrize(
    "spelling", ["s3a://bucket/store/{}", "/{}", "./{}", "store/{}", "{} ", "native_resume/x", "x"]
)
async def test_manifest_with_inexact_name_keeps_candidates_and_warns(fake_bucket, spelling):
    fake_bucket.add("store/swarm/native_resume/x", age=EXPIRED_AGE)
    name = spelling.format("swarm/native_resume/x")
    fake_bucket.add_manifest("t", 1, [name], corpus="store/swarm")
    report = await fake_bucket.collect(prefix="store/", **NATIVE)
    assert report.deleted == []
    assert repr(name) in report.warnings[0]


@pytest.mark.parametrize(
    "body", [b'{"format": 1, "task_id": "t", "seq', b'{"format": 2}', b"", b'{"format": 1}', b"[]", b"\xff"]
)
async def test_manifest_unreadable_refuses_the_run(fake_bucket, body):
    fake_bucket.add_blob("x")
    fake_bucket.add("swarm/manifests/t/1.json", body, age=EXPIRED_AGE)
    with pytest.raises(RetentionRefused, match=r"swarm/manifests/t/1\.json"):
        await fake_bucket.collect(**NATIVE)
    assert fake_bucket.removed == []


async def test_root_without_any_past_manifest_is_refused(fake_bucket):
    for number in range(100):
        fake_bucket.add_blob(str(number))
    with pytest.raises(RetentionRefused, match="root"):
        await fake_bucket.collect(**NATIVE)
    assert fake_bucket.removed == []


async def test_root_with_all_manifests_deleted_is_still_collected(fake_bucket):
    fake_bucket.add_manifest("t", 1, [fake_bucket.add_blob("x")])
    recent_key = fake_bucket.add_blob("late", age=DAY)
    await fake_bucket.collect(**NATIVE, idle_after="10d")
    assert fake_bucket.get_data_keys() == {recent_key}
    fake_bucket.time += EXPIRED_AGE
    assert (await fake_bucket.collect(**NATIVE)).deleted == [recent_key]


@pytest.mark.parametrize("prefix", ["swarm/", "swarm/native_resume/", "personal/preview/", "lab/"])
async def test_target_inside_native_root_is_refused(fake_bucket, prefix):
    fake_bucket.add_manifest("t", 1, [fake_bucket.add_blob("x")])
    fake_bucket.add_manifest("t", 1, [], corpus="lab")
    with pytest.raises(RetentionRefused, match="inside a native layout"):
        await fake_bucket.collect(prefix=prefix, layout="files", max_age="7d")
    assert not any(".asyncret" in key for key in fake_bucket.keys())


@pytest.mark.parametrize("has_cycle", [False, True])
@pytest.mark.parametrize("numbers", list(itertools.permutations([1, 2, 3])))
async def test_references_through_nested_manifests_are_followed_in_any_order(fake_bucket, numbers, has_cycle):
    first, second, third = (f"swarm/manifests/t/{number}.json" for number in numbers)
    fake_bucket.add_manifest("t", 9, [])
    fake_bucket.add_manifest("t", numbers[0], [second], age=0)
    fake_bucket.add_manifest("t", numbers[1], [third])
    fake_bucket.add_manifest(
        "t", numbers[2], [fake_bucket.add_blob("x"), *([first, second] if has_cycle else [])]
    )
    report = await fake_bucket.collect(**NATIVE)
    assert report.deleted == []
    assert report.retention_protected_objects == {"latest_checkpoint": 1, "not_expired": 1, "referenced": 3}


async def test_expired_manifests_are_deleted_before_their_references_and_cycles_together(fake_bucket):
    one, two, three, four = (f"swarm/manifests/t/{number}.json" for number in (1, 2, 3, 4))
    blob = fake_bucket.add_blob("x")
    for number, names in (4, [two]), (2, [three]), (3, [two, one]), (1, [blob]), (9, []):
        fake_bucket.add_manifest("t", number, names)
    await fake_bucket.collect(**NATIVE)
    assert fake_bucket.removed == [four, two, three, one, blob]


async def test_flags_expire_only_checkpoints_and_policies_only_their_corpus(fake_bucket):
    fake_bucket.add_manifest("t", 1, [])
    for key in "swarm/preview/a", "personal/preview/a", "lab/preview/a", "swarm/oddity/a":
        fake_bucket.add(key, age=EXPIRED_AGE)
    assert (await fake_bucket.plan(**NATIVE)).totals.eligible == 0
    config = {"rules": [{"match": "**", "layout": "native"}], "policies": [build_policy()]}
    assert (await fake_bucket.plan(config=config)).decisions == {
        "swarm/manifests/t/1.json": "latest_checkpoint",
        "swarm/preview/a": "eligible",
        "personal/preview/a": "no_policy",
        "lab/preview/a": "no_policy",
        "swarm/oddity/a": "unknown_class",
    }


async def test_manifest_of_another_corpus_and_rule_protects_its_objects(fake_bucket):
    fake_bucket.add("store/swarm/preview/named", age=EXPIRED_AGE)
    fake_bucket.add("store/swarm/preview/unnamed", age=EXPIRED_AGE)
    fake_bucket.add_manifest("t", 1, ["swarm/preview/named"], corpus="store/personal")
    rules = [
        {"match": "store/swarm/preview/*", "layout": "files", "corpus": "swarm", "data_class": "preview"},
        {"match": "store/swarm/**", "layout": "native"},
    ]
    report = await fake_bucket.collect(config={"rules": rules, "policies": [build_policy()]})
    assert report.deleted == ["store/swarm/preview/unnamed"]


async def test_max_checkpoints_expires_recent_manifest_with_its_unshared_objects(fake_bucket):
    shared, unshared, unnamed = (
        fake_bucket.add_blob(name, age=60) for name in ("shared", "unshared", "unnamed")
    )
    first = fake_bucket.add_manifest("t", 1, [shared, unshared], age=50)
    second = fake_bucket.add_manifest("t", 2, [shared], age=40)
    assert (await fake_bucket.collect(layout="native", max_checkpoints=1)).deleted == [first, unshared]
    assert fake_bucket.get_data_keys() == {second, shared, unnamed}


async def test_task_with_expired_last_write_does_not_become_idle_early(fake_bucket):
    complete = fake_bucket.add_manifest("t", 1, [], age=40 * DAY)
    fake_bucket.add_manifest("t", 2, [], age=8 * DAY, complete=False)
    for _ in range(2):
        await fake_bucket.collect(**NATIVE, idle_after="30d")
    assert complete in fake_bucket.get_data_keys()


async def test_manifest_naming_a_directory_is_refused(fake_bucket):
    fake_bucket.add_blob("shards/0")
    fake_bucket.add_manifest("t", 1, ["swarm/native_resume/shards/"])
    with pytest.raises(RetentionRefused, match="names the directory"):
        await fake_bucket.collect(**NATIVE)


@pytest.mark.parametrize("name", ["/data/x", "s3://bucket/x", "../x", "a/./x"])
async def test_local_manifest_with_name_that_no_file_can_have_is_incomplete(tmp_path, name):
    manifest_path = tmp_path / "swarm/manifests/t/1.json"
    manifest_path.parent.mkdir(parents=True)
    manifest_path.write_bytes(build_manifest("t", 1, [name]))
    async with asyncret.open(tmp_path, **NATIVE) as store:
        report = await store.plan()
        assert not (await store.verify()).ok
    assert (report.totals.scanned, report.totals.eligible) == (1, 0)
    assert len(report.warnings) == 1
