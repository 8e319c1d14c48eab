"""The `collect`, `delete` and `explain` commands."""

from dataclasses import asdict
from typing import Annotated

from typer import Exit, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.exit_codes import ExitCode
from asyncret.cli.logs import print_stderr
from asyncret.cli.options import (
    DeleteArguments,
    DetailsFlag,
    JsonFlag,
    KeyArgument,
    MetricsFileOption,
    OptionalTargetArgument,
    PolicyArguments,
    SchedulerOption,
    TargetArgument,
)

app = create_app()


@command(app, "collect")
async def collect_target(
    policy: PolicyArguments,
    deletion: DeleteArguments,
    target: OptionalTargetArgument = None,
    is_confirmed: Annotated[bool, Option("--yes", "-y", help="Do not ask before deleting.")] = False,
    run_id: Annotated[
        str | None, Option(metavar="ID", help="Resume this collection run, or start one with this id.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="First finish any unfinished collection run.")] = False,
    scheduler: SchedulerOption = None,
    as_json: JsonFlag = False,
    details: DetailsFlag = False,
    metrics_file: MetricsFileOption = None,
) -> None:
    """Delete what has expired. At a terminal, shows the plan and asks first."""
    from asyncret.cli.confirmation import PlanConfirmation
    from asyncret.cli.metrics import create_metrics, observe_run
    from asyncret.cli.next_steps import format_rerun_command, format_run_next_step, print_hidden_bytes_notice
    from asyncret.cli.output.progress import ProgressDisplay
    from asyncret.cli.output.report import print_report
    from asyncret.cli.prompts import can_prompt
    from asyncret.cli.signals import stop_on_signal

    metrics = create_metrics(metrics_file, target, policy.config) if metrics_file else None
    should_ask = can_prompt() and not (is_confirmed or resume)
    progress = ProgressDisplay()
    try:
        with observe_run(metrics) as set_report, progress:
            async with (
                stop_on_signal(lambda: not should_ask or bool(progress.journaled_run_id)) as stop,
                policy.open_store(
                    target, listener=progress.handle_event, scheduler=scheduler, **asdict(deletion)
                ) as store,
            ):
                if store.context.document_path:
                    as_json = details = True
                confirmation = PlanConfirmation(store.context, progress)
                confirm = confirmation.confirm_plan if should_ask else None
                report = await store.collect(
                    run_id, resume=resume, details=details, stop=stop, confirm=confirm
                )
                set_report(report)
                next_step = await format_run_next_step(store.context, report)
    except BaseException:
        if progress.journaled_run_id:
            print_stderr(f"to resume: {format_rerun_command(progress.journaled_run_id)}")
        raise
    if as_json or not report.declined:
        print_report(
            report,
            as_json=as_json,
            printed_warnings=progress.printed_warnings,
            has_tables=not confirmation.has_shown_plan,
        )
    print_hidden_bytes_notice(report, store.context.settings.policies, on_stderr=as_json)
    for line in next_step:
        print_stderr(line)
    if report.declined or report.needs_resume or report.unfinished_runs or report.notification_failed:
        raise Exit(ExitCode.UNFINISHED)


@command(app, "delete")
async def delete_key(
    target: TargetArgument,
    key: KeyArgument,
    policy: PolicyArguments,
    deletion: DeleteArguments,
    as_json: JsonFlag = False,
    details: DetailsFlag = False,
) -> None:
    """Delete one eligible object or checkpoint, and refuse any other."""
    from asyncret.cli.next_steps import print_hidden_bytes_notice
    from asyncret.cli.output.progress import ProgressDisplay
    from asyncret.cli.output.report import print_report

    with ProgressDisplay() as progress:
        async with policy.open_store(target, listener=progress.handle_event, **asdict(deletion)) as store:
            if store.context.document_path:
                as_json = details = True
            report = await store.delete(key)
    if not details:
        report.decisions = report.deleted = report.skipped = None
    print_report(report, as_json=as_json, printed_warnings=progress.printed_warnings)
    print_hidden_bytes_notice(report, store.context.settings.policies, on_stderr=as_json)
    if report.needs_resume:
        raise Exit(ExitCode.UNFINISHED)


@command(app, "explain")
async def explain_key(
    target: TargetArgument, key: KeyArgument, policy: PolicyArguments, as_json: JsonFlag = False
) -> None:
    """Show why a key is kept or deleted, and when that changes."""
    from asyncret.cli.output.report import print_explanation

    async with policy.open_store(target) as store:
        print_explanation(await store.explain(key), as_json=as_json)
