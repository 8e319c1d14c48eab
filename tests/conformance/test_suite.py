"""`asyncret conformance`: its results, its confinement to the scratch prefix, and its cleanup."""

import os
import signal

import pytest

from asyncret.conformance import suite
from asyncret.conformance.contract import CONTRACT_CHECKS
from tests.conformance.servers import EXPECTED_RESULTS, NEIGHBOUR_KEY, find_differences, list_remaining_keys
from tests.support import cli
from tests.support.s3sim import BUCKET, build_error, get_signature_age

pytestmark = pytest.mark.integration

URL = f"s3://{BUCKET}/checks"


@pytest.fixture
def short_contract(monkeypatch):
    """Only the first check, since test_contract.py runs them all."""
    monkeypatch.setattr(suite, "CONTRACT_CHECKS", CONTRACT_CHECKS[:1])


def run_conformance(server, url=URL, expect=0):
    return cli.run_json("conformance", url, "--checkpoints", 4, server=server, expect=expect)


def get_names(document, status):
    return [check["name"] for check in document["checks"] if check["status"] == status]


def test_suite_on_versioned_minio_passes_and_leaves_no_version(minio_server, short_contract):
    bucket = minio_server.create_bucket(versioned=True)
    minio_server.put(bucket, {NEIGHBOUR_KEY: b"neighbour"})
    document = run_conformance(minio_server, f"s3://{bucket}/checks")
    [expected] = (row for row in EXPECTED_RESULTS if (row.server, row.is_versioned) == ("minio", True))
    assert find_differences(expected, document, list_remaining_keys(minio_server, bucket, True)) == []


def test_suite_on_refused_store_applies_the_remedy_and_stays_in_its_prefix(sim, sim_server, short_contract):
    sim.honours_if_match = False
    sim.put(".asyncret/control.json", b"{}")
    requests = []
    sim.hook = requests.append
    document = run_conformance(sim_server)
    assert get_names(document, "warning") == ["refusal"]
    assert get_names(document, "ok") == ["read after write", "SIGKILL", "resume", "cleanup"]
    scratch_prefix = document["target"].removeprefix(f"s3://{BUCKET}/") + "/"
    assert scratch_prefix.startswith("checks/asyncret-conformance-")
    assert [key for request in requests for key in request.keys if not key.startswith(scratch_prefix)] == []
    assert {request.method for request in requests if request.operation == "bucket"} == {"GET"}
    assert sim_server.keys(BUCKET) == {".asyncret/control.json"}


def test_suite_on_directory_bucket_that_demands_encryption_passes(aws, aws_server, short_contract):
    name = "checks--use1-az4--x-s3"
    bucket = aws.add_bucket(name, demands={"x-amz-server-side-encryption": "AES256"})
    flags = "--checkpoints", 4, "--server-side-encryption", "AES256"
    document = cli.run_json("conformance", f"s3://{name}", *flags, server=aws_server)
    assert get_names(document, "ok") == ["read after write", "SIGKILL", "resume", "cleanup"]
    assert any(get_signature_age(request) > 900 and request.status != 403 for request in aws.requests)
    assert not bucket.objects


def test_suite_on_store_with_stale_reads_fails_and_cleans_up(sim, sim_server, short_contract):
    first_responses = {}

    def hook(request):
        [key] = request.keys[:1] or [""]
        if request.operation == "get" and "/contract-" in key:
            return first_responses.setdefault(key, sim.read(key, None, None))
        return build_error(403, "AccessDenied") if request.operation == "put" and "/collect/" in key else None

    sim.hook = hook
    assert get_names(run_conformance(sim_server, expect=1), "problem") == ["read after write", "collect"]
    assert not sim_server.keys(BUCKET)


def test_suite_interrupted_cleans_up(sim, sim_server):
    def hook(request):
        if request.operation == "get" and "/contract-" in request.keys[0]:
            sim.hook = None
            os.kill(os.getpid(), signal.SIGTERM)

    sim.hook = hook
    assert get_names(run_conformance(sim_server, expect=1), "problem") == ["interrupted"]
    assert not sim_server.keys(BUCKET)


def test_suite_without_delete_permission_writes_nothing(sim, sim_server):
    sim.hook = lambda request: build_error(403, "AccessDenied") if request.operation == "delete" else None
    cli.run("conformance", URL, server=sim_server, expect=1)
    assert sim.requests["put"] == 0


def test_suite_on_object_lock_bucket_writes_nothing(minio_server):
    bucket = "conformance-locked"
    minio_server.client.create_bucket(Bucket=bucket, ObjectLockEnabledForBucket=True)
    assert "Object Lock" in cli.run("conformance", f"s3://{bucket}", server=minio_server, expect=2).stderr
    assert list_remaining_keys(minio_server, bucket, True) == []


def test_suite_with_deletion_disabled_is_refused(sim, sim_server):
    environment = sim_server.env() | {"SWARM_RETENTION_DESTRUCTIVE": "off"}
    assert cli.run_in_process(["conformance", URL], environment, None).returncode == 3
    assert not sim.requests


@pytest.mark.parametrize("arguments", [["."], [URL, "--checkpoints", "3"], [f"s3://{BUCKET}/.asyncret"]])
def test_suite_with_invalid_argument_sends_no_request(sim, sim_server, arguments):
    cli.run("conformance", *arguments, server=sim_server, expect=2)
    assert not sim.requests
