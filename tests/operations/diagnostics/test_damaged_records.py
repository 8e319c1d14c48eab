"""Control records that cannot be parsed: `doctor` names each, and `control repair` removes it."""

import pytest

from asyncret import RetentionRefused
from tests.support import cli
from tests.support.fake_bucket import DAY, EXPIRED_AGE, SimulatedCrash, raise_crash

pytestmark = pytest.mark.anyio
FILES = {"layout": "files", "max_age": "7d"}
RECORD_KEYS = [
    "control.json",
    "holds/ab12.cd34.json",
    "holds/._not-an-id.json",
    "live/dead~01~registered",
    "live/dead~01~wave-1",
    "inbox/dead~01~ab",
    "unfinished/dead.json",
    "runs/dead.json",
    "reports/dead.json",
    "shards/dead.json",
    "hold-events/1-ab12-placed.json",
]


async def list_problems(store):
    return [check.message for check in (await store.doctor()).checks if check.status == "problem"]


@pytest.mark.parametrize("body", [b"", b'{"format": 1, "ki', b"[]", b"\xff\0"])
async def test_damaged_records_are_named_and_removed(fake_bucket, body):
    fake_bucket.add("log", age=EXPIRED_AGE)
    await fake_bucket.collect(layout="files", max_age="365d")
    for key in RECORD_KEYS:
        fake_bucket.add(f".asyncret/{key}", body, age=DAY)
    async with fake_bucket.open(**FILES) as store:
        damaged_urls = {message.partition(" is damaged")[0] for message in await list_problems(store)}
        assert damaged_urls == {f"memory://.asyncret/{key}" for key in RECORD_KEYS}

        report = await store.repair_control()
        assert set(report.kept) == {url for url in damaged_urls if "/holds/" in url}
        with pytest.raises(RetentionRefused, match="control repair"):
            await store.collect()

        assert {*report.removed, *(await store.repair_control(release_holds=True)).removed} == damaged_urls
        assert await list_problems(store) == []
        assert (await store.collect(resume=True)).totals.deleted == 1


async def test_repair_keeps_intact_and_newer_records(fake_bucket):
    fake_bucket.add("log", age=EXPIRED_AGE)
    async with fake_bucket.open(**FILES) as store:
        await store.add_hold("log", kind="evidence")
        await store.collect()
        fake_bucket.add(".asyncret/holds/ab12.cd34.json", b'{"format": 2, "paths": []}')
        keys = fake_bucket.keys()
        assert (await store.repair_control(release_holds=True)).removed == []
    assert fake_bucket.keys() == keys


async def test_repair_keeps_wave_and_notice_until_attempt_has_lapsed(fake_bucket):
    fake_bucket.add(".asyncret/live/run~01~registered", b'{"format": 1, "target": "", "owner": "cron"}')
    for key in "live/run~01~wave-1", "inbox/run~01~ab":
        fake_bucket.add(f".asyncret/{key}")
    async with fake_bucket.open() as store:
        assert len((await store.repair_control()).kept) == 2
        fake_bucket.time += 25 * 60
        assert len((await store.repair_control()).removed) == 2
    assert fake_bucket.keys() == []


async def test_damaged_outer_hold_is_named_with_its_own_target(fake_bucket):
    fake_bucket.add("team/.asyncret/holds/ab12.cd34.json")
    fake_bucket.add("team/run/.asyncret/control.json", b'{"format": 1}')
    async with fake_bucket.open("team/run/", **FILES) as store:
        [problem] = await list_problems(store)
        assert problem.endswith("asyncret control repair memory://team --release-holds")
        await store.release_hold("ab12")
        assert await list_problems(store) == []


@pytest.mark.parametrize("resume_options", [{"resume": True}, {"run_id": "killed"}])
async def test_resume_with_damaged_summaries_finishes_run_from_journal(fake_bucket, resume_options):
    fake_bucket.add("log", age=EXPIRED_AGE)
    fake_bucket.before_first_wave(raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("killed", **FILES)
    for directory in "unfinished", "runs", "reports":
        fake_bucket.add(f".asyncret/{directory}/killed.json")
    async with fake_bucket.open(**FILES) as store:
        await store.collect(**resume_options)
        assert await list_problems(store) == []
    assert [
        entry["object_id"] for entry in await fake_bucket.read_journal("killed") if entry["op"] == "deleted"
    ] == ["log"]


async def test_resume_with_damaged_summary_never_starts_that_run(fake_bucket):
    fake_bucket.add("log", age=EXPIRED_AGE)
    await fake_bucket.collect("dry", dry_run=True, **FILES)
    for run_id in "dry", "no-journal":
        fake_bucket.add(f".asyncret/unfinished/{run_id}.json")
    async with fake_bucket.open(**FILES) as store:
        report = await store.collect(resume=True)
        assert report.totals.deleted == 1
        assert len([warning for warning in report.warnings if "control repair" in warning]) == 2
        with pytest.raises(RetentionRefused, match=r"unfinished/no-journal\.json"):
            await store.collect("no-journal")


async def test_trim_with_damaged_undo_mark_succeeds(fake_bucket):
    fake_bucket.versioned = True
    fake_bucket.add(".asyncret/undone.json")
    async with fake_bucket.open() as store, store.history(keep=1) as history:
        for content in b"1", b"2", b"3":
            await history.commit("session", {"a.txt": content})
        assert len(await history.boundaries("session")) == 1


def test_control_repair_command_reports_kept_hold(tmp_path):
    cli.write_files(tmp_path / ".asyncret", ["holds/ab12.cd34.json", "unfinished/dead.json"], DAY)
    result = cli.run("control", "repair", tmp_path, expect=3)
    assert "unfinished/dead.json" in result.stdout
    assert "--release-holds" in result.stderr
    assert "holds/ab12.cd34.json" in cli.run("control", "repair", tmp_path, "--release-holds").stdout
