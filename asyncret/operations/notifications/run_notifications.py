"""The notifications of one `collect` call: what is pending, and whether it failed."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from asyncret.collector.kill_switch import destructive_enabled
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.grace_records import GraceRecords
from asyncret.core.errors import RunTakenOver
from asyncret.core.notify_urls import describe_url
from asyncret.core.report import Report
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.context import TargetContext
from asyncret.operations.notifications.delivery import Notifier
from asyncret.operations.notifications.grace_periods import GraceRecorder
from asyncret.operations.notifications.messages import build_failure_message
from asyncret_backends.errors import AsyncretError

logger = logging.getLogger("asyncret.notify")


@dataclass(frozen=True)
class RunNotifications:
    """Sends nothing, and makes no request, unless the settings have `grace` or `notify`."""

    context: TargetContext
    notifier: Notifier
    urls: Collection[str]  # of the top level and of every policy

    @classmethod
    async def create(cls, context: TargetContext) -> Self:
        """Raises `InvalidInput` if a URL cannot be used, so call it before anything is written."""
        settings = context.settings
        policy_urls = (url for policy in settings.policies or () for url in policy.notify or ())
        urls = list(dict.fromkeys([*settings.notify, *policy_urls]))
        return cls(context, await Notifier.create(urls), urls)

    async def handle_report(self, report: Report, control: ControlDirectory) -> list[RunWarning]:
        """Start grace periods, and notify of a run with failed deletes. Return the warnings."""
        warnings: list[RunWarning] = []
        if recorder := await self._record_grace_periods(report, control):
            warnings += recorder.warnings
            if recorder.failed_urls:
                report.notification_failed = True
                urls = [url for url in self.context.settings.notify if url not in recorder.failed_urls]
                warnings += await self._send_failure(urls, report.run_id, "; ".join(map(str, warnings)))
        if cause := _describe_failure(report):
            warnings += await self._send_failure(self.urls, report.run_id, cause)
        return warnings

    async def handle_error(self, error: Exception, run_id: str | None) -> None:
        """Notify of a run that raised `error`. A failure to send is only logged, so as not to hide it."""
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if not self.urls or isinstance(error, RunTakenOver):  # another process continues that run
            return
        is_expected = isinstance(error, AsyncretError | OSError)
        cause = str(error) if is_expected else type(error).__name__
        for warning in await self._send_failure(self.urls, run_id, cause):
            logger.warning("%s", warning)

    async def _record_grace_periods(self, report: Report, control: ControlDirectory) -> GraceRecorder | None:
        policies = [policy for policy in self.context.settings.policies or () if policy.grace]
        # Only an attempt that evaluated the whole target and journaled its plan may change the periods.
        if not policies or report.grace_lists is None or report.declined or report.interrupted:
            return None
        prefix = control.relativize_key(self.context.bucket_target.prefix)
        grace_records = await GraceRecords.list_records(control, prefix)
        await grace_records.discard_expired()
        recorder = GraceRecorder(grace_records, self.notifier, report)
        for policy in policies:
            await recorder.record_policy(policy)
        return recorder

    async def _send_failure(self, urls: Collection[str], run_id: str | None, cause: str) -> list[RunWarning]:
        """`cause` can name any rule's keys, so only the top-level recipients get it, if there are any."""
        if not (urls and destructive_enabled(self.context.options.destructive)):
            return []
        informed_urls = self.context.settings.notify or urls
        causes: dict[str, str] = {}
        for url in urls:
            message = build_failure_message(
                self.context.target, run_id, cause if url in informed_urls else None
            )
            causes |= await self.notifier.send([url], message)
        return [
            RunWarning(WarningCode.FAILURE_NOTIFICATION_FAILED, recipient=describe_url(url), cause=cause)
            for url, cause in causes.items()
        ]


def _describe_failure(report: Report) -> str | None:
    """Return None unless deletes failed. A run that was only interrupted has not failed."""
    if report.totals.failed and report.pending:
        examples = [f"{key}: {error}" for key, error in report.errors.items()][:1]
        return "; the first was ".join([f"{report.totals.failed:,} deletes failed", *examples])
    for run_id, pending_count in report.unfinished_runs.items():
        return f"run {run_id} was resumed, and still has {pending_count:,} objects to delete"
    return None
