"""Compare the CPU time of a later `collect` in each layout with that in torch-dcp, for each checkpoint.

The CPU time of a run on a single task is subtracted, so that start-up does not hide a difference.
The exit status is 1 if a run leaves the wrong objects.
"""

import argparse
import sys

from bench.__main__ import run_trial
from bench.buckets import Trial, load_simulator
from bench.layout_shapes import LAYOUT_SHAPES
from bench.shapes import CHECKPOINTS
from bench.table import Result, format_audit

BASELINE = "torch-dcp"


def time_later_run(layout: str, checkpoint_count: int) -> Result:
    result = run_trial(Trial(f"layout-{layout}", checkpoint_count, "later"), load_simulator, [])
    assert result
    return result


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.layouts", description=__doc__)
    parser.add_argument("layouts", nargs="*", metavar="LAYOUT", help=f"default: {' '.join(LAYOUT_SHAPES)}")
    parser.add_argument("--checkpoints", type=int, default=5000, metavar="N", help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.layouts) - set(LAYOUT_SHAPES):
        parser.error(f"unknown layouts: {', '.join(sorted(unknown))}")
    if options.checkpoints < 10 * CHECKPOINTS:
        parser.error(f"--checkpoints must be at least {10 * CHECKPOINTS}")

    fixed_seconds = time_later_run(BASELINE, CHECKPOINTS).usage.cpu_seconds
    print(f"| layout | seconds | CPU s | CPU µs per checkpoint | / {BASELINE} | GETs | remaining keys |")
    print("| --- " * 7 + "|")
    costs, failed = {}, False
    for layout in dict.fromkeys([BASELINE, *(options.layouts or LAYOUT_SHAPES)]):
        result = time_later_run(layout, options.checkpoints)
        usage = result.usage
        costs[layout] = (usage.cpu_seconds - fixed_seconds) / (options.checkpoints - CHECKPOINTS)
        failed |= not result.is_correct
        print(
            f"| {layout} | {usage.seconds:.2f} | {usage.cpu_seconds:.2f} | {costs[layout] * 1e6:.0f} "
            f"| {costs[layout] / costs[BASELINE]:.2f}x | {result.audit.requests.get('get', 0):,} "
            f"| {format_audit(result)} |",
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
