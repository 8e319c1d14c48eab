"""The `init`, `plan` and `task` commands."""

from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys

DCP = "--layout", "torch-dcp", "--keep-last", "2"


def test_init_collect_finish_and_reopen_workflow_uses_default_config(tmp_path):
    keys = [key for step in range(1, 9) for key in get_dcp_keys(f"run/step-{step}")]
    cli.write_files(tmp_path / "data", [*keys, "sets/big.tar"], 2 * EXPIRED_AGE)
    assert "15 of 25 objects would be deleted" in cli.run("init", "data", cwd=tmp_path).stdout
    assert "exists" in cli.run("init", "data", cwd=tmp_path, expect=2).stderr
    assert cli.run_json("collect", cwd=tmp_path)["totals"]["deleted"] == 15
    assert "did you mean 'run'" in cli.run("task", "finish", "data", "rnu", cwd=tmp_path, expect=2).stderr
    cli.run("task", "finish", "data", "run", cwd=tmp_path)
    assert cli.run("task", "list", cwd=tmp_path).stdout.splitlines()[2].split()[:4] == (
        ["run", "torch-dcp", "finished", "3"]
    )
    assert "latest_checkpoint" not in cli.run("plan", cwd=tmp_path).stdout
    assert cli.run_json("task", "reopen", "data", "run", cwd=tmp_path)["state"] == "active"
    cli.run("collect", "--at", "+30d", cwd=tmp_path, expect=2)


def test_plan_of_500_tasks_is_truncated_unless_task_is_selected(tmp_path):
    small_task_keys = [key for task in range(499) for key in get_dcp_keys(f"run-{task}/step-1", ranks=1)]
    long_task_keys = [key for step in range(1, 61) for key in get_dcp_keys(f"long/step-{step}", ranks=1)]
    cli.write_files(tmp_path, [*small_task_keys, *long_task_keys, "sets/big.tar"], EXPIRED_AGE)
    cli.write_files(tmp_path, get_dcp_keys("long/step-61", ranks=1), 60)
    lines = cli.run("plan", tmp_path, *DCP).stdout.splitlines()
    rows = [" ".join(line.split()) for line in lines]
    assert len(lines) < 100
    assert rows[2].startswith("long/ ")
    title_index = rows.index("Training run long: delete 59 of 61 checkpoints, 2.8 kB")
    assert rows[title_index + 3].startswith("(59 checkpoints) 1..59 30d")
    assert "499 more training runs: keep all 499 checkpoints" in rows
    assert "sets 1 12 bytes" in rows
    assert any(row.startswith("47 bytes is kept until recent checkpoints have settled") for row in rows)

    task_lines = cli.run("plan", tmp_path, *DCP, "--keep-every", 50, "--task", "long").stdout.splitlines()
    task_rows = [" ".join(line.split()) for line in task_lines if line.startswith("step-")]
    assert task_rows[49] == "step-50 50 30d 47 bytes keep kept_by_rule: keep_every"
    future_checkpoints = cli.run_json("plan", tmp_path, *DCP, "--task", "long", "--at", "+1d")["checkpoints"]
    assert [checkpoint["reason"] for checkpoint in future_checkpoints[-3:]] == [
        "eligible",
        "kept_by_rule",
        "latest_checkpoint",
    ]
