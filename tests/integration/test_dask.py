"""Sharded runs on a real local Dask cluster, against the S3 simulator."""

import json
import os
import signal
import sys
import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from asyncret.operations.distributed import coordinator
from tests.layouts.listings import build_trainer
from tests.operations.distributed.buckets import (
    BUCKETS,
    build_all_layouts,
    build_dcp_runs,
    build_native_objects,
    build_trainer_runs,
)
from tests.support import cli
from tests.support.dask_cluster import run_local_cluster
from tests.support.fake_bucket import EXPIRED_AGE, get_dcp_keys
from tests.support.receiver import run_receiver
from tests.support.s3sim import Sim, serve
from tests.support.servers import SimServer
from tests.support.terminal import run_at_terminal

# Dask leaves sockets and deprecation notices of its own.
pytestmark = pytest.mark.filterwarnings("ignore")
# Each job opens the store, which costs more than its work here. `test_sharded_run.py` has the default count.
FEW_SHARDS = {"MIN_SHARD_COUNT": 5, "SHARDS_PER_WORKER": 1}
FEW_SHARDS_COMMAND = [
    sys.executable,
    "-c",
    f"import {coordinator.__name__} as module; vars(module).update({FEW_SHARDS}); "
    "import asyncret.cli; asyncret.cli.main()",
]


@pytest.fixture(autouse=True)
def few_shards(monkeypatch):
    for name, value in FEW_SHARDS.items():
        monkeypatch.setattr(coordinator, name, value)


@pytest.fixture(scope="module")
def server_and_cluster():
    sim = Sim(latency=False)
    with (
        serve(sim) as endpoint,
        SimServer(sim, endpoint) as server,
        run_local_cluster(2, endpoint) as cluster,
    ):
        yield server, cluster


@pytest.fixture
def server(server_and_cluster):
    sim = server_and_cluster[0].sim
    sim.hook = None
    for key in list(sim.objects):
        sim.remove(key)
    return server_and_cluster[0]


@pytest.fixture
def scheduler_arguments(server_and_cluster):
    return "--scheduler", server_and_cluster[1].scheduler_address


def load_objects(server, objects, *prefixes):
    rows = list(enumerate(objects.items()))
    server.sim.load(
        (f"{prefix}/{key}", EXPIRED_AGE - index, body) for prefix in prefixes for index, (key, body) in rows
    )


def list_remaining_keys(server, prefix):
    return {key.removeprefix(f"{prefix}/") for key in server.keys("bench", f"{prefix}/")}


def build_collect_arguments(prefix, layout="torch-dcp"):
    return "collect", f"s3://bench/{prefix}", "--layout", layout, "--max-age", "7d"


def count_settled_keys(server, run_id):
    segments = [key for key in server.keys("bench", ".asyncret/journals/") if f"/{run_id}%40" in key]
    entries = (json.loads(line) for key in segments for line in server.get("bench", key).splitlines())
    return Counter(entry["object_id"] for entry in entries if entry["op"] in ("deleted", "skipped", "absent"))


def test_dask_workers_keep_what_lists_and_keep_files_protect(server, scheduler_arguments, tmp_path):
    keys = [f"{task}/step-{step}" for task in "abc" for step in (1, 2, 3)]
    objects = {key: b"x" for prefix in keys for key in get_dcp_keys(prefix)}
    load_objects(server, objects | {"b/.asyncret-keep": b"", "list.txt": b"c/step-2"}, "runs")
    (tmp_path / "models.csv").write_text("name,path\nbest,s3://bench/runs/a/step-1\n")
    (tmp_path / "asyncret.toml").write_text('protect = ["models.csv"]\nmax_age = "7d"')
    options = "--config", tmp_path / "asyncret.toml", "--protect", "s3://bench/runs/list.txt"
    cli.run("collect", "s3://bench/runs", *options, *scheduler_arguments, server=server)
    deleted_keys = objects.keys() - list_remaining_keys(server, "runs")
    assert deleted_keys == {*get_dcp_keys("a/step-2"), *get_dcp_keys("c/step-1")}


def test_dask_plan_of_trainer_runs_reads_each_state_once_and_follows_references(server, scheduler_arguments):
    objects = build_trainer_runs() | build_trainer("z/checkpoint-1", best="/mnt/run-0/checkpoint-1")
    load_objects(server, objects, "t")
    read_keys = Counter()
    server.sim.hook = lambda request: read_keys.update(request.keys if request.operation == "get" else ())
    arguments = build_collect_arguments("t", "auto")[1:]
    report = cli.run_json("plan", *arguments, *scheduler_arguments, "--details", server=server)
    assert report["decisions"]["run-0/checkpoint-1/config.json"] == "kept_by_rule"
    assert {count for key, count in read_keys.items() if key.endswith("trainer_state.json")} == {1}


