"""Time the operator's commands on the simulator: on a large bucket, and after many past runs.

python -m bench.operating [--workload nightly] [--objects 1000000] [--runs 1000] [--keep DIRECTORY]
"""

import argparse
import re
import sys
import tempfile
from pathlib import Path

import anyio

import asyncret
from asyncret_backends.memory import MemoryStore
from bench.buckets import Trial, load_simulator
from bench.clients import Job
from bench.measure import compile_packages, measure
from bench.shapes import MAX_AGE_DAYS
from bench.workloads import WORKLOADS
from tests.support.cli import run_json
from tests.support.s3sim import BUCKET, DAY, Sim, serve
from tests.support.servers import Server

MAX_AGE = f"{MAX_AGE_DAYS}d"
TARGET = f"s3://{BUCKET}"
DELETED_KEY = "logs/0/7"  # by the first of the past runs


def time_commands(
    commands: dict[str, list[str]], env: dict[str, str], output_directory: Path, sim: Sim | None = None
) -> None:
    """Print a row for each command. Requests are counted only on a `sim` in this process."""
    print("| command | seconds | CPU seconds | peak MB | requests |\n| --- | --- | --- | --- | --- |")
    for label, arguments in commands.items():
        if sim:
            sim.requests.clear()
        usage = measure([sys.executable, "-m", "asyncret", *arguments], env, output_directory)
        if usage.status:
            sys.exit(f"{label} failed:\n{usage.stderr_tail}")
        figures = f"{usage.seconds:.2f} | {usage.cpu_seconds:.2f} | {usage.peak_bytes / 1e6:.0f}"
        print(f"| {label} | {figures} | {sim.requests.total() if sim else ''} |", flush=True)


def time_large_bucket(name: str, objects: int, output_directory: Path) -> None:
    workload = WORKLOADS[name]
    expired_key = next(item.key for item in workload.items(objects) if item.is_old)
    with load_simulator(Trial(name, objects, "asyncret")) as bucket:
        job = Job(workload, objects, bucket.server, bucket.name, output_directory)
        target = f"s3://{job.target}".removesuffix("/")
        policy_arguments = [target, "--layout", workload.layout, "--max-age", MAX_AGE]
        query = ["query", *policy_arguments]
        commands = {
            "plan": ["plan", *policy_arguments],
            "plan --html": ["plan", *policy_arguments, "--html", "plan.html", "--price", "0.023"],
            "query by reason": [*query, 'reason == "eligible"'],
            "query by key": [*query, 'key.contains("77")'],
            "query by key and age": [*query, 'key.contains("77") && age > duration("30d")'],
            "query, every row as jsonl": [*query, "true", "--format", "jsonl"],
            "query, every row as csv": [*query, "true", "--format", "csv"],
            "collect": ["collect", *policy_arguments, "--metrics-file", "asyncret.prom"],
            "log --key": ["log", target, "--key", expired_key],
            "report --html": ["report", target, "--html", "report.html"],
        }
        time_commands(commands, job.env(), output_directory)


async def create_past_runs(count: int) -> dict[str, bytes]:
    """The control directory after real runs in memory, each of which deleted a hundred objects."""
    store = MemoryStore()
    store.url = f"s3://{BUCKET}/"
    files = {}
    for number in range(count):
        for part in range(100):
            store.add(f"logs/{number}/{part}", b"x", age=40 * DAY)
        async with asyncret.open(store, layout="files", max_age=MAX_AGE) as opened:
            await opened.collect(f"run-{number}")
        files |= {key: (await store.get(key)).body for key in store.keys()}
        await store.discard(list(store.keys()))
    return files


def remove_key_filters(files: dict[str, bytes]) -> dict[str, bytes]:
    """The summaries as version 0.1.0 writes them."""
    return {key: re.sub(rb',"key_filter":"[^"]*"', b"", body) for key, body in files.items()}


def check_run_history(server: Server, run_count: int) -> None:
    (event,) = run_json("log", TARGET, "--key", DELETED_KEY, server=server)["events"]
    deleted_count = run_json("summary", TARGET, server=server)["totals"]["deleted"]
    if (event["run_id"], event["keys"], deleted_count) != ("run-0", [DELETED_KEY], 100 * run_count):
        sys.exit(f"wrong answer: {deleted_count} deletes, and {event}")


def time_run_history(count: int, output_directory: Path) -> None:
    files = anyio.run(create_past_runs, count)
    searches = {"summary": ["summary", TARGET], "log --key": ["log", TARGET, "--key", DELETED_KEY]}
    later_commands = {
        "collect, which writes the record cache": [
            "collect",
            TARGET,
            "--layout",
            "files",
            "--max-age",
            MAX_AGE,
        ],
        **searches,
        "log --key, which every run matches": ["log", TARGET, "--key", "logs"],
        "log": ["log", TARGET],
        "runs list": ["runs", "list", TARGET],
        "runs show": ["runs", "show", TARGET, "run-0"],
        "report": ["report", TARGET],
    }
    for writer, control_files in ("version 0.1.0", remove_key_filters(files)), ("this version", files):
        print(f"\n{count:,} past runs, with the summaries of {writer}\n")
        sim = Sim()
        sim.load((key, 0, body) for key, body in control_files.items())
        commands = {f"{label}, without the record cache": command for label, command in searches.items()}
        with serve(sim) as endpoint:
            server = Server("sim", endpoint)
            time_commands(commands | later_commands, server.env(), output_directory, sim)
            check_run_history(server, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    simulated = [name for name, workload in WORKLOADS.items() if not workload.on_minio]
    parser.add_argument("--workload", choices=simulated, default="nightly")
    parser.add_argument("--objects", type=int, default=1_000_000, help="0 skips the large bucket")
    parser.add_argument("--runs", type=int, default=1000, help="0 skips the past runs")
    parser.add_argument(
        "--keep", type=Path, metavar="DIRECTORY", help="write the HTML pages to this directory"
    )
    options = parser.parse_args()
    compile_packages()
    with tempfile.TemporaryDirectory(prefix="asyncret-bench-") as scratch_directory:
        output_directory = options.keep or Path(scratch_directory)
        if options.objects:
            print(f"\n{options.workload}, {options.objects:,} objects\n")
            time_large_bucket(options.workload, options.objects, output_directory)
        if options.runs:
            time_run_history(options.runs, output_directory)


if __name__ == "__main__":
    main()
