"""Reloading the manifest index, whose generation tells waves when a shared decision is outdated."""

import pytest

from asyncret.layouts.layout import NATIVE
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret.sources.bucket.manifests import ManifestIndex, load_manifests

pytestmark = pytest.mark.anyio
RULES = Rules([Rule("**", NATIVE)])


async def test_reload_without_change_keeps_generation(fake_bucket):
    fake_bucket.add_manifest("t", 1, [])
    index = await load_manifests(fake_bucket, RULES, ManifestIndex())
    assert (await load_manifests(fake_bucket, RULES, index)).generation == index.generation


@pytest.mark.parametrize("sequence", [1, 2], ids=["overwritten", "added"])
async def test_reload_after_write_increases_generation(fake_bucket, sequence):
    fake_bucket.add_manifest("t", 1, [])
    index = await load_manifests(fake_bucket, RULES, ManifestIndex())
    key = fake_bucket.add_manifest("t", sequence, ["swarm/native_resume/x"])
    reloaded = await load_manifests(fake_bucket, RULES, index)
    assert reloaded.generation > index.generation
    assert list(reloaded.checkpoints[key].objects) == ["swarm/native_resume/x"]


async def test_reload_after_delete_increases_generation(fake_bucket):
    kept_key = fake_bucket.add_manifest("t", 1, [])
    deleted_key = fake_bucket.add_manifest("t", 2, [])
    index = await load_manifests(fake_bucket, RULES, ManifestIndex())
    await fake_bucket.discard([deleted_key])
    reloaded = await load_manifests(fake_bucket, RULES, index)
    assert reloaded.generation > index.generation
    assert list(reloaded.by_key) == [kept_key]
