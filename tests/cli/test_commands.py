"""The commands that delete and hold, from their arguments to their exit codes."""

import json
import sys
import time

import pytest

from asyncret.cli.commands import holds, maintenance
from asyncret.coordination.hold_manager import HANDSHAKE_TIMEOUT_SECONDS
from asyncret.operations.undo.hold import DEFAULT_HOLD_FOR
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys

DCP = ("--layout", "torch-dcp", "--max-age", "7d")
FILES = ("--layout", "files", "--max-age", "7d")
CONFIG = """
target = "data"

[[rules]]
match = "final/*"
layout = "files"
corpus = "lab"
data_class = "preview"
retention = "retain-until-deleted"

[[rules]]
match = "**"
layout = "files"
corpus = "lab"
data_class = "preview"
include_checkpoints = true

[[policies]]
corpus = "lab"
version = "1"
[policies.max_age_seconds]
raw_evidence = "keep"
native_resume = "keep"
preview = "7d"
vector = "keep"
operational_log = "keep"
"""


@pytest.fixture
def target(tmp_path):
    cli.write_files(
        tmp_path / "data",
        [key for step in (1, 2, 3) for key in get_dcp_keys(f"run/step-{step}")],
        EXPIRED_AGE,
    )
    return tmp_path / "data"


def test_local_directory_workflow_deletes_eligible_checkpoints_and_empty_directories(target, tmp_path):
    table = cli.run("plan", target, *DCP).stdout
    assert "latest_checkpoint" in table
    assert "6 of 9 objects would be deleted" in table
    assert not (target / ".asyncret").exists()

    hold = cli.run("hold", "add", target, "run/step-1", "--kind", "restore")
    assert "it ends at" in hold.stderr
    assert hold.stdout.strip() in cli.run("hold", "list", target).stdout
    assert "restore hold" in cli.run("explain", target, "run/step-1", *DCP).stdout
    assert "active_restore" in cli.run("delete", target, "run/step-1", *DCP, expect=3).stderr
    assert "deleted as a whole" in cli.run("delete", target, "run/step-2/.metadata", *DCP, expect=3).stderr
    cli.run("delete", target, "run/step-2", *DCP)
    cli.run("hold", "renew", target, hold.stdout.strip())
    cli.run("hold", "release", target, hold.stdout.strip())

    result = cli.run("collect", target, *DCP, "--json", "--journal", tmp_path / "journal.jsonl")
    assert result.stderr.split()[2] == json.loads(result.stdout)["run_id"]
    assert [path.name for path in (target / "run").iterdir()] == ["step-3"]
    lines = (tmp_path / "journal.jsonl").read_text().splitlines()
    assert [json.loads(line)["op"] for line in lines] == ["planned", "deleted", "deleted", "deleted"]


def test_collect_on_task_directory_creates_control_directory_in_parent(target):
    cli.run("collect", target / "run", *DCP)
    assert [path.name for path in (target / "run").iterdir()] == ["step-3"]
    assert (target / ".asyncret").is_dir()


def test_collect_on_directory_named_like_a_step_creates_control_directory_in_it(tmp_path):
    target = tmp_path / "experiments/ablation_checkpoint2"
    cli.write_files(target, get_dcp_keys("llama/step-1"), EXPIRED_AGE)
    cli.run("collect", target, *DCP)
    assert list(tmp_path.rglob(".asyncret")) == [target / ".asyncret"]


def test_collect_with_symlinks_follows_none_and_keeps_their_targets(target, tmp_path):
    cli.write_files(tmp_path / "outside", ["old"], EXPIRED_AGE)
    (target / "out").symlink_to(tmp_path / "outside")
    (target / "best").symlink_to("run/step-1")
    cli.run("collect", target, *FILES, "--include-checkpoints")
    assert (tmp_path / "outside/old").exists()
    assert cli.list_files(target) == set(get_dcp_keys("run/step-1"))
    assert (target / "best").is_symlink()


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_default_config_sets_target_and_first_matching_rule_applies(target, tmp_path, encode):
    cli.write_files(target, ["final/model/weights"], EXPIRED_AGE)
    (tmp_path / "asyncret.toml").write_bytes(encode(CONFIG))
    assert "is for" in cli.run("collect", tmp_path, cwd=tmp_path, expect=2).stderr
    assert "would ignore" in cli.run("collect", target, *FILES, cwd=tmp_path, expect=2).stderr
    cli.run("collect", cwd=tmp_path)
    assert cli.list_files(target) == {"final/model/weights"}


@pytest.mark.parametrize("policy", ['max_age = "keep"', ""])
def test_flags_with_a_default_config_whose_rule_never_expires_are_refused(tmp_path, policy):
    cli.write_files(tmp_path / "data", ["prod/a.log", "dev/a.log"], EXPIRED_AGE)
    (tmp_path / "asyncret.toml").write_text(
        f'target = "data"\n[[rules]]\nmatch = "prod/**"\n{policy}\n[[rules]]\nmatch = "**"\nkeep_last = 1\n'
    )
    assert "would ignore" in cli.run("collect", "data", *FILES, cwd=tmp_path, expect=2).stderr
    cli.run("collect", "data/dev", *FILES, cwd=tmp_path)
    assert cli.list_files(tmp_path / "data") == {"prod/a.log"}


