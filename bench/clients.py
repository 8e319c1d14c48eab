"""The programs that are timed, and the command with which each deletes a workload's old objects."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.shapes import MAX_AGE_DAYS, ROOT, Item, get_step_name
from bench.workloads import Workload
from tests.support.launch import find_program
from tests.support.servers import REGION, Server

BASELINE_VARIABLE = "ASYNCRET_BASELINE_PYTHON"  # an interpreter with another version of asyncret


@dataclass(frozen=True)
class Job:
    workload: Workload
    objects: int
    server: Server
    bucket: str
    scratch_directory: Path
    max_age: str = f"{MAX_AGE_DAYS}d"

    @property
    def target(self) -> str:
        return f"{self.bucket}/{ROOT}"

    def env(self) -> dict[str, str]:
        """Each client knows this one endpoint, reads none of the user's settings and checks for no update."""
        server = self.server
        return server.env() | {
            "XDG_CACHE_HOME": str(self.scratch_directory / "cache"),
            "S3_ENDPOINT_URL": server.endpoint,
            "MC_HOST_store": server.endpoint.replace("//", f"//{server.access_key}:{server.secret_key}@"),
            "MC_CONFIG_DIR": str(self.scratch_directory / "mc"),
            "MC_UPDATE": "off",
            "MINIO_UPDATE": "off",
            "RCLONE_CONFIG": os.devnull,
            "RCLONE_S3_PROVIDER": "Minio",
            "RCLONE_S3_ENDPOINT": server.endpoint,
            "RCLONE_S3_REGION": REGION,
            "RCLONE_S3_ACCESS_KEY_ID": server.access_key,
            "RCLONE_S3_SECRET_ACCESS_KEY": server.secret_key,
            "RCLONE_S3_LIST_VERSION": "2",
        }


def build_asyncret_command(subcommand: str, job: Job) -> list[str]:
    workload = job.workload
    policy = ["--max-age", job.max_age, *(["--settle", "1s"] if workload.on_minio else [])]
    target = f"s3://{job.target}".removesuffix("/")
    return [
        sys.executable,
        "-m",
        "asyncret",
        subcommand,
        target,
        "--layout",
        workload.layout,
        *policy,
        "--json",
    ]


def build_baseline_command(job: Job) -> list[str]:
    return [os.path.abspath(os.environ[BASELINE_VARIABLE]), *build_asyncret_command("collect", job)[1:]]


def build_mc_command(job: Job) -> list[str]:
    return [find_program("mc"), "rm", "-r", "--force", "--older-than", job.max_age, f"store/{job.target}"]


def build_rclone_command(job: Job) -> list[str]:
    tuning = ["--use-server-modtime", "--checkers", "128", "--disable", "ListR"]
    return [find_program("rclone"), "delete", "--min-age", job.max_age, *tuning, f":s3:{job.target}"]


def build_s5cmd_rm_arguments(job: Job, prefix: str) -> list[str]:
    """s5cmd cannot select by age, so it is given the old checkpoints' names."""
    steps = range(1, job.workload.old_steps + 1)
    return ["rm", *(f"--include=*{get_step_name(step)}/*" for step in steps), f"s3://{job.bucket}/{prefix}*"]


def build_s5cmd_command(job: Job) -> list[str]:
    return [find_program("s5cmd"), *build_s5cmd_rm_arguments(job, ROOT)]


def build_s5cmd_run_command(job: Job) -> list[str]:
    """One line for each training run, which s5cmd then lists concurrently."""
    tasks = {item.key.rsplit("/", 2)[0] for item in job.workload.items(job.objects)}
    script = job.scratch_directory / "commands"
    lines = (shlex.join(build_s5cmd_rm_arguments(job, f"{task}/")) + "\n" for task in sorted(tasks))
    script.write_text("".join(lines), encoding="utf-8")
    return [find_program("s5cmd"), "run", str(script)]


@dataclass(frozen=True)
class Client:
    command: Callable[[Job], list[str]]
    should_delete: Callable[[Item], bool]  # the expected deletions under the client's own semantics
    supports: Callable[[Workload], bool] = lambda workload: True
    program: str | None = None  # set for a peer
    is_later_run: bool = False  # an untimed `collect` that deletes nothing precedes it, with another home


def build_peer(
    program: str,
    command: Callable[[Job], list[str]],
    supports: Callable[[Workload], bool] = lambda workload: True,
) -> Client:
    return Client(command, lambda item: item.is_old, supports, program)


def is_garbage(item: Item) -> bool:
    return item.is_old and not item.protected


def has_age_in_names(workload: Workload) -> bool:
    return workload.old_steps is not None


CLIENTS = {
    "asyncret": Client(partial(build_asyncret_command, "collect"), is_garbage),
    "later": Client(
        partial(build_asyncret_command, "collect"),
        is_garbage,
        supports=lambda workload: not workload.on_minio,
        is_later_run=True,
    ),
    "baseline": Client(build_baseline_command, is_garbage, lambda workload: BASELINE_VARIABLE in os.environ),
    "plan": Client(partial(build_asyncret_command, "plan"), lambda item: False),
    "s5cmd": build_peer("s5cmd", build_s5cmd_command, has_age_in_names),
    "mc": build_peer("mc", build_mc_command),
    "rclone": build_peer("rclone", build_rclone_command),
    "s5cmd-run": build_peer("s5cmd", build_s5cmd_run_command, has_age_in_names),
}
