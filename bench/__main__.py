"""Time asyncret and its peers, each as a whole process on a freshly loaded bucket.

Tables go to standard output, and progress to standard error. The exit status is 1 if
asyncret fails or leaves the wrong objects. `make servers` installs MinIO and the peers.
The client `baseline` is the asyncret of the interpreter that ASYNCRET_BASELINE_PYTHON names.
"""

import argparse
import shlex
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from bench.buckets import Bucket, Trial, load_simulator
from bench.clients import CLIENTS, Job
from bench.measure import compile_packages, measure
from bench.minio import load_minio
from bench.table import Result, render_table
from bench.workloads import ALL_WORKLOADS, WORKLOADS
from tests.support.launch import MissingProgram, find_program

UNREACHED_MAX_AGE = "3650d"


def parse_options() -> argparse.Namespace:
    listing = "\n".join(
        f"  {name:15} {workload.objects:>9,}  {workload.summary}" for name, workload in WORKLOADS.items()
    )
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog=f"workloads, with their default sizes:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="or `all`; default: nightly")
    parser.add_argument("--objects", type=int, metavar="N", help="instead of each workload's default size")
    parser.add_argument(
        "--clients",
        type=lambda names: names.split(","),
        default=list(CLIENTS),
        metavar="A,B",
        help=f"ratios are to the first; default: {','.join(CLIENTS)}",
    )
    parser.add_argument(
        "--asyncret-options", type=shlex.split, default=[], metavar="TEXT", help="added to its command line"
    )
    options = parser.parse_args()
    options.workloads = list(WORKLOADS) if options.workloads == ["all"] else options.workloads or ["nightly"]
    for selected, known in (options.workloads, WORKLOADS), (options.clients, CLIENTS):
        if unknown := set(selected) - set(known):
            parser.error(f"{', '.join(sorted(unknown))}: not one of {', '.join(known)}")
    if options.objects is not None and options.objects < 100:
        parser.error("--objects must be at least 100")
    return options


def print_progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_untimed(command: list[str], job: Job) -> None:
    """Run `command` with a scratch directory of its own, as an earlier container of a CronJob would."""
    with tempfile.TemporaryDirectory(prefix="asyncret-bench-") as directory:
        usage = measure(command, replace(job, scratch_directory=Path(directory)).env(), Path(directory))
    if usage.status:
        sys.exit(f"the untimed run failed\n{usage.stderr_tail}")


def run_trial(
    trial: Trial, load: Callable[[Trial], AbstractContextManager[Bucket]], asyncret_options: list[str]
) -> Result | None:
    """Time one client. Returns None for a peer that is missing or cannot run the workload."""
    workload, client = ALL_WORKLOADS[trial.workload], CLIENTS[trial.client]
    label = f"{trial.workload}, {trial.client}"
    if not client.supports(workload):
        print_progress(f"{label}: skipped, since it cannot run this workload")
        return None
    if client.program:
        try:
            find_program(client.program)
        except MissingProgram as error:
            print_progress(f"{label}: skipped, since {error}")
            return None
    with load(trial) as bucket, tempfile.TemporaryDirectory(prefix="asyncret-bench-") as scratch_directory:
        job = Job(
            workload, trial.objects, bucket.server, bucket.name, Path(scratch_directory), bucket.max_age
        )
        if client.is_later_run:
            run_untimed(client.command(replace(job, max_age=UNREACHED_MAX_AGE)) + asyncret_options, job)
            bucket.add_new_objects()
        command = client.command(job) + ([] if client.program else asyncret_options)
        usage = measure(command, job.env(), job.scratch_directory)
        print_progress(
            f"{label}: {usage.seconds:.2f} s" + (f", failed\n{usage.stderr_tail}" if usage.status else "")
        )
        return Result(trial.client, usage, bucket.audit())


def main() -> int:
    options, failed = parse_options(), False
    compile_packages()
    for name in options.workloads:
        objects = options.objects or WORKLOADS[name].objects
        with load_minio(name, objects) if WORKLOADS[name].on_minio else nullcontext(load_simulator) as load:
            trial_results = [
                run_trial(Trial(name, objects, client), load, options.asyncret_options)
                for client in options.clients
            ]
        if results := [result for result in trial_results if result]:
            print(render_table(name, results), flush=True)
        failed |= any(not result.is_correct and not CLIENTS[result.client].program for result in results)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MissingProgram as error:
        sys.exit(str(error))
