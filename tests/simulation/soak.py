"""Runs many schedules: python -m tests.simulation.soak --first 0 --count 100000 --jobs 2"""

import argparse
import gc
import json
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial

from tests.simulation.breaks import BREAKS
from tests.simulation.schedule import run_schedule

SEED_BATCH_SIZE = 100
PROGRESS_INTERVAL = 1000


def run_seeds(seeds, *, break_name, focus, trace):
    """Print each failing seed immediately. Returns the failure count, the event counts and the CPU time."""
    failure_count = 0
    counts = Counter()
    started_at = time.process_time()
    if break_name:
        focus = BREAKS[break_name].focus | focus
    with BREAKS[break_name].apply_patches() if break_name else nullcontext():
        for seed in seeds:
            result = run_schedule(seed, **focus)
            counts.update(result.counts)
            if trace:
                print(f"seed {seed}: {result.setup}", *result.format_trace(), sep="\n", flush=True)
            if result.violations:
                failure_count += 1
                print(f"seed {seed}: {result.violations[0]}", flush=True)
    return failure_count, counts, time.process_time() - started_at


def raise_gc_threshold():
    """Collect less often: a schedule's tasks and frames form cycles that are live until it ends."""
    gc.freeze()
    gc.set_threshold(50_000)


def parse_positive_int(text):
    number = int(text)
    if number < 1:
        raise ValueError(f"expected a positive integer, got {text}")
    return number


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation.soak", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=parse_positive_int, default=1000)
    parser.add_argument("--jobs", type=parse_positive_int, default=1)
    parser.add_argument("--trace", action="store_true", help="print every request and change")
    parser.add_argument("--break", dest="break_name", choices=BREAKS, help="break one step of the protocol")
    parser.add_argument("--focus", type=json.loads, default={}, help="fix fields of the setup, in JSON")
    return parser.parse_args()


def main():
    options = parse_options()
    seeds = range(options.first, options.first + options.count)
    batches = [seeds[start : start + SEED_BATCH_SIZE] for start in range(0, len(seeds), SEED_BATCH_SIZE)]
    run_batch = partial(run_seeds, break_name=options.break_name, focus=options.focus, trace=options.trace)
    done_count = 0
    failure_count = 0
    total_counts = Counter()
    cpu_seconds = 0.0
    started_at = time.monotonic()
    with ProcessPoolExecutor(options.jobs, initializer=raise_gc_threshold) as pool:
        results = pool.map(run_batch, batches)
        for batch, (batch_failure_count, counts, batch_cpu_seconds) in zip(batches, results, strict=True):
            done_count += len(batch)
            failure_count += batch_failure_count
            total_counts.update(counts)
            cpu_seconds += batch_cpu_seconds
            if done_count % PROGRESS_INTERVAL == 0 and done_count < len(seeds):
                minutes = (time.monotonic() - started_at) / done_count * (len(seeds) - done_count) / 60
                progress = f"{done_count:,} of {len(seeds):,}, {failure_count:,} failed"
                print(f"{progress}, {minutes:.0f} min left", flush=True)
    for name, count in sorted(total_counts.items()):
        print(f"{count:>12,}  {name}")
    mean_milliseconds = 1000 * cpu_seconds / len(seeds)
    print(f"{len(seeds):,} schedules, {failure_count:,} failed, {mean_milliseconds:.1f} ms of CPU each")
    if failure_count:
        print("to replay one, pass the same --break and --focus, and: --count 1 --trace --first SEED")
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