def test_dask_run_seals_all_shards_then_deletes_manifests_then_their_objects(server, scheduler_arguments):
    load_objects(server, build_native_objects(), "t")
    order = []

    def record_order(request):
        key = request.keys[0] if request.keys else ""
        if request.operation == "delete" and key.startswith("t/"):
            order.append("manifest" if "/manifests/" in key else "blob")
        elif request.operation == "put" and key.endswith("/000000000000.jsonl"):
            order.append("seal" if "/journals/r/" in key else "plan")

    server.sim.hook = record_order
    cli.run(*build_collect_arguments("t", "native"), *scheduler_arguments, "--run-id", "r", server=server)
    assert order == sorted(order, key=["plan", "seal", "manifest", "blob"].index)
    assert order.count("plan") > 3


def test_dask_run_manifest_delete_failed_leaves_its_objects_pending(server, scheduler_arguments):
    load_objects(server, build_native_objects(), "t")
    server.sim.hook = lambda request: request.refuse_keys.update(
        {"t/swarm/manifests/t0/0.json": "AccessDenied"}
    )
    arguments = (*build_collect_arguments("t", "native"), "--run-id", "r")
    assert cli.run_json(*arguments, *scheduler_arguments, server=server, expect=1)["totals"]["skipped"] == 0
    server.sim.hook = None
    assert cli.run_json(*arguments, server=server)["totals"]["deleted"] == 6 * 17


@pytest.fixture(params=[False, True], ids=["own-ranges", "cross-shard-pointers"])
def all_layouts(request, server, tmp_path):
    """Every layout, under one/ after a local run, and under many/ not yet collected."""
    objects, configuration = build_all_layouts(has_cross_shard_pointers=request.param)
    (config := tmp_path / "asyncret.toml").write_text(configuration)
    load_objects(server, objects, "one", "many")
    local_report = cli.run_json("collect", "s3://bench/one", "--config", config, server=server)
    collected_layouts = {key.partition("/")[0] for key in objects.keys() - list_remaining_keys(server, "one")}
    assert collected_layouts >= BUCKETS.keys() - {"flink", *["huggingface"] * (not request.param)}
    return objects, ("collect", "s3://bench/many", "--config", config, "--run-id", "r"), local_report


@contextmanager
def pause_mid_run(server, arguments, objects):
    """Yield the coordinator's process, while a delete is blocked and some checkpoints are deleted."""
    paused = threading.Event()
    released = threading.Event()
    # Manifests are deleted first, so the pause is in the stage whose shards run concurrently.
    payload_keys = {key for key in objects if "/manifests/" not in key}

    def pause_delete(request):
        is_sharded_delete = request.operation == "delete" and request.keys[0].startswith("many/")
        if (
            is_sharded_delete
            and not released.is_set()
            and not payload_keys <= list_remaining_keys(server, "many")
        ):
            paused.set()
            released.wait(60)

    server.sim.hook = pause_delete
    with cli.start(*arguments, server=server, command=FEW_SHARDS_COMMAND) as process:
        try:
            assert paused.wait(120)
            yield process, released.set
        finally:
            released.set()
            process.kill()


def assert_finished_like_local_run(server, arguments, objects):
    assert list_remaining_keys(server, "many") == list_remaining_keys(server, "one")
    assert count_settled_keys(server, "r") == Counter(objects.keys() - list_remaining_keys(server, "one"))
    assert cli.run_json(*arguments, server=server)["already_finished"]


def test_dask_run_workers_killed_matches_local_run(
    server, server_and_cluster, scheduler_arguments, all_layouts
):
    objects, arguments, local_report = all_layouts
    with pause_mid_run(server, (*arguments, *scheduler_arguments, "--json"), objects) as (process, release):
        for worker in server_and_cluster[1].workers.values():
            os.kill(worker.pid, signal.SIGKILL)
        release()
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert json.loads(stdout)["retention_protected_objects"] == local_report["retention_protected_objects"]
    assert_finished_like_local_run(server, arguments, objects)


@pytest.mark.parametrize("all_layouts", [True], ids=["cross-shard-pointers"], indirect=True)
def test_dask_run_coordinator_killed_resumes_to_match_local_run(server, scheduler_arguments, all_layouts):
    objects, arguments, _ = all_layouts
    with pause_mid_run(server, (*arguments, *scheduler_arguments), objects) as (process, _):
        process.kill()
    # Resumed without the cluster, while the workers may still be deleting.
    if cli.start(*arguments, server=server).communicate()[1].count("taken over"):
        cli.run(*arguments, server=server)
    assert_finished_like_local_run(server, arguments, objects)


def test_dask_run_sigterm_closes_open_waves_and_journals_every_delete(server, scheduler_arguments):
    load_objects(server, objects := build_dcp_runs(), "one", "many")
    cli.run(*build_collect_arguments("one"), server=server)
    arguments = (*build_collect_arguments("many"), "--run-id", "r")
    with pause_mid_run(server, (*arguments, *scheduler_arguments, "--json"), objects) as (process, release):
        process.terminate()
        assert any("stopping" in line for line in process.stderr)
        release()
        stdout, stderr = process.communicate()
    report = json.loads(stdout)
    deleted_keys = objects.keys() - list_remaining_keys(server, "many")
    assert (process.returncode, report["interrupted"]) == (1, True)
    assert "to resume" in stderr
    assert 0 < len(deleted_keys) == report["totals"]["deleted"] < report["totals"]["eligible"]
    assert count_settled_keys(server, "r") == Counter(deleted_keys)
    assert not server.keys("bench", ".asyncret/live/")
    cli.run(*arguments, server=server)
    assert_finished_like_local_run(server, arguments, objects)


