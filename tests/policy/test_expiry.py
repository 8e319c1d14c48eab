"""Scopes and noncurrent items, which supply their own expiry and share the decision's protections."""

import pytest

from asyncret.core.details import NoncurrentKind
from asyncret.core.keys import KeySet
from asyncret.policy.noncurrent import HiddenCheckpoint, NoncurrentDecision
from asyncret.policy.protections import Protections
from asyncret.policy.scope_retention import decide_scope, select_retained, select_retained_versions
from tests.policy.decision_inputs import (
    NOW,
    build_native_checkpoint,
    build_object,
    build_policies,
    format_verdict,
    make_decision,
)
from tests.support.fake_bucket import DAY

SELECTED = "kept_by_rule: named by its scope's own policy"
EXPIRED = "eligible: by its scope's own policy"
VERSION = NoncurrentKind.VERSION
UPLOAD = NoncurrentKind.UPLOAD


@pytest.mark.parametrize(
    ("retained_ids", "protections", "expected"),
    [
        ([], {}, {"m1": EXPIRED, "m2": EXPIRED, "payload": EXPIRED}),
        (["m2"], {}, {"m1": EXPIRED, "m2": SELECTED, "payload": EXPIRED}),
        (["m1"], {}, {"m1": SELECTED, "m2": EXPIRED, "payload": "referenced"}),
        ([], {"evidence": KeySet(["m1"])}, {"m1": "evidence_hold", "m2": EXPIRED, "payload": "referenced"}),
        ([], {"pending_deletions": {}}, {"m1": EXPIRED, "m2": EXPIRED, "payload": "referenced"}),
    ],
)
def test_scope_expires_all_but_retained_and_protected_records_at_any_age(retained_ids, protections, expected):
    pairs = [build_native_checkpoint(1, ["payload"], age=0), build_native_checkpoint(2, age=0)]
    objects = {stored.object_id: stored for stored, _ in pairs} | {"payload": build_object("payload", age=0)}
    checkpoints = [checkpoint for _, checkpoint in pairs]
    decision = decide_scope(objects, checkpoints, retained_ids, Protections(**protections), NOW)
    assert {key: format_verdict(decision.get_verdict(stored)) for key, stored in objects.items()} == expected


@pytest.mark.parametrize(
    ("count", "just_committed", "expected"),
    [(None, None, "cab"), (2, None, "ab"), (1, "c", "cb"), (9, None, "cab")],
)
def test_select_retained_follows_commit_order(count, just_committed, expected):
    assert select_retained("cab", count, just_committed) == list(expected)


@pytest.mark.parametrize(
    ("count", "seconds", "expected"), [(None, None, "abc"), (2, None, "bc"), (None, 21, "bc"), (None, 1, "c")]
)
def test_select_retained_versions_always_retains_the_latest(count, seconds, expected):
    assert select_retained_versions([("a", 21), ("b", 20), ("c", 10)], count, seconds) == list(expected)


def get_noncurrent_verdict(
    kind, stored, *, settings=None, part_of=(), is_hidden=False, in_scope=False, **holds
):
    """The formatted verdict, beside an expired manifest that references the key "payload"."""
    policies = build_policies(**{"purge_after": DAY, "abort_uploads_after": DAY, **(settings or {})})
    options = {"policies": policies, "active_tasks": [], "pending_deletions": {}, **holds}
    with_manifests = make_decision([build_native_checkpoint(1, ["payload"])], **options)
    decision = NoncurrentDecision(with_manifests, make_decision(**options), policies)
    return format_verdict(decision.get_verdict(kind, stored, part_of, is_hidden=is_hidden, in_scope=in_scope))


@pytest.mark.parametrize(
    ("kind", "stored", "options", "expected"),
    [
        (VERSION, build_object("a", DAY), {}, "eligible: old version"),
        (VERSION, build_object("a", DAY - 1), {}, "not_expired: old version"),
        (VERSION, build_object("a"), {"settings": {"purge_after": None}}, "not_expired: old version"),
        (VERSION, build_object("a", corpus="personal"), {}, "no_policy: old version"),
        (VERSION, build_object("a"), {"evidence": KeySet(["a"])}, "evidence_hold: old version"),
        (VERSION, build_object("payload"), {}, "eligible: old version"),
        (VERSION, build_object("payload"), {"is_hidden": True}, "referenced: old version"),
        (VERSION, build_object("payload"), {"restoring": KeySet(["m1"])}, "active_restore: old version"),
        (
            VERSION,
            build_object("a", keep_if="step == 7"),
            {"part_of": [HiddenCheckpoint("run/7/", "run", 7)]},
            "kept_by_rule: old version: keep_if",
        ),
        (UPLOAD, build_object("a", data_class="", keep_if="true"), {}, "eligible: unfinished upload"),
    ],
)
def test_noncurrent_item_expires_by_its_own_age_unless_its_key_is_protected(kind, stored, options, expected):
    assert get_noncurrent_verdict(kind, stored, **options) == expected


@pytest.mark.parametrize(
    ("kind", "settings", "in_scope", "expected"),
    [
        (VERSION, {}, False, "not_expired: old version: its class is kept"),
        (VERSION, {}, True, "eligible: old version"),
        (VERSION, {"max_checkpoints": 1}, False, "eligible: old version"),
        (UPLOAD, {}, False, "eligible: unfinished upload"),
    ],
)
def test_old_version_of_a_kept_class_expires_only_if_its_key_can(kind, settings, in_scope, expected):
    settings = {"max_age": "keep", **settings}
    assert get_noncurrent_verdict(kind, build_object("a"), settings=settings, in_scope=in_scope) == expected
