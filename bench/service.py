"""One collection beside another task, as in a service. Prints that task's longest stall.

It imports no more than a service would, since a full pass of Python's garbage collector visits every module.
"""

import gc
import json
import sys
import time

import anyio

import asyncret

TICK_SECONDS = 0.002


async def main(target: str, options: dict[str, str]) -> None:
    max_stall = 0.0

    async def measure_stalls() -> None:
        nonlocal max_stall
        while True:
            before = time.perf_counter()
            await anyio.sleep(TICK_SECONDS)
            max_stall = max(max_stall, time.perf_counter() - before - TICK_SECONDS)

    opener, started = asyncret.open, time.perf_counter()
    async with anyio.create_task_group() as group:
        group.start_soon(measure_stalls)
        async with opener(target, **options) as store:
            await store.collect("nightly")
        group.cancel_scope.cancel()
    ended = time.perf_counter()
    gc.collect()
    print(json.dumps([ended - started, max_stall, time.perf_counter() - ended]))


if __name__ == "__main__":
    gc.set_threshold(8000, 2, 400)  # as docs/library/services.md recommends
    anyio.run(main, sys.argv[1], json.loads(sys.argv[2]))
