"""Time what a protection list adds to a plan of a local directory, through the library."""

import argparse
import tempfile
import time
from pathlib import Path

from bench.features import OPTIONS, time_library
from tests.support.cli import write_files
from tests.support.fake_bucket import DAY, get_dcp_keys

CHECKPOINTS_PER_TASK = 100
STORED_CHECKPOINT_COUNT = 1000
REPEAT_COUNT = 3
LINE_FORMATS = {
    "keys": "{key}",
    "paths": "{root}/{key}/",
    "CSV of 4 columns": "model-{index},Ann Lee,0.{index},{root}/{key}",
    "CSV of 4 quoted columns": '"model-{index}","Ann Lee","0.{index}","{root}/{key}"',
}


def get_checkpoint_key(index: int) -> str:
    return f"run-{index // CHECKPOINTS_PER_TASK}/step-{index % CHECKPOINTS_PER_TASK}"


def time_plan(root: Path, **options: object) -> tuple[float, float]:
    """Return the least wall time and the least CPU time of `REPEAT_COUNT` plans, in seconds."""
    samples = []
    for _ in range(REPEAT_COUNT):
        started = time.process_time()
        seconds = time_library(root, lambda store: store.plan(), **OPTIONS, **options)
        samples.append((seconds, time.process_time() - started))
    wall_times, cpu_times = zip(*samples, strict=True)
    return min(wall_times), min(cpu_times)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.protection", description=__doc__)
    parser.add_argument("--entries", type=int, default=100_000, metavar="N")
    entry_count = parser.parse_args().entries
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory).resolve() / "runs"
        list_path = Path(directory) / "models.csv"
        for index in range(STORED_CHECKPOINT_COUNT):
            write_files(root, get_dcp_keys(get_checkpoint_key(index)), 60 * DAY)
        base_seconds, base_cpu_seconds = time_plan(root)
        print("| list | entries | added seconds | added CPU seconds |\n| --- | ---: | ---: | ---: |")
        for name, line_format in LINE_FORMATS.items():
            lines = (
                line_format.format(index=index, root=root, key=get_checkpoint_key(2 * index))
                for index in range(entry_count)
            )
            list_path.write_text("\n".join(lines))
            seconds, cpu_seconds = time_plan(root, protect=[list_path])
            added_seconds = f"{seconds - base_seconds:.2f} | {cpu_seconds - base_cpu_seconds:.2f}"
            print(f"| {name} | {entry_count:,} | {added_seconds} |", flush=True)


if __name__ == "__main__":
    main()
