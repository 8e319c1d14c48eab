"""Console output and JSON logs."""

import json
import re
import tomllib

import pytest

from asyncret.cli.logs import print_warning
from asyncret.cli.output.plan import print_plan
from asyncret.cli.output.report import print_report
from asyncret.core.details import DetailCode
from asyncret.core.model import Reason, Verdict
from asyncret.core.report import Report, VerdictGroup
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.query.objects import VARIABLES, query_objects
from asyncret.operations.query.query import RowQuery
from asyncret.operations.reports.html import render_html
from asyncret.operations.reports.stored import StoredReport
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys
from tests.support.terminal import run_at_terminal

pytestmark = pytest.mark.anyio


async def test_lightning_last_checkpoint_has_no_step_in_any_output(fake_bucket, capsys):
    for name in "epoch=0-step=10.ckpt", "epoch=1-step=20.ckpt", "last.ckpt":
        fake_bucket.add(f"t/{name}", b"x", age=EXPIRED_AGE)
    async with fake_bucket.open(layout="lightning", max_age="7d") as store:
        report = await store.plan()
        assert (await store.explain("t/last.ckpt")).step is None
        batches = []
        await query_objects(store.context, RowQuery("step == null", ["key"], VARIABLES, None), batches.append)
    assert [key for batch in batches for key in batch["key"]] == ["t/last.ckpt"]
    print_plan(report, None, as_json=True, list_all=True)
    assert [checkpoint["step"] for checkpoint in json.loads(capsys.readouterr().out)["checkpoints"]] == [
        10,
        20,
        None,
    ]
    print_plan(report, None, as_json=False)
    assert re.search(r"^last\.ckpt +- ", capsys.readouterr().out, re.MULTILINE)
    page = render_html(StoredReport.from_plan(report, {}))
    assert "step unknown" in page
    assert not re.search(r"step (0|None)|<td>(0|None)<", page)


def test_json_log_level_follows_the_kind_of_message(tmp_path):
    def get_levels(*arguments, expect):
        lines = cli.run("--log-format", "json", *arguments, expect=expect).stderr.splitlines()
        return [json.loads(line)["level"] for line in lines]

    options = ("--layout", "files", "--max-age", "7d")
    assert get_levels("hold", "list", tmp_path, expect=0) == ["info"]
    assert get_levels("plan", tmp_path, *options, expect=0) == ["warning"]
    assert get_levels("plan", tmp_path / "missing", *options, expect=2) == ["error"]


def test_warning_with_layout_header_in_key_prints_one_line(capsys):
    print_warning(RunWarning(WarningCode.UNLISTABLE_DIRECTORY, directory="a\n[[layouts]]\nname = 'b'"))
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(r"warning: a\n[[layouts]]\nname = 'b' ")


def test_layout_suggestion_prints_toml_table_on_separate_lines(tmp_path):
    cli.write_files(tmp_path, get_dcp_keys("run/save-1") + get_dcp_keys("run/save-2"), EXPIRED_AGE)
    stderr = cli.run("plan", tmp_path, "--layout", "auto", "--max-age", "7d").stderr
    [layout] = tomllib.loads(stderr.partition("\n")[2])["layouts"]
    assert (layout["extends"], layout["pattern"]) == ("torch-dcp", "save-{step}")


def test_reason_table_merges_only_the_details_that_name_a_pointer(capsys):
    groups = [
        VerdictGroup(task, Verdict(Reason.KEPT_BY_RULE, DetailCode.NAMED_BY_POINTER, f"{task}/latest"), 1)
        for task in ("a", "b")
    ]
    groups.append(VerdictGroup("c", Verdict(Reason.KEPT_BY_RULE, DetailCode.SELECTED_BY_SCOPE_POLICY), 5))
    print_report(Report(target="s3://bucket", at=0, groups=groups), as_json=False)
    rows = re.findall(r"^keep +kept_by_rule +(\d+) +0 bytes +(.*)", capsys.readouterr().out, re.MULTILINE)
    assert rows == [("2", "named by a pointer"), ("5", "named by its scope's own policy")]


LONG_NAME = "[bold]" + "n" * 90
PLAN_OPTIONS = "--layout", "auto", "--max-age", "7d"


@pytest.fixture
def long_name_target(tmp_path):
    keys = [key for step in (1, 2) for key in get_dcp_keys(f"{LONG_NAME}/step-{step}")]
    cli.write_files(tmp_path, keys, EXPIRED_AGE)
    return tmp_path


@pytest.mark.parametrize("columns", [80, 160])
def test_table_at_terminal_fits_and_keeps_every_character_of_a_key(long_name_target, columns):
    lines = run_at_terminal("task", "list", long_name_target, columns=columns).text.splitlines()
    assert max(map(len, lines)) <= columns or LONG_NAME in lines
    assert LONG_NAME in "".join(line.split()[0] for line in lines)


def test_piped_plan_starts_with_prefix_totals_and_is_plain_and_unwrapped(long_name_target):
    stdout = cli.run("plan", long_name_target, *PLAN_OPTIONS).stdout
    assert stdout.splitlines()[2].startswith(f"{LONG_NAME}/ ")
    assert "\x1b" not in stdout


@pytest.mark.parametrize(("no_color", "has_styles"), [("", True), ("1", False)])
def test_plan_at_terminal_has_styles_unless_no_color_is_set(long_name_target, no_color, has_styles):
    terminal = run_at_terminal("plan", long_name_target, *PLAN_OPTIONS, env={"NO_COLOR": no_color})
    assert bool(re.search(r"\x1b\[[0-9;]*m", terminal.raw_output)) is has_styles


def test_layout_suggestion_at_narrow_terminal_is_valid_toml(tmp_path):
    keys = get_dcp_keys("run/a long name, with spaces, save-1") + get_dcp_keys("run/save-1")
    cli.write_files(tmp_path, keys + get_dcp_keys("run/save-2"), EXPIRED_AGE)
    text = run_at_terminal("plan", tmp_path, *PLAN_OPTIONS, columns=20).text
    blocks = re.findall(r"^\[\[layouts\]\]\n(?:\w+ = .*\n){3}", text, re.MULTILINE)
    assert "save-{step}" in [layout["pattern"] for layout in tomllib.loads("".join(blocks))["layouts"]]


def test_collect_without_terminal_prints_each_warning_once_before_deleting(tmp_path, monkeypatch):
    prefixes = "run/step-1", "run/step-2", "other/save-1", "other/save-2"
    cli.write_files(tmp_path, [key for prefix in prefixes for key in get_dcp_keys(prefix)], EXPIRED_AGE)
    observations = []
    monkeypatch.setattr(
        "asyncret.cli.logs.print_warning", lambda warning: observations.append(len(cli.list_files(tmp_path)))
    )
    cli.run("collect", tmp_path, *PLAN_OPTIONS)
    assert observations == [12]
    assert len(cli.list_files(tmp_path)) == 9


def test_help_lists_options_under_headings():
    sections = dict(
        re.findall(r"^(\w+).*:\n((?:  .*\n)+)", cli.run("collect", "--help").stdout, re.MULTILINE)
    )
    assert "--keep-last" in sections["Policy"]
    assert "--dry-run" in sections["Deleting"]
    assert "--endpoint-url" in sections["Connection"]
