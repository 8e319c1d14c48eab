"""A freshly loaded bucket for one client, in a simulator process of its own."""

import gc
import multiprocessing
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

from bench.audit import Audit, audit_keys
from bench.clients import CLIENTS
from bench.shapes import MAX_AGE_DAYS, Item
from bench.workloads import ALL_WORKLOADS
from tests.support.s3sim import BUCKET, Sim, Throttle, serve
from tests.support.servers import Server

ADD_NEW_OBJECTS = "add new objects"
COUNT_REQUESTS = "count requests"


class Trial(NamedTuple):
    workload: str
    objects: int
    client: str


class Bucket(NamedTuple):
    server: Server
    name: str
    audit: Callable[[], Audit]  # call once, after the client has ended
    max_age: str = f"{MAX_AGE_DAYS}d"  # that separates the expired objects from the rest
    # Adds the workload's new objects, and resets the server's counters. Call it once, before a later run.
    add_new_objects: Callable[[], None] | None = None
    count_requests: Callable[[], int] | None = None  # so far


@contextmanager
def load_simulator(trial: Trial) -> Iterator[Bucket]:
    context = multiprocessing.get_context("spawn")
    parent_pipe, child_pipe = context.Pipe()
    process = context.Process(target=run_simulator, args=(trial, child_pipe), daemon=True)
    process.start()
    child_pipe.close()

    def request_audit() -> Audit:
        parent_pipe.send(None)
        return parent_pipe.recv()

    def add_new_objects() -> None:
        parent_pipe.send(ADD_NEW_OBJECTS)
        parent_pipe.recv()

    def count_requests() -> int:
        parent_pipe.send(COUNT_REQUESTS)
        return parent_pipe.recv()

    try:
        yield Bucket(
            Server("sim", parent_pipe.recv()),
            BUCKET,
            request_audit,
            add_new_objects=add_new_objects,
            count_requests=count_requests,
        )
    finally:
        process.kill()
        process.join()
        parent_pipe.close()


def load_items(sim: Sim, items: Iterable[Item]) -> None:
    sim.load(item[:2] if item.body is None else item[:3] for item in items)


def run_simulator(trial: Trial, pipe: Connection) -> None:
    """Load and send the endpoint, serve until asked, then send the audit."""
    workload, should_delete = ALL_WORKLOADS[trial.workload], CLIENTS[trial.client].should_delete
    sim = Sim(throttle=Throttle() if workload.throttled else None)
    # Garbage collection over millions of objects would show up as the store's latency.
    gc.disable()
    is_later_run = CLIENTS[trial.client].is_later_run
    load_items(sim, (item for item in workload.items(trial.objects) if not (is_later_run and item.is_new)))
    gc.freeze()
    gc.enable()
    with serve(sim) as endpoint:
        cpu_before = time.process_time()
        pipe.send(endpoint)
        while command := pipe.recv():
            if command == COUNT_REQUESTS:
                pipe.send(sum(sim.requests.values()))
                continue
            load_items(sim, (item for item in workload.items(trial.objects) if item.is_new))
            sim.requests.clear()
            cpu_before = time.process_time()
            pipe.send(None)
        cpu = time.process_time() - cpu_before
    audit = audit_keys(workload.items(trial.objects), sim.objects, should_delete)
    audit.requests, audit.server_cpu = dict(sim.requests), cpu
    if sim.throttle:
        delete_counts = Counter(
            Throttle.get_partition(item.key) for item in workload.items(trial.objects) if should_delete(item)
        )
        audit.throttled_count = sim.throttle.refused
        audit.throttle_seconds = max(delete_counts.values(), default=0) / sim.throttle.rate
    pipe.send(audit)
