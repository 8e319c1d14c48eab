"""Time the smaller features, small and large, through the command line and the library."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path

import anyio

import asyncret
from asyncret_backends.local.arrival import backdate_file
from bench import shapes
from bench.buckets import Trial, load_simulator
from bench.measure import measure
from bench.workloads import WORKLOADS
from tests.support.fake_bucket import EXPIRED_AGE, build_policy

TARGET = "s3://bench/runs"
FLAGS = ["--layout", "auto", "--max-age", "30d"]
OPTIONS = {"layout": "auto", "max_age": "30d"}


def time_command(*arguments: object, env: dict[str, str] | None = None) -> float:
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "asyncret", *map(str, arguments)], env=env, check=True, capture_output=True
    )
    return time.perf_counter() - started


def time_library(target: object, call, **options: object) -> float:
    async def main() -> None:
        async with opener(target, **options) as store:
            await call(store)

    opener, started = asyncret.open, time.perf_counter()
    anyio.run(main)
    return time.perf_counter() - started


def print_row(feature: str, objects: int, cli_seconds: float, library_seconds: float) -> None:
    print(f"| {feature} | {objects:,} | {cli_seconds:.2f} | {library_seconds:.2f} |", flush=True)


@contextmanager
def open_simulator(workload: str, objects: int) -> Iterator[tuple[dict[str, str], dict[str, object]]]:
    with load_simulator(Trial(workload, objects, "asyncret")) as bucket:
        server = bucket.server
        yield server.env(), {"session": server.session(), "endpoint_url": server.endpoint}


def iter_key_commands(workload: str, objects: int) -> Iterator[tuple[str, list[str], int]]:
    """Yield the name, arguments and expected exit status of each command on one training run."""
    keys = (item.key.removeprefix(shapes.ROOT) for item in WORKLOADS[workload].items(objects))
    checkpoints = (path for path, _ in groupby(key.rpartition("/")[0] for key in keys))
    expired, *_, young, latest = islice(checkpoints, shapes.CHECKPOINTS)
    task = latest.rpartition("/")[0]
    yield "`explain` the latest", ["explain", TARGET, latest, *FLAGS], 0
    yield "`explain` a young one", ["explain", TARGET, young, *FLAGS], 0
    yield "`latest` of a run", ["latest", f"{TARGET}/{task}"], 0
    yield "`latest --task`", ["latest", TARGET, "--task", task], 0
    yield "hold and release", ["hold", "run", TARGET, young, "--", "true"], 0
    yield "`delete` a young one, refused", ["delete", TARGET, young, *FLAGS], 3
    yield "`explain` an expired one", ["explain", TARGET, expired, *FLAGS], 0
    yield "`delete` an expired one", ["delete", TARGET, expired, *FLAGS], 0


def measure_key_commands(workload: str, objects: int) -> None:
    """Each command starts with an empty home directory, and so without a local cache."""
    with load_simulator(Trial(workload, objects, "asyncret")) as bucket:
        for name, arguments, expected_status in iter_key_commands(workload, objects):
            earlier_count = bucket.count_requests()
            with tempfile.TemporaryDirectory() as directory:
                env = bucket.server.env() | {"XDG_CACHE_HOME": directory}
                usage = measure([sys.executable, "-m", "asyncret", *arguments], env, Path(directory))
            if usage.status != expected_status:
                sys.exit(f"{name} exited with {usage.status}, not {expected_status}\n{usage.stderr_tail}")
            print(
                f"| {name} | {workload} | {bucket.count_requests() - earlier_count:,} "
                f"| {usage.seconds:.2f} | {usage.cpu_seconds:.2f} |",
                flush=True,
            )


def time_bucket_features(workload: str, objects: int) -> None:
    with open_simulator(workload, objects) as (env, connection):
        print_row(
            "plan",
            objects,
            time_command("plan", TARGET, *FLAGS, env=env),
            time_library(TARGET, lambda store: store.plan(), **OPTIONS, **connection),
        )
        time_command("collect", TARGET, *FLAGS, "--dry-run", "--run-id", "r", env=env)
        resume_seconds = time_command("collect", TARGET, *FLAGS, "--run-id", "r", env=env)
    with open_simulator(workload, objects) as (env, connection):
        time_command("collect", TARGET, *FLAGS, "--dry-run", "--run-id", "r", env=env)
        print_row(
            "resume a whole plan",
            objects,
            resume_seconds,
            time_library(TARGET, lambda store: store.collect("r"), **OPTIONS, **connection),
        )


def create_directory_target(root: Path, objects: int) -> Path:
    for item in WORKLOADS["small" if objects <= 100 else "nightly"].items(objects):
        (path := root / item.key).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        backdate_file(path, time.time() - item.age)
    return root


def create_document_target(root: Path, objects: int) -> Path:
    ages = ((str(number), EXPIRED_AGE if number % 10 == 0 else 0) for number in range(objects))
    rows = [
        {"object_id": name, "corpus": "swarm", "data_class": "preview", "created_at": time.time() - age}
        for name, age in ages
    ]
    root.mkdir()
    (path := root / "inventory.json").write_text(json.dumps({"policies": [build_policy()], "objects": rows}))
    return path


def time_local_targets(objects: int) -> None:
    for feature, create_target, flags, options in (
        ("a local directory", create_directory_target, FLAGS, OPTIONS),
        ("a document", create_document_target, [], {}),
    ):
        with tempfile.TemporaryDirectory() as scratch_directory:
            cli_seconds = time_command(
                "collect", create_target(Path(scratch_directory, "cli"), objects), *flags
            )
            library_seconds = time_library(
                create_target(Path(scratch_directory, "library"), objects),
                lambda store: store.collect(),
                **options,
            )
        print_row(f"collect {feature}", objects, cli_seconds, library_seconds)


def time_hold_creation(objects: int) -> None:
    key = next(item.key for item in WORKLOADS["native"].items(objects)).removeprefix(shapes.ROOT)
    with open_simulator("native", objects) as (env, connection):
        cli_seconds = time_command("hold", "add", TARGET, key, "--kind", "evidence", env=env)
        library_seconds = time_library(
            TARGET, lambda store: store.add_hold(key, kind="evidence"), **connection
        )
    print_row(f"hold add, beside {objects // 100:,} holds", objects, cli_seconds, library_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.features", description=__doc__)
    parser.add_argument(
        "--objects", type=int, default=1_000_000, help="the large bucket; a tenth as many on disk"
    )
    parser.add_argument("--keys-only", action="store_true", help="only the commands on one training run")
    options = parser.parse_args()
    objects = options.objects
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    print("| command | bucket | requests | seconds | CPU, s |\n" + "| --- " * 5 + "|")
    for workload in "nightly", "trainer":
        measure_key_commands(workload, objects)
    if options.keys_only:
        return
    print(f"\n`--help`: {min(time_command('--help') for _ in range(5)):.2f} s\n")
    print("| feature | objects | command, s | library, s |\n" + "| --- " * 4 + "|")
    for workload, size, files in ("small", 100, 100), ("nightly", objects, objects // 10):
        time_bucket_features(workload, size)
        time_local_targets(files)
        time_hold_creation(max(size, 2000))


if __name__ == "__main__":
    main()
