"""Time `collect --scheduler` on local Dask clusters of several sizes, where latency is the bound."""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from bench.buckets import Trial, load_simulator
from bench.clients import CLIENTS, Job
from bench.measure import measure
from bench.workloads import WORKLOADS
from tests.support.dask_cluster import run_local_cluster

WORKER_CONCURRENCY = 4


def sum_worker_cpu_seconds(cluster) -> float:
    return sum(sum(psutil.Process(worker.pid).cpu_times()[:2]) for worker in cluster.workers.values())


def run_trial(workload: str, objects: int, workers: int) -> tuple[float, str]:
    """Collect a new bucket, without a cluster if `workers` is 0. Return the seconds and the other columns."""
    with ExitStack() as stack:
        bucket = stack.enter_context(load_simulator(Trial(workload, objects, "asyncret")))
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        job = Job(WORKLOADS[workload], objects, bucket.server, bucket.name, directory)
        command = [*CLIENTS["asyncret"].command(job), "--concurrency", str(WORKER_CONCURRENCY)]
        cpu_seconds = 0.0
        if workers:
            cluster = stack.enter_context(run_local_cluster(workers, bucket.server.endpoint))
            command += "--scheduler", cluster.scheduler_address
            cpu_seconds -= sum_worker_cpu_seconds(cluster)
        usage = measure(command, job.env(), directory)
        cpu_seconds += usage.cpu_seconds + (sum_worker_cpu_seconds(cluster) if workers else 0)
        audit = bucket.audit()
    outcome = usage.stderr_tail if usage.status else "exact" if audit.is_exact else "WRONG"
    requests = ", ".join(f"{count:,} {name}" for name, count in sorted(audit.requests.items()))
    return usage.seconds, (
        f"{cpu_seconds:.1f} | {sum(audit.requests.values()):,} ({requests}) "
        f"| {usage.peak_bytes / 1e6:.0f} | {outcome}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.scaling", description=__doc__)
    parser.add_argument(
        "--workload", choices=WORKLOADS, nargs="+", default=["nightly", "small-states", "trainer"]
    )
    parser.add_argument("--objects", type=int, help="by default, the size of the workload")
    parser.add_argument(
        "--workers",
        type=int,
        nargs="+",
        default=[1, 4, 0],
        help="0 is one process without Dask; each speed-up is relative to the first",
    )
    options = parser.parse_args()
    print("| workload | workers | seconds | speed-up | CPU, s | requests | client's peak MB | survivors |")
    print("| --- " * 8 + "|")
    for workload in options.workload:
        baseline_seconds = None
        for workers in options.workers:
            seconds, columns = run_trial(workload, options.objects or WORKLOADS[workload].objects, workers)
            baseline_seconds = baseline_seconds or seconds
            speed_up = baseline_seconds / seconds
            print(f"| {workload} | {workers} | {seconds:.1f} | {speed_up:.2f}x | {columns} |", flush=True)


if __name__ == "__main__":
    main()
