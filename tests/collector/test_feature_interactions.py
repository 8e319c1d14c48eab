"""Locks, purges and undo beside chains of manifests, `keep_if` and `auto`."""

from dataclasses import replace

import pytest

from asyncret_backends.types import ObjectLock
from tests.support.fake_bucket import (
    DAY,
    EXPIRED_AGE,
    FakeBucket,
    SimulatedCrash,
    build_policy,
    get_dcp_keys,
    raise_crash,
)
from tests.support.versions import hide_key

pytestmark = pytest.mark.anyio


class LockingBucket(FakeBucket):
    locked_keys = ()

    @property
    def capabilities(self):
        return replace(super().capabilities, object_locking=self)

    async def has_object_lock(self, *prefixes):
        return True

    async def get_object_lock(self, key, version_id=None):
        return ObjectLock(legal_hold=key in self.locked_keys, retain_until=0)


def build_options(layout, policy_fields=None, **rule):
    rules = [{"match": "**", "layout": layout, "corpus": "swarm", **rule}]
    return {"config": {"rules": rules, "policies": [build_policy(**policy_fields or {})]}}


async def hide_keys(fake_bucket, keys):
    for key in keys:
        await hide_key(fake_bucket, key)


async def test_manifest_locked_after_planning_keeps_its_whole_chain():
    fake_bucket = LockingBucket(versioned=True)
    first = fake_bucket.add_manifest("t", 2, [fake_bucket.add_manifest("t", 1, [fake_bucket.add_blob("x")])])
    fake_bucket.add_manifest("t", 3, [])
    fake_bucket.before_first_wave(lambda: setattr(fake_bucket, "locked_keys", [first]))
    assert (await fake_bucket.collect(**build_options("native"))).deleted == []


@pytest.mark.parametrize("rule", [{"retention": "retain-until-deleted"}, {"keep_if": "true"}])
async def test_auto_rule_retention_in_native_root_keeps_objects(versioned_bucket, rule):
    for number in 1, 2:
        versioned_bucket.add_manifest("t", number, [versioned_bucket.add_blob(str(number))])
    assert (await versioned_bucket.collect(**build_options("auto", **rule))).deleted == []


async def test_keep_if_on_hidden_checkpoint_sees_its_task_and_step():
    fake_bucket = FakeBucket(versioned=True)
    for prefix in "a-release/step-1", "other/step-1", "other/step-50":
        fake_bucket.add_dcp_checkpoint(prefix)
        await hide_keys(fake_bucket, get_dcp_keys(prefix))
    fake_bucket.time += 4 * DAY
    keep_if = 'task.endsWith("-release") || step % 50 == 0'
    report = await fake_bucket.collect(**build_options("torch-dcp", {"purge_after": "3d"}, keep_if=keep_if))
    assert {name.rpartition("/")[0] for name in report.deleted} == {"other/step-1"}


async def test_keep_if_on_step_keeps_hidden_manifest_with_non_numeric_name():
    fake_bucket = FakeBucket(versioned=True)
    keys = ["swarm/manifests/t/7.json", "swarm/manifests/t/final.json"]
    for key in keys:
        fake_bucket.add(key, b"{}", age=EXPIRED_AGE)
    await hide_keys(fake_bucket, keys)
    fake_bucket.time += 4 * DAY
    report = await fake_bucket.collect(
        **build_options("native", {"purge_after": "3d"}, keep_if="step == 100")
    )
    assert {name.partition("?")[0] for name in report.deleted} == {keys[0]}


async def test_undo_of_abandoned_run_ignores_much_later_delete():
    fake_bucket = FakeBucket(versioned=True)
    fake_bucket.add("a", age=EXPIRED_AGE)
    fake_bucket.before_first_wave(raise_crash)
    with pytest.raises(SimulatedCrash):
        await fake_bucket.collect("r", layout="files", max_age="7d")
    async with fake_bucket.open() as store:
        await store.abandon_run("r")
        fake_bucket.time += EXPIRED_AGE
        await hide_keys(fake_bucket, ["a"])
        assert (await store.undo("r", details=True)).results == {"a": "not_ours"}