def test_dask_plan_writes_nothing_and_dry_run_executes_without_cluster(server, scheduler_arguments):
    load_objects(server, build_dcp_runs(), "t")
    planned = cli.run_json(
        "plan", *build_collect_arguments("t")[1:], *scheduler_arguments, "--details", server=server
    )
    assert (
        planned["decisions"]
        == cli.run_json("plan", *build_collect_arguments("t")[1:], "--details", server=server)["decisions"]
    )
    assert not server.keys("bench", ".asyncret/")
    cli.run(*build_collect_arguments("t"), *scheduler_arguments, "--run-id", "r", "--dry-run", server=server)
    assert list_remaining_keys(server, "t") == build_dcp_runs().keys()
    assert (
        "changed"
        in cli.run(
            *build_collect_arguments("t"), "--keep-last", 2, "--run-id", "r", server=server, expect=3
        ).stderr
    )
    assert (
        cli.run_json(*build_collect_arguments("t"), "--run-id", "r", server=server)["totals"]["deleted"] == 48
    )


def test_dask_run_nested_control_directory_is_skipped_by_every_shard(server, scheduler_arguments):
    load_objects(server, build_dcp_runs(), "t")
    cli.run("control", "create", "s3://bench/t/team-1", server=server)
    cli.run(*build_collect_arguments("t"), *scheduler_arguments, server=server)
    assert {key for key in build_dcp_runs() if key.startswith("team-1/")} <= list_remaining_keys(server, "t")


def test_dask_run_unsupported_options_or_exceeded_limit_are_refused(server, scheduler_arguments, tmp_path):
    load_objects(server, build_dcp_runs(), "t")
    assert (
        "max_bytes"
        in cli.run(
            *build_collect_arguments("t"), "--max-bytes", "1GB", *scheduler_arguments, server=server, expect=2
        ).stderr
    )
    cli.run("collect", tmp_path, *build_collect_arguments("t")[2:], *scheduler_arguments, expect=2)
    cli.run(
        *build_collect_arguments("t"),
        "--journal",
        tmp_path / "j",
        *scheduler_arguments,
        server=server,
        expect=2,
    )
    assert (
        "--max-delete"
        in cli.run(
            *build_collect_arguments("t"), "--max-delete", 47, *scheduler_arguments, server=server, expect=3
        ).stderr
    )
    assert list_remaining_keys(server, "t") == build_dcp_runs().keys()


def test_workers_on_subtarget_use_globs_relative_to_configured_target(server, scheduler_arguments, tmp_path):
    load_objects(server, {"releases/a": b"x", "logs/a": b"x"}, "t/team")
    rule = '[[rules]]\nlayout = "files"\ncorpus = "swarm"\ndata_class = "preview"\n'
    (config := tmp_path / "a.toml").write_text(
        f'target = "s3://bench/t"\n{rule}match = "team/**"\n'
        f'{rule}match = "team/releases/**"\nretention = "retain-until-deleted"\n'
    )
    cli.run(
        "collect",
        "s3://bench/t/team",
        "--config",
        config,
        "--max-age",
        "7d",
        *scheduler_arguments,
        server=server,
    )
    assert list_remaining_keys(server, "t/team") == {"releases/a"}


def test_dask_run_at_terminal_deletes_only_after_yes(server, scheduler_arguments):
    objects = build_dcp_runs()
    load_objects(server, objects, "asked")
    arguments = *build_collect_arguments("asked"), *scheduler_arguments
    terminal = run_at_terminal(*arguments, answers=["n\n"], server=server, expect=1)
    assert "Training run" in terminal.text
    assert list_remaining_keys(server, "asked") == set(objects)
    assert not server.keys("bench", ".asyncret/unfinished/")
    assert run_at_terminal(*arguments, answers=["y\n"], server=server).prompt_count == 1
    assert list_remaining_keys(server, "asked") < set(objects)


def test_dask_run_with_grace_deletes_nothing_and_sends_one_list(server, scheduler_arguments, monkeypatch):
    load_objects(server, build_dcp_runs(), "t")
    keys = server.keys("bench", "t/")
    with run_receiver() as receiver:
        monkeypatch.setenv("HOOK_URL", receiver.get_url("team"))  # the workers do not have it
        arguments = *build_collect_arguments("t"), "--grace", "1s", "--notify", "${HOOK_URL}"
        totals = cli.run_json(*arguments, *scheduler_arguments, server=server)["totals"]

    assert totals["pending"] and server.keys("bench", "t/") == keys
    assert len(receiver.messages) == 1
