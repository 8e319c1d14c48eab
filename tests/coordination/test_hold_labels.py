"""The reason and owner of a hold, and evidence holds that expire."""

import pytest

import asyncret
from tests.sources.protection.helpers import POLICY, add_training_run, get_steps
from tests.support import cli
from tests.support.fake_bucket import DAY, EXPIRED_AGE

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("kind", ["restore", "evidence"])
async def test_label_survives_renewal_and_is_explained(fake_bucket, kind):
    add_training_run(fake_bucket)
    async with fake_bucket.open(**POLICY) as store:
        hold = await store.add_hold(
            "run-a/step-1/.metadata", kind=kind, ttl="1d", reason="paper", owner="ann"
        )
        await store.renew_hold(hold.id, ttl="2d")
        (renewed,) = await store.holds()
        explanation = await store.explain("run-a/step-1")
    assert (renewed.reason, renewed.owner, renewed.ttl) == ("paper", "ann", 2 * DAY)
    assert explanation.detail.startswith(f"hold {hold.id} of ann, until 2027-01-17")
    assert explanation.detail.endswith(": paper")


async def test_evidence_hold_ends_after_its_ttl(fake_bucket):
    add_training_run(fake_bucket)
    async with fake_bucket.open(**POLICY) as store:
        await store.add_hold("run-a/step-1", kind="evidence", ttl="1d")
        await store.collect()
        assert get_steps(fake_bucket) == {1, 4}
        fake_bucket.time += 2 * DAY
        await store.collect()
    assert get_steps(fake_bucket) == {4}


@pytest.mark.parametrize("reason", [7, "\udc80", "x" * 1001])
async def test_invalid_reason_is_rejected(fake_bucket, reason):
    add_training_run(fake_bucket)
    async with fake_bucket.open() as store:
        with pytest.raises(asyncret.InvalidInput, match="reason"):
            await store.add_hold("run-a", kind="evidence", reason=reason)
        assert await store.holds() == []


def test_console_shows_label_as_text(tmp_path):
    cli.write_files(tmp_path, ["logs/a"], EXPIRED_AGE)
    label = "--reason", "[bold]audit {0}\x1b[2J", "--owner", "ann"
    cli.run("hold", "add", tmp_path, "logs/a", "--kind", "evidence", "--ttl", "30d", *label)
    listed = cli.run("hold", "list", tmp_path).stdout
    explained = cli.run("explain", tmp_path, "logs/a", "--layout", "files", "--max-age", "7d").stdout
    for output in listed, explained:
        assert "[bold]audit {0}" in output
        assert "ann" in output
        assert "\x1b" not in output
