"""`grace`: when a period starts, when it ends, and what restarts it."""

import json

import pytest

import asyncret
from asyncret import InvalidInput, RetentionRefused
from asyncret.coordination.grace_records import MAX_RECORD_AGE_SECONDS
from asyncret.core.quantities import format_time
from asyncret.operations.notifications import grace_periods
from tests.support.fake_bucket import (
    DAY,
    EXPIRED_AGE,
    START_TIME,
    FakeBucket,
    SimulatedCrash,
    build_policy,
    get_dcp_keys,
    raise_crash,
)
from tests.support.sharded_runs import collect_in_shards

pytestmark = pytest.mark.anyio

OPTIONS = {"layout": "torch-dcp", "max_age": "1d", "grace": "7d"}
DUE_DATE = format_time(START_TIME + 7 * DAY)
A_KEYS = set(get_dcp_keys("a/step-1"))
B_KEYS = set(get_dcp_keys("b/step-1"))


async def collect_on_day(bucket, day, run_id=None, prefix="", **options):
    bucket.time = START_TIME + day * DAY
    return await bucket.collect(run_id, prefix, **OPTIONS | options)


def get_record_keys(bucket):
    return [key for key in bucket.keys() if ".asyncret/grace/" in key]


async def collect_under_hold(bucket, day, key):
    async with bucket.open(**OPTIONS) as store:
        hold = await store.add_hold(key, kind="evidence")
        await collect_on_day(bucket, day)
        await store.release_hold(hold.id)


async def test_collect_deletes_only_once_a_plan_is_as_old_as_grace(bucket):
    first = await collect_on_day(bucket, 0, "first")
    assert (first.totals.pending, first.totals.pending_bytes, first.totals.deleted) == (6, 60, 0)
    assert not first.needs_resume
    assert (await bucket.read_journal("first"))[-1]["object_ids"] == ["a/step-1/", "b/step-1/"]

    assert (await collect_on_day(bucket, 6.99)).pending_dates == {DUE_DATE: 6}
    last = await collect_on_day(bucket, 7)
    assert (set(last.deleted), last.totals.pending) == (A_KEYS | B_KEYS, 0)
    assert (await collect_on_day(bucket, 7, "first")).totals == first.totals


async def test_plan_and_explain_give_the_date_and_write_nothing(bucket):
    keys = set(bucket.keys())
    assert (await bucket.plan(**OPTIONS)).pending_dates == {DUE_DATE: 6}
    assert set(bucket.keys()) == keys

    await collect_on_day(bucket, 0)
    bucket.time += 3 * DAY
    assert (await bucket.plan("a/", **OPTIONS)).pending_dates == {DUE_DATE: 3}
    async with bucket.open(**OPTIONS) as store:
        explanation = await store.explain("a/step-1")
        assert (explanation.reason, explanation.due_at) == ("not_expired", START_TIME + 7 * DAY)
        assert DUE_DATE in explanation.outlook
        assert (await store.plan(at="3d")).totals.eligible == 0
        assert (await store.plan(at="4d")).totals.eligible == 6
        with pytest.raises(RetentionRefused, match=DUE_DATE):
            await store.delete("a/step-1")


async def test_checkpoint_rewritten_with_the_same_bytes_gets_a_new_period(bucket):
    await collect_on_day(bucket, 0)
    bucket.time += DAY
    bucket.add_dcp_checkpoint("a/step-1")
    bucket.add_dcp_checkpoint("a/step-2")

    assert set((await collect_on_day(bucket, 7)).deleted) == B_KEYS
    assert set((await collect_on_day(bucket, 14)).deleted) == A_KEYS


async def test_checkpoint_kept_and_eligible_again_gets_a_new_period(bucket):
    await collect_on_day(bucket, 0)
    await collect_under_hold(bucket, 1, "a/step-1")

    assert set((await collect_on_day(bucket, 8)).deleted) == B_KEYS
    assert set((await collect_on_day(bucket, 15)).deleted) == A_KEYS


async def test_older_plan_skips_a_checkpoint_whose_period_has_restarted(bucket):
    await collect_on_day(bucket, 0)
    assert (await collect_on_day(bucket, 7, "old", dry_run=True)).totals.eligible == 6
    await collect_under_hold(bucket, 8, "a/step-1")
    await collect_on_day(bucket, 9)

    assert (await collect_on_day(bucket, 10, "old")).skipped == dict.fromkeys(A_KEYS, "not_expired")


async def test_resume_finishes_a_partly_deleted_checkpoint(bucket):
    await collect_on_day(bucket, 0)
    bucket.before("remove", "distcp", raise_crash)
    with pytest.raises(SimulatedCrash):
        await collect_on_day(bucket, 7, "r")

    await collect_on_day(bucket, 8, "r")
    assert bucket.get_prefixes() == {"a/step-2", "b/step-2"}


async def test_checkpoint_restored_by_undo_gets_a_new_period():
    bucket = FakeBucket(versioned=True)
    for step in 1, 2:
        bucket.add_dcp_checkpoint(f"a/step-{step}")
    await collect_on_day(bucket, 0)
    await collect_on_day(bucket, 7, "r")
    async with bucket.open(**OPTIONS) as store:
        await store.undo("r")

    assert (await collect_on_day(bucket, 20)).totals.pending == 3


def backdate_record(body):
    record = json.loads(body)
    record["batches"][0]["started_at"] = 1.0
    return json.dumps(record).encode()


