"""Shows the plan of `collect` at a terminal, and asks whether to execute it."""

from contextlib import redirect_stdout

from asyncret.cli.output.console import print_lines
from asyncret.cli.output.plan import print_plan_tables
from asyncret.cli.output.progress import ProgressDisplay
from asyncret.cli.output.report import print_results_by_key
from asyncret.cli.prompts import ask_yes_no
from asyncret.cli.terminal import get_prompt_stream
from asyncret.core.quantities import format_count
from asyncret.core.report import Report
from asyncret.operations.context import TargetContext
from asyncret.operations.preflight import detect_versioning
from asyncret.operations.reports.formatting import format_size
from asyncret.operations.reports.overview import count_eligible, group_by_task


class PlanConfirmation:
    """`confirm_plan` is the `confirm` argument of `Store.collect`."""

    def __init__(self, context: TargetContext, progress: ProgressDisplay) -> None:
        self.has_shown_plan = False
        self._context = context
        self._progress = progress

    async def confirm_plan(self, report: Report) -> bool:
        is_versioned = await detect_versioning(self._context)
        with self._progress.pause_bar():
            # The plan is shown where the question is, so that stdout has only the report.
            with redirect_stdout(get_prompt_stream()):
                print()
                print_plan_tables(report, self._context.settings.policies, group_by_task(report.checkpoints))
                print_results_by_key(report)
                self._progress.print_queued_warnings()
                if self._progress.printed_warnings:
                    print()
                policies = self._context.settings.policies or ()
                archive_urls = [policy.archive_to for policy in policies]
                consequences = _format_consequences(report, archive_urls, is_versioned=is_versioned)
                print_lines([consequences], wrap_indent=0)
            self.has_shown_plan = True
            totals = report.totals
            return await ask_yes_no(
                f"Delete {format_count(totals.eligible, 'object')} ({format_size(totals.eligible_bytes)})?"
            )


def _format_consequences(report: Report, archive_urls: list[str | None], *, is_versioned: bool | None) -> str:
    """`archive_urls` has the `archive_to` of each policy. `is_versioned` is None if that is unknown."""
    scope = f"{report.totals.eligible:,} of {report.totals.scanned:,} objects"
    if eligible_count := count_eligible(report.checkpoints):
        scope += f", with {eligible_count:,} of {len(report.checkpoints):,} checkpoints,"
    text = f"This deletes {scope} in {report.target}."
    if strip_count := report.totals.eligible_strip_checkpoints:
        text += f" That includes the optimizer files of {strip_count:,} of the checkpoints that stay."
    if any(archive_urls):
        subject = "They are" if all(archive_urls) else "Those whose policy has archive_to are"
        destinations = " or ".join(sorted(set(filter(None, archive_urls))))
        text += f" {subject} first copied to {destinations}, from which `undo` can restore them."
        if not is_versioned:
            return text
    if is_versioned is None:
        return text
    if not is_versioned:
        return f"{text} It cannot be undone."
    if report.planned_leftovers:
        return (
            f"{text} Of those, {report.planned_leftovers:,} are old versions, delete markers or unfinished "
            "uploads, which `undo` cannot restore."
        )
    return f"{text} The bucket keeps them as old versions, which `undo` can restore."
