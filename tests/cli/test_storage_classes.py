"""Storage classes through the command line, on a server that answers as AWS documents."""

import json

import pytest

import asyncret
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret_backends.errors import AccessDenied, ObjectOffline
from asyncret_backends.s3 import open_s3
from tests.support.cli import run, run_json
from tests.support.fake_bucket import DAY, build_manifest, get_dcp_keys
from tests.support.storage_class_sim import RESTORED, RESTORING, serve_storage_classes

TARGET = "s3://bench/runs"
POLICY = ("--layout", "torch-dcp", "--max-age", "7d")
NATIVE_POLICY = ("--layout", "native", "--max-age", "7d")
FILE_BYTES = 10**9
CHECKPOINT_BYTES = 3 * FILE_BYTES
OFFLINE_STATES = [
    pytest.param({"storage_class": "GLACIER"}, id="glacier"),
    pytest.param({"storage_class": "DEEP_ARCHIVE", "restore": RESTORING}, id="restoring"),
    pytest.param({"storage_class": "INTELLIGENT_TIERING", "tier": "ARCHIVE_ACCESS"}, id="archive-tier"),
]
ONLINE_STATES = [
    pytest.param({"storage_class": "GLACIER_IR"}, id="instant-retrieval"),
    pytest.param({"storage_class": "INTELLIGENT_TIERING"}, id="frequent-tier"),
]
RESTORED_STATE = {"storage_class": "GLACIER", "restore": RESTORED}


@pytest.fixture
def server():
    """Its target has `run/step-1` to `run/step-4`, which are 104 to 101 days old."""
    with serve_storage_classes() as server:
        for step in range(1, 5):
            keys = get_dcp_keys(f"runs/run/step-{step}")
            server.sim.load([(key, (105 - step) * DAY) for key in keys], size=FILE_BYTES)
        yield server


def get_steps(server):
    return sorted({int(key.split("/")[2].removeprefix("step-")) for key in server.keys("bench", "runs/run/")})


def add_native_checkpoints(server):
    for step in (1, 2, 3):
        payload_key = f"swarm/native_resume/{step}"
        server.sim.put(f"store/{payload_key}", b"weights", age=100 * DAY)
        manifest = build_manifest("task", step, [payload_key])
        server.sim.put(f"store/swarm/manifests/task/{step}.json", manifest, age=100 * DAY)


def open_native_store(server):
    return asyncret.open("s3://bench/store", session=server.session(), endpoint_url=server.endpoint)


@pytest.mark.parametrize("state", [*OFFLINE_STATES, RESTORED_STATE])
def test_collect_offline_checkpoint_supersedes_no_readable_one(server, state):
    server.sim.transition("runs/run/step-4/__1", **state)
    run("collect", TARGET, *POLICY, "--keep-last", "2", server=server)
    assert get_steps(server) == [2, 3, 4]
    plan = run_json("plan", TARGET, *POLICY, "--keep-last", "2", "--details", server=server)
    assert plan["totals"]["eligible"] == 0
    assert plan["decisions"]["run/step-3/.metadata"] == "latest_checkpoint"
    assert plan["decisions"]["run/step-4/.metadata"] == "not_expired"


@pytest.mark.parametrize("state", ONLINE_STATES)
def test_collect_online_class_counts_as_standard(server, state):
    server.sim.transition("runs/", **state)
    run("collect", TARGET, *POLICY, "--keep-last", "2", server=server)
    assert get_steps(server) == [3, 4]


def test_collect_several_checkpoints_in_archive_tiers_keeps_the_readable_one(server):
    server.sim.transition("runs/", "INTELLIGENT_TIERING", tier="DEEP_ARCHIVE_ACCESS")
    server.sim.transition("runs/run/step-1/", "INTELLIGENT_TIERING")
    run("collect", TARGET, "--layout", "torch-dcp", "--max-checkpoints", "1", server=server)
    assert get_steps(server) == [1, 4]


def test_collect_transition_after_the_plan_keeps_the_readable_checkpoint(server):
    answer = server.sim.hook

    def transition_at_first_wave(request):
        if request.operation == "put" and "~wave-" in request.keys[0]:
            server.sim.transition("runs/run/step-4/", "GLACIER")
        return answer(request)

    server.sim.hook = transition_at_first_wave
    run("collect", TARGET, *POLICY, server=server)
    assert get_steps(server) == [3, 4]


