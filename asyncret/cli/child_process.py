"""Runs the child process of `hold run`."""

import os
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

import anyio

from asyncret.core.errors import InvalidInput
from asyncret_backends.tasks import open_task_group

STOP_TIMEOUT_SECONDS = 10


def check_executable(program: str) -> None:
    if shutil.which(program) is None:
        raise InvalidInput(f"cannot run {program!r}: no such program")


async def run_child(arguments: Sequence[str]) -> int:
    """Run a command and return its exit status as a shell would. Cancellation terminates the command."""
    # A separate process group lets signals reach the child's descendants too. On a terminal the child
    # must remain in the foreground group.
    has_own_group = not sys.stdin or not sys.stdin.isatty()
    kill = os.killpg if has_own_group else os.kill
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        child = await anyio.open_process(
            arguments, stdin=None, stdout=None, stderr=None, start_new_session=has_own_group
        )

        def send_signal(signal_number: int) -> None:
            with suppress(ProcessLookupError):
                kill(child.pid, signal_number)

        async def forward_signals() -> None:
            async for signal_number in signals:
                # The terminal has already sent SIGINT to the whole foreground group.
                if has_own_group or signal_number != signal.SIGINT:
                    send_signal(signal_number)

        try:
            async with open_task_group() as group:
                group.start_soon(forward_signals)
                status = await child.wait()
                group.cancel_scope.cancel()
        finally:
            for signal_number in signal.SIGTERM, signal.SIGKILL:
                if child.returncode is None:
                    send_signal(signal_number)
                    with anyio.move_on_after(STOP_TIMEOUT_SECONDS, shield=True):
                        await child.wait()
    return status if status >= 0 else 128 - status
