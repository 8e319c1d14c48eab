"""The `task` commands."""

from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.default_config import find_default_config
from asyncret.cli.logs import print_stderr, print_warning
from asyncret.cli.options import (
    ConfigOption,
    ConnectionArguments,
    JsonFlag,
    LayoutOption,
    OptionalTargetArgument,
    TargetArgument,
)

if TYPE_CHECKING:
    from asyncret.store import Store

app = create_app("List training runs, and end them so that their last checkpoints can expire.")

TaskArgument = Annotated[
    str, Argument(metavar="TASK", help="Its directory, or a unique suffix of that path.")
]


@dataclass
class DiscoveryArguments(ConnectionArguments):
    """How to find tasks. No policy is required, and the default is to detect every layout."""

    layout: LayoutOption = None
    config: ConfigOption = None
    idle_after: Annotated[
        str | None, Option(metavar="D", help="Count a training run with no write this long as idle.")
    ] = None

    def open_store(self, target: str | None, **options: Any) -> AbstractAsyncContextManager["Store"]:
        config = self.config
        if config is None and not (self.layout or self.idle_after):
            config = find_default_config(target)
        if self.idle_after is not None:
            options |= {"idle_after": self.idle_after, "max_age": "keep"}
        return super().open_store(target, config=config, layout=self.layout, **options)


@command(app, "list")
async def list_tasks(
    discovery: DiscoveryArguments, target: OptionalTargetArgument = None, as_json: JsonFlag = False
) -> None:
    """Show each training run, and whether it is active, finished or idle."""
    from asyncret.cli.output.console import print_json, print_table
    from asyncret.core.quantities import format_time
    from asyncret.operations.reports.formatting import format_size

    async with discovery.open_store(target) as store:
        tasks = await store.tasks()
    if as_json:
        print_json({"tasks": [asdict(task) for task in tasks]})
    elif tasks:
        rows = (
            (
                task.id,
                task.layout,
                task.state,
                f"{task.checkpoints:,}",
                format_size(task.bytes),
                format_time(task.last_write),
            )
            for task in tasks
        )
        print_table(
            ("training run", "layout", "state", "checkpoints", "size", "last write"),
            rows,
            right_aligned=(3, 4),
        )
    else:
        print_stderr("no training runs")


@command(app, "finish")
async def finish_task(
    target: TargetArgument, task_name: TaskArgument, discovery: DiscoveryArguments, as_json: JsonFlag = False
) -> None:
    """End a training run: its latest checkpoint can then expire. A later write reopens it."""
    from asyncret.cli.output.console import print_json

    async with discovery.open_store(target) as store:
        task = await store.finish_task(task_name)
    if as_json:
        print_json(asdict(task))
    print_stderr(f"training run {task.id} is finished: its latest checkpoint now expires like any other")


@command(app, "reopen")
async def reopen_task(
    target: TargetArgument, task_name: TaskArgument, discovery: DiscoveryArguments, as_json: JsonFlag = False
) -> None:
    """Undo `task finish`."""
    from asyncret.cli.output.console import print_json

    async with discovery.open_store(target) as store:
        task = await store.reopen_task(task_name)
    if as_json:
        print_json(asdict(task))
    if task.state == "idle":
        print_warning(
            f"training run {task.id} is reopened, but idle_after still ends it until its next write"
        )
    else:
        print_stderr(f"training run {task.id} is active")
