"""SIGINT and SIGTERM handling. The library installs no signal handler; only the command line does."""

import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from asyncret.cli.logs import print_stderr
from asyncret_backends.tasks import open_task_group


@asynccontextmanager
async def stop_on_signal(is_deleting: Callable[[], bool] = lambda: True) -> AsyncIterator[anyio.Event]:
    """Yield an event that the first signal sets. A second kills the process, as safely as any crash."""
    stop = anyio.Event()
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

        async def handle_signals() -> None:
            async for signal_number in signals:
                if stop.is_set():
                    signal.signal(signal_number, signal.SIG_DFL)
                    signal.raise_signal(signal_number)
                if is_deleting():
                    print_stderr("stopping after the deletes in progress; signal again to stop immediately")
                stop.set()

        async with open_task_group() as group:
            group.start_soon(handle_signals)
            yield stop
            group.cancel_scope.cancel()
