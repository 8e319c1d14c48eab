"""Prints what to do after a plan or a run. A command is suggested only with the options that it needs."""

import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from asyncret import api
from asyncret.cli.default_config import find_default_config
from asyncret.cli.logs import print_stderr
from asyncret.cli.output.console import print_lines
from asyncret.collector.kill_switch import KILL_SWITCH_VARIABLE, destructive_enabled
from asyncret.config.request_options import select_request_options
from asyncret.core.errors import InvalidInput, RetentionRefused
from asyncret.core.quantities import format_duration, format_time
from asyncret.core.report import Report
from asyncret.operations.audit.formatting import format_command, format_resume_command
from asyncret.operations.collector_factory import create_planner
from asyncret.operations.context import TargetContext
from asyncret.operations.preflight import has_blocking_warning, may_lack_guard
from asyncret.operations.reports.formatting import format_size
from asyncret.operations.run_index import RunRecord
from asyncret.policy.model import Policies
from asyncret_backends.errors import StoreError

RECHECK_NOTICE = (
    "`--guard recheck` takes effect only if the store has no conditional deletes, as with MinIO. "
    "An object that is overwritten at the instant of its delete is then lost."
)
KILL_SWITCH_NOTICE = f"Deleting is switched off by {KILL_SWITCH_VARIABLE}."


async def format_plan_next_step(
    context: TargetContext, plan: Report, target: str | None, options: Mapping[str, Any]
) -> list[str]:
    """Return lines with the `collect` command for `plan`, or none if there is nothing that it could delete.

    `target` and `options` are the arguments that were given for the plan.
    """
    has_new_periods = any(grace_list.new_digests for grace_list in plan.grace_lists or ())
    if not (plan.totals.eligible or has_new_periods) or has_blocking_warning(plan):
        return []
    if not _is_deletion_enabled():
        return [KILL_SWITCH_NOTICE]
    arguments = ["collect"] if target is None else ["collect", target]
    purpose = "To delete them" if plan.totals.eligible else "To start the grace period"
    if await may_lack_guard(context):
        command = format_command(arguments, {**options, "guard": "recheck"})
        return [f"{purpose}: {command}", RECHECK_NOTICE]
    return [f"{purpose}: {format_command(arguments, options)}"]


async def format_run_next_step(context: TargetContext, report: Report) -> list[str]:
    """Return lines with the command that completes the pending deletes of `collect`, if there are any."""
    run_id = str(report.run_id)
    if report.declined:
        return ["Nothing was deleted."]
    if report.needs_resume:
        state = "interrupted" if report.interrupted else f"{report.totals.failed:,} deletes failed"
        return [f"{state}; to resume: {format_rerun_command(run_id)}"]
    if report.unfinished_runs:
        run_id, pending_count = next(iter(report.unfinished_runs.items()))
        command = format_rerun_command(run_id)
        return [f"run {run_id} still has {pending_count:,} objects to delete; to resume: {command}"]
    if report.destructive or not report.pending or report.abandoned:
        return []
    command = format_rerun_command(run_id)
    notices = [] if _is_deletion_enabled() else [f"{KILL_SWITCH_NOTICE} Unset it first."]
    if await may_lack_guard(context, can_probe=True):
        command = format_rerun_command(run_id, "--guard", "recheck")
        notices.append(RECHECK_NOTICE)
    return [f"nothing was deleted; to carry out this plan: {command}", *notices]


def format_rerun_command(run_id: str, *extra_arguments: str) -> str:
    """Return this process's command line, changed to execute the run `run_id`."""
    arguments = iter(sys.argv[1:])
    kept_arguments = []
    operands = []  # from "--" on, where no option may follow
    for argument in arguments:
        if argument == "--":
            operands = [argument, *arguments]
        elif argument in ("--run-id", "--notify"):  # a URL can be a secret, and a resume needs none
            next(arguments, None)
        elif argument not in ("--resume", "--dry-run") and not argument.startswith(
            ("--run-id=", "--notify=")
        ):
            kept_arguments.append(argument)
    return shlex.join(["asyncret", *kept_arguments, *extra_arguments, "--run-id", run_id, *operands])


async def format_resume_steps(runs: Iterable[RunRecord], endpoint_url: str | None) -> list[str]:
    """Return lines with the command that resumes each of `runs`, or that abandons it if none would."""
    lines = []
    for run in runs:
        if format_resume_command(run):
            lines += await _format_resume_step(run, endpoint_url)
    return lines


async def _format_resume_step(run: RunRecord, endpoint_url: str | None) -> list[str]:
    is_dry_run = run.state == "dry run"
    options = dict(run.options)
    if not options.keys() & {"config", "layout"}:
        options["config"] = find_default_config(run.target)
    notices = []
    try:
        async with api.open(run.target, endpoint_url=endpoint_url, **options) as store:
            planner = await create_planner(store.context)
            planner.check_run_digest(run.run_id, run.digest)
            if is_dry_run and await may_lack_guard(store.context):
                run = msgspec.structs.replace(run, options=run.options | {"guard": "recheck"})
                notices.append(RECHECK_NOTICE)
    except (InvalidInput, RetentionRefused):
        connection = {"journal": run.journal, "endpoint_url": endpoint_url}
        connection |= select_request_options(run.options)
        command = format_command(["runs", "abandon", run.target, run.run_id], connection)
        return [
            f"run {run.run_id} needs the configuration that it was planned with, which has changed or is "
            f"missing. Restore that, or end the run: {command}"
        ]
    except StoreError:
        pass  # inconclusive, so the recorded command stands
    purpose = "carry it out" if is_dry_run else "resume"
    return [f"to {purpose}: {format_resume_command(run, endpoint_url)}", *notices]


def print_hidden_bytes_notice(report: Report, policies: Policies | None, *, on_stderr: bool) -> None:
    """Say when the bytes that a run left as old versions are freed, or which setting frees them."""
    if not report.hidden_bytes:
        return
    notice = (
        f"The bucket is versioned, so {format_size(report.hidden_bytes)} is still stored as old versions. "
        + _format_purge_outlook(report, policies or Policies())
    )
    if on_stderr:
        print_stderr(notice)
    else:
        print_lines([notice], wrap_indent=0)


def _format_purge_outlook(report: Report, policies: Policies) -> str:
    periods = [policy.purge_after for policy in policies if policy.purge_after]
    if not periods:
        return (
            'To free them, set purge_after = "7d" in the policy (as a flag, `--purge-after 7d`), '
            "and collect again after that period."
        )
    deleted_at = max((deletes.last_at for deletes in report.deletes_by_process.values()), default=report.at)
    period = max(periods)
    outlook = (
        f"The first collect after {format_time(deleted_at + period)} frees them "
        f"(purge_after is {format_duration(period)})"
    )
    has_exceptions = any(not policy.purge_after and policies.can_expire(policy.corpus) for policy in policies)
    return outlook + (", except under rules that have no purge_after." if has_exceptions else ".")


def _is_deletion_enabled() -> bool:
    try:
        return destructive_enabled()
    except InvalidInput:  # `plan` works whatever the variable's value
        return False
