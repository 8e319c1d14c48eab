"""The `query` command."""

from enum import StrEnum
from functools import cache
from typing import Annotated

from typer import Argument, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.exit_codes import ExitCode, exit_with_error
from asyncret.cli.logs import print_first_warnings
from asyncret.cli.options import ConnectionArguments, PolicyArguments, TargetArgument

app = create_app()


class OutputFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"


@command(app, "query")
async def run_query(
    target: TargetArgument,
    condition: Annotated[
        str,
        Argument(metavar="EXPR", help="""In CEL, such as 'reason == "eligible" && age > duration("30d")'."""),
    ],
    policy: PolicyArguments,
    select: Annotated[
        list[str] | None, Option(metavar="A,B", help="The columns: variables, or one expression. Repeatable.")
    ] = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Stop after this many rows.")] = None,
    expects_one: Annotated[bool, Option("--one", help="Fail unless exactly one row matches.")] = False,
    output_format: Annotated[OutputFormat, Option("--format")] = OutputFormat.TABLE,
    is_data_query: Annotated[bool, Option("--data", help="Query named data, not objects.")] = False,
    all_versions: Annotated[bool, Option("--history", help="As --data, with every version.")] = False,
) -> None:
    """List the objects or named data that match an expression.

    An object has key, size, age, corpus, class, task, step, reason and detail.
    Named data has name, version, latest, owner, tags, content_type, size, age, corpus and content.
    """
    from asyncret.cli.output.rows import WRITERS_BY_FORMAT
    from asyncret.operations.query.query import Columns, count_rows

    if expects_one and limit:
        exit_with_error(ExitCode.BAD_INPUT, "--one must see every match, so leave out --limit")
    get_writer = cache(WRITERS_BY_FORMAT[output_format])  # the first batch has the names of the columns

    def write_batch(batch: Columns) -> None:
        get_writer(tuple(batch)).write_rows(batch)

    if is_data_query or all_versions:
        connection = ConnectionArguments(**policy.get_connection_options())
        opening = connection.open_store(target, fallback_config=policy.config, concurrency=policy.concurrency)
    else:
        opening = policy.open_store(target)
    buffered_batches: list[Columns] = []  # --one prints nothing unless it succeeds
    async with opening as store:
        result = await store.query(
            condition,
            select=select,
            limit=2 if expects_one else limit,
            data=is_data_query,
            history=all_versions,
            on_batch=buffered_batches.append if expects_one else write_batch,
        )
    has_succeeded = not expects_one or sum(map(count_rows, buffered_batches)) == 1
    if has_succeeded:
        for batch in buffered_batches:
            write_batch(batch)
        get_writer(tuple(result.columns)).flush()
    print_first_warnings(result.typed_warnings)
    if not has_succeeded:
        message = "several rows match, not one" if buffered_batches else "no row matches"
        exit_with_error(ExitCode.UNFINISHED, message)
