"""The `plan` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from asyncret.cli.app import command, create_app
from asyncret.cli.exit_codes import ExitCode, exit_with_error
from asyncret.cli.logs import print_stderr
from asyncret.cli.options import (
    DetailsFlag,
    HtmlOption,
    JournalOption,
    JsonFlag,
    OptionalTargetArgument,
    PolicyArguments,
    PriceOption,
    SchedulerOption,
)

app = create_app()


@command(app, "plan")
async def show_plan(
    policy: PolicyArguments,
    target: OptionalTargetArgument = None,
    time_offset: Annotated[
        str | None, Option("--at", metavar="+D", help="Show what would be deleted by then, as in +30d.")
    ] = None,
    task_names: Annotated[
        list[str] | None, Option("--task", metavar="NAME", help="List every checkpoint of one training run.")
    ] = None,
    list_all: Annotated[bool, Option("--all", help="List every checkpoint of every training run.")] = False,
    other_config: Annotated[
        Path | None,
        Option("--compare", metavar="OTHER.toml", help="Show what only one of two configurations deletes."),
    ] = None,
    journal: JournalOption = None,
    run_id: Annotated[
        str | None, Option(metavar="ID", help="Accepted as by collect. No run is read or written.")
    ] = None,
    scheduler: SchedulerOption = None,
    html: HtmlOption = None,
    price: PriceOption = None,
    as_json: JsonFlag = False,
    details: DetailsFlag = False,
) -> None:
    """Show what would be deleted and what is kept. Writes nothing to the target."""
    from asyncret.cli.next_steps import format_plan_next_step
    from asyncret.cli.output.console import print_lines
    from asyncret.cli.output.plan import print_plan
    from asyncret.cli.output.progress import ProgressDisplay
    from asyncret.collector.run_ids import validate_run_id
    from asyncret.core.quantities import format_time

    if run_id is not None:
        validate_run_id(run_id)
    if other_config:
        if html or price is not None or task_names or scheduler:
            exit_with_error(ExitCode.BAD_INPUT, "--compare takes no --html, --price, --task or --scheduler")
        await _show_comparison(
            policy, target, other_config, time_offset, as_json=as_json, list_all=list_all or details
        )
        return
    if html or price is not None:
        from asyncret.operations.reports.html import check_html_options

        check_html_options(html, price, needs_page=False)
    with ProgressDisplay() as progress:
        async with policy.open_store(
            target, listener=progress.handle_event, scheduler=scheduler, journal=journal
        ) as store:
            if store.context.document_path:
                as_json = details = True
            report = await store.plan(details=details, at=time_offset and time_offset.removeprefix("+"))
            next_step = []
            # `collect` would not execute a plan for another time, nor only the part for one task.
            if not (as_json or time_offset or task_names):
                options = asdict(policy) | {"journal": journal, "scheduler": scheduler}
                next_step = await format_plan_next_step(store.context, report, target, options)
    policies = store.context.settings.policies
    if time_offset:
        print_stderr(f"as of {format_time(report.at)}, if nothing is written until then:")
    if html:
        from asyncret.operations.reports.html import write_html
        from asyncret.operations.reports.stored import StoredReport

        write_html(html, StoredReport.from_plan(report, policies.versions() if policies else {}), price)
        print_stderr(f"wrote {html}")
    print_plan(report, policies, as_json=as_json, task_names=task_names or (), list_all=list_all, price=price)
    if next_step:
        print_lines(["", *next_step], wrap_indent=2)


async def _show_comparison(
    policy: PolicyArguments,
    target: str | None,
    other_config: Path,
    time_offset: str | None,
    *,
    as_json: bool,
    list_all: bool,
) -> None:
    from asyncret.cli.output.inspection import print_comparison
    from asyncret.cli.output.progress import ProgressDisplay
    from asyncret.core.quantities import format_time

    with ProgressDisplay() as progress:
        async with policy.open_store(target, listener=progress.handle_event) as store:
            comparison = await store.compare(other_config, at=time_offset and time_offset.removeprefix("+"))
    if time_offset:
        print_stderr(f"as of {format_time(comparison.at)}, if nothing is written until then:")
    config_path = store.context.settings.path
    current_name = str(policy.config or config_path.name) if config_path else "the command's options"
    print_comparison(comparison, current_name, str(other_config), as_json=as_json, list_all=list_all)