@pytest.mark.parametrize("setting", ['grace = "7d"', 'archive_to = "cold"'])
@pytest.mark.parametrize("target_name", ["data", "data/dev"])
def test_flags_with_a_default_config_that_has_a_safeguard_are_refused(tmp_path, setting, target_name):
    cli.write_files(tmp_path, ["data/dev/a.log", "scratch/a.log"], EXPIRED_AGE)
    (tmp_path / "asyncret.toml").write_text(f'target = "data"\nmax_age = "30d"\n{setting}\n')
    result = cli.run("collect", target_name, *FILES, cwd=tmp_path, expect=2)
    assert f"sets {setting.split()[0]}" in result.stderr
    cli.run("collect", "scratch", *FILES, cwd=tmp_path)
    assert cli.list_files(tmp_path) == {"asyncret.toml", "data/dev/a.log"}


def test_collect_with_config_and_journal_in_target_keeps_both(tmp_path):
    cli.write_files(tmp_path, ["journal.jsonl", "asyncret.toml"], EXPIRED_AGE)
    (tmp_path / "journal.jsonl").write_text("")
    (tmp_path / "asyncret.toml").write_text(CONFIG.replace('"data"', '"."').replace('"7d"', "0.001"))
    cli.run("collect", "--journal", "journal.jsonl", cwd=tmp_path)
    assert cli.list_files(tmp_path) == {"journal.jsonl", "asyncret.toml"}


@pytest.mark.parametrize(
    ("original", "typo", "message"),
    [
        ("retention =", "retension =", "rules[0]: unknown field 'retension'; did you mean 'retention'?"),
        ('preview = "7d"', 'preview = "7"', "policies[0].max_age_seconds.preview"),
        ('layout = "files"', 'layout = "file"', "rules[0].layout: no layout 'file'; did you mean 'files'?"),
        ('"final/*"', '"/final/*"', "rules[0].match"),
        ("[[policies]]", "[[policies]", "line 18"),
    ],
)
def test_config_with_typo_names_the_field_and_writes_nothing(target, tmp_path, original, typo, message):
    (tmp_path / "asyncret.toml").write_text(CONFIG.replace(original, typo, 1))
    result = cli.run("collect", cwd=tmp_path, expect=2)
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert [path.name for path in target.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--layout torch-dcp"),
        (("--layout", "files"), "a policy"),
        (("--layout", "files", "--max-age", "0"), "--max-age"),
        (("--layout", "files", "--max-age", "100"), "--max-age"),
        (("--layout", "torch-dcp", "--keep-last", "0"), "--keep-last"),
        (("--layout", "files", "--keep-last", "1"), "--keep-last"),
        ((*FILES, "--run-id", "../x"), "run id"),
        ((*FILES, "--guard", "none"), "guard"),
    ],
)
def test_invalid_option_exits_2_before_any_request(sim, sim_server, arguments, message):
    assert message in cli.run("collect", "s3://bench", *arguments, server=sim_server, expect=2).stderr
    assert not sim.requests


def test_store_error_exits_1_and_names_its_cause(moto_server):
    assert "no-such" in cli.run("plan", "s3://no-such", *FILES, server=moto_server, expect=1).stderr
    anonymous = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    result = cli.run("plan", "s3://no-such", *FILES, server=moto_server, env=anonymous, expect=1)
    assert "credentials" in result.stderr


def test_plan_with_control_characters_in_key_escapes_them(target):
    cli.write_files(target, ["[red]a\x1b[2J/b"], EXPIRED_AGE)
    output = cli.run("plan", target, *FILES, "--details").stdout
    assert "[red]a\\x1b[2J/b" in output
    assert "\x1b" not in output


@pytest.mark.integration
def test_hold_run_protects_key_during_command_and_returns_its_status(target):
    collect = " ".join([*cli.COMMAND, "collect", str(target), *DCP])
    cli.run_in_subprocess(
        "hold", "run", target, "run/step-1", "--", "sh", "-c", f"{collect}; exit 7", expect=7
    )
    assert {path.name for path in (target / "run").iterdir()} == {"step-1", "step-3"}
    assert cli.run_json("hold", "list", target) == {"holds": []}


def test_hold_run_with_lost_hold_stops_command_and_exits_3(target):
    sleep_script = "import time; print('started', flush=True); time.sleep(600)"
    with cli.start(
        "hold", "run", target, "run/step-1", "--ttl", "3s", "--", sys.executable, "-c", sleep_script
    ) as process:
        assert process.stdout.readline() == "started\n"
        cli.run("hold", "release", target, cli.run_json("hold", "list", target)["holds"][0]["id"])
        _, stderr = process.communicate(timeout=60)
    assert (process.returncode, "hold" in stderr) == (3, True)


def test_hold_commit_writes_manifest_that_protects_its_objects(tmp_path):
    cli.write_files(tmp_path, ["swarm/native_resume/a", "swarm/native_resume/b"], time.time() / 2)
    key = cli.run("hold", "commit", tmp_path, "t", "swarm/native_resume/a").stdout.strip()
    cli.run("collect", tmp_path, "--layout", "native", "--max-age", "7d")
    assert cli.list_files(tmp_path) == {key, "swarm/native_resume/a"}


def test_option_defaults_equal_library_defaults():
    assert holds.DEFAULT_WAIT_SECONDS == HANDSHAKE_TIMEOUT_SECONDS
    assert maintenance.DEFAULT_HOLD_FOR == DEFAULT_HOLD_FOR
