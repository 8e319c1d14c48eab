"""The question that `collect` asks at a terminal."""

import json
import os
import signal

import pytest

from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys
from tests.support.terminal import END_OF_INPUT, run_at_terminal

OPTIONS = "--layout", "auto", "--max-age", "7d"
KEYS = {key for step in (1, 2, 3) for key in get_dcp_keys(f"run/step-{step}")}
UNKNOWN_KEYS = {*get_dcp_keys("other/save-1"), *get_dcp_keys("other/save-2")}  # these cause a warning
KEPT_KEYS = {*get_dcp_keys("run/step-3"), *UNKNOWN_KEYS}


@pytest.fixture
def target(tmp_path):
    cli.write_files(tmp_path / "data", sorted(KEYS | UNKNOWN_KEYS), EXPIRED_AGE)
    return tmp_path / "data"


def send_interrupt():
    os.kill(os.getpid(), signal.SIGINT)
    return ""


def test_collect_shows_plan_and_warning_once_before_the_question(target):
    terminal = run_at_terminal("collect", target, *OPTIONS, answers=["maybe\n", "Yes\n"])
    before, _, after = terminal.text.partition("Delete 6 objects")
    assert "Training run run: delete 2 of 3 checkpoints" in before
    assert "It cannot be undone." in " ".join(before.split())
    assert before.count("warning:") == 1
    assert "warning:" not in after
    assert "6 of 15 objects deleted" in after
    assert terminal.prompt_count == 2
    assert cli.list_files(target) == KEPT_KEYS


@pytest.mark.parametrize("answer", ["n\n", "\n", END_OF_INPUT, "y" + END_OF_INPUT, send_interrupt])
def test_declined_plan_deletes_nothing_and_leaves_no_run(target, answer):
    terminal = run_at_terminal("collect", target, *OPTIONS, answers=[answer], expect=1)
    assert "Nothing was deleted." in terminal.text
    assert "resume" not in terminal.text.partition("[y/N]")[2]
    assert cli.list_files(target) == KEYS | UNKNOWN_KEYS
    assert cli.run_json("runs", "list", target)["runs"] == []


def test_confirmed_plan_omits_objects_that_changed_or_expired_during_the_question(target):
    late_keys = get_dcp_keys("run/step-0")

    def change_target():
        cli.write_files(target, late_keys, 2 * EXPIRED_AGE)
        cli.run("hold", "add", target, "run/step-1", "--kind", "evidence", "--wait", 0)
        return "y\n"

    run_at_terminal("collect", target, *OPTIONS, answers=[change_target])
    assert cli.list_files(target) == {*KEPT_KEYS, *late_keys, *get_dcp_keys("run/step-1")}


@pytest.mark.parametrize(("answer", "exit_code", "deleted_count"), [("y\n", 0, 6), ("n\n", 1, 0)])
def test_collect_with_json_asks_on_stderr(target, answer, exit_code, deleted_count):
    terminal = run_at_terminal(
        "collect", target, *OPTIONS, "--json", answers=[answer], pipes_stdout=True, expect=exit_code
    )
    report = json.loads(terminal.stdout)
    assert "Training run run" in terminal.text
    assert report["totals"]["deleted"] == deleted_count
    assert report.get("declined", False) is not report["destructive"]


@pytest.mark.parametrize("flag", ["--yes", "-y", "--resume"])
def test_collect_with_flag_deletes_without_asking(target, flag):
    assert run_at_terminal("collect", target, *OPTIONS, flag).prompt_count == 0
    assert cli.list_files(target) == KEPT_KEYS


def test_collect_asks_only_for_a_new_plan_that_deletes(target):
    arguments = "collect", target, *OPTIONS
    assert run_at_terminal(*arguments, "--run-id", "first", expect=1).prompt_count == 1
    assert run_at_terminal(*arguments, "--run-id", "first", "--dry-run").prompt_count == 0
    assert run_at_terminal(*arguments, "--run-id", "first").prompt_count == 0
    assert cli.list_files(target) == KEPT_KEYS
    assert run_at_terminal(*arguments).prompt_count == 0


def test_plan_above_max_delete_is_refused_without_asking(target):
    assert run_at_terminal("collect", target, *OPTIONS, "--max-delete", 1, expect=3).prompt_count == 0
