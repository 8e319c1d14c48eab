"""`decide` under each `keep_*` rule. Every task has ended, so that no checkpoint is kept as its latest."""

import math
from datetime import datetime

import pytest

from asyncret.core.model import Evidence
from tests.policy.decision_inputs import (
    EXPIRED_AGE,
    NOW,
    build_framework_checkpoint,
    build_policies,
    build_series,
    get_kept_steps,
    make_decision,
)

NEWEST_FULL_SIZE = "the newest of full size"


def get_kept_details(pairs, **settings):
    kept = get_kept_steps(pairs, policies=build_policies(1, **settings), active_tasks=[])
    assert all(verdict.startswith("kept_by_rule: ") for verdict in kept.values())
    return {step: verdict.removeprefix("kept_by_rule: ") for step, verdict in kept.items()}


def build_scored_series(metric, scores):
    return [
        build_framework_checkpoint(step, metrics={} if score is None else {metric: score})
        for step, score in enumerate(scores, 1)
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {}),
        ({"keep_last": 1}, {5: "keep_last"}),
        ({"keep_last": 2}, dict.fromkeys([4, 5], "keep_last")),
        ({"keep_last": 6}, dict.fromkeys([1, 2, 3, 4, 5], "keep_last")),
        ({"keep_every": 2}, {2: "keep_every", 4: "keep_every", 5: NEWEST_FULL_SIZE}),
        ({"keep_every": 6}, {5: NEWEST_FULL_SIZE}),
        ({"keep_every": 2, "keep_last": 2}, {2: "keep_every", 4: "keep_last", 5: "keep_last"}),
        ({"keep_every": 5, "keep_daily": 1}, {5: "keep_daily"}),
        ({"keep_last": 2, "max_checkpoints": 1}, dict.fromkeys([4, 5], "keep_last")),
        ({"keep_best": "auto"}, {}),
    ],
)
def test_step_rules_keep_the_union_of_their_selections(settings, expected):
    assert get_kept_details(build_series(1, 2, 3, 4, 5), **settings) == expected


def test_keep_last_after_a_rewind_keeps_the_highest_step_and_the_last_written():
    pairs = [*build_series(1, 2), build_framework_checkpoint(9, age=2 * EXPIRED_AGE)]
    assert get_kept_details(pairs, keep_last=1) == {2: "keep_last", 9: "keep_last"}


@pytest.mark.parametrize(
    ("evidence", "expected_steps"),
    [(Evidence.MARKED, {3, 4}), (Evidence.CONFLICTING, {2, 3, 4}), (Evidence.BROKEN, {2, 3})],
)
def test_keep_last_counts_only_complete_checkpoints(evidence, expected_steps):
    pairs = [*build_series(1, 2, 3), build_framework_checkpoint(4, evidence=evidence)]
    assert get_kept_details(pairs, keep_last=2) == dict.fromkeys(expected_steps, "keep_last")


@pytest.mark.parametrize(
    ("rule", "times"),
    [
        ("keep_hourly", "2026-03-01T09:00 2026-03-02T09:00 2026-03-02T09:59 2026-03-02T10:00"),
        ("keep_daily", "2025-03-02T12:00 2026-03-02T00:00 2026-03-02T23:59 2026-03-03T00:00"),
        # Monday 29 December and Sunday 4 January are in the same ISO week.
        ("keep_weekly", "2025-12-28T23:59 2025-12-29T00:00 2026-01-04T23:59 2026-01-05T00:00"),
        ("keep_monthly", "2025-03-15T00:00 2026-03-01T00:00 2026-03-31T23:59 2026-04-01T00:00"),
    ],
)
@pytest.mark.parametrize(("count", "expected_steps"), [(1, [4]), (2, [3, 4]), (3, [1, 3, 4]), (9, [1, 3, 4])])
def test_periodic_rule_keeps_the_newest_of_each_utc_period(rule, times, count, expected_steps):
    pairs = [
        build_framework_checkpoint(step, age=NOW - datetime.fromisoformat(f"{time}Z").timestamp())
        for step, time in enumerate(times.split(), 1)
    ]
    assert get_kept_details(pairs, **{rule: count}) == dict.fromkeys(expected_steps, rule)


@pytest.mark.parametrize(
    ("scores", "mode", "count", "expected_steps"),
    [
        ([2, 1, 3], "min", 1, [2]),
        ([2, 1, 3], "max", 1, [3]),
        ([2, 1, 3], "min", 2, [1, 2]),
        ([1, 1, 3], "min", 1, [2]),
        ([2, math.nan, None], "min", 3, [1]),
    ],
)
def test_keep_best_ranks_by_the_named_metric(scores, mode, count, expected_steps):
    pairs = build_scored_series("score", [*scores, None])
    details = get_kept_details(pairs, keep_best={"metric": "score", "mode": mode, "count": count})
    assert details == dict.fromkeys(expected_steps, "keep_best") | {4: NEWEST_FULL_SIZE}


@pytest.mark.parametrize("scores", [[None, None], [math.nan, None]])
def test_keep_best_without_any_score_keeps_the_task_and_warns(scores):
    pairs = build_scored_series("score", scores)
    keep_best = {"metric": "score", "mode": "min"}
    assert get_kept_details(pairs, keep_best=keep_best) == {
        1: "keep_best: no checkpoint of this task has the metric",
        2: NEWEST_FULL_SIZE,
    }
    [warning] = make_decision(pairs, policies=build_policies(keep_best=keep_best)).ranking.warnings
    assert "has the metric 'score'" in str(warning)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("eval_loss", {1: "keep_best", 3: NEWEST_FULL_SIZE}),
        ("val_acc", {2: "keep_best", 3: NEWEST_FULL_SIZE}),
        ("eval_reward_loss", {1: "keep_best", 2: "keep_best", 3: NEWEST_FULL_SIZE}),
        ("eval_runtime", {}),
        ("train_loss", {}),
    ],
)
def test_keep_best_auto_applies_only_to_a_validation_metric_with_a_direction(metric, expected):
    assert get_kept_details(build_scored_series(metric, [1, 3, 2]), keep_best="auto") == expected
