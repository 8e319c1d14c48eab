"""Train for real, upload to MinIO, run `init` and `collect`, download what is left, and resume.

Run by `make test-frameworks`. A framework has a script in trainers/ and a case in a module of cases/.
"""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from asyncret.layouts.registry import AUTO
from asyncret.layouts.stripping import allows_stripping
from tests.frameworks.case import Case
from tests.frameworks.cases import CASES
from tests.frameworks.environments import ensure_environment
from tests.support import cli
from tests.support.launch import run_server
from tests.support.servers import is_user_setting

TRAINERS = Path(__file__).parent / "trainers"
TRAINER_ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "CUDA_VISIBLE_DEVICES": "",
    "DO_NOT_TRACK": "1",
    "DS_ACCELERATOR": "cpu",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "JAX_PLATFORMS": "cpu",
}

# For each case whose layout allows stripping, a regex for the keys that are stripped.
OPTIMIZER_PATTERNS = {
    "huggingface": r"/optimizer\.pt$",
    "accelerate": r"/optimizer\.bin$",
    "diffusers": r"/optimizer\.bin$",
    "deepspeed": r"_optim_states\.pt$",
    "dcp-subdirectories": "/optim/",
    "lerobot": r"/optimizer_state\.safetensors$",
    "verl": "/optim_world_size_",
}


class TrainedRun(NamedTuple):
    case: Case
    output_directory: Path  # state files record it, so the run resumes there
    objects: dict[str, bytes]  # by key, in write order
    result: dict[str, float]


@pytest.fixture(scope="module")
def minio():
    with run_server("minio") as server:
        yield server


@pytest.fixture(scope="module", params=CASES)
def trained_run(request, tmp_path_factory):
    case, output_directory = CASES[request.param], tmp_path_factory.mktemp("training") / "run"
    result = run_trainer(case, "train", output_directory)
    paths = sorted(filter(Path.is_file, output_directory.rglob("*")), key=lambda p: p.stat().st_mtime_ns)
    objects = {f"run/{path.relative_to(output_directory)}": path.read_bytes() for path in paths}
    return TrainedRun(case, output_directory, objects, result)


def upload_run(minio, objects):
    bucket = minio.create_bucket(versioned=True)
    for key, body in objects.items():
        minio.put(bucket, {key: body})
    return bucket


def run_trainer(case, action, output_directory):
    python = ensure_environment(case.environment)
    result_path = output_directory.parent / "result.json"
    env = {name: value for name, value in os.environ.items() if not is_user_setting(name)}
    env |= {**TRAINER_ENVIRONMENT, **case.variables, "PATH": f"{python.parent}{os.pathsep}{env['PATH']}"}
    result_path.unlink(missing_ok=True)
    command = [python, TRAINERS / f"{case.trainer}.py", action, output_directory, result_path]
    subprocess.run(command, env=env, cwd=output_directory.parent, stdin=subprocess.DEVNULL, check=True)
    return json.loads(result_path.read_text())


def enable_suggested_rule(config_path, layout):
    """Uncomment the rule that `init` suggested for `layout`, as its comment tells the user to."""
    pattern = rf'(?m)^# \[\[rules\]\]\n# match = .*\n# layout = "{re.escape(layout)}"$'
    text, rule_count = re.subn(
        pattern, lambda match: re.sub("(?m)^# ", "", match[0]), config_path.read_text()
    )
    assert rule_count == 1, text
    config_path.write_text(text)


def shorten_durations(config_path):
    """Set the max age and `settle` to one second, so that the checkpoints just saved expire."""
    text, max_age_count = re.subn(r'(?m)^(\w+) = "30d"', r'\1 = "1s"', config_path.read_text())
    text, settle_count = re.subn(r"(?m)^(?=keep_last = )", 'settle = "1s"\n', text)
    assert (max_age_count, settle_count) == (1, 1), text
    config_path.write_text(text)


