"""The requests, time and control objects of a file history's commits, as the history grows.

python -m bench.library history [--store STORE]... [--commits 10000] [--keep 100] [--files 20] [--reopen]

Each commit changes one file. With --reopen, each comes from a newly opened store, and includes opening it.
Without --store, it runs on MinIO, versioned and not, and in a local directory.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from typing import NamedTuple

import anyio

import asyncret
from asyncret.core.keys import CONTROL_PREFIX
from tests.support.launch import run_server
from tests.support.request_log import record_requests

DEFAULT_STORES = ("minio-versioned", "minio", "directory")
SCOPE = "session"
FIRST_REPORT_COMMIT_COUNT = 400
REPORT_INTERVAL_COMMITS = 2000


class Cost(NamedTuple):
    request_count: int
    seconds: float
    cpu_seconds: float


class Agent:
    """Tracks some files in one history, and changes one of them before each commit."""

    def __init__(self, target, store_options, options, requests):
        self.commit_count = 0
        self.files = {f"src/{number}.py": b"%d" % number for number in range(options.files)}
        self._target = target
        self._store_options = store_options
        self._keep = options.keep
        self._requests = requests

    @asynccontextmanager
    async def open_history(self):
        async with (
            asyncret.open(self._target, **self._store_options) as store,
            store.history(keep=self._keep) as history,
        ):
            yield store, history

    async def commit(self, history=None):
        """Commit once, from a newly opened store unless `history` is given, and return the `Cost`."""
        self.commit_count += 1
        self.files[f"src/{self.commit_count % len(self.files)}.py"] = b"turn %d" % self.commit_count
        self._requests.clear()
        started_at = time.perf_counter()
        cpu_started_at = time.process_time()
        async with AsyncExitStack() as stack:
            if history is None:
                _, history = await stack.enter_async_context(self.open_history())
            await history.commit(SCOPE, self.files, id=str(self.commit_count))
        return Cost(
            len(self._requests), time.perf_counter() - started_at, time.process_time() - cpu_started_at
        )


async def describe_control_directory(store):
    control = (await store.context.bucket_target.find_control_directory()).control
    description = f"{len(await control.files.list_prefix(''))} objects in {CONTROL_PREFIX}"
    versioning = control.files.capabilities.versioning
    if versioning and (histories := await versioning.list_versions([""])):
        description += f", {sum(map(len, histories.values()))} with old versions and markers"
    return description


def print_costs(label, costs, note=""):
    request_count, seconds, cpu_seconds = map(statistics.mean, zip(*costs, strict=True))
    print(
        f"  {label:30}{request_count:5.1f} requests (most {max(costs).request_count:3}), "
        f"{1000 * seconds:6.1f} ms, {1000 * cpu_seconds:5.1f} ms of CPU  {note}".rstrip(),
        flush=True,
    )


async def check_history(store, history, agent, keep):
    expected_ids = [str(number) for number in range(1, agent.commit_count + 1)][-keep:]
    assert [commit.id for commit in await history.boundaries(SCOPE)] == expected_ids
    assert len(await history.boundaries(SCOPE, include_expired=True)) <= keep + keep // 10
    async with history.restore(SCOPE) as boundary:
        assert {name: await boundary.get(name) for name in boundary.names} == agent.files
    assert (await store.verify()).ok


async def measure_history(agent, options):
    report_counts = {options.keep, FIRST_REPORT_COMMIT_COUNT, options.commits}
    async with agent.open_history() as (store, history):
        await agent.commit(history)  # it uploads every file
        costs = []
        while agent.commit_count < options.commits:
            costs.append(await agent.commit(None if options.reopen else history))
            count = agent.commit_count
            if count in report_counts or count % REPORT_INTERVAL_COMMITS == 0:
                label = f"commits {count - len(costs) + 1:,} to {count:,}"
                print_costs(label, costs, await describe_control_directory(store))
                costs = []
        if not options.reopen:
            async with agent.open_history() as (_, new_history):
                print_costs("a new store's first commit", [await agent.commit(new_history)])
        await check_history(store, history, agent, options.keep)


def run_benchmark(store_name, options):
    print(store_name, flush=True)
    with ExitStack() as stack:
        store_options = {}
        if store_name == "directory":
            target = stack.enter_context(tempfile.TemporaryDirectory(prefix="asyncret-bench-"))
        else:
            server_name, _, variant = store_name.partition("-")
            server = stack.enter_context(run_server(server_name))
            target = f"s3://{server.create_bucket(variant == 'versioned')}/{options.prefix}"
            store_options = {"endpoint_url": server.endpoint, "session": server.session()}
            store_options["guard"] = "recheck" if store_name == "minio" else None
        agent = Agent(target, store_options, options, stack.enter_context(record_requests()))
        anyio.run(measure_history, agent, options)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.library", usage=__doc__)
    parser.add_argument("benchmark", choices=["history"])
    parser.add_argument("--store", action="append", choices=[*DEFAULT_STORES, "seaweedfs", "moto"])
    parser.add_argument("--commits", type=int, default=10_000)
    parser.add_argument("--keep", type=int, default=100)
    parser.add_argument("--files", type=int, default=20, help="tracked files")
    parser.add_argument("--prefix", default="team", help="of the target in its bucket")
    parser.add_argument("--reopen", action="store_true")
    options = parser.parse_args()
    for store_name in options.store or DEFAULT_STORES:
        run_benchmark(store_name, options)


if __name__ == "__main__":
    main()
