"""The `layouts` command."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from asyncret.cli.app import command, create_app
from asyncret.cli.options import JsonFlag

app = create_app()


@command(app, "layouts")
async def list_layouts(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Print this layout's declaration, to copy or extend.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the built-in layouts, and whether each was run or read from source."""
    from asyncret.cli.output.console import print_json, print_table
    from asyncret.core.errors import InvalidInput
    from asyncret.core.validation import format_suggestion
    from asyncret.layouts.catalog import list_built_in_layouts
    from asyncret.layouts.declaration import list_built_in_names, read_built_in_declaration

    summaries = [summary for summary in list_built_in_layouts() if name in (None, summary.name)]
    if name is not None and not summaries:
        raise InvalidInput(f"no built-in layout {name!r}; {format_suggestion(name, list_built_in_names())}")
    if as_json:
        print_json({"layouts": [asdict(summary) for summary in summaries]})
    elif name is not None:
        print(read_built_in_declaration(name), end="")
    else:
        rows = (
            (
                summary.name,
                summary.auto,
                f"run with {summary.run_with}" if summary.run_with else "read from source",
            )
            for summary in summaries
        )
        print_table(("layout", "auto", "evidence"), rows)
