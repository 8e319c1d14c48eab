"""The requests and time of named data's put, get, list and search, beside reading every item's record.

python -m bench.named_data [--items 2000] [--stores minio-versioned,minio,directory]
"""

import argparse
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager
from unittest.mock import patch

import aiohttp
import anyio

import asyncret
from asyncret.sources.scopes.reader import ScopeReader
from asyncret_backends.tasks import map_concurrently
from tests.support.launch import run_server

STORES = ("minio-versioned", "minio", "directory")
SAMPLE_COUNT = 20  # of the sequential puts and gets
FILL_CONCURRENCY = 8


class Benchmark:
    """`requests` grows by one element for each request, and is None for a local directory."""

    def __init__(self, target, options, requests):
        self._target, self._options, self._requests = target, options, requests

    @asynccontextmanager
    async def open_data(self):
        async with asyncret.open(self._target, **self._options) as store, store.data() as data:
            yield store, data

    @contextmanager
    def measure(self, label, call_count=1):
        """Print the mean cost of each of the block's `call_count` calls."""
        wall, cpu, request_count = time.perf_counter(), time.process_time(), len(self._requests or ())
        yield
        wall, cpu = (
            1000 * seconds / call_count for seconds in (time.perf_counter() - wall, time.process_time() - cpu)
        )
        line = f"  {label:28}{wall:9.1f} ms{cpu:9.1f} ms of CPU"
        if self._requests is not None:
            line += f"{(len(self._requests) - request_count) / call_count:8.1f} requests"
        print(line, flush=True)

    async def run(self, item_count):
        names = [f"item-{number:06}" for number in range(item_count)]
        samples = names[-SAMPLE_COUNT:]
        async with self.open_data() as (_, data):

            async def put_item(name, **options):
                await data.put(name, name.encode(), owner="etl", tags={"digit": name[-1]}, **options)

            await map_concurrently(put_item, names[:-SAMPLE_COUNT], limit=FILL_CONCURRENCY)
            for version, label in enumerate(("put, new item", "put, next version")):
                with self.measure(label, len(samples)):
                    for name in samples:
                        await put_item(name, if_version=version)
            with self.measure("get", len(samples)):
                for name in samples:
                    assert await data.get(name) == name.encode()
        async with self.open_data() as (_, data):
            for label in "list, newly opened", "list, again":
                with self.measure(label):
                    assert [item.name for item in await data.list()] == names
        async with self.open_data() as (_, data):
            with self.measure("search, newly opened"):
                found_names = [item.name for item in await data.search(tags={"digit": "7"})]
            assert found_names == [name for name in names if name.endswith("7")]
        async with self.open_data() as (store, _):
            with self.measure("reading each newest record"):
                assert await read_newest_records(store.context.bucket_target.store) == item_count


async def read_newest_records(store):
    """List the items without the index, and return their number."""
    entries = [entry for entry in await store.scan_sorted(["swarm/"]) if "/records/" in entry.key]
    newest_entries = {entry.key.partition("records/")[0]: entry for entry in entries}
    reader = ScopeReader(store)
    return len(await map_concurrently(lambda pair: reader.read_record(*pair), newest_entries.items()))


@contextmanager
def record_requests():
    """Yield a list of the HTTP methods sent. A botocore hook would make the client take its slower path."""
    methods, send_request = [], aiohttp.ClientSession._request

    def record_request(session, method, *args, **kwargs):
        methods.append(method)
        return send_request(session, method, *args, **kwargs)

    with patch.object(aiohttp.ClientSession, "_request", record_request):
        yield methods


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.named_data", usage=__doc__)
    parser.add_argument("--items", type=int, default=2000)
    parser.add_argument("--stores", type=lambda text: text.split(","), default=STORES)
    arguments = parser.parse_args()
    if not set(arguments.stores) <= set(STORES):
        parser.error(f"--stores: choose from {', '.join(STORES)}")
    for kind in arguments.stores:
        print(f"{kind}, {arguments.items:,} items")
        with ExitStack() as stack:
            if kind == "directory":
                benchmark = Benchmark(stack.enter_context(tempfile.TemporaryDirectory()), {}, None)
            else:
                server = stack.enter_context(run_server("minio"))
                session, requests = server.session(), stack.enter_context(record_requests())
                bucket = server.create_bucket(versioned=kind == "minio-versioned")
                benchmark = Benchmark(
                    f"s3://{bucket}", {"endpoint_url": server.endpoint, "session": session}, requests
                )
            anyio.run(benchmark.run, arguments.items)


if __name__ == "__main__":
    main()
