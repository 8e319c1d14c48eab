"""Runs that version 0.1.0 journaled."""

import shutil

import pytest

import asyncret
from asyncret.operations.audit.run_archive import RunArchive
from tests.formats.buckets import RELEASED_DIRECTORY, load_bucket
from tests.formats.configurations import CONFIGURATIONS
from tests.support.fake_bucket import HOUR, get_dcp_keys

pytestmark = pytest.mark.anyio

DCP = CONFIGURATIONS["torch-dcp"]
RUN_FIXTURES = sorted(path.stem for path in (RELEASED_DIRECTORY / "runs").iterdir())


async def get_run_states(fake_bucket):
    async with fake_bucket.open() as store:
        archive = await RunArchive.open(store.context)
        runs, _ = await archive.list_runs()
    assert archive.warnings == []
    return {run.run_id: run.state for run in runs}


@pytest.mark.parametrize("run_id", ["dry", "unfinished"])
@pytest.mark.parametrize("name", RUN_FIXTURES)
async def test_run_with_same_configuration_deletes_its_plan(name, run_id):
    fake_bucket = load_bucket(f"runs/{name}")
    planned_keys, keys_before = (
        set((await fake_bucket.read_journal(run_id))[0]["eligible"]),
        fake_bucket.get_data_keys(),
    )
    report = await fake_bucket.collect(run_id, **CONFIGURATIONS[name])
    assert keys_before - fake_bucket.get_data_keys() == set(report.deleted) == planned_keys != set()
    assert (await get_run_states(fake_bucket))[run_id] == "finished"
    assert (await fake_bucket.collect(run_id, **CONFIGURATIONS[name])).already_finished


@pytest.mark.parametrize("name", RUN_FIXTURES)
async def test_resume_option_finishes_unfinished_run_and_not_dry_run(name):
    fake_bucket = load_bucket(f"runs/{name}")
    assert await get_run_states(fake_bucket) == {"dry": "dry run", "unfinished": "unfinished"}
    async with fake_bucket.open(**CONFIGURATIONS[name]) as store:
        report = await store.collect("next", resume=True)
    assert report.totals.eligible == 0
    assert await get_run_states(fake_bucket) == {
        "dry": "dry run",
        "unfinished": "finished",
        "next": "finished",
    }


@pytest.mark.parametrize(
    ("fixture_name", "run_id"),
    [
        ("runs/torch-dcp", "dry"),
        ("runs/torch-dcp", "unfinished"),
        *((f"sharded-{state}", "r") for state in ("unsealed", "dry", "unfinished")),
    ],
)
@pytest.mark.parametrize("change", [{"keep_last": 2}, {"layout": "auto"}, {"layout": "orbax"}], ids=str)
async def test_run_with_changed_configuration_is_refused(fixture_name, run_id, change):
    fake_bucket = load_bucket(fixture_name)
    with pytest.raises(asyncret.RetentionRefused, match="have changed"):
        await fake_bucket.collect(run_id, **DCP | change)
    assert fake_bucket.removed == []


@pytest.mark.parametrize("elapsed_seconds", [60, HOUR], ids=["wave-open", "wave-lapsed"])
@pytest.mark.parametrize("name", ["partly-deleted", "partly-deleted-versioned"])
async def test_run_killed_inside_a_wave_finishes_its_checkpoints(name, elapsed_seconds):
    fake_bucket = load_bucket(name, elapsed_seconds=elapsed_seconds)
    assert (await fake_bucket.collect("r", **DCP)).pending == 0
    assert fake_bucket.get_data_keys() == set(get_dcp_keys("a/step-30"))


async def test_open_wave_of_killed_run_delays_a_hold():
    async with load_bucket("runs/torch-dcp").open() as store:
        with pytest.raises(asyncret.HoldPending):
            await store.add_hold("a/step-10", kind="restore", wait=0)


async def test_unfinished_run_can_be_abandoned():
    fake_bucket = load_bucket("runs/torch-dcp")
    async with fake_bucket.open() as store:
        await store.abandon_run("unfinished")
    assert (await get_run_states(fake_bucket))["unfinished"] == "abandoned"


@pytest.mark.parametrize("state", ["unsealed", "dry", "unfinished"])
async def test_sharded_run_resumes_with_its_shards(state):
    fake_bucket = load_bucket(f"sharded-{state}")
    report = await fake_bucket.collect("r", **DCP)
    assert report.shards > 1
    assert (report.totals.deleted, report.pending) == (12, 0)
    assert fake_bucket.get_data_keys() == {*get_dcp_keys("a/step-30"), *get_dcp_keys("b/step-30")}


async def test_finished_run_is_reported_and_undone():
    fake_bucket = load_bucket("finished-versioned", elapsed_seconds=HOUR)
    report = await fake_bucket.collect("r", **DCP)
    assert (report.already_finished, report.totals.deleted) == (True, 6)
    async with fake_bucket.open(**DCP) as store:
        stored_report = await store.report()
        assert (stored_report.state, stored_report.totals.deleted) == ("finished", 6)
        assert stored_report.as_json()["overview"] is not None
        assert [(event.what, event.objects) for event in await store.log(key="a/step-10")] == [("deleted", 3)]
        assert await store.log(key="a/step-30") == []
        assert (await store.summary()).totals["deleted"] == 6
        assert (await store.undo("r")).restored == 6
    assert len(fake_bucket.get_data_keys()) == 9


async def test_file_journal_is_resumed_and_appended_to(tmp_path):
    fake_bucket = load_bucket("file-journal-bucket")
    path = shutil.copyfile(RELEASED_DIRECTORY / "file-journal.jsonl", tmp_path / "journal.jsonl")
    original_bytes, journal = path.read_bytes(), asyncret.FileJournal(path)
    finished = await fake_bucket.collect("finished", "logs/", journal=journal, **CONFIGURATIONS["files"])
    assert (finished.already_finished, finished.deleted) == (True, ["1.txt"])
    assert (await fake_bucket.collect("dry", journal=journal, **DCP)).totals.deleted == 6
    await fake_bucket.collect("next", journal=journal, **DCP)
    assert set(await asyncret.FileJournal(path).runs()) == {"finished", "dry", "next"}
    assert path.read_bytes().startswith(original_bytes)


async def test_configuration_from_init_carries_out_its_dry_run_and_collects_again():
    fake_bucket, path = load_bucket("init-bucket"), RELEASED_DIRECTORY / "asyncret.toml"
    await fake_bucket.collect("dry", config=path)
    assert fake_bucket.get_prefixes() == {"a/step-10", "a/step-11", "a/step-12"}
    fake_bucket.add_dcp_checkpoint("a/step-13", age=(400 * 24 - 13) * HOUR, size=4, ranks=1)
    await fake_bucket.collect("next", config=path)
    assert fake_bucket.get_prefixes() == {"a/step-11", "a/step-12", "a/step-13"}
