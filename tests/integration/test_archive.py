"""Archiving to a second bucket and undoing it, through the command line on real servers."""

import time
from contextlib import nullcontext

import pytest

from tests.support.cli import run_json
from tests.support.dask_cluster import run_local_cluster
from tests.support.fake_bucket import get_dcp_keys

# Dask leaves sockets and deprecation notices of its own.
pytestmark = pytest.mark.filterwarnings("ignore")

TASKS = [f"task-{index}" for index in range(4)]
EXPIRY_SECONDS = 2.1  # `--settle`, plus the store's one-second time resolution


@pytest.mark.parametrize(("server_name", "uses_dask"), [("moto", False), ("minio", True)])
def test_collect_archives_to_another_bucket_and_undo_copies_back(request, server_name, uses_dask):
    server = request.getfixturevalue(f"{server_name}_server")
    bucket, archive_bucket = server.create_bucket(), server.create_bucket()
    old_keys, new_keys = (
        [key for task in TASKS for key in get_dcp_keys(f"{task}/step-{step}")] for step in (1, 2)
    )
    for keys in old_keys, new_keys:
        server.put(bucket, {f"runs/{key}": key.encode() for key in keys})
    time.sleep(EXPIRY_SECONDS)
    target = f"s3://{bucket}/runs"
    policy = "--layout", "torch-dcp", "--max-age", "1s", "--settle", "1s", "--guard", "recheck"
    archive = "--archive-to", f"s3://{archive_bucket}/cold", "--archive-storage-class", "REDUCED_REDUNDANCY"

    with run_local_cluster(1, server.endpoint) if uses_dask else nullcontext() as cluster:
        scheduler = ("--scheduler", cluster.scheduler_address) if cluster else ()
        report = run_json("collect", target, *policy, *archive, *scheduler, "--run-id", "r", server=server)

    assert (report["totals"]["archived"], "shards" in report) == (len(old_keys), uses_dask)
    assert server.keys(bucket, "runs/") == {f"runs/{key}" for key in new_keys}
    assert server.keys(archive_bucket) == {f"cold/{key}" for key in [*old_keys, ".asyncret/archive.json"]}
    head = server.client.head_object(Bucket=archive_bucket, Key=f"cold/{old_keys[0]}")
    assert head["StorageClass"] == "REDUCED_REDUNDANCY"

    assert run_json("undo", target, "--run-id", "r", "--key", "task-0/step-1", server=server)["restored"] == 3
    assert run_json("undo", target, "--run-id", "r", server=server)["restored"] == len(old_keys) - 3
    assert all(server.get(bucket, f"runs/{key}") == key.encode() for key in old_keys)
