"""Registers async functions as Typer commands."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Any

import typer

from asyncret.cli.exit_codes import ExitCode, exit_with_error, format_error, get_exit_code
from asyncret.cli.groups import GroupedOptions
from asyncret.cli.optional_target import OptionalTargetCommand

MAX_HELP_WIDTH = 120
NON_S3_URL_PATTERN = re.compile(r"(?!s3:)[a-z][a-z0-9+.-]*://", re.IGNORECASE)

AsyncCommand = Callable[..., Awaitable[None]]


class Command(OptionalTargetCommand, GroupedOptions):
    """The class of every command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _reject_extra_notify_url(args[: args.index("--")] if "--" in args else args)
        return super().parse_args(ctx, args)


def _reject_extra_notify_url(args: list[str]) -> None:
    """A second URL after `--notify` is a positional argument, which a usage error would quote."""
    for index, argument in enumerate(args):
        if argument.partition("=")[0] == "--notify":
            next_index = index + (1 if "=" in argument else 2)
            if next_index < len(args) and NON_S3_URL_PATTERN.match(args[next_index]):
                exit_with_error(ExitCode.BAD_INPUT, "--notify takes one URL; repeat it for each further URL")


def create_app(help: str | None = None, **settings: Any) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        add_completion=False,
        context_settings={"max_content_width": MAX_HELP_WIDTH},
        **settings,
    )


def command(app: typer.Typer, name: str | None = None) -> Callable[[AsyncCommand], AsyncCommand]:
    """A decorator that registers an async function as a command of `app`.

    A parameter annotated with a dataclass is an option group: Typer sees one option for each of the
    dataclass's fields, and the function receives an instance.
    """

    def register(function: AsyncCommand) -> AsyncCommand:
        parameters = []
        groups: dict[str, Any] = {}
        for parameter in inspect.signature(function).parameters.values():
            if dataclasses.is_dataclass(parameter.annotation):
                groups[parameter.name] = parameter.annotation
            else:
                parameters.append(parameter)
        for group in groups.values():
            parameters += inspect.signature(group).parameters.values()

        @functools.wraps(function)
        def invoke(**arguments: Any) -> None:
            for group_name, group in groups.items():
                values = {field.name: arguments.pop(field.name) for field in dataclasses.fields(group)}
                arguments[group_name] = group(**values)
            run_command(functools.partial(function, **arguments))

        keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
        invoke.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(name, cls=Command)(invoke)
        return function

    return register


def run_command(function: Callable[[], Awaitable[None]]) -> None:
    """Run `function` on a new event loop, and convert an expected error to a message and an exit code."""
    import anyio

    try:
        anyio.run(function)
    except BrokenPipeError:
        raise  # stdout was closed, as with `| head`; Typer exits without a message
    except Exception as error:
        exit_code = get_exit_code(error)
        if exit_code is None:
            raise
        exit_with_error(exit_code, format_error(error))