def test_collect_standard_objects_cost_no_lookup(server):
    run("collect", TARGET, *POLICY, server=server)
    assert (get_steps(server), server.sim.requests["head"]) == ([4], 0)


@pytest.mark.parametrize("state", OFFLINE_STATES)
def test_latest_and_restore_hold_offline_checkpoint_is_not_offered(server, state):
    server.sim.transition("runs/run/step-4/__1", **state)
    result = run("latest", f"{TARGET}/run", server=server)
    assert result.stdout.strip() == f"{TARGET}/run/step-3"
    assert state.get("tier", state["storage_class"]) in result.stderr

    hold = ("hold", "add", TARGET, "run/step-4", "--kind")
    refusal = " ".join(run(*hold, "restore", server=server, expect=3).stderr.split())
    assert ("in progress" if "restore" in state else "restore-object") in refusal
    run(*hold, "evidence", server=server)


@pytest.mark.parametrize("state", [*ONLINE_STATES, RESTORED_STATE])
def test_latest_and_restore_hold_readable_checkpoint_is_offered(server, state):
    server.sim.transition("runs/", **state)
    assert run("latest", f"{TARGET}/run", server=server).stdout.strip() == f"{TARGET}/run/step-4"
    run("hold", "add", TARGET, "run/step-4", "--kind", "restore", server=server)


def test_latest_every_checkpoint_offline_exits_1(server):
    server.sim.transition("runs/", "GLACIER")
    result = run("latest", f"{TARGET}/run", server=server, expect=1)
    assert result.stdout == ""
    assert "restore-object" in result.stderr


def test_hold_renewal_after_a_transition_is_granted(server):
    hold = run_json("hold", "add", TARGET, "run/step-1", "--kind", "restore", server=server)
    server.sim.transition("runs/", "GLACIER")
    run("hold", "renew", TARGET, hold["id"], server=server)


def test_plan_offline_state_file_keeps_its_training_run(server):
    for step in (1, 2, 3):
        for name in ("model.safetensors", "optimizer.pt", "config.json", "trainer_state.json"):
            body = json.dumps({"global_step": step}).encode()
            server.sim.put(f"hf/run/checkpoint-{step}/{name}", body, age=100 * DAY)
    command = ("plan", "s3://bench/hf", "--layout", "huggingface", "--max-age", "7d")
    assert run_json(*command, server=server)["totals"]["eligible"] == 8
    server.sim.transition("hf/run/checkpoint-3/trainer_state.json", "GLACIER")
    plan = run_json(*command, server=server)
    assert plan["totals"]["eligible"] == 0
    assert any("offline (archive) storage class" in warning for warning in plan["warnings"])


@pytest.mark.parametrize("state", OFFLINE_STATES)
def test_native_offline_payload_is_neither_latest_nor_superseding(server, state):
    add_native_checkpoints(server)
    server.sim.transition("store/swarm/native_resume/3", **state)
    assert run("latest", "s3://bench/store", server=server).stdout.strip().endswith("task/2.json")
    run("collect", "s3://bench/store", *NATIVE_POLICY, server=server)
    assert {key[-1] for key in server.keys("bench", "store/swarm/native_resume/")} == {"2", "3"}


def test_native_offline_manifest_refuses_collect_but_not_latest(server):
    add_native_checkpoints(server)
    server.sim.transition("store/swarm/manifests/task/1.json", "GLACIER")
    assert (
        "InvalidObjectState"
        in run("collect", "s3://bench/store", *NATIVE_POLICY, server=server, expect=3).stderr
    )
    assert len(server.keys("bench", "store/")) == 6
    assert run("latest", "s3://bench/store", server=server).stdout.strip().endswith("task/3.json")


@pytest.mark.anyio
async def test_restore_offline_checkpoints_are_skipped_and_then_refused(server):
    add_native_checkpoints(server)
    server.sim.transition("store/swarm/manifests/task/3.json", "GLACIER")
    server.sim.transition("store/swarm/native_resume/2", "GLACIER")
    async with open_native_store(server) as store:
        async with store.restore("task") as checkpoint:
            assert checkpoint.sequence == 1
        server.sim.transition("store/", "GLACIER")
        with pytest.raises(RetentionRefused) as refusal:
            async with store.restore("task"):
                pass
    assert refusal.value.reason is RefusalReason.OFFLINE


