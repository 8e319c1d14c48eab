"""The commands that read past runs: `runs`, `log`, `summary` and `report`."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from asyncret.cli.app import command, create_app
from asyncret.cli.default_config import find_default_config
from asyncret.cli.logs import print_first_warnings, print_stderr
from asyncret.cli.options import (
    ConfigOption,
    ConnectionArguments,
    HtmlOption,
    IdArgument,
    JsonFlag,
    OptionalTargetArgument,
    PriceOption,
    TargetArgument,
)

if TYPE_CHECKING:
    from asyncret.operations.audit.run_archive import RunArchive
    from asyncret.operations.run_index import RunRecord
    from asyncret.store import Store

app = create_app()
runs_app = create_app("List past collection runs, show one, or abandon one.")

SinceOption = Annotated[str | None, Option(metavar="D", help="Only this far back, such as 7d.")]


@dataclass
class ArchiveArguments(ConnectionArguments):
    """Where the records of past runs are."""

    config: ConfigOption = None
    journal: Annotated[
        str | None, Option(metavar="PATH_OR_URL", help="For runs that had a --journal of their own.")
    ] = None

    def open_store(self, target: str | None, **options: Any) -> AbstractAsyncContextManager["Store"]:
        config = self.config
        if config is None and target is None:  # only the configuration's target is used
            config = find_default_config(None)
        return super().open_store(target, config=config, journal=self.journal, **options)

    @asynccontextmanager
    async def open_archive(self, target: str | None) -> AsyncIterator["RunArchive"]:
        """Yield the target's archive, and print its warnings afterwards."""
        from asyncret.operations.audit.run_archive import RunArchive

        async with self.open_store(target) as store:
            archive = await RunArchive.open(store.context)
            yield archive
        print_first_warnings(archive.warnings)

    async def print_resume_steps(self, runs: Iterable["RunRecord"]) -> None:
        from asyncret.cli.next_steps import format_resume_steps
        from asyncret.cli.output.console import print_lines

        if lines := await format_resume_steps(runs, self.endpoint_url):
            print_lines(lines, wrap_indent=2)


@command(runs_app, "list")
async def list_runs(
    arguments: ArchiveArguments,
    target: OptionalTargetArgument = None,
    since: SinceOption = None,
    limit: Annotated[int, Option(metavar="N", min=1, help="List this many, and all unfinished.")] = 20,
    as_json: JsonFlag = False,
) -> None:
    """Show the newest collection runs, and the command that resumes each unfinished one."""
    from asyncret.cli.output.history import print_runs

    async with arguments.open_archive(target) as archive:
        start_time = archive.get_start_time(_parse_since(since))
        runs, is_truncated = await archive.list_runs(since=start_time, limit=limit)
        print_runs(runs, archive.target, arguments.endpoint_url, is_truncated=is_truncated, as_json=as_json)
        if not as_json:
            await arguments.print_resume_steps(run for run in runs if run.state == "unfinished")


@command(runs_app, "show")
async def show_run(
    target: TargetArgument, run_id: IdArgument, arguments: ArchiveArguments, as_json: JsonFlag = False
) -> None:
    """Show a run's owner, policies and result."""
    from asyncret.cli.output.history import print_run

    async with arguments.open_archive(target) as archive:
        run = await archive.refresh_from_journal(await archive.get_run(run_id))
        print_run(run, arguments.endpoint_url, as_json=as_json)
        if not as_json:
            await arguments.print_resume_steps([run])


@command(runs_app, "abandon")
async def abandon_run(
    target: TargetArgument, run_id: IdArgument, arguments: ArchiveArguments, as_json: JsonFlag = False
) -> None:
    """End an unfinished run or a dry run. Its pending objects are not deleted."""
    from asyncret.cli.output.console import print_json
    from asyncret.operations.audit.run_archive import RunArchive

    async with arguments.open_store(target) as store:
        archive = await RunArchive.open(store.context)
        await archive.get_run(run_id)  # for a run of another target, its error names that target
        report = await store.abandon_run(run_id)
    if as_json:
        print_json(report.as_json())
    if report.abandoned:
        print_stderr(f"run {run_id} is abandoned; it leaves {report.pending:,} objects to later runs")
    else:
        print_stderr(f"run {run_id} had already finished")


@command(app, "log")
async def show_log(
    arguments: ArchiveArguments,
    target: OptionalTargetArgument = None,
    since: SinceOption = None,
    key: Annotated[
        str | None, Option("--key", metavar="KEY", help="Only this key, checkpoint or prefix.")
    ] = None,
    by: Annotated[
        str | None, Option("--by", metavar="WHO", help="Only what this USER, USER@HOST or @HOST did.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show who deleted or held what, when, and under which policy."""
    from asyncret.cli.output.history import print_log

    async with arguments.open_store(target) as store:
        log = await store.log(since=_parse_since(since), key=key, by=by)
    print_log(log, key=key, by=by, as_json=as_json)
    print_first_warnings(log.typed_warnings)


@command(app, "summary")
async def show_summary(
    arguments: ArchiveArguments,
    target: OptionalTargetArgument = None,
    since: SinceOption = None,
    limit: Annotated[int, Option(metavar="N", min=0, help="List this many runs.")] = 10,
    as_json: JsonFlag = False,
) -> None:
    """Show the totals of past collection runs and holds, and of named data."""
    from asyncret.cli.output.history import print_summary

    async with arguments.open_store(target) as store:
        summary = await store.summary(since=_parse_since(since), limit=limit)
    print_summary(summary, store.target, arguments.endpoint_url, as_json=as_json)
    if not as_json:
        await arguments.print_resume_steps(run for run in summary.runs if run.state == "unfinished")
    print_first_warnings(summary.typed_warnings)


@command(app, "report")
async def show_report(
    arguments: ArchiveArguments,
    target: OptionalTargetArgument = None,
    run_id: Annotated[
        str | None, Option(metavar="ID", help="Default: the newest run that had something to report.")
    ] = None,
    html: HtmlOption = None,
    price: PriceOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a collection run's report, or write it as an HTML page."""
    from asyncret.cli.output.console import print_json
    from asyncret.operations.reports.html import check_html_options

    check_html_options(html, price)
    async with arguments.open_store(target) as store:
        report = await store.report(run_id)
    print_first_warnings(report.read_warnings)
    if html:
        html.write_text(report.as_html(price=price), "utf-8")
        print_stderr(f"wrote {html}")
    if as_json:
        print_json(report.as_json())
    elif not html:
        print(report.as_markdown(), end="")


def _parse_since(since: str | None) -> float | None:
    from asyncret.core.quantities import parse_duration_argument

    return None if since is None else parse_duration_argument("--since", since)
