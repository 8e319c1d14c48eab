"""The command line, a thin layer over `asyncret.open`.

Commands import the library only when they run, so that `--help` and shell completion start quickly.
"""

import atexit
import gc
import os
from enum import StrEnum
from typing import Annotated

from typer import Exit, Option

from asyncret.cli.app import create_app
from asyncret.cli.commands import (
    checkpoints,
    collect,
    conformance,
    control,
    data,
    history,
    holds,
    init,
    inspection,
    layouts,
    maintenance,
    plan,
    query,
    shell,
    tasks,
    watch,
)
from asyncret.cli.groups import GroupedCommands
from asyncret.cli.logs import enable_json_logs

app = create_app(
    "Retention for checkpoint buckets that never deletes what is needed.\n\n"
    "TARGET is s3://bucket/prefix, a local directory, or an inventory document (*.json). "
    "Exit codes: 0 done, 1 store error or unfinished run, 2 bad input, 3 refused for safety.",
    cls=GroupedCommands,
)
for module in (
    init,
    inspection,
    layouts,
    plan,
    collect,
    watch,
    query,
    history,
    checkpoints,
    maintenance,
    conformance,
    shell,
):
    app.add_typer(module.app)
app.add_typer(history.runs_app, name="runs")
app.add_typer(tasks.app, name="task")
app.add_typer(data.app, name="data")
app.add_typer(holds.app, name="hold")
app.add_typer(control.app, name="control")


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"asyncret {version('asyncret')}")
        raise Exit


@app.callback()
def _apply_global_options(
    log_format: Annotated[
        LogFormat, Option(envvar="ASYNCRET_LOG_FORMAT", help="For stderr.", show_default=False)
    ] = LogFormat.TEXT,
    _version: Annotated[
        bool,
        Option("--version", "-V", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    if log_format is LogFormat.JSON:
        enable_json_logs()


def main() -> None:
    """The entry point of the `asyncret` executable."""
    # A listing allocates millions of short-lived objects and few cycles, so frequent GC only costs time.
    gc.set_threshold(50_000, 50, 100)
    atexit.register(gc.freeze)  # skips the full collection at interpreter shutdown
    if shell.COMPLETION_VARIABLE in os.environ:
        from typer.completion import completion_init  # type: ignore[attr-defined]

        completion_init()
    app(prog_name="asyncret")
