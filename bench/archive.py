"""Time `collect --archive-to` and `mc mv`, moving the same old checkpoints to a second bucket on MinIO."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import anyio

from bench.clients import Job
from bench.measure import measure
from bench.minio import SETTLE_SECONDS, fill_bucket
from bench.workloads import WORKLOADS
from tests.support.fake_bucket import get_dcp_keys
from tests.support.launch import find_program, run_server
from tests.support.servers import Server

FILES_PER_CHECKPOINT = 20
OLD_STEP_COUNT = 10


def list_keys(prefix: str, task_count: int, steps: range) -> list[str]:
    checkpoints = (f"{prefix}/task-{task}/step-{step}" for task in range(task_count) for step in steps)
    return [key for checkpoint in checkpoints for key in get_dcp_keys(checkpoint, FILES_PER_CHECKPOINT - 1)]


def time_client(server: Server, client: str, task_count: int) -> bool:
    """Print the client's time, and return whether it moved exactly the old checkpoints."""
    bucket, archive = server.create_bucket(versioned=True), server.create_bucket()
    old_keys = list_keys("runs", task_count, range(1, OLD_STEP_COUNT + 1))
    # `mc mv` moves a whole prefix, so only asyncret has a latest checkpoint to keep in each task.
    latest_steps = range(OLD_STEP_COUNT + 1, OLD_STEP_COUNT + 2)
    kept_keys = list_keys("runs", task_count if client == "asyncret" else 0, latest_steps)
    for keys in old_keys, kept_keys:
        anyio.run(fill_bucket, server, bucket, keys)
    time.sleep(SETTLE_SECONDS)

    if client == "asyncret":
        policy = ["--layout", "torch-dcp", "--max-age", "1s", "--settle", "1s"]
        command = [sys.executable, "-m", "asyncret", "collect", f"s3://{bucket}/runs", *policy]
        command += ["--archive-to", f"s3://{archive}/runs", "--json"]
    else:
        command = [find_program("mc"), "mv", "--recursive", f"store/{bucket}/runs/", f"store/{archive}/runs/"]
    with tempfile.TemporaryDirectory(prefix="asyncret-bench-") as directory:
        job = Job(WORKLOADS["minio"], len(old_keys), server, bucket, Path(directory))
        usage = measure(command, job.env(), job.scratch_directory)

    archived_keys = server.keys(archive, "runs/task-")
    is_correct = (archived_keys, server.keys(bucket, "runs/")) == (set(old_keys), set(kept_keys))
    result = "correct" if is_correct and not usage.status else f"wrong: {usage.stderr_tail}"
    print(
        f"| {client} | {len(archived_keys):,} | {usage.seconds:.1f} | {usage.cpu_seconds:.1f} | {result} |",
        flush=True,
    )
    return is_correct and not usage.status


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.archive", description=__doc__)
    parser.add_argument("--objects", type=int, default=10_000, metavar="N", help="how many to move")
    parser.add_argument("--clients", nargs="+", choices=("asyncret", "mc"), default=["asyncret", "mc"])
    options = parser.parse_args()
    task_count = max(1, options.objects // (FILES_PER_CHECKPOINT * OLD_STEP_COUNT))
    print(
        "| client | objects moved | seconds | client CPU seconds | result |\n| --- | --- | --- | --- | --- |"
    )
    results = []
    for client in options.clients:
        with run_server("minio") as server:
            results.append(time_client(server, client, task_count))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
