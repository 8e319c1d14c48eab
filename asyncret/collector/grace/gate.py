"""Withholds a removal from the plan until its grace period has ended."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from asyncret.collector.actions.base import ActionContext
from asyncret.collector.actions.registry import select_action
from asyncret.collector.model import Entries, Evaluation
from asyncret.core.details import DetailCode
from asyncret.core.grace import DIGEST_SIZE, GracePeriods, GraceStatus, get_started_period
from asyncret.core.model import Reason, Verdict
from asyncret.core.quantities import format_time
from asyncret.core.strip_selection import StripSelection


class GraceGate:
    """Compares what the actions select with the periods that earlier runs recorded.

    It only ever keeps more. A wave treats a checkpoint that is not in the plan as kept, so a pending one
    still keeps whatever it references.

    Args:
        periods: The recorded periods of each corpus whose policy has `grace`.
        context: Its `now` is the time of the decision, which `plan --at` moves. Its `target` is the
            URL that precedes the keys.
        clock_time: The store's time, before which no new period can start.
    """

    def __init__(
        self, periods: Mapping[str, GracePeriods], context: ActionContext, clock_time: float
    ) -> None:
        self._periods = periods
        self._context = context
        self._clock_time = clock_time
        self._verdicts: dict[int, Verdict] = {}  # by due time

    def postpone(self, evaluations: Iterable[Evaluation]) -> None:
        """Set `Evaluation.grace`, and change each pending evaluation so that no action selects it."""
        for evaluation in evaluations:
            status = evaluation.grace = self._get_status(evaluation)
            if status and status.is_pending:
                if evaluation.verdict.eligible:
                    evaluation.verdict = self._get_verdict(int(status.due_at))
                evaluation.strip = StripSelection()

    def is_any_pending(self, evaluations: Sequence[Evaluation]) -> bool:
        """Whether a planned unit must wait after all, because its period restarted before a resume."""
        return any(status and status.is_pending for status in map(self._get_status, evaluations))

    def _get_status(self, evaluation: Evaluation) -> GraceStatus | None:
        context = self._context
        if not (evaluation.verdict.eligible or evaluation.strip.entries):
            return None
        policy = context.get_policy(evaluation)
        if not (policy and policy.grace and (selection := select_action(evaluation, context))):
            return None
        action, entries = selection
        digest = _compute_digest(context.target, action.name, entries)
        period = get_started_period(self._periods[policy.corpus], digest, has_recipients=bool(policy.notify))
        due_at = period.get_due_time(policy.grace) if period else self._get_start(evaluation) + policy.grace
        return GraceStatus(
            digest=digest,
            due_at=due_at,
            is_pending=due_at > context.now,
            is_new=period is None,
            object_count=len(entries),
            byte_count=sum([entry.size for entry in entries]),
            outcome=f"{'optimizer state ' if action.is_partial else ''}to be {action.log_event}",
        )

    def _get_start(self, evaluation: Evaluation) -> float:
        """Return the earliest start of a new period. In a plan for a later time, that may be its expiry."""
        if self._context.now > self._clock_time and evaluation.verdict.eligible:
            expires_at = self._context.policies.expires_at(evaluation.stored)
            if expires_at and expires_at <= self._context.now and not evaluation.verdict.is_capped:
                return max(expires_at, self._clock_time)
        return self._clock_time

    def _get_verdict(self, due_at: int) -> Verdict:
        if due_at not in self._verdicts:
            self._verdicts[due_at] = Verdict(Reason.NOT_EXPIRED, DetailCode.GRACE_PERIOD, format_time(due_at))
        return self._verdicts[due_at]


def _compute_digest(store_url: str, action_name: str, entries: Entries) -> bytes:
    """Digest full URLs, so that a subdirectory of the target has the same result, and a copy does not."""
    files = sorted(
        [(store_url + entry.key, entry.etag, entry.size, float(entry.modified)) for entry in entries]
    )
    return hashlib.blake2b(msgspec.msgpack.encode((action_name, files)), digest_size=DIGEST_SIZE).digest()
