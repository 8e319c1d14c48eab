"""The `undo`, `verify` and `doctor` commands."""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from asyncret.cli.app import command, create_app
from asyncret.cli.exit_codes import ExitCode
from asyncret.cli.logs import print_first_failures, print_stderr, print_warning
from asyncret.cli.options import (
    DetailsFlag,
    GuardOption,
    JournalOption,
    JsonFlag,
    OptionalTargetArgument,
    PolicyArguments,
    TargetArgument,
    TargetArguments,
)

if TYPE_CHECKING:
    from asyncret.operations.diagnostics.checks import Checks
    from asyncret.operations.undo.report import UndoReport

MAX_PRINTED_CHECKS = 50
SUPPORT_LABELS = {True: "yes", False: "no", None: "unknown"}
DEFAULT_HOLD_FOR = "7d"  # repeats the library's default, which `--help` must not import

app = create_app()


@command(app, "undo")
async def undo_run(
    target: TargetArgument,
    connection: TargetArguments,
    run_id: Annotated[str, Option(metavar="ID", help="The collection run whose deletes to undo.")],
    key: Annotated[
        list[str] | None,
        Option("--key", metavar="KEY", help="Restore only this checkpoint or prefix. Repeatable."),
    ] = None,
    wait: Annotated[
        float | None,
        Option(metavar="SECONDS", min=0, help="Timeout for open waves. Default: until the run has stopped."),
    ] = None,
    hold_for: Annotated[
        str, Option(metavar="D", help="How long to hold what is restored.")
    ] = DEFAULT_HOLD_FOR,
    journal: JournalOption = None,
    as_json: JsonFlag = False,
    details: DetailsFlag = False,
) -> None:
    """Restore what a collection run deleted, from versions or its archive, and hold it."""
    from asyncret.cli.output.console import print_json
    from asyncret.core.quantities import format_time

    async with connection.open_store(target, journal=journal) as store:
        report = await store.undo(run_id, key=key or None, details=details, wait=wait, hold_for=hold_for)
    if as_json:
        print_json(report.as_json())
    else:
        _print_undo_report(report)
    for warning in report.typed_warnings:
        print_warning(warning)
    if report.hold_ends_at:
        print_stderr(
            f"hold {report.hold_id} keeps them until {format_time(report.hold_ends_at)}. "
            "Change the policy before then, or the next run after that deletes them again"
        )
    print_first_failures(report.errors)
    if report.errors:
        raise Exit(ExitCode.UNFINISHED)


@command(app, "verify")
async def verify_target(
    policy: PolicyArguments,
    target: OptionalTargetArgument = None,
    journal: JournalOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check that manifests and holds name what exists, and that journals are intact."""
    async with policy.open_store(target, journal=journal) as store:
        checks = await store.verify()
    report_checks(checks, as_json=as_json)


@command(app, "doctor")
async def diagnose_target(
    policy: PolicyArguments,
    target: OptionalTargetArgument = None,
    guard: GuardOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Check credentials, permissions, the clock, lifecycle rules and the store's capabilities."""
    async with policy.open_store(target, guard=guard) as store:
        checks = await store.doctor()
    report_checks(checks, as_json=as_json)


def _print_undo_report(report: "UndoReport") -> None:
    from asyncret.cli.output.console import print_table
    from asyncret.operations.reports.formatting import format_size

    if report.results:
        print_table(("object", "result"), sorted(report.results.items()))
    parts = [f"{report.restored:,} objects restored, {format_size(report.restored_bytes)}"]
    if report.in_place:
        parts.append(f"{report.in_place:,} were in place")
    parts += (f"{count:,} not restored ({reason})" for reason, count in sorted(report.not_restored.items()))
    print("; ".join(parts) + ".", flush=True)


def report_checks(checks: "Checks", *, as_json: bool) -> None:
    """Print `checks`, and exit with an error if any found a problem."""
    from asyncret.cli.output.console import print_json, print_table

    if as_json:
        print_json(checks.as_json())
    else:
        print_table(("check", "result", "detail"), checks.checks[:MAX_PRINTED_CHECKS])
        if len(checks.checks) > MAX_PRINTED_CHECKS:
            print(f"and {len(checks.checks) - MAX_PRINTED_CHECKS:,} more; --json has them all")
        if checks.capabilities:
            print()
            rows = [
                (row.name, SUPPORT_LABELS[row.supported], row.evidence, row.detail)
                for row in checks.capabilities
            ]
            print_table(("capability", "supported", "evidence", "detail"), rows)
    if not checks.ok:
        raise Exit(ExitCode.UNFINISHED)
