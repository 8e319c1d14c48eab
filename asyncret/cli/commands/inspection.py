"""The `latest` and `usage` commands, which need no policy and write nothing to the target."""

import logging
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.default_config import find_covering_config
from asyncret.cli.exit_codes import ExitCode
from asyncret.cli.logs import print_stderr
from asyncret.cli.options import (
    ConfigOption,
    ConnectionArguments,
    HtmlOption,
    JsonFlag,
    LayoutOption,
    OptionalTargetArgument,
    PriceOption,
)

if TYPE_CHECKING:
    from asyncret.store import Store

app = create_app()


@dataclass
class InspectionArguments(ConnectionArguments):
    """How to recognize checkpoints. The default is to detect every layout."""

    layout: LayoutOption = None
    config: ConfigOption = None

    def open_store(self, target: str | None, **options: Any) -> AbstractAsyncContextManager["Store"]:
        config = self.config
        if config is None and self.layout is None:
            config = find_covering_config(target)
        return super().open_store(target, config=config, layout=self.layout, **options)


@command(app, "latest")
async def show_latest(
    arguments: InspectionArguments,
    target: OptionalTargetArgument = None,
    task: Annotated[
        str | None, Option("--task", metavar="NAME", help="The training run, if TARGET contains several.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the checkpoint to resume a training run from.

    TARGET is the run's directory. Exits with 1 if it has no usable checkpoint.
    """
    from asyncret.cli.output.console import print_json, print_lines

    logging.basicConfig(format="warning: %(message)s")  # has no effect under --log-format json
    async with arguments.open_store(target) as store:
        location = await store.latest(task=task)
    if as_json:
        print_json({"target": store.target, "latest": location})
    elif location is not None:
        print_lines([location])
    if location is None:
        print_stderr(f"{store.target} has no checkpoint to resume from")
        raise Exit(ExitCode.UNFINISHED)


@command(app, "usage")
async def show_usage(
    arguments: InspectionArguments,
    target: OptionalTargetArgument = None,
    depth: Annotated[int, Option(metavar="N", min=0, help="Group by this many directory levels.")] = 1,
    price: PriceOption = None,
    html: HtmlOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Show bytes and monthly cost by prefix.

    It also shows how much is checkpoints, optimizer files, idle or unrecognised.
    """
    from asyncret.cli.output.inspection import print_usage
    from asyncret.cli.output.progress import ProgressDisplay

    if html:
        from asyncret.operations.reports.html import check_html_options

        check_html_options(html, price)
    with ProgressDisplay() as progress:
        async with arguments.open_store(target, listener=progress.handle_event) as store:
            report = await store.usage(depth=depth, price=price)
    if html:
        from asyncret.operations.inspection.usage_page import render_usage_page

        html.write_text(render_usage_page(report), "utf-8")
        print_stderr(f"wrote {html}")
    print_usage(report, as_json=as_json)
