"""Saving and restoring, beside `s5cmd cp` on MinIO and `cp -R` in a directory.

python -m bench.transfer [--store STORE] [--files 8] [--bytes-each 536870912] [--rounds 3]
"""

import argparse
import filecmp
import os
import shutil
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench.measure import measure
from tests.support.launch import find_program, run_server

ASYNCRET = [sys.executable, "-m", "asyncret"]


def create_files(directory, file_count, size):
    directory.mkdir()
    for number in range(file_count):
        with (directory / f"shard-{number}").open("wb") as file:
            for start in range(0, size, 1 << 20):
                file.write(os.urandom(min(1 << 20, size - start)))


def check_copy(source, copy):
    names = sorted(os.listdir(source))
    if sorted(os.listdir(copy)) != names or filecmp.cmpfiles(source, copy, names, shallow=False)[0] != names:
        sys.exit(f"{copy} differs from {source}")


def print_comparison(operation, peer_name, usage_pairs):
    """Print the median times and the peak memory of each client, then the ratio of their wall times."""
    medians = []
    for client, usages in zip((peer_name, "asyncret"), zip(*usage_pairs, strict=True), strict=True):
        medians.append(statistics.median(usage.seconds for usage in usages))
        cpu_seconds = statistics.median(usage.cpu_seconds for usage in usages)
        peak_bytes = max(usage.peak_bytes for usage in usages)
        print(
            f"{operation:8}{client:9}{medians[-1]:7.2f} s {cpu_seconds:6.2f} s CPU {peak_bytes / 1e6:5.0f} MB"
        )
    print(f"{operation:8}{'ratio':9}{medians[1] / medians[0]:7.2f}x", flush=True)


def time_transfers(directory, server, options):
    """The clients alternate. Downloads follow a warm-up, which absorbs the cost of first touching memory."""
    source, output_directory = directory / "source", directory / "output"
    create_files(source, options.files, options.bytes_each)
    peer_name = "s5cmd" if server else "cp"

    def create_target():
        if server:
            return f"s3://{server.create_bucket(versioned=options.store == 'minio-versioned')}"
        return tempfile.mkdtemp(dir=directory)

    def run_command(*command):
        os.sync()  # so that no client pays for the writeback of the one before
        if (usage := measure(command, server.env() if server else os.environ, directory)).status:
            sys.exit(f"{command} failed: {usage.stderr_tail}")
        return usage

    def copy_with_peer(origin, destination):
        if server:
            s5cmd = find_program("s5cmd")
            return run_command(
                s5cmd, "--endpoint-url", server.endpoint, "cp", f"{origin}/*", f"{destination}/"
            )
        return run_command("cp", "-R", f"{origin}/.", destination)

    def time_download(download):
        usage = download()
        check_copy(source, output_directory)
        shutil.rmtree(output_directory)
        return usage

    uploads = []
    for _ in range(options.save_rounds):
        peer_target, target = create_target(), create_target()
        uploads.append(
            (copy_with_peer(source, peer_target), run_command(*ASYNCRET, "save", target, "run", source))
        )
    print_comparison("save", peer_name, uploads)
    clients = (
        lambda: copy_with_peer(peer_target, output_directory),
        lambda: run_command(*ASYNCRET, "restore", target, "run", output_directory),
    )
    time_download(clients[0])
    print_comparison(
        "restore", peer_name, [tuple(map(time_download, clients)) for _ in range(options.rounds)]
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.transfer", usage=__doc__)
    parser.add_argument("--store", choices=["directory", "minio", "minio-versioned"], default="minio")
    parser.add_argument("--files", type=int, default=8)
    parser.add_argument("--bytes-each", type=int, default=512 << 20)
    parser.add_argument("--rounds", type=int, default=3, help="of downloads")
    parser.add_argument("--save-rounds", type=int, default=1, help="of uploads; each stores two more copies")
    options = parser.parse_args()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="asyncret-bench-"))).resolve()
        server = None if options.store == "directory" else stack.enter_context(run_server("minio"))
        time_transfers(directory, server, options)


if __name__ == "__main__":
    main()
