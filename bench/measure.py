"""Runs one command and measures the time and memory of its process tree."""

import compileall
import os
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SAMPLE_SECONDS = 0.025


class Usage(NamedTuple):
    status: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # 0 where there is no /proc
    stderr_tail: str  # the end of its standard error


def compile_packages() -> None:
    """Write the bytecode, as installing the wheel does, so that no timed command compiles the sources."""
    for package in "asyncret", "backends", "journal":
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def list_process_tree(pid: int) -> list[int]:
    process_ids = [pid]
    with suppress(OSError):  # a process or thread may end at any moment
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                process_ids += list_process_tree(int(child))
    return process_ids


def read_resident_bytes(pid: int) -> tuple[int, int]:
    """The current and the peak resident set size."""
    with suppress(OSError, KeyError):
        sizes = dict(re.findall(r"(Vm\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
        return int(sizes["VmRSS"]) * 1024, int(sizes["VmHWM"]) * 1024
    return 0, 0


def sample_peak_memory(pid: int, ended: threading.Event) -> int:
    """Sampled, because `ru_maxrss` adds no processes together and starts at the harness's own size."""
    peak = 0
    while not ended.wait(SAMPLE_SECONDS):
        current_sizes, peaks = zip(*map(read_resident_bytes, list_process_tree(pid)), strict=True)
        peak = max(peak, sum(current_sizes), *peaks)
    return peak


def measure(command: Sequence[str], env: Mapping[str, str], working_directory: Path) -> Usage:
    log, ended = working_directory / "stderr", threading.Event()
    with log.open("wb") as stderr, ThreadPoolExecutor(1) as watcher:
        started = time.perf_counter()
        process = subprocess.Popen(
            command,
            env=env,
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
        )
        try:
            peak = watcher.submit(sample_peak_memory, process.pid, ended)
            _, status, resource_usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            ended.set()
            process.kill()  # does nothing once it has ended
    stderr_tail = log.read_text(errors="replace")[-1000:].strip()
    return Usage(
        process.returncode,
        seconds,
        resource_usage.ru_utime + resource_usage.ru_stime,
        peak.result(),
        stderr_tail,
    )
