"""`decide` on one task: its state, its latest checkpoint, and complete, unverified and incomplete saves."""

import pytest

from asyncret.core.model import Evidence, LateFiles
from tests.policy.decision_inputs import (
    EXPIRED_AGE,
    NOW,
    TASK,
    build_framework_checkpoint,
    build_native_checkpoint,
    build_policies,
    build_series,
    get_kept_steps,
    get_verdicts,
    make_decision,
)
from tests.support.fake_bucket import DAY, HOUR

LATEST = "latest_checkpoint"
INCOMPLETE = "not_expired: incomplete"
UNVERIFIED = "not_expired: unverified"
MORE_CONTENT = "latest_checkpoint: richer than the checkpoints after it"
LAST_WRITE = NOW - EXPIRED_AGE


@pytest.mark.parametrize(
    ("protections", "idle_after", "is_active"),
    [
        ({}, None, True),
        ({}, EXPIRED_AGE + 1, True),
        ({}, EXPIRED_AGE, False),
        ({"last_writes": {TASK: LAST_WRITE + 1}}, EXPIRED_AGE, True),
        ({"finished_tasks": {TASK: LAST_WRITE}}, None, True),
        ({"finished_tasks": {TASK: LAST_WRITE + 1}}, None, False),
        ({"finished_tasks": {TASK: LAST_WRITE + 1}, "last_writes": {TASK: NOW}}, None, True),
        ({"active_tasks": [TASK]}, DAY, True),
        ({"active_tasks": ["other"]}, None, False),
    ],
)
def test_latest_checkpoint_is_kept_only_while_its_task_is_active(protections, idle_after, is_active):
    pairs = build_series(1, age=EXPIRED_AGE)
    kept = get_kept_steps(pairs, policies=build_policies(idle_after=idle_after), **protections)
    assert kept == ({1: LATEST} if is_active else {})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"evidence": Evidence.MARKED}, {3: LATEST}),
        ({"evidence": Evidence.RECORDED}, {2: LATEST, 3: UNVERIFIED}),
        ({"evidence": Evidence.CONFLICTING}, {2: LATEST, 3: UNVERIFIED}),
        ({"evidence": Evidence.UNMARKED}, {2: LATEST, 3: UNVERIFIED}),
        ({"evidence": Evidence.BROKEN}, {2: LATEST, 3: INCOMPLETE}),
        ({"has_payload": False}, {2: LATEST, 3: INCOMPLETE}),
        # With half the ranks, a size below 80% means lost shards, and any other means resharding.
        ({"evidence": Evidence.UNMARKED, "kinds": {"shard": 2}, "size": 799}, {2: LATEST, 3: INCOMPLETE}),
        ({"evidence": Evidence.UNMARKED, "kinds": {"shard": 2}, "size": 800}, {2: LATEST, 3: UNVERIFIED}),
        ({"size": 800}, {3: LATEST}),
        ({"size": 799}, {2: MORE_CONTENT, 3: LATEST}),
        ({"kinds": {"other": 4}}, {2: UNVERIFIED, 3: LATEST}),
        ({"is_partially_deleted": True}, {2: LATEST}),
        ({"age": HOUR}, {3: LATEST}),
        ({"age": HOUR - 1}, {2: "latest_checkpoint: the newest that has settled", 3: LATEST}),
        ({"changed_at": NOW}, {2: "latest_checkpoint: the newest that has settled", 3: LATEST}),
        ({"age": EXPIRED_AGE + 1}, {2: "latest_checkpoint: written last", 3: LATEST}),
    ],
)
def test_highest_step_supersedes_earlier_ones_only_if_complete(fields, expected):
    assert get_kept_steps([*build_series(1, 2), build_framework_checkpoint(3, **fields)]) == expected


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        (Evidence.RECORDED, {2: LATEST}),
        (Evidence.NO_MARKER_DEFINED, {2: LATEST}),
        (Evidence.UNMARKED, {2: LATEST}),
        (Evidence.BROKEN, {1: INCOMPLETE, 2: INCOMPLETE}),
    ],
)
def test_series_without_any_marker_keeps_a_resume_point(evidence, expected):
    assert get_kept_steps(build_series(1, 2, evidence=evidence)) == expected


