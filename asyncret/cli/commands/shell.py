"""`schema` and `completion`: integration with editors and shells."""

import json
from enum import StrEnum
from typing import Annotated

from typer import Argument

from asyncret.cli.app import command, create_app

COMPLETION_VARIABLE = "_ASYNCRET_COMPLETE"  # set by a shell that requests completions

app = create_app()


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


@command(app, "schema")
async def print_schema() -> None:
    """Print the configuration's JSON Schema."""
    from asyncret.config.json_schema import build_config_schema

    print(json.dumps(build_config_schema(), indent=2))


@command(app, "completion")
async def print_completion_script(shell: Annotated[Shell, Argument()]) -> None:
    """Print a shell's completion script."""
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    print(get_completion_script(prog_name="asyncret", complete_var=COMPLETION_VARIABLE, shell=shell.value))
