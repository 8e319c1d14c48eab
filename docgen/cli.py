"""Renders reference/cli.md from the commands' definitions, which also produce `--help`."""

import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import fields
from enum import StrEnum
from typing import Any, NamedTuple

from typer.main import get_command

from asyncret.cli import app
from asyncret.cli.options import PolicyFlags
from docgen.markdown import GENERATED_NOTICE, escape_text, join_blocks, render_code_block, render_table

MIN_SHARING_COMMANDS = 3  # a parameter of this many commands is described once
POLICY_FLAGS = frozenset("--" + field.name.replace("_", "-") for field in fields(PolicyFlags))


class ParameterRow(NamedTuple):
    name: str
    syntax: str
    description: str


def render_page() -> str:
    root = get_command(app)
    commands = dict(_iter_commands(root))
    shared_rows = _find_shared_rows(commands.values())
    index_rows = [
        (f"[`{name}`](#{name.replace(' ', '-')})", _get_description(command).split("\n\n")[0])
        for name, command in commands.items()
    ]
    blocks = [
        "# Command line",
        GENERATED_NOTICE,
        _get_description(root),
        "See also [targets and keys](configuration.md#targets-and-keys) and "
        "[exit codes](../guides/troubleshooting.md#exit-codes).",
        render_table(["command", "purpose"], index_rows),
        "## Global options",
        "These come before the command's name.",
        _render_rows(_describe_parameters(root)),
        "## Shared parameters",
        "Each command lists the options that it accepts. `D` is a [duration](configuration.md#durations).",
        _render_rows([row for row in shared_rows if row.name not in POLICY_FLAGS]),
        "### Policy flags",
        "These replace a configuration file's [policy settings](configuration.md#policy-settings).",
        _render_rows([row for row in shared_rows if row.name in POLICY_FLAGS]),
        "## Commands",
        *(_render_command(name, command, shared_rows) for name, command in commands.items()),
    ]
    return join_blocks(blocks) + "\n"


def _iter_commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the full name and the definition of each visible leaf command below `group`."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _iter_commands(command, f"{prefix}{name} ")
        elif not command.hidden:
            yield prefix + name, command


def _find_shared_rows(commands: Iterable[Any]) -> list[ParameterRow]:
    """Return the descriptions that several commands share, at most one for each name. Arguments are first."""
    command_counts = Counter(row for command in commands for row in _describe_parameters(command))
    rows_by_name: dict[str, ParameterRow] = {}
    for row, count in command_counts.items():
        if count >= MIN_SHARING_COMMANDS:
            rows_by_name.setdefault(row.name, row)
    return sorted(rows_by_name.values(), key=lambda row: row.name.startswith("-"))


def _render_command(name: str, command: Any, shared_rows: list[ParameterRow]) -> str:
    arguments = [_get_metavar(parameter) for parameter in command.params if not _is_option(parameter)]
    options = ["[OPTIONS]"] if any(map(_is_option, command.params)) else []
    rows = _describe_parameters(command)
    own_rows = [row for row in rows if row not in shared_rows]
    shared_flags = [row.name for row in rows if row in shared_rows and row.name.startswith("-")]
    return join_blocks(
        [
            f"### {name}",
            render_code_block("text", " ".join(["asyncret", name, *options, *arguments])),
            _get_description(command),
            _render_rows(own_rows) if own_rows else "",
            _render_shared_flags(shared_flags) if shared_flags else "",
        ]
    )


def _render_shared_flags(flags: list[str]) -> str:
    if POLICY_FLAGS.issubset(flags):
        items = [f"`{flag}`" for flag in flags if flag not in POLICY_FLAGS]
        items.append("and the [policy flags](#policy-flags)")
    else:
        items = [f"`{flag}`" for flag in flags]
    return f"[Shared options](#shared-parameters): {', '.join(items)}."


def _render_rows(rows: list[ParameterRow]) -> str:
    return render_table(["parameter", "description"], [(f"`{row.syntax}`", row.description) for row in rows])


def _get_description(command: Any) -> str:
    return escape_text(inspect.cleandoc(command.help or ""))


def _is_option(parameter: Any) -> bool:
    return parameter.param_type_name == "option"


def _describe_parameters(command: Any) -> list[ParameterRow]:
    """Omit hidden parameters, and arguments that have no help text."""
    rows = []
    for parameter in command.params:
        if parameter.hidden:
            continue
        if _is_option(parameter):
            rows.append(_describe_option(parameter))
        elif parameter.help:
            metavar = _get_metavar(parameter)
            rows.append(ParameterRow(metavar, metavar, escape_text(parameter.help)))
    return rows


def _describe_option(option: Any) -> ParameterRow:
    syntax = ", ".join([*option.opts, *option.secondary_opts])
    sentences = [escape_text(option.help or "")]
    if not option.is_flag:
        syntax += f" {_get_metavar(option)}"
        if option.required:
            sentences.append("Required.")
        elif option.show_default and option.default is not None:
            sentences.append(f"Default: `{option.default}`.")
    if option.envvar:
        sentences.append(f"Environment variable: `{option.envvar}`.")
    return ParameterRow(option.opts[0], syntax, " ".join(sentences))


def _get_metavar(parameter: Any) -> str:
    if parameter.metavar:
        return parameter.metavar
    annotation = parameter.type_descriptor.annotation
    is_enum = inspect.isclass(annotation) and issubclass(annotation, StrEnum)
    return "|".join(annotation) if is_enum else parameter.name.upper()
