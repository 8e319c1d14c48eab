"""The `conformance` command."""

from typing import Annotated

from typer import Argument, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.commands.maintenance import report_checks
from asyncret.cli.logs import print_stderr
from asyncret.cli.options import ConnectionArguments, JsonFlag

DEFAULT_CHECKPOINT_COUNT = 300  # 1,200 objects, which is more than one listing page

app = create_app()


@command(app, "conformance")
async def check_conformance(
    url: Annotated[
        str, Argument(metavar="URL", help="The s3://bucket/prefix under which to create a scratch prefix.")
    ],
    connection: ConnectionArguments,
    checkpoints: Annotated[
        int, Option(metavar="N", max=100_000, help="How many checkpoints of four small objects to collect.")
    ] = DEFAULT_CHECKPOINT_COUNT,
    as_json: JsonFlag = False,
) -> None:
    """Test an S3 store in a scratch prefix: the backend contract, and a run that is killed and resumed."""
    from asyncret.cli.signals import stop_on_signal
    from asyncret.conformance.suite import run_conformance_suite

    async with stop_on_signal(lambda: False) as stop:
        checks = await run_conformance_suite(
            url,
            connection.load_connection_options(url),
            checkpoint_count=checkpoints,
            on_progress=print_stderr,
            stop=stop,
        )
    report_checks(checks, as_json=as_json)
