"""Adding, renewing and releasing holds, and what they protect."""

import pytest

from asyncret import HoldLost, InvalidInput, RetentionRefused
from tests.coordination.helpers import DCP_POLICY
from tests.support.fake_bucket import DAY, HOUR, get_dcp_keys

pytestmark = pytest.mark.anyio


async def test_restore_hold_after_ttl_expires_and_evidence_hold_does_not(bucket):
    async with bucket.open("team/") as store:
        restore = await store.add_hold("run/step-1", kind="restore")
        evidence = await store.add_hold("run/step-10/", kind="evidence")
        assert restore.ends_at == bucket.time + DAY
        assert (await bucket.collect(**DCP_POLICY)).deleted == []
        bucket.time += 3 * DAY
        await bucket.collect(**DCP_POLICY)
        assert bucket.get_prefixes() == {"team/run/step-10", "team/run/step-20"}
        assert [(hold.id, hold.keys) for hold in await store.holds()] == [(evidence.id, ("run/step-10",))]
        await store.release_hold(evidence.id)
    await bucket.collect(**DCP_POLICY)
    assert bucket.get_prefixes() == {"team/run/step-20"}


async def test_hold_on_prefix_covers_descendants_but_not_longer_sibling_names(bucket):
    async with bucket.open() as store:
        await store.add_hold("team/run/step-1", kind="restore")
        assert (await bucket.plan("team/run/", **DCP_POLICY)).totals.eligible == 3
        await store.add_hold("team", kind="evidence")
        assert (await bucket.plan("team/run/", **DCP_POLICY)).totals.eligible == 0


async def test_restore_hold_with_collector_of_other_layout_keeps_whole_checkpoint(bucket):
    async with bucket.open() as store:
        await store.add_hold("team/run/step-1/.metadata", kind="restore")
    await bucket.collect(prefix="team/", layout="files", max_age="7d", include_checkpoints=True)
    assert {key for key in bucket.get_data_keys() if key.startswith("team/")} == set(
        get_dcp_keys("team/run/step-1")
    )


async def test_renew_hold_after_expiry_succeeds_only_if_keys_exist(bucket):
    async with bucket.open("team/run/") as store:
        first, second = [await store.add_hold(key, kind="restore", ttl="1h") for key in ("step-1", "step-10")]
        bucket.time += 2 * HOUR
        assert (await store.renew_hold(first.id)).ends_at == bucket.time + HOUR
        await bucket.collect(**DCP_POLICY)
        with pytest.raises(HoldLost):
            await store.renew_hold(second.id)
    assert bucket.get_prefixes() == {"team/run/step-1", "team/run/step-20"}


async def test_restore_hold_on_incomplete_checkpoint_is_refused(bucket):
    bucket.add_dcp_checkpoint("team/run/step-30", marker=False)
    expected_reasons = {
        "team/run/step-30": "incomplete",
        "team/run/step-30/__0_0.distcp": "incomplete",
        "team/run/step-2": "absent",
        bucket.add_manifest("t", 1, [], complete=False): "incomplete",
        bucket.add_manifest(
            "t", 2, [bucket.add_manifest("t", 3, ["swarm/native_resume/lost"])]
        ): "incomplete",
    }
    async with bucket.open() as store:
        for key, reason in expected_reasons.items():
            with pytest.raises(RetentionRefused) as refusal:
                await store.add_hold(key, kind="restore")
            assert refusal.value.reason == reason
        assert await store.holds() == []


@pytest.mark.parametrize("key", ["", "/etc", "../x", "a/../../x", "s3://bucket/x"])
async def test_key_outside_target_is_refused(fake_bucket, key):
    async with fake_bucket.open("team/") as store:
        with pytest.raises(InvalidInput):
            await store.add_hold(key, kind="evidence")
        with pytest.raises(InvalidInput):
            await store.release_hold(key)
        with pytest.raises(InvalidInput):
            await store.commit(key, [])
    assert fake_bucket.keys() == []


async def test_collect_with_unreadable_hold_is_refused(bucket):
    bucket.add(".asyncret/holds/ab.cd.json", b'{"format": 1, "ki')
    with pytest.raises(RetentionRefused, match=r"holds/ab\.cd\.json"):
        await bucket.collect(**DCP_POLICY)
