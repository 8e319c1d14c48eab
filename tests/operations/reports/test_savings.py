"""Every output shows deleted, stripped and archived bytes apart."""

import os
import re
import time

import pytest

from tests.support.cli import run, run_json
from tests.support.fake_bucket import DAY

MEGABYTE = 10**6
CONFIG = """
target = "target"
[[rules]]
match = "logs/**"
layout = "files"
max_age = "1d"
archive_to = "cold"
[[rules]]
match = "**"
keep_last = 2
settle = 0.001
drop_optimizer_after = "14d"
"""
EXPECTED_BYTES = {"deleted": 3 * MEGABYTE, "stripped": 2 * MEGABYTE, "archived": 5 * MEGABYTE}


@pytest.fixture
def directory(tmp_path):
    sizes = {"logs/old.txt": 5 * MEGABYTE}
    for step in 1, 2, 3:
        sizes[f"run/global_step{step}/mp_rank_00_model_states.pt"] = MEGABYTE
        sizes[f"run/global_step{step}/zero_pp_rank_0_mp_rank_00_optim_states.pt"] = 2 * MEGABYTE
    sizes |= {f"whole/epoch={step}-step={step}.ckpt": MEGABYTE for step in (1, 2)}
    written_at = time.time() - 20 * DAY
    for key, size in sizes.items():
        path = tmp_path / "target" / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.truncate(size)
        os.utime(path, (written_at, written_at))
    (tmp_path / "asyncret.toml").write_text(CONFIG)
    time.sleep(0.02)  # for `settle`, which counts from a file's arrival
    return tmp_path


def test_plan_and_explain_show_each_action_and_the_inseparable_bytes(directory):
    text = run("plan", "--price", 1000, "--html", "plan.html", cwd=directory).stdout
    assert re.search(r"deleted +3.0 MB +3.00\n *stripped +2.0 MB +2.00\n *archived +5.0 MB +up to 5.00", text)
    assert re.search(r"global_step2 .* strip .*2.0 MB to strip", text)
    assert "1.0 MB of old checkpoints stay whole" in text
    page = (directory / "plan.html").read_text()
    assert re.search(r'id="saving"><span data-bytes="5000000"', page)
    assert re.search(r'stripped<td class="number">2.0 MB.*>2.00<', page)
    explanation = run_json("explain", "run/global_step2", cwd=directory)
    assert (explanation["strip_bytes"], explanation["stripped"]) == (2 * MEGABYTE, False)


def test_query_and_compare_show_the_files_to_strip(directory):
    assert run("query", 'reason == "eligible" && step == 2', cwd=directory).stdout.count("optim_states") == 1
    (directory / "other.toml").write_text(CONFIG.replace('drop_optimizer_after = "14d"', ""))
    text = run("plan", "--compare", "other.toml", cwd=directory).stdout
    assert "would strip 1 object, 2.0 MB of optimizer files" in text
    assert "Only asyncret.toml would delete" not in text


def test_history_usage_and_metrics_show_each_action(directory):
    run("collect", "--metrics-file", "metrics.prom", cwd=directory)

    for command in "summary", "usage":
        assert run_json(command, cwd=directory)["bytes_by_action"] == EXPECTED_BYTES
    assert run_json("log", cwd=directory)["events"][-1]["bytes_by_action"] == EXPECTED_BYTES
    for command in "summary", "usage", "log", "report":
        assert "2.0 MB stripped (saves 0.00 a month)" in " ".join(run(command, cwd=directory).stdout.split())
    run("usage", "--html", "usage.html", cwd=directory)
    assert 'archived<td class="number">5.0 MB' in (directory / "usage.html").read_text()
    metrics = (directory / "metrics.prom").read_text()
    samples = re.findall(r'(?m)^retention_last_run_removed_bytes\{action="(\w+)".* (\S+)$', metrics)
    assert {action: float(value) for action, value in samples} == EXPECTED_BYTES
    (event,) = run_json("log", "--key", "run/global_step2", cwd=directory)["events"]
    assert (event["what"], event["bytes"]) == ("stripped", 2 * MEGABYTE)
    assert run_json("explain", "run/global_step2", cwd=directory)["stripped"]
