"""Starts the grace period of what a run's plan named for the first time, and ends the others.

A period is recorded only after its recipients have accepted the notification. A crash in between therefore
repeats a message, and never shortens a period.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from asyncret.coordination.grace_records import GraceRecords
from asyncret.core.grace import (
    DIGEST_SIZE,
    GraceList,
    GracePeriod,
    GracePeriods,
    get_started_period,
    split_digests,
)
from asyncret.core.notify_urls import describe_url
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.core.report import Report
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.operations.notifications.delivery import Notifier
from asyncret.operations.notifications.messages import build_pending_message
from asyncret.policy.model import Policy

MAX_PERIODS_PER_RECORD = 2_000_000  # 32 MB


@dataclass(frozen=True)
class GraceRecorder:
    """Updates `grace_records` from the `grace_lists` of `report`, whose plan is journaled."""

    grace_records: GraceRecords
    notifier: Notifier
    report: Report
    warnings: list[RunWarning] = field(default_factory=list)
    failed_urls: set[str] = field(default_factory=set)

    async def record_policy(self, policy: Policy) -> None:
        """Notify the recipients of `policy`, which has `grace`, and write its record."""
        report = self.report
        if policy.notify and not report.destructive:  # a dry run notifies nobody, so it starts no period
            return
        grace_lists = [item for item in report.grace_lists or () if item.corpus == policy.corpus]
        if not (grace_lists or self.grace_records.has_corpus(policy.corpus)):
            return
        # Read again, since another collector may have started or ended periods during this run.
        periods_by_corpus, _ = await self.grace_records.read_periods([policy.corpus])
        recorded_periods = periods_by_corpus[policy.corpus]
        new_count = sum(len(grace_list.new_digests) for grace_list in grace_lists) // DIGEST_SIZE
        periods, new_digests = await run_cpu_bound(
            partial(self._select_periods, policy, grace_lists, recorded_periods),
            len(recorded_periods) + new_count,
        )
        capacity = max(MAX_PERIODS_PER_RECORD - len(periods), 0)
        if len(new_digests) > capacity:
            self.warnings.append(
                RunWarning(WarningCode.GRACE_RECORD_FULL, corpus=policy.corpus, count=MAX_PERIODS_PER_RECORD)
            )
        if new_digests and capacity and (period := await self._start_period(policy, grace_lists)):
            started_periods = ((digest, period) for digest in islice(new_digests, capacity))
            await run_cpu_bound(lambda: periods.update(iter_cooperatively(started_periods)), new_count)
        await self.grace_records.write_periods(policy.corpus, periods, str(report.run_id))

    def _select_periods(
        self, policy: Policy, grace_lists: Sequence[GraceList], recorded_periods: GracePeriods
    ) -> tuple[dict[bytes, GracePeriod], list[bytes]]:
        """Return the periods that continue, and the digests that have none yet.

        Any other period ends, so a checkpoint that was kept or rewritten needs a new one.
        """
        report = self.report
        periods = {}
        if not report.destructive:  # a trial of another configuration must not end what was notified
            recorded_items = iter_cooperatively(recorded_periods.items())
            periods = {digest: period for digest, period in recorded_items if period.notified_due_at}
        # Once all that was due is deleted its periods end, so that what `undo` restores gets a new one.
        # After a skip they continue: checkpoints that reference each other must be due at the same time.
        has_undeleted = report.pending > 0 or report.totals.skipped > 0
        continued = [grace_list.waiting_digests for grace_list in grace_lists]
        continued += [grace_list.due_digests for grace_list in grace_lists if has_undeleted]
        for digest in _iter_digests(continued):
            if period := recorded_periods.get(digest):
                periods[digest] = period
        new_digests = []
        for digest in _iter_digests(grace_list.new_digests for grace_list in grace_lists):
            if period := get_started_period(recorded_periods, digest, has_recipients=bool(policy.notify)):
                periods[digest] = period
            else:
                new_digests.append(digest)
        return periods, new_digests

    async def _start_period(self, policy: Policy, grace_lists: Sequence[GraceList]) -> GracePeriod | None:
        """Return None unless every recipient has accepted the notification."""
        assert policy.grace
        get_time = self.grace_records.control.bucket.now
        if not policy.notify:
            return GracePeriod(get_time())
        due_at = get_time() + policy.grace
        message = build_pending_message(self.report.target, grace_lists, due_at)
        causes = await self.notifier.send(policy.notify, message)
        self.failed_urls.update(causes)
        self.warnings.extend(
            RunWarning(
                WarningCode.PENDING_NOTIFICATION_FAILED,
                recipient=describe_url(url),
                cause=cause,
                corpus=policy.corpus,
                count=sum(grace_list.new_object_count for grace_list in grace_lists),
            )
            for url, cause in causes.items()
        )
        return None if causes else GracePeriod(get_time(), due_at)


def _iter_digests(concatenations: Iterable[bytearray]) -> Iterable[bytes]:
    return iter_cooperatively(digest for data in concatenations for digest in split_digests(data))