@pytest.mark.anyio
async def test_read_offline_object_raises_an_error_that_is_no_denial(server):
    server.sim.transition("runs/", "GLACIER")
    async with open_s3("bench", session=server.session(), endpoint_url=server.endpoint) as store:
        with pytest.raises(ObjectOffline, match=r"step-1/\.metadata is in an offline") as error:
            await store.get("runs/run/step-1/.metadata")
    assert error.value.code == "InvalidObjectState"
    assert not isinstance(error.value, AccessDenied)


def test_collect_offline_hold_record_deletes_nothing(server):
    run("hold", "add", TARGET, "run/step-1", "--kind", "evidence", server=server)
    server.sim.transition(".asyncret/", "GLACIER")
    assert "restore-object" in run("collect", TARGET, *POLICY, server=server, expect=1).stderr
    assert get_steps(server) == [1, 2, 3, 4]


def test_report_saving_leaves_out_the_minimum_billed_duration(server, tmp_path):
    server.sim.transition("runs/run/step-1/", "GLACIER")  # older than 90 days
    server.sim.transition("runs/run/step-2/", "DEEP_ARCHIVE")  # younger than 180 days
    page = tmp_path / "plan.html"
    output = run("plan", TARGET, *POLICY, "--price", "1", "--html", page, server=server).stdout
    assert "6.00" in output
    assert "6.0 GB is offline" in output
    assert f'id="saving"><span data-bytes="{2 * CHECKPOINT_BYTES}"' in page.read_text()
    assert run_json("usage", TARGET, server=server)["totals"]["offline_bytes"] == 2 * CHECKPOINT_BYTES

    for _ in ("executed", "replayed from the journal"):
        totals = run_json("collect", TARGET, *POLICY, "--run-id", "r", server=server)["totals"]
        assert (totals["offline_bytes"], totals["early_deletion_bytes"]) == (
            2 * CHECKPOINT_BYTES,
            CHECKPOINT_BYTES,
        )


def test_query_storage_class_selects_single_files(server):
    server.sim.transition("runs/run/step-2/__0", "GLACIER_IR")
    condition = 'step == 2 && (storage_class != "STANDARD" || key.endsWith(".metadata"))'
    options = ("--select", "storage_class", "--format", "jsonl")
    lines = run("query", TARGET, condition, *POLICY, *options, server=server).stdout.splitlines()
    assert sorted(json.loads(line)["storage_class"] for line in lines) == ["GLACIER_IR", "STANDARD"]


@pytest.mark.parametrize(
    ("prefix", "tag", "storage_class", "expected_status", "expected_text"),
    [
        ("", "Transition", "GLACIER", "problem", "the target and the control directory to GLACIER after 30"),
        ("runs/run/", "Transition", "DEEP_ARCHIVE", "warning", "cannot be resumed from"),
        ("runs/", "Transition", "STANDARD_IA", "warning", "billed for at least 30 days"),
        ("", "NoncurrentVersionTransition", "GLACIER", "warning", "transitions old versions"),
        ("logs/", "Transition", "GLACIER", "ok", "no rule deletes or transitions"),
    ],
)
def test_doctor_lifecycle_transition_is_reported(
    server, prefix, tag, storage_class, expected_status, expected_text
):
    days = "<Days>30</Days>" if tag == "Transition" else "<NoncurrentDays>30</NoncurrentDays>"
    server.sim.lifecycle_rules = (
        f"<Rule><ID>cold</ID><Filter><Prefix>{prefix}</Prefix></Filter><Status>Enabled</Status>"
        f"<{tag}>{days}<StorageClass>{storage_class}</StorageClass></{tag}></Rule>"
    )
    checks = run_json("doctor", TARGET, server=server, expect=int(expected_status == "problem"))["checks"]
    [check] = [check for check in checks if check["name"] == "lifecycle"]
    assert check["status"] == expected_status
    assert expected_text in check["message"]