@pytest.mark.parametrize(
    "damage",
    [lambda body: body[:-9], backdate_record, lambda body: body.replace(b'"format":1', b'"format":2')],
)
async def test_damaged_record_restarts_the_period_with_a_warning(bucket, damage):
    await collect_on_day(bucket, 0)
    (key,) = get_record_keys(bucket)
    bucket.add(key, damage((await bucket.get(key)).body))

    report = await collect_on_day(bucket, 7)
    assert report.totals.pending == 6
    assert "start again" in report.warnings[0]
    assert (await collect_on_day(bucket, 14)).totals.deleted == 6


async def test_missing_or_expired_record_restarts_the_period(bucket):
    await collect_on_day(bucket, 0)
    await bucket.discard(get_record_keys(bucket))
    assert (await collect_on_day(bucket, 7)).totals.pending == 6
    assert (await collect_on_day(bucket, 8 + MAX_RECORD_AGE_SECONDS / DAY)).totals.pending == 6


async def test_longer_grace_extends_a_started_period(bucket):
    await collect_on_day(bucket, 0)
    assert (await collect_on_day(bucket, 8, grace="9d")).totals.deleted == 0
    assert (await collect_on_day(bucket, 9, grace="9d")).totals.deleted == 6


async def test_run_on_a_subdirectory_leaves_the_other_periods(bucket):
    await collect_on_day(bucket, 0)
    await collect_on_day(bucket, 1, prefix="a/")
    assert (await collect_on_day(bucket, 7, prefix="a/")).totals.deleted == 3
    assert set((await collect_on_day(bucket, 7)).deleted) == B_KEYS


async def test_declined_plan_starts_no_period(bucket):
    await collect_on_day(bucket, 0)
    bucket.add_dcp_checkpoint("a/step-3")
    bucket.time += 7 * DAY

    async def decline(report):
        return False

    async with bucket.open(**OPTIONS) as store:
        assert (await store.collect(confirm=decline)).totals.pending == 3
    assert (await collect_on_day(bucket, 14)).totals.pending == 3


async def test_full_record_leaves_the_rest_to_a_later_run(bucket, monkeypatch):
    monkeypatch.setattr(grace_periods, "MAX_PERIODS_PER_RECORD", 1)
    assert "more than 1 pending" in (await collect_on_day(bucket, 0)).warnings[0]
    assert (await collect_on_day(bucket, 7)).totals.deleted == 3
    assert (await collect_on_day(bucket, 14)).totals.deleted == 3


async def test_sharded_and_local_runs_share_their_periods(bucket):
    async with bucket.open(**OPTIONS) as store:
        assert (await collect_in_shards(store, "first")).totals.pending == 6
        await store.collect("second")
        bucket.time += 7 * DAY
        assert (await collect_in_shards(store, "third")).totals.deleted == 6


async def test_pending_manifest_keeps_a_payload_that_is_due():
    bucket = FakeBucket()
    payload = bucket.add_blob("old")
    bucket.add_manifest("t", 1, [payload])
    bucket.add_manifest("t", 2, [bucket.add_blob("new")])
    await collect_on_day(bucket, 0, layout="native")
    manifest = bucket.add_manifest("t", 1, [payload], age=EXPIRED_AGE + 1)

    assert (await collect_on_day(bucket, 7, layout="native")).skipped == {payload: "referenced"}
    assert (await collect_on_day(bucket, 14, layout="native")).deleted == [manifest, payload]


async def test_purge_waits_for_grace():
    bucket = FakeBucket(versioned=True)
    bucket.add("log", b"old", age=EXPIRED_AGE)
    bucket.add("log", b"new", age=EXPIRED_AGE - DAY)
    options = {"layout": "files", "max_age": None, "purge_after": "1d"}

    assert (await collect_on_day(bucket, 0, **options)).totals.pending == 1
    assert (await collect_on_day(bucket, 7, **options)).purged_versions == 1


async def test_stripping_waits_and_deleting_needs_its_own_period():
    bucket = FakeBucket()
    for step in 1, 2:
        for name in "model.safetensors", "optimizer.pt", "scheduler.pt", "config.json":
            bucket.add(f"t/checkpoint-{step}/{name}", b"{}", age=EXPIRED_AGE)
        bucket.add(f"t/checkpoint-{step}/trainer_state.json", b'{"global_step": %d}' % step, age=EXPIRED_AGE)
    options = {"layout": "huggingface", "max_age": "40d", "drop_optimizer_after": "1d"}

    first = await collect_on_day(bucket, 0, **options)
    assert first.totals.pending and not first.deleted and not first.totals.stripped_checkpoints
    assert (await collect_on_day(bucket, 7, **options)).totals.stripped_checkpoints == 1
    assert not (await collect_on_day(bucket, 11, **options)).deleted
    assert "t/checkpoint-1/model.safetensors" in (await collect_on_day(bucket, 18, **options)).deleted


async def test_top_level_grace_reaches_declared_policies_and_a_rule_can_opt_out(bucket):
    config = {
        "grace": "7d",
        "rules": [
            {"match": "a/**", "layout": "torch-dcp", "corpus": "swarm"},
            {"match": "b/**", "layout": "torch-dcp", "max_age": "1d", "grace": "none"},
        ],
        "policies": [build_policy()],
    }
    report = await bucket.collect(config=config)
    assert (set(report.deleted), report.totals.pending) == (B_KEYS, 3)


async def test_inventory_with_grace_is_refused(tmp_path):
    document = {"now": 0, "policies": [build_policy(grace="7d")], "objects": [], "checkpoints": []}
    (tmp_path / "inventory.json").write_text(json.dumps(document))
    with pytest.raises(InvalidInput, match="grace and notify need a bucket"):
        async with asyncret.open(tmp_path / "inventory.json") as store:
            await store.collect()
