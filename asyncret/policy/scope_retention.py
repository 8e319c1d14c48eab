"""Retention inside a scope, whose own policy replaces the max ages, caps and keep rules of a corpus."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from asyncret.core.details import DetailCode
from asyncret.core.model import Checkpoint, Reason, StoredObject, Verdict
from asyncret.policy.decision import Decision, decide
from asyncret.policy.inputs import YieldPoint, never_yield
from asyncret.policy.model import Policies
from asyncret.policy.protections import Protections

Id = TypeVar("Id")

_SELECTED = Verdict(Reason.KEPT_BY_RULE, DetailCode.SELECTED_BY_SCOPE_POLICY)
_EXPIRED = Verdict(Reason.ELIGIBLE, DetailCode.EXPIRED_BY_SCOPE_POLICY)


def select_retained(ids: Sequence[Id], count: int | None, just_committed: Id | None = None) -> list[Id]:
    """The last `count` of `ids`, or all for None, and `just_committed`.

    `ids` are in commit order. Neither clocks nor the values of the ids affect the result.
    """
    first_index = 0 if count is None else len(ids) - count
    return [
        record_id
        for index, record_id in enumerate(ids)
        if index >= first_index or record_id == just_committed
    ]


def select_retained_versions(
    ages: Sequence[tuple[Id, float]], count: int | None, seconds: float | None
) -> list[Id]:
    """The last `count` versions that are less than `seconds` old. The latest is retained at any age.

    `ages` has the id and age of each version, in commit order.
    """
    latest_index = len(ages) - 1
    unexpired_ids = [
        version_id
        for index, (version_id, age) in enumerate(ages)
        if index == latest_index or seconds is None or age < seconds
    ]
    return select_retained(unexpired_ids, count)


def decide_scope(
    objects: Mapping[str, StoredObject],
    checkpoints: Sequence[Checkpoint],
    retained_ids: Collection[str],
    protections: Protections,
    now: float,
    *,
    yield_point: YieldPoint = never_yield,
) -> Decision:
    """Call `decide` for one scope, in which everything has expired except the records `retained_ids`."""
    selected_ids = frozenset(retained_ids)

    def get_expiry(stored: StoredObject) -> Verdict:
        return _SELECTED if stored.object_id in selected_ids else _EXPIRED

    # A scope is not a training task: its policy alone decides whether its newest record is kept.
    protections = replace(protections, active_tasks=())
    return decide(
        objects, checkpoints, protections, Policies(), now, expiry=get_expiry, yield_point=yield_point
    )
