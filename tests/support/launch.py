"""Starting and stopping real servers through localstack/start."""

import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

from tests.support.servers import Server

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = {"moto": "moto_server", "minio": "minio", "seaweedfs": "weed"}
# Only `make conformance` installs the last two, and localstack/start finds them.
CONFORMANCE_SERVERS = (*PROGRAMS, "localstack", "garage")
START_TIMEOUT_SECONDS = 90
# Below the ephemeral range, where an outgoing connection could take a port before the server binds it.
PORT_BLOCKS = range(20_000, 30_000, 10)


class MissingProgram(Exception):
    """A server or a benchmark's peer is not installed."""


def get_search_path() -> str:
    directories = Path(sys.executable).parent, os.environ.get("PATH", os.defpath), ROOT / ".tools/servers/bin"
    return os.pathsep.join(map(str, directories))


def find_program(name: str) -> str:
    if path := shutil.which(name, path=get_search_path()):
        return path
    raise MissingProgram(f"{name} is not installed: run `make servers`, or put it on PATH")


def bind_socket(port: int = 0) -> socket.socket:
    """Bind a loopback port without listening, so that connections to it are refused."""
    sock = socket.socket()
    try:
        sock.bind(("127.0.0.1", port))
    except OSError:
        sock.close()
        raise
    return sock


@contextmanager
def reserve_ports() -> Iterator[int]:
    """Yield the first of a block of free ports. The last stays bound, to exclude other test runs."""
    for first_port in random.SystemRandom().sample(PORT_BLOCKS, len(PORT_BLOCKS)):
        *ports, lock_port = range(first_port, first_port + PORT_BLOCKS.step)
        with ExitStack() as reservation:
            try:
                reservation.enter_context(bind_socket(lock_port))
                for port in ports:
                    bind_socket(port).close()
            except OSError:
                continue
            yield first_port
            return
    raise RuntimeError("no block of loopback ports is free")


def remove_seaweedfs_sockets(first_port: int) -> None:
    """SeaweedFS makes a socket in /tmp for each of its ports, and has no option to put them all elsewhere."""
    for port in range(first_port, first_port + PORT_BLOCKS.step):
        for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
            path.unlink(missing_ok=True)


def accepts_writes(server: Server, port: int) -> bool:
    try:
        socket.create_connection(("127.0.0.1", port), timeout=1).close()  # boto3 would back off for seconds
        # A new SeaweedFS blocks the first write to its second bucket for 15 s or more, so wait for that here.
        for _ in range(2):
            server.put(server.create_bucket(), {"ready": b"ready"})
    except (OSError, BotoCoreError, ClientError):
        return False
    return True


@contextmanager
def run_server(name: str) -> Iterator[Server]:
    """Start one of `CONFORMANCE_SERVERS`. Its process and data are removed on exit."""
    if name in PROGRAMS:
        find_program(PROGRAMS[name])
    with ExitStack() as stack:
        port = stack.enter_context(reserve_ports())
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"asyncret-{name}-")))
        server = stack.enter_context(Server(name, f"http://127.0.0.1:{port}"))
        log = directory / "log"
        process = subprocess.Popen(
            [ROOT / "localstack/start", name, str(port), directory / "data"],
            env=server.env() | {"PATH": get_search_path()},
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(log.open("wb")),
            stderr=subprocess.STDOUT,
        )
        if name == "seaweedfs":
            stack.callback(remove_seaweedfs_sockets, port)
        stack.callback(process.wait)
        stack.callback(process.kill)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not accepts_writes(server, port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{name} did not start:\n{log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.1)
        yield server
