"""`latest`, `usage`, `plan --compare` and `--version`, and the ways to name a target and a key."""

import sys
from importlib.metadata import version

import pytest

from tests.support.cli import list_files, run, run_json, write_files
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys

CONFIG = """target = "runs"
[[rules]]
match = "**"
layout = "auto"
corpus = "swarm"
[[policies]]
corpus = "swarm"
version = "1"
max_age_seconds = {{ native_resume = "1d", raw_evidence = 1, preview = 1, vector = 1, operational_log = 1 }}
keep_last = {keep_last}
"""


@pytest.fixture
def target(tmp_path, monkeypatch):
    """A target with one run, which ./asyncret.toml names."""
    keys = [key for step in (1, 2, 3) for key in get_dcp_keys(f"a/step-{step}")]
    write_files(tmp_path / "runs", keys, EXPIRED_AGE + 1)
    (tmp_path / "asyncret.toml").write_text(CONFIG.format(keep_last=1))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "runs"


def test_version_prints_installed_version():
    assert run("--version").stdout == f"asyncret {version('asyncret')}\n"


def test_latest_prints_only_a_path_that_hold_accepts(target):
    write_files(target, get_dcp_keys("a/step-4", marker=False), 0)
    result = run("latest", target / "a")
    assert result.stdout == f"{target}/a/step-3\n"
    assert "skipped step-4" in result.stderr
    assert run_json("hold", "add", result.stdout.strip(), "--kind", "restore")["keys"] == ["a/step-3"]


def test_latest_without_checkpoint_exits_with_1_and_ignores_unrelated_configuration(target, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    assert run("latest", empty, expect=1).stdout == ""
    assert run_json("latest", empty, expect=1)["latest"] is None


def test_usage_prints_table_and_escapes_page(target, tmp_path):
    write_files(target, ["<img src=x>[red]\x1b/notes"], 0)
    output = run("usage", "--html", "usage.html").stdout
    assert "<img src=x>[red]" in output and "\x1b" not in output and "old versions" in output
    page = (tmp_path / "usage.html").read_text()
    assert "&lt;img src=x&gt;" in page and "<img" not in page
    document = run_json("usage", target, "--depth", 2, "--price", 1)
    assert [group["prefix"] for group in document["groups"][:3]] == ["a/step-1/", "a/step-2/", "a/step-3/"]
    assert document["totals"]["monthly_cost"] == document["totals"]["bytes"] / 1e9


def test_plan_compare_names_the_configuration_that_deletes_more(target, tmp_path):
    (tmp_path / "other.toml").write_text(CONFIG.format(keep_last=2))
    output = run("plan", "--compare", "other.toml").stdout
    assert "Only asyncret.toml would delete 3 objects" in output and "a/step-2/" in output
    assert "a/step-1" not in output
    document = run_json("plan", "--compare", "other.toml")
    assert [item["key"] for item in document["only_current"]["items"]] == ["a/step-2/"]
    assert "missing.toml" in run("plan", "--compare", "missing.toml", expect=2).stderr


def test_key_as_path_is_resolved_through_a_link_to_the_target(target, tmp_path):
    (tmp_path / "link").symlink_to(target)
    assert run_json("explain", tmp_path / "link/a/step-1")["key"] == "a/step-1"
    run("delete", target, target / "a/step-1")
    assert "a/step-1" in run("log", "--key", target / "a/step-1").stdout


@pytest.mark.parametrize(
    "key", ["{target}-2/a/step-1", "{target}/../runs/a/step-1", "s3://b/a/step-1", "{target}"]
)
def test_delete_with_key_that_is_not_in_the_target_is_rejected(target, key):
    files = list_files(target)
    run("delete", key.format(target=target), expect=2)
    assert list_files(target) == files


def test_delete_with_one_argument_reads_it_as_key(target, tmp_path):
    write_files(tmp_path, get_dcp_keys("a/step-1"), EXPIRED_AGE)
    assert "is a directory" in run("delete", target / "a", expect=3).stderr
    run("delete", "a/step-1")
    assert {key.split("/")[1] for key in list_files(target)} == {"step-2", "step-3"}
    assert len(list_files(tmp_path / "a")) == 3


def test_delete_with_layout_flag_does_not_use_default_target(target):
    result = run("delete", "a/step-1", "--layout", "auto", "--max-age", "1d", expect=2)
    assert "needs TARGET KEY" in result.stderr


def test_command_without_target_or_configuration_is_rejected(tmp_path):
    assert "needs TARGET" in run("hold", "list", cwd=tmp_path, expect=2).stderr
    assert "KEY" in run("delete", cwd=tmp_path, expect=2).stderr


def test_commands_without_target_use_the_configured_one(target, tmp_path):
    hold = run_json("hold", "add", "a/step-1", "a/step-2", "--kind", "evidence")
    assert hold["keys"] == ["a/step-1", "a/step-2"]
    assert hold["id"] in run("hold", "list", "--config", tmp_path / "asyncret.toml", cwd=target).stdout
    run("hold", "release", hold["id"])
    arguments = "a/step-1", "a/step-2", "--kind", "restore", "--config", tmp_path / "asyncret.toml"
    assert run_json("hold", "add", *arguments, cwd=target)["keys"] == hold["keys"]
    paths = target / "a/step-1", target / "a/step-2"
    assert run_json("hold", "add", *paths, "--kind", "restore")["keys"] == hold["keys"]
    run("hold", "run", "a/step-3", "--", sys.executable, "-c", "exit(7)", expect=7)
    run("hold", "run", target, "a/step-3", "--", sys.executable, "-c", "exit(7)", expect=7)
    assert run_json("task", "finish", target / "a")["state"] == "finished"


def test_plan_page_shows_where_unrecognised_bytes_are(target, tmp_path):
    write_files(target, ["datasets/raw/part-0"], 0)
    run("plan", "--html", "plan.html")
    _, _, section = (tmp_path / "plan.html").read_text().partition('id="unrecognised"')
    assert "datasets/raw" in section.partition("</table>")[0]


def test_key_as_s3_url_is_accepted_only_inside_the_target(sim_server):
    bucket = sim_server.create_bucket()
    sim_server.put(bucket, dict.fromkeys(get_dcp_keys("runs/a/step-1"), b"x"))
    url = run("latest", f"s3://{bucket}/runs/a", server=sim_server).stdout.strip()
    assert url == f"s3://{bucket}/runs/a/step-1"
    arguments = "--layout", "auto", "--max-age", "1d"
    assert run_json("explain", f"s3://{bucket}/runs", url, *arguments, server=sim_server)["key"] == "a/step-1"
    result = run("explain", f"s3://{bucket}/run", url, *arguments, server=sim_server, expect=2)
    assert "outside the target" in result.stderr
