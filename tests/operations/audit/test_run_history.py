"""Past runs: their listing, timeline and summary."""

import json
import re
import shlex
import time

import pytest

from asyncret.cli.output.history import print_runs
from asyncret.operations.audit.formatting import format_resume_command
from asyncret.operations.audit.run_archive import RunArchive
from tests.operations.helpers import deny_deletes, load_runs
from tests.support.cli import list_files, run, run_json, start, write_files
from tests.support.fake_bucket import DAY, EXPIRED_AGE, SimulatedCrash, get_dcp_keys, raise_crash

pytestmark = pytest.mark.anyio

FILES = {"layout": "files", "max_age": "7d"}
DCP = "--layout", "torch-dcp", "--max-age", "7d"


async def test_run_resumed_by_another_process_credits_each_with_its_own_deletes(
    fake_bucket, monkeypatch, capsys
):
    for key in "a", "b", "c", "locked":
        fake_bucket.add(key, b"x", age=EXPIRED_AGE)
    deny_deletes(fake_bucket, "locked")
    for pid in 111, 222:
        with monkeypatch.context() as patch:
            patch.setattr("os.getpid", lambda pid=pid: pid)
            await fake_bucket.collect("r", **FILES)
        vars(fake_bucket).pop("remove", None)
    print_runs(await load_runs(fake_bucket), fake_bucket.url, None, is_truncated=False, as_json=False)
    output = capsys.readouterr().out
    assert re.findall(r"pid (\d+) +(\d+) deleted", output) == [("111", "3"), ("222", "1")]
    async with fake_bucket.open() as store:
        events = await store.log()
    assert [(event.by[-3:], event.objects) for event in events[1:]] == [("111", 3), ("222", 1)]


def test_log_of_deleted_checkpoint_names_user_run_and_policy(tmp_path, monkeypatch):
    for step in 1, 10, 20:
        write_files(tmp_path, get_dcp_keys(f"t/step-{step}"), (60 - step) * DAY)
    hold = run("hold", "add", tmp_path, "t/step-1", "--kind", "evidence").stdout.strip()
    monkeypatch.setenv("USER", "keeper")
    run("hold", "release", tmp_path, hold)
    monkeypatch.setenv("USER", "planner")
    run("collect", tmp_path, *DCP, "--dry-run", "--run-id", "march")
    command = run_json("runs", "show", tmp_path, "march")["resume"]
    monkeypatch.setenv("USER", "approver")
    run(*shlex.split(command)[1:])
    assert list_files(tmp_path) == set(get_dcp_keys("t/step-20"))

    placed, released, deleted = run_json("log", tmp_path, "--key", "t/step-1")["events"]
    assert (placed["what"], released["what"], released["hold_id"]) == ("hold placed", "hold released", hold)
    assert released["by"].startswith("keeper@")
    assert deleted["by"].startswith("approver@")
    assert (deleted["keys"], deleted["objects"], deleted["run_id"]) == (["t/step-1"], 3, "march")
    assert deleted["policies"] == {"swarm": "options"}
    assert "native_resume expires at 7d" in run("log", tmp_path / "t", "--key", "step-10/.metadata").stdout

    report = run_json("report", tmp_path)
    assert (report["state"], report["totals"]["deleted"], report["overview"]["tasks"]) == ("finished", 6, 1)
    assert run("report", tmp_path).stdout == (tmp_path / ".asyncret/reports/march.md").read_text()


def test_history_commands_write_nothing_and_reject_invalid_arguments(tmp_path):
    assert run_json("runs", "list", tmp_path) == {"runs": [], "truncated": False}
    run("log", tmp_path, "--since", "6months", expect=2)
    run("runs", "abandon", tmp_path, "march", expect=2)
    run("report", tmp_path, "--run-id", "../x", expect=2)
    run("plan", tmp_path, *DCP, "--html", tmp_path / "plan.html", "--price", "nan", expect=2)
    assert list(tmp_path.iterdir()) == []


