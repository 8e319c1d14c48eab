"""How long a collection inside a service blocks the event loop."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.features import (
    FLAGS,
    OPTIONS,
    TARGET,
    create_directory_target,
    create_document_target,
    open_simulator,
    time_command,
)
from bench.workloads import WORKLOADS

FILE_COUNT = 100_000
OTHER_SCENARIOS = ["resume", "directory", "document"]


def print_row(name: str, target: object, options: dict[str, str], env: dict[str, str] | None = None) -> None:
    arguments = [sys.executable, "-m", "bench.service", str(target), json.dumps(options)]
    seconds, *stalls = json.loads(
        subprocess.run(arguments, env=env, check=True, stdout=subprocess.PIPE).stdout
    )
    print(f"| {name} | {seconds:.1f} |", *(f"{stall * 1000:.0f} |" for stall in stalls), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.stalls", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"a workload, or one of {', '.join(OTHER_SCENARIOS)}"
    )
    print(
        "| collecting | seconds | longest stall, ms | a full gc pass afterwards, ms |\n" + "| --- " * 4 + "|"
    )
    for name in parser.parse_args().names or ["nightly", "flat", "native", "many-tasks", *OTHER_SCENARIOS]:
        if name in ("directory", "document"):
            create_target, options = (
                (create_directory_target, OPTIONS) if name == "directory" else (create_document_target, {})
            )
            with tempfile.TemporaryDirectory() as scratch_directory:
                print_row(name, create_target(Path(scratch_directory, name), FILE_COUNT), options)
            continue
        workload = "nightly" if name == "resume" else name
        with open_simulator(workload, WORKLOADS[workload].objects) as (env, _):
            if name == "resume":
                time_command("collect", TARGET, *FLAGS, "--dry-run", "--run-id", "nightly", env=env)
            print_row(name, TARGET, OPTIONS | {"layout": WORKLOADS[workload].layout}, env)


if __name__ == "__main__":
    main()
