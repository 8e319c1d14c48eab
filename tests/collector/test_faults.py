"""A store that fails, over HTTP."""

import json
import signal
import threading

import anyio
import pytest

import asyncret
from tests.support import cli
from tests.support.fake_bucket import DAY, EXPIRED_AGE, build_manifest
from tests.support.s3sim import Response, build_error

pytestmark = pytest.mark.integration

COLLECT_FILES = ("collect", "s3://bench/t", "--layout", "files", "--max-age", "7d")
COLLECT_NATIVE = ("collect", "s3://bench/t", "--layout", "native", "--max-age", "7d")


def list_data_keys(sim):
    return {key.removeprefix("t/") for key in sim.objects if not key.startswith(".asyncret/")}


def is_data_delete(request):
    return request.operation == "delete" and request.keys[0].startswith("t/")


def test_collect_with_one_denied_key_fails_only_it_and_resume_retries_it(sim, sim_server):
    sim.load((f"t/{name}", EXPIRED_AGE) for name in "abc")
    sim.hook = lambda request: request.refuse_keys.update({"t/b": "AccessDenied"})
    totals = cli.run_json(*COLLECT_FILES, "--run-id", "r", server=sim_server, expect=1)["totals"]
    assert (totals["deleted"], totals["failed"], list_data_keys(sim)) == (2, 1, {"b"})
    sim.hook = None
    totals = cli.run_json(*COLLECT_FILES, "--run-id", "r", server=sim_server)["totals"]
    assert (totals["deleted"], totals["failed"], list_data_keys(sim)) == (3, 0, set())


def test_collect_on_unversioned_bucket_requests_no_locks_versions_or_uploads(sim, sim_server):
    sim.load([("t/a", EXPIRED_AGE)])
    session, operation_names = sim_server.session(), set()
    session.events.register("before-call.s3", lambda model, **_: operation_names.add(model.name))

    async def plan_and_collect():
        options = {"session": session, "endpoint_url": sim_server.endpoint}
        async with asyncret.open("s3://bench/t", layout="files", max_age="7d", **options) as store:
            await store.plan()
            await store.collect()

    anyio.run(plan_and_collect)
    assert list_data_keys(sim) == set()
    assert operation_names <= {
        "ListObjectsV2",
        "GetObject",
        "PutObject",
        "DeleteObjects",
        "GetBucketVersioning",
    }


def test_collect_with_denied_manifest_keeps_its_objects_until_resumed(sim, sim_server):
    for number in 1, 2, 3, 4:
        blob = f"swarm/native_resume/{number}"
        sim.load(
            [
                (f"t/{blob}", EXPIRED_AGE),
                (f"t/swarm/manifests/a/{number}.json", EXPIRED_AGE, build_manifest("a", number, [blob])),
            ]
        )
    sim.hook = lambda request: request.refuse_keys.update({"t/swarm/manifests/a/2.json": "AccessDenied"})

    result = cli.run(*COLLECT_NATIVE, "--run-id", "r", "--json", server=sim_server, expect=1)

    totals = json.loads(result.stdout)["totals"]
    assert (totals["deleted"], totals["failed"], totals["skipped"]) == (4, 1, 0)
    assert "AccessDenied" in result.stderr
    assert "--run-id r" in result.stderr
    assert "swarm/native_resume/2" in list_data_keys(sim)
    sim.hook = None
    totals = cli.run_json(*COLLECT_NATIVE, "--run-id", "r", server=sim_server)["totals"]
    assert (totals["deleted"], totals["failed"]) == (6, 0)
    assert list_data_keys(sim) == {"swarm/native_resume/4", "swarm/manifests/a/4.json"}


def test_collect_with_unreadable_manifest_deletes_nothing(sim, sim_server):
    sim.load([("t/swarm/native_resume/x", EXPIRED_AGE), ("t/swarm/manifests/a/1.json", EXPIRED_AGE, b"{}")])
    sim.hook = lambda request: (
        build_error(500, "InternalError")
        if request.operation == "get" and "manifests" in request.keys[0]
        else None
    )
    cli.run(*COLLECT_NATIVE, server=sim_server, expect=1)
    assert len(list_data_keys(sim)) == 2


def test_collect_with_empty_listing_page_finds_manifest_after_it(sim, sim_server):
    blobs = [f"personal/native_resume/{number:04}" for number in range(2500)]
    sim.load(
        [
            *((f"t/{blob}", EXPIRED_AGE) for blob in blobs),
            ("t/swarm/manifests/a/1.json", 0, build_manifest("a", 1, blobs[:1])),
        ]
    )
    emptied_prefixes = set()

    def return_empty_page(request):
        if (
            request.operation == "list"
            and request.keys[0] in ("t/", "t/swarm/manifests/")
            and request.keys[0] not in emptied_prefixes
        ):
            emptied_prefixes.add(request.keys[0])
            token = f"<NextContinuationToken>{b't/'.hex()}</NextContinuationToken>"
            return Response(
                200, f"<ListBucketResult><IsTruncated>true</IsTruncated>{token}</ListBucketResult>".encode()
            )
        return None

    sim.hook = return_empty_page
    assert cli.run_json(*COLLECT_NATIVE, server=sim_server)["totals"]["deleted"] == 2499
    assert emptied_prefixes
    assert blobs[0] in list_data_keys(sim)