def test_abandoned_run_deletes_nothing_and_is_listed_beside_damaged_summary(tmp_path):
    write_files(tmp_path, ["a"], EXPIRED_AGE)
    collect = "collect", tmp_path, "--layout", "files", "--max-age", "7d", "--run-id", "march"
    run(*collect, "--dry-run")
    run("runs", "abandon", tmp_path, "march")
    run(*collect)
    assert list_files(tmp_path) == {"a"}
    (tmp_path / ".asyncret/runs/bad.json").write_text("{")
    result = run("runs", "list", tmp_path, "--json")
    assert [record["state"] for record in json.loads(result.stdout)["runs"]] == ["abandoned"]
    assert "bad.json" in result.stderr


async def test_limit_omits_no_count_or_unfinished_run_and_needs_no_journal(fake_bucket):
    fake_bucket.add("a", b"x", age=EXPIRED_AGE)
    fake_bucket.before("remove", "a", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("crashed", **FILES)
    for day in range(5):
        fake_bucket.time += DAY
        fake_bucket.add(f"day-{day}", b"xx", age=EXPIRED_AGE)
        await fake_bucket.collect(f"day-{day}", **FILES)
    await fake_bucket.discard([key for key in fake_bucket.keys() if "/journals/" in key])

    async with fake_bucket.open() as store:
        archive = await RunArchive.open(store.context)
        runs, is_truncated = await archive.list_runs(limit=2)
        limited, unlimited = [await store.summary(limit=limit) for limit in (1, None)]
        recent = await store.summary(since="36h")
    assert ([record.run_id for record in runs], is_truncated) == (["day-4", "day-3", "crashed"], True)
    assert format_resume_command(runs[-1]).endswith("--layout files --max-age 7d --run-id crashed")
    assert (limited.totals, limited.runs_by_state) == (unlimited.totals, {"finished": 5, "unfinished": 1})
    assert (limited.totals["deleted"], len(limited.runs), limited.runs_left_out) == (6, 1, 5)
    assert recent.totals["deleted"] == 2


async def test_timeline_without_external_journal_warns_with_its_path(fake_bucket, tmp_path):
    fake_bucket.add("a", b"x", age=EXPIRED_AGE)
    await fake_bucket.collect(**FILES, journal=tmp_path / "own.jsonl")
    async with fake_bucket.open() as store:
        log = await store.log(key="a")
    assert log == []
    assert "own.jsonl" in log.warnings[0]
    async with fake_bucket.open(journal=tmp_path / "own.jsonl") as store:
        events = await store.log(key="a")
    assert [event.what for event in events] == ["deleted"]


def test_killed_run_reports_stale_counts_and_resumes_with_its_limits(tmp_path):
    write_files(tmp_path, map(str, range(40)), EXPIRED_AGE)
    collect = "collect", tmp_path, "--layout", "files", "--max-age", "7d", "--run-id", "r"
    with start(*collect, "--max-delete", "100%", "--max-rate", 4, "--concurrency", 2) as process:
        while len(list_files(tmp_path)) > 32:  # the first wave is in the journal before the second begins
            time.sleep(0.01)
        process.kill()
    summary = run_json("summary", tmp_path)
    assert (summary["totals"]["deleted"], summary["not_counted_yet"]) == (0, {"r": 40})
    assert "up to 40 more deletes are not counted yet" in run("summary", tmp_path).stdout
    list_output = run("runs", "list", tmp_path).stdout
    assert "up to 40 deletes that are not counted yet" in list_output
    assert "--max-delete 100% --max-rate 4.0 --concurrency 2 --run-id r" in list_output
    run_record = run_json("runs", "show", tmp_path, "r")
    assert run_record["report"]["totals"]["deleted"] >= 4
    assert not run_record["may_be_behind"]

    with start(*collect[:-2], "--resume") as process:  # with no limit of its own
        file_count = len(list_files(tmp_path))
        while len(list_files(tmp_path)) == file_count:
            time.sleep(0.01)
        process.terminate()
        process.communicate()
    assert list_files(tmp_path), "at full speed, one wave would have deleted every file"
    summary = run_json("summary", tmp_path)
    assert summary["not_counted_yet"] == {}
    assert summary["totals"]["deleted"] + summary["totals"]["absent"] == 40 - len(list_files(tmp_path))
    assert "--max-delete 100% --max-rate 4.0" in summary["runs"][0]["resume"]
