"""References that other programs write during a run, in a target that is slow to list."""

import anyio
import pytest

from asyncret.sources.bucket import shared_loader
from asyncret.sources.bucket.wave import WAVE_TIMEOUT_SECONDS
from tests.collector.helpers import NATIVE_OPTIONS

pytestmark = pytest.mark.anyio


@pytest.fixture
def blobs(fake_bucket, monkeypatch):
    """Sixty expired objects, each in a wave of its own."""
    monkeypatch.setattr("asyncret.collector.plan.PLAN_BATCH_SIZE", 1)
    monkeypatch.setattr("asyncret.sources.bucket.guard.Guard.wave_size", 1)
    monkeypatch.setattr(shared_loader, "BATCH_INTERVAL_SECONDS", 0.02)
    fake_bucket.add_manifest("t", 1, [])
    return [fake_bucket.add_blob(f"{index:02}") for index in range(60)]


def delay_manifest_listings(fake_bucket, get_seconds):
    """Listing number `index` takes `get_seconds(index)`. Returns a list that gains an item for each."""
    children, listings = fake_bucket.list_children, []

    async def list_slowly(prefix):
        if not prefix:
            fake_bucket.time += get_seconds(len(listings))
            listings.append(prefix)
            await anyio.sleep(0.01)
        return await children(prefix)

    fake_bucket.list_children = list_slowly
    return listings


@pytest.mark.parametrize(
    "get_seconds", [lambda index: 5, lambda index: 100 if index == 1 else 0], ids=["slow", "one stall"]
)
async def test_wave_manifest_written_during_an_earlier_wave_keeps_its_object(fake_bucket, blobs, get_seconds):
    delay_manifest_listings(fake_bucket, get_seconds)
    fake_bucket.before("remove", blobs[0], lambda: fake_bucket.add_manifest("foreign", 1, [blobs[-1]], age=0))
    report = await fake_bucket.collect(**NATIVE_OPTIONS)
    assert (report.skipped.keys(), len(report.deleted)) == ({blobs[-1]}, len(blobs) - 1)


async def test_waves_slow_listing_is_shared_by_all_that_are_open(fake_bucket, blobs):
    listings = delay_manifest_listings(fake_bucket, lambda index: 5)
    assert len((await fake_bucket.collect(**NATIVE_OPTIONS)).deleted) == len(blobs)
    assert len(listings) == 4  # the scan, the first wave, and two rounds


async def test_run_listing_longer_than_a_wave_still_finishes(fake_bucket, blobs):
    delay_manifest_listings(fake_bucket, lambda index: 2 * WAVE_TIMEOUT_SECONDS)
    assert len((await fake_bucket.collect(**NATIVE_OPTIONS)).deleted) == len(blobs)
