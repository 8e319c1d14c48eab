"""The `watch` command."""

import re
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.exit_codes import ExitCode, exit_with_error, format_error, get_exit_code
from asyncret.cli.logs import is_json_logging, print_stderr
from asyncret.cli.options import DeleteArguments, MetricsFileOption, OptionalTargetArgument, PolicyArguments

if TYPE_CHECKING:
    import anyio

    from asyncret.core.report import Report

DEFAULT_HOST = "127.0.0.1"
MAX_PORT = 65535

app = create_app()


@command(app, "watch")
async def watch_target(
    policy: PolicyArguments,
    deletion: DeleteArguments,
    every: Annotated[str, Option(metavar="D", help="From one run's start to the next, such as 1h.")],
    target: OptionalTargetArgument = None,
    listen: Annotated[
        str, Option(metavar="[HOST:]PORT", help="Where to serve Prometheus metrics, or off.")
    ] = f"{DEFAULT_HOST}:9464",
    metrics_file: MetricsFileOption = None,
) -> None:
    """Collect on an interval, and serve metrics."""
    from asyncret.cli.metrics import create_metrics, observe_run
    from asyncret.cli.next_steps import print_hidden_bytes_notice
    from asyncret.cli.output.progress import ProgressDisplay
    from asyncret.cli.output.report import print_warnings_and_failures
    from asyncret.cli.signals import stop_on_signal
    from asyncret.core.quantities import parse_duration_argument
    from asyncret.operations.reports.formatting import format_report_outcome

    interval_seconds = parse_duration_argument("--every", every)
    metrics = create_metrics(metrics_file, target, policy.config)

    async def collect_once(stop: "anyio.Event") -> "Report":
        # The store is reopened so that each run reloads the configuration and the credentials.
        with observe_run(metrics) as set_report, ProgressDisplay() as progress:
            async with policy.open_store(target, listener=progress.handle_event, **asdict(deletion)) as store:
                report = await store.collect(resume=True, stop=stop)
                set_report(report)
        if not (is_json_logging() or report.interrupted):
            print_stderr(f"run {report.run_id}: {format_report_outcome(report.summary())}")
            print_hidden_bytes_notice(report, store.context.settings.policies, on_stderr=True)
        print_warnings_and_failures(report, progress.printed_warnings)
        return report

    with ExitStack() as stack:
        if listen != "off":
            host, port = _parse_listen_address(listen)
            bound_port = stack.enter_context(metrics.serve_http(host.strip("[]"), port))
            print_stderr(f"metrics at http://{host}:{bound_port}/metrics")
        async with stop_on_signal() as stop:
            await _collect_until_stopped(collect_once, interval_seconds, stop)


def _parse_listen_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:([\w.-]+|\[[0-9a-fA-F:.]+\]):)?([0-9]{1,5})", text)
    if not match or int(match[2]) > MAX_PORT:
        exit_with_error(ExitCode.BAD_INPUT, f"--listen: {text!r} is not PORT, HOST:PORT or off")
    return match[1] or DEFAULT_HOST, int(match[2])


async def _collect_until_stopped(
    collect_once: Callable[["anyio.Event"], Awaitable["Report"]], interval_seconds: float, stop: "anyio.Event"
) -> None:
    import anyio

    is_first_run = True
    while not stop.is_set():
        next_start = anyio.current_time() + interval_seconds
        try:
            report = await collect_once(stop)
        except Exception as error:
            # A store error may be transient. Bad input or a refusal in the first run needs the operator.
            exit_code = get_exit_code(error)
            if exit_code is None or (is_first_run and exit_code is not ExitCode.UNFINISHED):
                raise
            print_stderr(f"error: {format_error(error)}; trying again at the next run", level="error")
        else:
            if report.interrupted and report.pending:
                print_stderr(f"interrupted; the next watch resumes run {report.run_id}")
                raise Exit(ExitCode.UNFINISHED)
        is_first_run = False
        with anyio.CancelScope(deadline=next_start):
            await stop.wait()
