"""The resolver of manifest names, and its use by restore holds and undo."""

import pytest

import asyncret
from asyncret.layouts.manifest_references import resolve_manifest_references
from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, FakeBucket, build_manifest

pytestmark = pytest.mark.anyio
MANIFEST_KEY = "store/swarm/manifests/t/1.json"
COMPOSED = "swarm/native_resume/caf\u00e9"
DECOMPOSED = "swarm/native_resume/cafe\u0301"


def test_resolve_exact_names_gives_one_candidate_each():
    references = resolve_manifest_references(MANIFEST_KEY, "store/", ["swarm/preview/a", "swarm/preview/b"])
    assert references.keys == ["store/swarm/preview/a", "store/swarm/preview/b"]
    assert references.candidates == [("store/swarm/preview/a",), ("store/swarm/preview/b",)]
    assert not references.inexact_names


def test_resolve_inexact_name_adds_candidates_in_the_corpus():
    references = resolve_manifest_references(MANIFEST_KEY, "store/", ["swarm/preview/a", "./x"])
    assert references.candidates == [
        ("store/swarm/preview/a",),
        ("store/./x", "store/x", "store/swarm/x", "store/swarm/native_resume/x"),
    ]
    assert list(references.inexact_names) == ["./x"]


def test_resolve_non_ascii_name_adds_other_unicode_form_and_is_exact():
    references = resolve_manifest_references("swarm/manifests/t/1.json", "", [COMPOSED])
    assert references.candidates == [(COMPOSED, DECOMPOSED)]
    assert not references.inexact_names


async def test_restore_hold_with_corpus_relative_name_protects_the_object(fake_bucket):
    blob_key = fake_bucket.add_blob("x")
    manifest_key = fake_bucket.add_manifest("t", 1, ["x"])
    fake_bucket.add_manifest("t", 2, [])
    async with fake_bucket.open() as store:
        await store.add_hold(manifest_key, kind="restore")
    await fake_bucket.discard([manifest_key])
    report = await fake_bucket.collect(layout="native", max_age="7d")
    assert report.decisions[blob_key] == "active_restore"


@pytest.mark.parametrize("name", ["../x", "/x", "a//x", "file:///x", "a\\x", "../", "x "])
async def test_restore_hold_on_local_manifest_with_malformed_name_is_granted(tmp_path, name):
    manifest_key = "swarm/manifests/t/1.json"
    cli.write_files(tmp_path / "root", [manifest_key, "swarm/native_resume/x"], EXPIRED_AGE)
    (tmp_path / "root" / manifest_key).write_bytes(build_manifest("t", 1, [name]))
    async with asyncret.open(tmp_path / "root") as store:
        hold = await store.add_hold(manifest_key, kind="restore")
        assert [listed.id for listed in await store.holds()] == [hold.id]


@pytest.mark.parametrize(("name", "key"), [("x", "swarm/native_resume/x"), (COMPOSED, DECOMPOSED)])
async def test_undo_with_ambiguous_name_restores_the_manifest(name, key):
    bucket = FakeBucket(versioned=True)
    bucket.add(key, age=EXPIRED_AGE)
    manifest_key = bucket.add_manifest("t", 1, [name])
    bucket.add_manifest("t", 2, [])
    assert (await bucket.collect("r", layout="native", max_age="7d")).deleted == [manifest_key, key]
    async with bucket.open() as store:
        await store.undo("r", wait=0)
    assert {manifest_key, key} <= bucket.get_data_keys()
