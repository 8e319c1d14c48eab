"""Whole runs on a fixed clock: every reason, the kill switch, and resuming."""

from collections import Counter

import pytest

from asyncret import RetentionRefused
from tests.support.fake_bucket import DAY, EXPIRED_AGE, START_TIME, SimulatedCrash, build_policy, raise_crash

pytestmark = pytest.mark.anyio

CONFIG = {
    "rules": [
        {"match": "swarm/raw_evidence/contracts/**", "layout": "native", "retention": "retain-until-deleted"},
        {"match": "**", "layout": "native"},
    ],
    "policies": [build_policy(keep_last=2)],
}
ELIGIBLE_KEYS = ["swarm/manifests/t/1.json", "swarm/native_resume/one", "swarm/preview/old"]


@pytest.fixture
async def expected_reasons(fake_bucket):
    """Fill the bucket, and return the expected reason for each key."""
    shared = fake_bucket.add_blob("shared")
    reasons = {shared: "referenced"}
    for sequence, name, reason, blob_reason in (
        (1, "one", "eligible", "eligible"),
        (2, "two", "active_restore", "active_restore"),
        (3, "three", "kept_by_rule", "referenced"),
        (4, "four", "latest_checkpoint", "latest_checkpoint"),
    ):
        blob = fake_bucket.add_blob(name)
        reasons[fake_bucket.add_manifest("t", sequence, [blob, shared] if sequence % 2 else [blob])] = reason
        reasons[blob] = blob_reason
    for key, age, reason in (
        ("swarm/raw_evidence/incident", EXPIRED_AGE, "evidence_hold"),
        ("swarm/raw_evidence/contracts/a", EXPIRED_AGE, "not_expired"),
        ("swarm/preview/new", 7 * DAY - 1, "not_expired"),
        ("swarm/preview/old", 7 * DAY, "eligible"),
        ("swarm/scratch/a", EXPIRED_AGE, "unknown_class"),
        ("personal/preview/a", EXPIRED_AGE, "no_policy"),
    ):
        reasons[fake_bucket.add(key, b"data", age=age).key] = reason
    async with fake_bucket.open() as store:
        await store.add_hold("swarm/manifests/t/2.json", kind="restore")
        await store.add_hold("swarm/raw_evidence/incident", kind="evidence")
    return reasons


async def test_collect_with_every_reason_reports_and_journals_each(fake_bucket, expected_reasons):
    report = await fake_bucket.collect("night", config=CONFIG)

    protected = Counter(reason for reason in expected_reasons.values() if reason != "eligible")
    assert report.decisions == expected_reasons
    assert report.retention_protected_objects == protected
    assert len(protected) == 8
    assert fake_bucket.get_data_keys() == expected_reasons.keys() - ELIGIBLE_KEYS
    planned, *settled = await fake_bucket.read_journal("night")
    assert (planned["op"], planned["eligible"], planned["at"]) == ("planned", ELIGIBLE_KEYS, START_TIME)
    assert (planned["protected"], planned["policies"]) == (protected, {"swarm": "1"})
    assert [(entry["op"], entry["object_id"]) for entry in settled] == [
        ("deleted", key) for key in ELIGIBLE_KEYS
    ]
    assert (await fake_bucket.collect(config=CONFIG)).totals.eligible == 0
    assert not [
        key for key in fake_bucket.keys() if key.startswith((".asyncret/live", ".asyncret/unfinished"))
    ]


async def test_delete_refusals_and_kill_switch_change_nothing_until_dry_run_is_executed(
    fake_bucket, expected_reasons, monkeypatch
):
    async with fake_bucket.open(config=CONFIG) as store:
        refusals = {key: reason for key, reason in expected_reasons.items() if reason != "eligible"}
        for key, reason in (
            refusals | {"swarm/native_resume/one": "referenced", "nothing": "absent"}
        ).items():
            with pytest.raises(RetentionRefused) as refusal:
                await store.delete(key)
            assert refusal.value.reason == reason
        delete_report = await store.delete("swarm/preview/old")
        earlier_journal = await fake_bucket.read_journal(delete_report.run_id)
        assert [entry["op"] for entry in earlier_journal] == ["planned", "deleted"]

        monkeypatch.setenv("SWARM_RETENTION_DESTRUCTIVE", "off")
        original_blobs = {key: await fake_bucket.get(key) for key in fake_bucket.get_data_keys()}
        with pytest.raises(RetentionRefused, match="switched off"):
            await store.delete("swarm/manifests/t/1.json")
        dry_run_report = await store.collect("rehearsal")

    assert (dry_run_report.destructive, dry_run_report.totals.eligible, dry_run_report.totals.deleted) == (
        False,
        2,
        0,
    )
    assert [entry["op"] for entry in await fake_bucket.read_journal("rehearsal")] == ["planned"]
    assert await fake_bucket.read_journal(delete_report.run_id) == earlier_journal
    assert {key: await fake_bucket.get(key) for key in fake_bucket.get_data_keys()} == original_blobs

    fake_bucket.time += 1  # "new" expires, but is not in the reviewed plan
    with pytest.raises(RetentionRefused, match="changed"):
        await fake_bucket.collect(
            "rehearsal", config=CONFIG | {"policies": [build_policy()]}, destructive=True
        )
    assert (await fake_bucket.collect("rehearsal", config=CONFIG, destructive=True)).deleted == ELIGIBLE_KEYS[
        :2
    ]


async def test_collect_after_crash_resumes_only_journaled_plan(fake_bucket, expected_reasons):
    fake_bucket.before("remove", "native_resume/one", raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("night", config=CONFIG)
    assert fake_bucket.get_data_keys() == expected_reasons.keys() - {"swarm/manifests/t/1.json"}
    fake_bucket.add("swarm/preview/old", b"rewritten")
    fake_bucket.add("swarm/preview/not-in-the-plan", age=EXPIRED_AGE)

    report = await fake_bucket.collect("night", config=CONFIG)

    assert (report.deleted, report.skipped) == (ELIGIBLE_KEYS[:2], {"swarm/preview/old": "changed"})
    entries = await fake_bucket.read_journal("night")
    assert [entry["op"] for entry in entries].count("planned") == 1
    assert sorted(entry["object_id"] for entry in entries if "object_id" in entry) == ELIGIBLE_KEYS
    repeated_report = await fake_bucket.collect("night", config=CONFIG)
    assert (repeated_report.already_finished, repeated_report.totals) == (True, report.totals)
    assert await fake_bucket.read_journal("night") == entries
    with pytest.raises(RetentionRefused, match="belongs to"):
        await fake_bucket.collect("night", prefix="other/", config=CONFIG)
