"""The layout of `--help`, which lists commands and options under headings."""

import re
from dataclasses import fields
from typing import Any

from typer.core import TyperCommand, TyperGroup

from asyncret.cli.options import ConnectionArguments, DeleteArguments, PolicyFlags

COMMANDS_BY_HEADING = {
    "Decide and delete": ("init", "plan", "collect", "delete", "undo", "watch"),
    "Inspect": ("usage", "latest", "explain", "query", "runs", "log", "summary", "report"),
    "Protect": ("hold", "task"),
    "Store": ("save", "restore", "data"),
}
DEFAULT_HEADING = "Set up and check"
NAME_WIDTH = 10
MAX_SUMMARY_LENGTH = 200  # so that a command's first sentence is wrapped, not truncated

# By parameter name. Any other option is listed first, under "Options".
OPTIONS_BY_HEADING = {
    "Configuration": ("config", "layout", "include_checkpoints"),
    "Policy (in place of a configuration file)": tuple(field.name for field in fields(PolicyFlags)),
    "Deleting": tuple(field.name for field in fields(DeleteArguments)),
    "Output": ("as_json", "details", "output_format", "html", "price", "metrics_file"),
    "Connection": (
        *(field.name for field in fields(ConnectionArguments)),
        "concurrency",
        "scheduler",
        "journal",
    ),
}
MAX_UNGROUPED_OPTIONS = 8


class GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        grouped_names = {name for names in COMMANDS_BY_HEADING.values() for name in names}
        other_names = tuple(name for name in self.commands if name not in grouped_names)
        for heading, names in {**COMMANDS_BY_HEADING, DEFAULT_HEADING: other_names}.items():
            rows = [
                (name.ljust(NAME_WIDTH), self.commands[name].get_short_help_str(MAX_SUMMARY_LENGTH))
                for name in names
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)


class GroupedOptions(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer brackets an optional argument even if its metavar has brackets."""
        return [re.sub(r"^\[(\[.*\])\]$", r"\1", piece) for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        headings_by_name = {}
        if sum(parameter.param_type_name == "option" for parameter in parameters) > MAX_UNGROUPED_OPTIONS:
            headings_by_name = {
                name: heading for heading, names in OPTIONS_BY_HEADING.items() for name in names
            }
        rows_by_heading: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in ("Arguments", "Options", *OPTIONS_BY_HEADING)
        }
        for parameter in parameters:
            if row := parameter.get_help_record(ctx):
                is_option = parameter.param_type_name == "option"
                heading = headings_by_name.get(parameter.name or "", "Options") if is_option else "Arguments"
                syntax, description = row
                rows_by_heading[heading].append((re.sub(r" <(str|list\[str\])>$", "", syntax), description))
        for heading, rows in rows_by_heading.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)
