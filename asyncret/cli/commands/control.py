"""The `control` commands."""

from typing import Annotated

from typer import Exit, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.exit_codes import ExitCode
from asyncret.cli.logs import print_stderr, print_warning
from asyncret.cli.options import TargetArgument, TargetArguments
from asyncret.core.sanitize import escape_control_characters

app = create_app("Manage the directory that stores holds, runs and journals.")


@command(app, "create")
async def create_control_directory(target: TargetArgument, connection: TargetArguments) -> None:
    """Give TARGET its own control directory, or adopt a copied one. For a prefix or a bind mount."""
    async with connection.open_store(target) as store:
        for warning in await store.create_control():
            print_warning(warning)
        url = store.context.target
        print_stderr(f"the control directory of {url} is {url}/.asyncret/")


@command(app, "assume-consistent")
async def assume_consistent_store(
    target: TargetArgument,
    connection: TargetArguments,
    clear: Annotated[bool, Option("--clear", help="Remove the record instead.")] = False,
) -> None:
    """Record that all clients get consistent reads, in a store where that depends on the region."""
    async with connection.open_store(target) as store:
        url = await store.assume_consistent(clear=clear)
    print_stderr(f"{'no longer assuming' if clear else 'assuming'} consistent reads in {url}")


@command(app, "repair")
async def repair_control_directory(
    target: TargetArgument,
    connection: TargetArguments,
    release_holds: Annotated[
        bool, Option("--release-holds", help="Also remove damaged holds, which may protect any key.")
    ] = False,
) -> None:
    """Remove the control records that cannot be read, and print each one."""
    async with connection.open_store(target) as store:
        report = await store.repair_control(release_holds=release_holds)
    for url in report.removed:
        print(f"removed {escape_control_characters(url)}")
    for url, reason in report.kept.items():
        print_stderr(f"kept {url}: {reason}")
    if report.kept:
        raise Exit(ExitCode.REFUSED)
    if not report.removed:
        print_stderr("no control record is damaged")