def download_run(minio, bucket, output_directory):
    shutil.rmtree(output_directory)
    for key in minio.keys(bucket, "run/"):
        (path := output_directory.parent / key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(minio.get(bucket, key))


@pytest.mark.timeout(1800)  # includes building the environment
@pytest.mark.parametrize("task_state", ["active", "finished"])
def test_training_after_init_and_collect_resumes(trained_run, task_state, minio, tmp_path):
    case, output_directory, objects, result = trained_run
    assert {case.get_step(key) for key in objects} >= case.saved_steps
    bucket = upload_run(minio, objects)
    target, config_path = f"s3://{bucket}", tmp_path / "asyncret.toml"

    def run_json(*arguments):
        return cli.run_json(*arguments, server=minio, cwd=tmp_path)

    def get_plan(layout):
        flags = "--layout", layout, "--keep-last", 2, "--settle", "1s", "--details"
        return run_json("plan", target, *flags)

    time.sleep(3)
    if case.is_suggested:
        assert get_plan("auto")["totals"]["eligible"] == 0
    else:
        assert get_plan("auto")["decisions"] == get_plan(case.layout)["decisions"]

    cli.run("init", target, server=minio, cwd=tmp_path)
    if case.is_suggested:
        enable_suggested_rule(config_path, case.layout)
    assert [task["layout"] for task in run_json("task", "list")["tasks"]] == [case.layout]
    assert run_json("collect")["totals"]["deleted"] == 0
    shorten_durations(config_path)
    if task_state == "finished":
        (task,) = run_json("task", "list", target)["tasks"]
        cli.run("task", "finish", target, task["id"], server=minio, cwd=tmp_path)
        assert [task["state"] for task in run_json("task", "list", target)["tasks"]] == ["finished"]

    expected_keys = set(filter(case.is_retained, objects))
    report = run_json("collect")
    assert set(minio.keys(bucket, "run/")) == expected_keys
    assert report["totals"]["deleted"] == len(objects) - len(expected_keys) > 0
    second_plan = run_json("plan")
    assert (second_plan["totals"]["eligible"], second_plan["warnings"]) == (0, [])

    download_run(minio, bucket, output_directory)
    assert run_trainer(case, "resume", output_directory) == result
    assert result["step"] == case.resumed_step


def test_layouts_that_allow_stripping_each_have_a_case():
    expected_names = {framework.name for framework in AUTO.members if allows_stripping(framework)}
    assert {CASES[name].layout for name in OPTIMIZER_PATTERNS} == expected_names


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("trained_run", "optimizer_pattern"),
    OPTIMIZER_PATTERNS.items(),
    indirect=["trained_run"],
    ids=OPTIMIZER_PATTERNS,
)
def test_stripped_run_resumes_and_its_weights_load(trained_run, optimizer_pattern, minio, tmp_path):
    case, output_directory, objects, result = trained_run
    bucket = upload_run(minio, objects)
    target = f"s3://{bucket}"
    optimizer_keys = {key for key in objects if re.search(optimizer_pattern, key)}
    resumed_keys = {key for key in optimizer_keys if case.get_step(key) == case.resumed_step}

    def run_json(*arguments):
        return cli.run_json(*arguments, server=minio, cwd=tmp_path)

    def strip_checkpoints():
        flags = "--layout", "auto", "--drop-optimizer-after", "1s", "--settle", "1s"
        checkpoint_count = run_json("collect", target, *flags)["totals"]["stripped_checkpoints"]
        assert run_json("plan", target, *flags)["totals"]["eligible"] == 0
        download_run(minio, bucket, output_directory)
        return checkpoint_count

    time.sleep(3)
    assert strip_checkpoints() == len(case.saved_steps) - 1
    assert set(minio.keys(bucket, "run/")) == objects.keys() - optimizer_keys | resumed_keys
    assert run_trainer(case, "resume", output_directory) == result

    (task,) = run_json("task", "list", target, "--layout", "auto")["tasks"]
    cli.run("task", "finish", target, task["id"], "--layout", "auto", server=minio, cwd=tmp_path)
    assert strip_checkpoints() == 1
    assert set(minio.keys(bucket, "run/")) == objects.keys() - optimizer_keys
    assert run_trainer(case, "load_weights", output_directory) == result
    cli.run("latest", f"{target}/run", server=minio, cwd=tmp_path, expect=1)
