"""The result of `explain`: the verdict on one key, and when it will change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from asyncret.collector.model import Evaluation, is_stripped
from asyncret.core.details import DetailCode
from asyncret.core.model import Reason, Verdict
from asyncret.core.quantities import format_duration, format_time
from asyncret.core.steps import get_step
from asyncret.policy.model import Policies
from asyncret.policy.verdicts import BELOW_MAX_AGE

KEPT_UNTIL_BY_REASON = {
    Reason.ACTIVE_RESTORE: "until its restore hold is released or ends",
    Reason.LATEST_CHECKPOINT: "until a newer checkpoint supersedes it, or its training run ends",
    Reason.EVIDENCE_HOLD: "until its evidence hold is released or ends",
    Reason.UNKNOWN_CLASS: "until a rule recognises it",
    Reason.NO_POLICY: "until its rule has a policy",
    Reason.NOT_EXPIRED: "until its policy or rule changes",
    Reason.KEPT_BY_RULE: "while that rule or pointer selects it",
    Reason.REFERENCED: "while something that is kept names it",
}
_KEPT_UNTIL_BY_DETAIL = {
    DetailCode.RECENTLY_ARCHIVED: "until it has been in the archive for its max age",
    DetailCode.KEEP_FILE: "until that file is removed, or the date in it has passed",
    DetailCode.PROTECTION_LIST: "until that line is removed from the list",
    DetailCode.MODEL_VERSION: "until that version is deleted from the registry",
    DetailCode.INCOMPLETE: (
        "until a complete checkpoint has a higher step and a later write, or its training run ends"
    ),
    DetailCode.UNVERIFIED: (
        "until a later checkpoint that is complete or has as many files settles, or its training run ends"
    ),
    DetailCode.HAS_ADDITIONS: "until those files are moved out of it",
    DetailCode.RECOGNISED_CHECKPOINT_FILE: "until a rule names its layout, or sets include_checkpoints",
}


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why an object, checkpoint or directory is kept or eligible. `explain --json` prints these fields."""

    key: str
    reason: str
    detail: str
    outlook: str  # when the verdict changes, as a sentence
    expires_at: float | None  # when it reaches its max age
    corpus: str
    data_class: str
    policy_version: str | None
    age_seconds: float
    objects: int
    bytes: int
    checkpoint: str | None
    task: str | None
    step: int | None
    stripped: bool = False  # a run has removed optimizer files of its checkpoint
    strip_bytes: int = 0  # of the optimizer files that the next run removes
    inseparable_bytes: int = 0  # as in `Totals`
    due_at: float | None = None  # when its grace period ends, or would if it started now

    @classmethod
    def from_evaluation(cls, key: str, evaluation: Evaluation, policies: Policies, now: float) -> Self:
        stored = evaluation.stored
        checkpoint = evaluation.checkpoint
        policy = policies.get(stored.corpus)
        return cls(
            key=key,
            reason=evaluation.verdict.reason.value,
            detail=evaluation.verdict.detail,
            outlook=" ".join(_iter_outlook_sentences(evaluation, policies, now)),
            expires_at=policies.expires_at(stored),
            corpus=stored.corpus,
            data_class=stored.data_class,
            policy_version=policy.version if policy else None,
            age_seconds=now - stored.created_at,
            objects=evaluation.object_count,
            bytes=stored.size,
            checkpoint=checkpoint.checkpoint_id if checkpoint else None,
            task=checkpoint.task_id if checkpoint else None,
            step=get_step(checkpoint) if checkpoint else None,
            due_at=evaluation.grace.due_at if evaluation.grace else None,
            stripped=is_stripped(evaluation),
            strip_bytes=evaluation.strip.size,
            inseparable_bytes=evaluation.strip.inseparable_bytes,
        )


def get_keep_condition(verdict: Verdict) -> str:
    """Return the end of the sentence "It is kept ..." for a `verdict` other than eligible."""
    return _KEPT_UNTIL_BY_DETAIL.get(verdict.code) or KEPT_UNTIL_BY_REASON[verdict.reason]


def _iter_outlook_sentences(evaluation: Evaluation, policies: Policies, now: float) -> Iterator[str]:
    if evaluation.verdict.code is not DetailCode.GRACE_PERIOD:
        yield _format_outlook(evaluation, policies, now)
    yield from _iter_strip_notes(evaluation)
    grace = evaluation.grace
    if grace and grace.is_pending:
        yield f"Pending: {grace.outcome} by the first collection after {_format_deadline(grace.due_at, now)}."
        if grace.is_new:
            yield "That assumes a collection now, which would start its grace period."
    elif evaluation.verdict.code is DetailCode.GRACE_PERIOD:  # a directory
        yield "Its objects are removed once their grace period has ended."


def _format_outlook(evaluation: Evaluation, policies: Policies, now: float) -> str:
    stored = evaluation.stored
    verdict = evaluation.verdict
    if verdict.eligible:
        return "The next collection deletes it."
    expires_at = policies.expires_at(stored)
    policy = policies.get(stored.corpus)
    if verdict == BELOW_MAX_AGE and expires_at:
        expiry = _format_deadline(expires_at, now)
        delay = (
            f" after a grace period of {format_duration(policy.grace)}," if policy and policy.grace else ""
        )
        return f"It expires on {expiry}, and is then deleted{delay} unless something else keeps it."
    if verdict.code is DetailCode.UNSETTLED and policy:
        settles_at = max(stored.created_at, stored.changed_at) + policy.settle
        condition = f"until it settles on {_format_deadline(settles_at, now)}"
    elif evaluation.is_locked:
        condition = "until the store's lock ends"
    else:
        condition = get_keep_condition(verdict)
    if expires_at and expires_at > now:
        return f"It is kept {condition}. It expires on {_format_deadline(expires_at, now)}."
    return f"It is kept {condition}."


def _iter_strip_notes(evaluation: Evaluation) -> Iterator[str]:
    if is_stripped(evaluation):
        yield "Its optimizer state was stripped, so training cannot resume from it."
    strip = evaluation.strip
    if strip.entries:
        yield f"The next collection strips its optimizer files, {strip.size:,} bytes, and keeps its weights."
    elif strip.inseparable_bytes:
        yield f"Optimizer state cannot be separated from the weights: {strip.inseparable_bytes:,} bytes."


def _format_deadline(timestamp: float, now: float) -> str:
    return f"{format_time(timestamp)} (in {format_duration(timestamp - now)})"
