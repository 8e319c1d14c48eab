"""Whole collections on real servers."""

import json
import time
from collections import Counter

import pytest

from tests.support import cli
from tests.support.fake_bucket import get_dcp_keys

OPTIONS = ("--layout", "torch-dcp", "--keep-last", "2", "--settle", "5s")
RUN_COUNT = 5
STEPS = range(100, 1100, 100)
STORES = {
    "moto": ("moto_server", False, "etag"),
    "seaweedfs": ("seaweedfs_server", False, "etag"),
    "minio-versioned": ("minio_server", True, "versioned"),
    "minio-unversioned": ("minio_server", False, "recheck"),
}


@pytest.fixture(params=STORES)
def store(request):
    fixture, versioned, guard = STORES[request.param]
    server = request.getfixturevalue(fixture)
    return server, server.create_bucket(versioned), guard, ("--guard", "recheck") * (guard == "recheck")


def list_data_keys(server, bucket):
    return {key for key in server.keys(bucket) if not key.startswith(".asyncret/")}


def build_keys(steps, rank_count):
    return {
        key
        for run in range(RUN_COUNT)
        for step in steps
        for key in get_dcp_keys(f"runs/r{run}/step-{step}", rank_count)
    }


def test_killed_run_resumes_and_deletes_exactly_the_eligible_keys(store):
    server, bucket, guard, guard_options = store
    # One store gets more keys than fit in a page of a listing, or in a request to delete.
    rank_count = 29 if guard == "versioned" else 3
    all_keys = build_keys(STEPS, rank_count)
    for step in STEPS:  # in order, since the last written counts as newest too
        server.put(bucket, dict.fromkeys(build_keys([step], rank_count), b"weights"))
    unrelated_keys = {"runs/r0/train.log", "runs-2/r0/step-1/__0_0.distcp"}
    server.put(bucket, dict.fromkeys(unrelated_keys, b"other"))
    target = f"s3://{bucket}/runs"
    cli.run("hold", "add", target, "r1/step-300", "--kind", "restore", server=server)
    kept = (
        build_keys(STEPS[-2:], rank_count)
        | set(get_dcp_keys("runs/r1/step-300", rank_count))
        | unrelated_keys
    )
    eligible = all_keys - kept
    time.sleep(6)
    if guard_options:
        assert "--guard recheck" in cli.run("collect", target, *OPTIONS, server=server, expect=3).stderr
        assert len(list_data_keys(server, bucket)) == len(all_keys | unrelated_keys)

    collect = ("collect", target, *OPTIONS, *guard_options, "--run-id", "night")
    # At full speed, every delete could be in flight before the kill.
    with cli.start(*collect, "--max-rate", len(eligible) // 6, server=server) as process:
        while len(server.keys(bucket, ".asyncret/journals/")) < 2:
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        process.kill()
    remaining = list_data_keys(server, bucket)
    assert kept <= remaining
    assert 0 < len(remaining - kept) < len(eligible)

    report = cli.run_json(*collect, "--max-rate", "100000", server=server)

    assert list_data_keys(server, bucket) == kept
    totals = report["totals"]
    assert (report["guard"], totals["deleted"] + totals["absent"], totals["skipped"]) == (
        guard,
        len(eligible),
        0,
    )
    segments = sorted(server.keys(bucket, ".asyncret/journals/night/"))
    entries = [json.loads(line) for key in segments for line in server.get(bucket, key).splitlines()]
    settled = Counter(f"runs/{entry['object_id']}" for entry in entries if "object_id" in entry)
    assert settled == Counter(eligible)
    assert cli.run_json(*collect[:-2], server=server)["totals"]["eligible"] == 0


def test_collect_with_special_characters_deletes_no_key_of_sibling_prefix(store):
    server, bucket, _, guard_options = store
    expired_keys = ["run-1/a%20b", "run-1/a~b", "run-1/a+b", "run-1/c\x10"]
    server.put(bucket, dict.fromkeys([*expired_keys, "run-10/a", "run-1.bak"], b"old"))
    time.sleep(2)
    options = (
        f"s3://{bucket}/run-1",
        "--layout",
        "files",
        "--max-age",
        "1s",
        *guard_options,
        "--run-id",
        "r",
    )
    cli.run("collect", *options, "--dry-run", server=server)
    server.put(bucket, {"run-1/a b": b"fresh"})
    assert cli.run_json("collect", *options, server=server)["totals"]["deleted"] == 4
    assert list_data_keys(server, bucket) == {"run-1/a b", "run-10/a", "run-1.bak"}
