"""`decide` under `max_checkpoints` and `max_bytes`. No class has a max age, so only a cap expires."""

import pytest

from asyncret.core.keys import KeySet
from asyncret.core.model import Evidence
from tests.policy.decision_inputs import (
    build_framework_checkpoint,
    build_native_checkpoint,
    build_object,
    build_policies,
    build_series,
    format_verdict,
    get_kept_steps,
    get_verdicts,
    make_decision,
)
from tests.support.fake_bucket import HOUR

CAPPED = "eligible: beyond a cap"
CLASS_KEPT = "not_expired: its class is kept"


@pytest.mark.parametrize(
    ("settings", "protections", "expected_steps"),
    [
        ({"max_checkpoints": 4}, {}, {1, 2, 3, 4}),
        ({"max_checkpoints": 3}, {}, {2, 3, 4}),
        ({"max_checkpoints": 1}, {"active_tasks": []}, {4}),
        ({"max_checkpoints": 1, "keep_every": 2}, {}, {2, 4}),
        ({"max_checkpoints": 2}, {"evidence": KeySet(["run/1"])}, {1, 3, 4}),
        ({"max_bytes": 4000}, {}, {1, 2, 3, 4}),
        ({"max_bytes": 3999}, {}, {2, 3, 4}),
        ({"max_bytes": 1}, {}, {4}),
        ({"max_bytes": 1}, {"active_tasks": []}, set()),
        # The bytes that a hold or a keep rule keeps expire no other checkpoint.
        ({"max_bytes": 2000}, {"restoring": KeySet(["run/1"])}, {1, 3, 4}),
        ({"max_bytes": 2000, "keep_every": 2}, {}, {2, 3, 4}),
        # A wave uses the result of the plan, because it may not see the whole corpus.
        ({"max_bytes": 1}, {"over_budget": ["run/2/"]}, {1, 3, 4}),
    ],
)
def test_cap_expires_the_oldest_unprotected_checkpoints(settings, protections, expected_steps):
    kept = get_kept_steps(
        build_series(1, 2, 3, 4), policies=build_policies("keep", **settings), **protections
    )
    assert kept.keys() == expected_steps


@pytest.mark.parametrize(
    ("evidence", "expected_steps"),
    [(Evidence.MARKED, {3, 4}), (Evidence.CONFLICTING, {2, 3, 4}), (Evidence.BROKEN, {2, 3, 4})],
)
def test_max_checkpoints_counts_only_complete_checkpoints(evidence, expected_steps):
    pairs = [*build_series(1, 2, 3), build_framework_checkpoint(4, evidence=evidence)]
    assert get_kept_steps(pairs, policies=build_policies("keep", max_checkpoints=2)).keys() == expected_steps


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, CAPPED),
        ({"data_class": "preview"}, CAPPED),
        ({"data_class": "raw_evidence"}, CLASS_KEPT),
        ({"corpus": "personal"}, "no_policy"),
        ({"retention": "retain-until-deleted"}, "not_expired: retain-until-deleted"),
    ],
)
def test_payload_of_a_capped_manifest_expires_unless_exempt(fields, expected):
    pairs = [build_native_checkpoint(1, ["payload"]), build_native_checkpoint(2)]
    policies = build_policies("keep", ages={"preview": "1y"}, max_checkpoints=1)
    verdicts = get_verdicts(pairs, [build_object("payload", **fields)], policies=policies)
    assert verdicts == {"m1": CAPPED, "m2": "latest_checkpoint", "payload": expected}


@pytest.mark.parametrize(
    ("max_bytes", "expected_ids"), [(530, set()), (520, {"m1"}), (519, {"m1", "m2", "shared"})]
)
def test_max_bytes_frees_a_shared_object_only_with_its_last_manifest(max_bytes, expected_ids):
    pairs = [build_native_checkpoint(step, ["shared"] if step < 3 else [], size=10) for step in (1, 2, 3)]
    objects = [build_object("shared", size=500), build_object("dataset", data_class="", size=10_000)]
    verdicts = get_verdicts(pairs, objects, policies=build_policies("keep", max_bytes=max_bytes))
    assert {object_id for object_id, verdict in verdicts.items() if verdict == CAPPED} == expected_ids


@pytest.mark.parametrize(
    ("fields", "protections", "expected"),
    [
        ({"age": HOUR}, {}, CAPPED),
        ({}, {}, "eligible"),
        ({"age": HOUR, "corpus": "personal"}, {}, "no_policy"),
        ({"age": HOUR}, {"pinned": KeySet(["payload"])}, "referenced: pinned by a commit"),
    ],
)
def test_payload_planned_as_capped_expires_after_its_manifest_is_deleted(fields, protections, expected):
    verdict = make_decision(**protections).get_verdict(build_object("payload", **fields), capped=True)
    assert format_verdict(verdict) == expected
