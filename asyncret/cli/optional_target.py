"""Lets a command omit a TARGET that precedes other arguments, if the configuration names it.

The number of arguments decides, so the KEY of `delete KEY` is never read as a target, even if it is a URL
or an existing directory. Only commands that delete nothing take a variable number of arguments.
"""

from pathlib import Path
from typing import Any

from typer.core import TyperArgument, TyperCommand

from asyncret.cli.default_config import DEFAULT_CONFIG_PATH
from asyncret.cli.exit_codes import ExitCode, exit_with_error

TARGET_METAVAR = "[TARGET]"
COMMAND_METAVAR = "-- COMMAND..."


class OptionalTargetCommand(TyperCommand):
    """Inserts the configuration's target, since a parser assigns positional arguments from the left."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._arguments = [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]
        self._inserts_target = False
        for argument in self._arguments:
            if argument.required and argument.metavar == TARGET_METAVAR:
                argument.required = False  # for the help text; the command always receives a value
                self._inserts_target = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if self._inserts_target and not ctx.resilient_parsing:
            args = self._insert_target(ctx, args)
        return super().parse_args(ctx, args)

    def _insert_target(self, ctx: Any, args: list[str]) -> list[str]:
        arguments = self._arguments
        own_args = args
        if arguments[-1].metavar == COMMAND_METAVAR and "--" in args:
            own_args = args[: args.index("--")]
            arguments = arguments[:-1]
        options, _, _ = self.make_parser(ctx).parse_args(list(own_args))
        values = _list_values(options, arguments)
        required_count = 1 + sum(argument.required for argument in arguments)
        if "help" in options or len(values) < required_count - 1:
            return args
        is_variadic = any(argument.nargs < 0 or not argument.required for argument in arguments[1:])
        is_missing = len(values) < required_count
        if not is_missing and (not is_variadic or _starts_with_target(values)):
            return args
        # With --layout, a command ignores the default file, and so must not act on that file's target.
        config = options.get("config")
        if config is None and not options.get("layout") and DEFAULT_CONFIG_PATH.exists():
            config = str(DEFAULT_CONFIG_PATH)
        target = None if config is None else _read_target(config)
        if target is None and is_missing:
            usage = " ".join(["TARGET", *(str(argument.metavar) for argument in arguments[1:])])
            exit_with_error(
                ExitCode.BAD_INPUT,
                f"`{ctx.command_path}` needs {usage}. TARGET is optional only if the configuration names it",
            )
        return args if target is None else [target, f"--config={config}", *args]


def _list_values(options: dict[str, Any], arguments: list[TyperArgument]) -> list[str]:
    values: list[str] = []
    for argument in arguments:
        value = options.get(argument.name or "")
        if isinstance(value, str):
            values.append(value)
        elif isinstance(value, tuple | list):
            values += value
    return values


def _starts_with_target(values: list[str]) -> bool:
    """Whether the first value can be a target, and contains the second if that is a URL or path."""
    from asyncret.config.location import is_document, parse_location
    from asyncret.config.subtarget import find_relative_prefix
    from asyncret.core.errors import InvalidInput

    try:
        location = parse_location(values[0])
        if isinstance(location, Path) and not location.is_dir():
            return is_document(location)
        is_second_a_path = len(values) > 1 and Path(values[1]).exists()
        if isinstance(location, Path) and is_second_a_path and not (location / values[1]).exists():
            return False  # two keys, typed in the target's own directory
        has_full_key = len(values) > 1 and (values[1].startswith("/") or "://" in values[1])
        return not has_full_key or find_relative_prefix(values[0], values[1]) is not None
    except InvalidInput:
        return True  # the command reports it


def _read_target(config: str) -> str | None:
    from asyncret.config.loader import read_configured_target
    from asyncret.core.errors import InvalidInput

    try:
        return read_configured_target(Path(config))
    except InvalidInput as error:
        exit_with_error(ExitCode.BAD_INPUT, f"{config}: {error}")
