"""The chain of `decide`: its order, holds, pointers and references."""

from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from asyncret.core.keys import KeySet
from asyncret.core.model import Evidence, Pointer, Reason
from asyncret.policy.decision import decide
from asyncret.policy.protections import Protections
from tests.policy.decision_inputs import (
    EXPIRED_AGE,
    MAX_AGE,
    NOW,
    TASK,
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

LATEST = "latest_checkpoint"
SUBJECT_ID = "m1"
SUBJECT_KEYS = KeySet([SUBJECT_ID])
# In order of precedence: a verdict, and what causes it for the expired manifest `SUBJECT_ID`.
CHAIN = [
    ("active_restore", {"protections": {"restoring": SUBJECT_KEYS}}),
    (LATEST, {"protections": {"active_tasks": [TASK]}}),
    ("evidence_hold", {"protections": {"evidence": SUBJECT_KEYS}}),
    ("unknown_class: left to a run of its own", {"protections": {"foreign": SUBJECT_KEYS}}),
    ("unknown_class", {"fields": {"data_class": "weights"}}),
    (
        "unknown_class: a checkpoint's file, which the files layout leaves alone",
        {"fields": {"spares_checkpoints": True}, "protections": {"recognised": SUBJECT_KEYS}},
    ),
    ("no_policy", {"fields": {"corpus": "personal"}}),
    ("not_expired: retain-until-deleted", {"fields": {"retention": "retain-until-deleted"}}),
    ("not_expired", {"fields": {"created_at": NOW - HOUR}}),
    ("not_expired: unsettled", {"fields": {"changed_at": NOW - 1}}),
    (
        "kept_by_rule: named by best.txt",
        {"protections": {"pointers": [Pointer(TASK, "best.txt", (SUBJECT_ID,), "kept")]}},
    ),
    ("kept_by_rule: keep_if", {"fields": {"keep_if": "step == 1"}}),
    ("referenced", {"pairs": [build_native_checkpoint(2, [SUBJECT_ID], age=HOUR, task="other")]}),
    ("referenced: pinned by a commit", {"protections": {"pinned": SUBJECT_KEYS}}),
    ("referenced: the target of a symbolic link", {"protections": {"linked": SUBJECT_KEYS}}),
    ("referenced: from outside this subdirectory", {"protections": {"outer_references": SUBJECT_KEYS}}),
    ("eligible", {}),
]


def get_subject_verdict(causes):
    stored, checkpoint = build_native_checkpoint(1)
    protections = {"active_tasks": []}
    other_pairs = []
    for cause in causes:
        stored = replace(stored, **cause.get("fields", {}))
        protections |= cause.get("protections", {})
        other_pairs += cause.get("pairs", [])
    return get_verdicts([(stored, checkpoint), *other_pairs], **protections)[SUBJECT_ID]


@pytest.mark.parametrize(("expected", "cause"), CHAIN, ids=[verdict for verdict, _ in CHAIN])
def test_cause_alone_gives_its_verdict(expected, cause):
    assert get_subject_verdict([cause]) == expected


@pytest.mark.parametrize("index", range(len(CHAIN)), ids=[verdict for verdict, _ in CHAIN])
def test_cause_with_all_later_causes_takes_precedence(index):
    assert get_subject_verdict([cause for _, cause in CHAIN[index:]]) == CHAIN[index][0]


def test_chain_has_every_reason_in_declared_order():
    assert list(dict.fromkeys(verdict.partition(":")[0] for verdict, _ in CHAIN)) == list(Reason)


@pytest.mark.parametrize(
    ("fields", "max_age", "expected"),
    [
        ({"age": MAX_AGE - 1}, MAX_AGE, "not_expired"),
        ({"age": MAX_AGE}, MAX_AGE, "eligible"),
        ({"age": -HOUR}, MAX_AGE, "not_expired"),
        ({}, "keep", "not_expired: its class is kept"),
        ({"changed_at": NOW - HOUR + 1}, MAX_AGE, "not_expired: unsettled"),
        ({"changed_at": NOW - HOUR}, MAX_AGE, "eligible"),
        ({"changed_at": NOW, "data_class": "preview"}, MAX_AGE, "eligible"),
        ({"changed_at": NOW, "spares_checkpoints": True}, MAX_AGE, "eligible"),
        ({"keep_if": "size > 5", "size": 6}, MAX_AGE, "kept_by_rule: keep_if"),
        ({"keep_if": "size > 5", "size": 5}, MAX_AGE, "eligible"),
        ({"keep_if": "step > 5"}, MAX_AGE, "kept_by_rule: keep_if could not be evaluated"),
    ],
)
def test_plain_object_at_boundary_gets_verdict(fields, max_age, expected):
    verdicts = get_verdicts(objects=[build_object("a", **fields)], policies=build_policies(max_age))
    assert verdicts == {"a": expected}


@pytest.mark.parametrize(
    ("protection", "verdict"),
    [
        ("restoring", "active_restore"),
        ("evidence", "evidence_hold"),
        ("foreign", "unknown_class: left to a run of its own"),
        ("pinned", "referenced: pinned by a commit"),
        ("linked", "referenced: the target of a symbolic link"),
        ("outer_references", "referenced: from outside this subdirectory"),
    ],
)
@pytest.mark.parametrize(
    ("key", "expected_steps"),
    [("run/1", [1]), ("run/1/shard-0", [1]), ("run", [1, 10]), ("", [1, 10]), ("ru", []), ("run/100", [])],
)
def test_protected_key_keeps_whole_overlapping_checkpoints(protection, verdict, key, expected_steps):
    kept = get_kept_steps(build_series(1, 10), active_tasks=[], **{protection: KeySet([key])})
    assert kept == dict.fromkeys(expected_steps, verdict)


def test_exact_hold_does_not_cover_keys_below_it():
    objects = [build_object("a"), build_object("a/b")]
    verdicts = get_verdicts(objects=objects, evidence=KeySet(["a"], exact=True))
    assert verdicts == {"a": "evidence_hold", "a/b": "eligible"}


@pytest.mark.parametrize(
    ("protections", "manifest_verdict", "payload_verdict"),
    [
        ({}, "eligible", "eligible"),
        ({"restoring": SUBJECT_KEYS}, "active_restore", "active_restore"),
        ({"active_tasks": [TASK]}, LATEST, LATEST),
        ({"evidence": SUBJECT_KEYS}, "evidence_hold", "referenced"),
        ({"pinned": SUBJECT_KEYS}, "referenced: pinned by a commit", "referenced"),
        # In a wave, an expired manifest keeps its payload unless the run will delete that very version.
        ({"pending_deletions": {"m1": "v1"}}, "eligible", "eligible"),
        ({"pending_deletions": {"m1": "v0"}}, "eligible", "referenced"),
        ({"pending_deletions": {}}, "eligible", "referenced"),
    ],
)
def test_payload_follows_its_manifest(protections, manifest_verdict, payload_verdict):
    pairs = [build_native_checkpoint(1, ["payload"])]
    verdicts = get_verdicts(pairs, [build_object("payload")], **{"active_tasks": [], **protections})
    assert verdicts == {"m1": manifest_verdict, "payload": payload_verdict}


@pytest.mark.parametrize(("root_age", "expected"), [(HOUR, "referenced"), (EXPIRED_AGE, "eligible")])
def test_references_through_a_cycle_are_followed_only_from_a_kept_manifest(root_age, expected):
    pairs = [
        build_native_checkpoint(1, ["m2", "payload"]),
        build_native_checkpoint(2, ["m1"]),
        build_native_checkpoint(3, ["m2"], age=root_age),
    ]
    verdicts = get_verdicts(pairs, [build_object("payload")], active_tasks=[])
    assert [verdicts[object_id] for object_id in ("m1", "m2", "payload")] == [expected] * 3


def test_best_checkpoint_of_a_kept_checkpoint_is_kept_transitively():
    pairs = [
        *build_series(1, 2),
        build_framework_checkpoint(3, referenced_ids=("run/2/",)),
        build_framework_checkpoint(4, referenced_ids=("run/1/",)),
        build_framework_checkpoint(5, referenced_ids=("run/3/",)),
    ]
    best = "kept_by_rule: the best of a checkpoint that is kept"
    assert get_kept_steps(pairs) == {2: best, 3: best, 5: LATEST}


def test_split_part_of_a_kept_checkpoint_is_kept():
    pairs = [build_framework_checkpoint(1, split_parts=("node-1/1/",)), *build_series(1, 2, task="node-1")]
    assert get_verdicts(pairs, active_tasks=[TASK]) == {
        "run/1/": LATEST,
        "node-1/1/": "kept_by_rule: another directory keeps its part of this step",
        "node-1/2/": "eligible",
    }


@pytest.mark.parametrize(("key", "expected"), [("run/1/shard-0", "referenced"), ("other", "eligible")])
def test_framework_checkpoint_is_kept_if_a_manifest_references_one_of_its_files(key, expected):
    stored, checkpoint = build_framework_checkpoint(1)
    manifest = build_native_checkpoint(1, [key], age=HOUR, task="export")
    decision = make_decision([(stored, checkpoint), manifest], active_tasks=[])
    verdict = decision.get_checkpoint_verdict(stored, ["run/1/shard-0", "run/1/shard-1"])
    assert format_verdict(verdict) == expected


@pytest.mark.parametrize(
    ("kind", "active_tasks", "evidence", "expected"),
    [
        ("resume", [TASK], Evidence.MARKED, "latest_checkpoint: named by run/latest"),
        ("resume", [TASK], Evidence.CONFLICTING, "latest_checkpoint: named by run/latest"),
        ("resume", [TASK], Evidence.BROKEN, "kept_by_rule: named by run/latest"),
        ("resume", [], Evidence.MARKED, "kept_by_rule: named by run/latest"),
        ("listed", [TASK], Evidence.MARKED, "kept_by_rule: named by run/latest"),
        ("listed", [], Evidence.MARKED, None),
        ("kept", [TASK], Evidence.MARKED, "kept_by_rule: named by run/latest"),
        ("kept", [], Evidence.MARKED, "kept_by_rule: named by run/latest"),
    ],
)
def test_pointer_keeps_only_its_target(kind, active_tasks, evidence, expected):
    pairs = [build_framework_checkpoint(1, evidence=evidence), *build_series(2, 3)]
    pointer = Pointer(TASK, "run/latest", ("run/1/",), kind)
    kept = get_kept_steps(pairs, pointers=[pointer], active_tasks=active_tasks)
    assert kept.get(1) == expected
    assert 2 not in kept


def test_broken_pointer_keeps_only_its_own_task():
    pairs = [*build_series(1, 2), *build_series(3, task="other")]
    kept = get_kept_steps(pairs, pointers=[Pointer(TASK, "run/latest", kind="broken")], active_tasks=[])
    assert kept == dict.fromkeys([1, 2], "kept_by_rule: unreadable pointer run/latest")


@pytest.mark.parametrize(
    ("step", "complete", "expected"), [(1, True, "eligible"), (2, True, LATEST), (3, False, "eligible")]
)
def test_checkpoint_without_manifest_keeps_its_payload_only_if_highest(step, complete, expected):
    manifest, checkpoint = build_native_checkpoint(2)
    _, orphan = build_native_checkpoint(step, ["payload"], complete=complete)
    checkpoints = [checkpoint, replace(orphan, checkpoint_id="missing")]
    decision = decide({"m2": manifest}, checkpoints, Protections(active_tasks=[TASK]), build_policies(), NOW)
    assert format_verdict(decision.get_verdict(build_object("payload"))) == expected
    assert format_verdict(decision.get_verdict(manifest)) == LATEST


def test_yield_point_is_called_for_each_checkpoint():
    pairs = build_series(*range(100))
    objects = {stored.object_id: stored for stored, _ in pairs}
    checkpoints = [checkpoint for _, checkpoint in pairs]
    yield_point = Mock()
    decide(objects, checkpoints, Protections(), build_policies(), NOW, yield_point=yield_point)
    assert yield_point.call_count >= len(checkpoints)