def test_collect_with_expired_token_stops_resumably_without_false_outcomes(sim, sim_server):
    sim.load((f"t/{number}", EXPIRED_AGE) for number in range(500))
    sim.hook = lambda request: (
        build_error(400, "ExpiredToken")
        if is_data_delete(request) and len(list_data_keys(sim)) < 500
        else None
    )
    totals = cli.run_json(*COLLECT_FILES, "--run-id", "r", server=sim_server, expect=1)["totals"]
    assert (totals["absent"], totals["deleted"]) == (0, 500 - len(list_data_keys(sim)))
    sim.hook = None
    assert cli.run_json(*COLLECT_FILES, "--resume", server=sim_server)["totals"]["scanned"] == 0
    assert cli.run_json(*COLLECT_FILES, "--run-id", "r", server=sim_server)["totals"]["deleted"] == 500


def test_wave_with_unanswered_delete_stays_open(sim, sim_server):
    sim.load([("t/a", EXPIRED_AGE)])

    def drop_one_response(request):
        if is_data_delete(request):
            request.drop_response, sim.hook = True, None

    sim.hook = drop_one_response
    assert cli.run_json(*COLLECT_FILES, server=sim_server)["totals"]["absent"] == 1
    sim.put("t/a")
    refusal = cli.run(
        "hold", "add", "s3://bench/t", "a", "--kind", "restore", "--wait", 0, server=sim_server, expect=3
    )
    assert "may be deleting" in refusal.stderr


def test_collect_refuses_clock_skew_and_ignores_time_zone(sim, sim_server):
    sim.load([("t/young", 7 * DAY - 3600), ("t/old", 7 * DAY + 3600)])
    sim.clock_offset = -30 * DAY
    refusal = cli.run(*COLLECT_FILES, server=sim_server, expect=3)
    assert refusal.stderr.count("UTC") == 2
    sim.clock_offset = 0
    cli.run(*COLLECT_FILES, server=sim_server, env={"TZ": "Etc/GMT-14"})
    assert list_data_keys(sim) == {"young"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_collect_on_signal_finishes_current_wave_and_prints_resume_command(sim, sim_server, number):
    sim.load((f"t/{number}", EXPIRED_AGE) for number in range(1000))
    delete_started, signal_sent = threading.Event(), threading.Event()

    def block_deletes(request):
        if is_data_delete(request):
            delete_started.set()
            signal_sent.wait(30)

    sim.hook = block_deletes
    with cli.start(*COLLECT_FILES, "--json", server=sim_server) as process:
        assert delete_started.wait(30)
        process.send_signal(number)
        run_id = process.stderr.readline().split()[-1]
        assert "stopping" in process.stderr.readline()
        signal_sent.set()
        output, stderr = process.communicate()

    assert process.returncode == 1
    assert 0 < json.loads(output)["totals"]["deleted"] == 1000 - len(list_data_keys(sim)) < 1000
    assert not [key for key in sim.objects if "/live/" in key]
    resume_arguments = stderr.partition("to resume: asyncret ")[2].split()
    assert resume_arguments[-1] == run_id
    assert cli.run_json(*resume_arguments, server=sim_server)["totals"]["deleted"] == 1000


def test_collect_with_prefix_credentials_suggests_creating_control_directory(sim, sim_server):
    sim.load([("t/a", EXPIRED_AGE)])
    sim.hook = lambda request: (
        build_error(403, "AccessDenied") if request.keys and not request.keys[0].startswith("t/") else None
    )
    assert "denied" in cli.run("plan", *COLLECT_FILES[1:], server=sim_server).stderr
    assert (
        "asyncret control create s3://bench/t" in cli.run(*COLLECT_FILES, server=sim_server, expect=1).stderr
    )
    assert "could not look" in cli.run("control", "create", "s3://bench/t", server=sim_server).stderr
    assert cli.run_json(*COLLECT_FILES, server=sim_server)["totals"]["deleted"] == 1


def test_plan_sends_only_read_requests(sim, sim_server):
    sim.load([("t/a", EXPIRED_AGE)])
    assert cli.run_json("plan", *COLLECT_FILES[1:], server=sim_server)["totals"]["eligible"] == 1
    assert set(sim.requests) <= {"list", "get", "head", "bucket"}
