"""Runs many trials, and counts the seeds that violate each property. See docs/contributing/testing.md."""

import argparse
import sys
from collections import Counter, defaultdict

import anyio

from tests.simulation.disturbance.formats import FORMATS
from tests.simulation.disturbance.oracle import PROPERTIES
from tests.simulation.disturbance.trial import MODES, run_trial


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10 * len(MODES), help="seeds for each format")
    parser.add_argument("--format", action="append", choices=FORMATS, help="may be repeated; default: all")
    parser.add_argument("--listing", action="store_true", help="print each trial's listing and verdicts")
    return parser.parse_args()


def print_counts(counts):
    columns = "trials", "failed", *PROPERTIES
    print(f"{'':24}", *(f"{column:>10}" for column in columns))
    rows = {mode: counts[mode] for mode in MODES if mode in counts}
    for mode, row in (rows | {"total": sum(rows.values(), Counter())}).items():
        print(f"{mode:24}", *(f"{row[column]:10}" for column in columns))


async def run_trials(arguments):
    """Print each violation and then the counts. Return whether every trial passed."""
    counts = defaultdict(Counter)
    for seed in range(arguments.first, arguments.first + arguments.count):
        for format_name in arguments.format or FORMATS:
            try:
                result = await run_trial(format_name, seed, print if arguments.listing else None)
            except Exception as error:
                error.add_note(f"in the trial of --format {format_name} --first {seed}")
                raise
            counts[result.mode].update(["trials", *{violation.property for violation in result.violations}])
            counts[result.mode]["failed"] += bool(result.violations)
            for violation in result.violations:
                print(f"--format {format_name} --first {seed} {result.disturbances}", *violation, sep=": ")
    print_counts(counts)
    return not any(row["failed"] for row in counts.values())


if __name__ == "__main__":
    sys.exit(0 if anyio.run(run_trials, parse_arguments()) else 1)
