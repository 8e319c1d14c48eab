"""The commands that the output suggests, and the notice about bytes that remain as old versions."""

import re
import shlex

import pytest

from asyncret.cli.next_steps import format_plan_next_step, print_hidden_bytes_notice
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, FakeBucket, get_dcp_keys

pytestmark = pytest.mark.anyio

OPTIONS = "--layout", "torch-dcp", "--max-age", "7d"
CONFIG = '[[rules]]\nmatch = "**"\nmax_age = "7d"\n'


@pytest.fixture
def target(tmp_path):
    cli.write_files(
        tmp_path / "my data", get_dcp_keys("run/step-1") + get_dcp_keys("run/step-2"), EXPIRED_AGE
    )
    return tmp_path / "my data"


def parse_suggested_arguments(output):
    [command] = re.findall(r": asyncret (.*)", output)
    return shlex.split(command)


def test_command_that_plan_suggests_deletes_the_plan(target):
    stdout = cli.run("plan", target, *OPTIONS, "--all", "--details").stdout
    cli.run(*parse_suggested_arguments(stdout))
    assert cli.list_files(target) == set(get_dcp_keys("run/step-2"))


@pytest.mark.parametrize("options", [("--at", "+1d"), ("--task", "run"), ("--keep-last", 2)])
def test_plan_that_collect_would_not_execute_suggests_no_command(target, options):
    assert "asyncret collect" not in cli.run("plan", target, *OPTIONS, *options).stdout


def test_plan_with_kill_switch_off_names_it_instead_of_a_command(target, monkeypatch):
    monkeypatch.setenv("SWARM_RETENTION_DESTRUCTIVE", "off")
    stdout = cli.run("plan", target, *OPTIONS).stdout
    assert stdout.endswith("Deleting is switched off by SWARM_RETENTION_DESTRUCTIVE.\n")


def test_command_that_dry_run_suggests_puts_run_id_before_double_dash(target):
    stderr = cli.run("collect", *OPTIONS, "--dry-run", "--", target).stderr
    cli.run(*parse_suggested_arguments(stderr))
    assert cli.list_files(target) == set(get_dcp_keys("run/step-2"))


def test_runs_show_suggests_abandoning_a_run_whose_configuration_changed(target, tmp_path):
    config = tmp_path / "policy.toml"
    config.write_text(CONFIG)
    cli.run("collect", target, "--config", config, "--dry-run", "--run-id", "first")
    assert parse_suggested_arguments(cli.run("runs", "show", target, "first").stdout)[0] == "collect"
    config.write_text(CONFIG.replace("7d", "8d"))
    arguments = parse_suggested_arguments(cli.run("runs", "show", target, "first").stdout)
    assert "is abandoned" in cli.run(*arguments).stderr


@pytest.mark.parametrize(
    ("versioned", "guard", "needs_flag"),
    [(False, None, True), (False, "recheck", False), (True, None, False)],
)
async def test_plan_suggests_recheck_guard_only_if_store_may_have_no_other(versioned, guard, needs_flag):
    bucket = FakeBucket(versioned=versioned)
    bucket.add("log", b"x", age=EXPIRED_AGE)
    async with bucket.open(layout="files", max_age="7d", guard=guard) as store:
        lines = await format_plan_next_step(store.context, await store.plan(), None, {})
    assert lines[0].endswith("asyncret collect --guard recheck" if needs_flag else "asyncret collect")


@pytest.mark.parametrize(
    ("purge_after", "expected"),
    [(None, "set purge_after"), ("3d", "The first collect after 2027-01-18 12:00:00 UTC frees them")],
)
async def test_run_that_hid_bytes_says_when_or_how_they_are_freed(capsys, purge_after, expected):
    bucket = FakeBucket(versioned=True)
    bucket.add("log", b"x" * 2000, age=EXPIRED_AGE)
    async with bucket.open(layout="files", max_age="7d", purge_after=purge_after) as store:
        print_hidden_bytes_notice(await store.collect(), store.context.settings.policies, on_stderr=False)
    stdout = capsys.readouterr().out
    assert "2.0 kB is still stored" in stdout
    assert expected in stdout
