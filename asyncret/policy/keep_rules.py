"""The `keep_*` rules of a policy. Each selects checkpoints to keep, and none can cause a deletion.

To add a rule, add a field to `Policy`, a `DetailCode`, a class here and a line in `build_keep_rules`.
For a flag as well, add a key to `PolicyOptions` and an option to the command line.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from asyncret.core.details import DetailCode
from asyncret.policy.metric_names import Mode, infer_modes, is_validation_metric
from asyncret.policy.model import KeepBest, Policy
from asyncret.policy.ranked_checkpoint import RankedCheckpoint, get_write_order, select_newest


class KeepRule(ABC):
    """One `keep_*` setting.

    Attributes:
        code: The detail of the verdict on a selected checkpoint.
        is_relative: Whether the selection depends on the other checkpoints. If a selected checkpoint
            disappears, another takes its place, so a wave must check that it still exists.
        is_optional: Whether a task in which it selects nothing is treated as if the rule were not set.
        required_metric: A task in which no checkpoint has this metric keeps all its checkpoints.
    """

    code: DetailCode
    is_relative = True
    is_optional = False
    required_metric: str | None = None

    @abstractmethod
    def select(self, pool: Sequence[RankedCheckpoint]) -> Iterable[RankedCheckpoint]:
        """The checkpoints to keep from `pool`, which is in step order."""


@dataclass(eq=False)
class KeepLast(KeepRule):
    """The `count` newest checkpoints."""

    count: int
    code: DetailCode = DetailCode.KEEP_LAST

    def select(self, pool: Sequence[RankedCheckpoint]) -> Iterable[RankedCheckpoint]:
        return select_newest(pool, self.count)


@dataclass(eq=False)
class KeepPeriodic(KeepRule):
    """The newest checkpoint of each of the last `count` UTC periods that have one."""

    code: DetailCode
    period_format: str  # for `strftime`; it gives equal text for times in the same period
    count: int

    def select(self, pool: Sequence[RankedCheckpoint]) -> Iterable[RankedCheckpoint]:
        newest_by_period = {
            datetime.fromtimestamp(checkpoint.written_at, UTC).strftime(self.period_format): checkpoint
            for checkpoint in sorted(pool, key=get_write_order)
        }
        return list(newest_by_period.values())[-self.count :]


@dataclass(eq=False)
class KeepEvery(KeepRule):
    """Each checkpoint whose step is a multiple of `interval`."""

    interval: int
    code = DetailCode.KEEP_EVERY
    is_relative = False

    def select(self, pool: Sequence[RankedCheckpoint]) -> Iterable[RankedCheckpoint]:
        return [checkpoint for checkpoint in pool if checkpoint.step % self.interval == 0]


class KeepBestByMetric(KeepRule):
    """The best checkpoints by the metric that the policy names."""

    code = DetailCode.KEEP_BEST

    def __init__(self, setting: KeepBest) -> None:
        self.required_metric = setting.metric
        self._setting = setting

    def select(self, pool: Sequence[RankedCheckpoint]) -> Iterable[RankedCheckpoint]:
        return _select_best(pool, self._setting.metric, self._setting.mode, self._setting.count)


class KeepBestAuto(KeepRule):
    """`keep_best = "auto"`: the best checkpoint by each validation metric whose name shows a direction."""

    code = DetailCode.KEEP_BEST
    is_optional = True

    def select(self, pool: Sequence[RankedCheckpoint]) -> Iterator[RankedCheckpoint]:
        metrics = {metric for checkpoint in pool for metric in checkpoint.metrics}
        for metric in filter(is_validation_metric, sorted(metrics)):
            for mode in infer_modes(metric):
                yield from _select_best(pool, metric, mode, count=1)


def build_keep_rules(policy: Policy) -> list[KeepRule]:
    """The rules that `policy` sets. The first one that selects a checkpoint gives its verdict's detail."""
    rules: list[KeepRule] = []
    if policy.keep_last:
        rules.append(KeepLast(policy.keep_last))
    if policy.keep_best:
        rules.append(KeepBestAuto() if policy.keep_best == "auto" else KeepBestByMetric(policy.keep_best))
    if policy.keep_hourly:
        rules.append(KeepPeriodic(DetailCode.KEEP_HOURLY, "%Y %j %H", policy.keep_hourly))
    if policy.keep_daily:
        rules.append(KeepPeriodic(DetailCode.KEEP_DAILY, "%Y %j", policy.keep_daily))
    if policy.keep_weekly:
        rules.append(KeepPeriodic(DetailCode.KEEP_WEEKLY, "%G %V", policy.keep_weekly))
    if policy.keep_monthly:
        rules.append(KeepPeriodic(DetailCode.KEEP_MONTHLY, "%Y %m", policy.keep_monthly))
    if policy.keep_every:
        rules.append(KeepEvery(policy.keep_every))
    return rules


def build_idle_rules(policy: Policy, rules: Iterable[KeepRule]) -> list[KeepRule]:
    """The rules that replace `rules` for an ended task, if `policy` has `idle_keep_last`."""
    assert policy.idle_keep_last
    best_rules = (rule for rule in rules if rule.code is DetailCode.KEEP_BEST)
    return [KeepLast(policy.idle_keep_last, DetailCode.IDLE_KEEP_LAST), *best_rules]


def _select_best(
    pool: Sequence[RankedCheckpoint], metric: str, mode: Mode, count: int
) -> list[RankedCheckpoint]:
    """The `count` best of `pool` by `metric`. Of equal scores, the later step is better."""
    sign = 1 if mode == "max" else -1
    scored = []
    for checkpoint in pool:
        score = checkpoint.metrics.get(metric)
        if score is not None and score == score:  # NaN, which a diverged run reports, differs from itself
            scored.append((sign * score, checkpoint))
    return [checkpoint for _, checkpoint in sorted(scored)[-count:]]