@pytest.mark.parametrize(("age", "is_kept"), [(EXPIRED_AGE, False), (EXPIRED_AGE - 1, True)])
def test_incomplete_save_is_superseded_only_in_both_step_and_time(age, is_kept):
    pairs = [*build_series(1, age=age, evidence=Evidence.BROKEN), *build_series(2, age=EXPIRED_AGE)]
    assert get_kept_steps(pairs).get(1) == (INCOMPLETE if is_kept else None)


@pytest.mark.parametrize(("age", "expected"), [(HOUR, {}), (HOUR - 1, {1: "not_expired: unsettled"})])
def test_checkpoint_of_ended_task_is_kept_until_it_settles(age, expected):
    assert get_kept_steps(build_series(1, age=age), policies=build_policies(1), active_tasks=[]) == expected


def test_newest_checkpoint_with_optimizer_state_is_kept():
    kept = get_kept_steps([*build_series(1, 2, has_optimizer=True), *build_series(3)])
    assert kept == {2: "latest_checkpoint: the newest with optimizer state", 3: LATEST}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {2: LATEST}),
        ({"complete": False}, {1: LATEST}),
        ({"missing_object": "payload"}, {1: LATEST, 2: UNVERIFIED}),
        ({"payload_size": 0}, {1: LATEST, 2: UNVERIFIED}),
    ],
)
def test_manifest_supersedes_earlier_one_only_if_complete(fields, expected):
    assert get_kept_steps([build_native_checkpoint(1), build_native_checkpoint(2, **fields)]) == expected


def test_newest_manifest_of_a_task_that_can_become_idle_is_kept():
    pairs = [build_native_checkpoint(1), build_native_checkpoint(2, complete=False)]
    kept = get_kept_steps(pairs, policies=build_policies(idle_after="1y"))
    assert kept == {1: LATEST, 2: "kept_by_rule: the last write of its task"}


def test_each_series_has_its_own_latest_checkpoint():
    verdicts = get_verdicts([*build_series(1, 2, series="ema-"), *build_series(3, 4)])
    assert verdicts == {
        "run/ema-1/": "eligible",
        "run/ema-2/": LATEST,
        "run/3/": "eligible",
        "run/4/": LATEST,
    }


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"keep_reason": "an export"}, "kept_by_rule: an export"),
        ({"keep_reason": "{step} in braces"}, "kept_by_rule: {step} in braces"),
        ({"is_alias": True}, "kept_by_rule: the last checkpoint"),
        (
            {"kinds": {"shard": 4, "merged": 1}, "late_files": {"merged": LateFiles(size=1, delay=DAY)}},
            "kept_by_rule: has files that were added after its save",
        ),
    ],
)
def test_layout_attribute_keeps_checkpoint_of_ended_task(fields, expected):
    pairs = [build_framework_checkpoint(1, **fields), *build_series(2)]
    assert get_kept_steps(pairs, active_tasks=[]) == {1: expected}


def test_expired_incomplete_saves_of_active_task_cause_a_warning():
    decision = make_decision([*build_series(1), *build_series(2, 3, evidence=Evidence.BROKEN)])
    [warning] = decision.ranking.warnings
    assert str(warning).startswith("training run run keeps 2 expired incomplete saves of 2.0 kB")


@pytest.mark.parametrize(
    ("settings", "expected_steps"),
    [({}, [4]), ({"keep_last": 2}, [3, 4]), ({"max_checkpoints": 3}, [2, 3, 4]), ({"keep_every": 2}, [4])],
)
def test_required_ids_are_the_checkpoints_that_supersede_others(settings, expected_steps):
    decision = make_decision(build_series(1, 2, 3, 4), policies=build_policies(**settings))
    assert decision.ranking.required_ids == {f"run/{step}/" for step in expected_steps}
