"""verify finds each kind of damage, and none in an intact target."""

import json

import pytest

from tests.support import cli
from tests.support.fake_bucket import EXPIRED_AGE, FakeBucket

pytestmark = pytest.mark.anyio
JOURNAL_PREFIX = ".asyncret/journals/r/"


async def build_collected_bucket():
    fake_bucket = FakeBucket()
    for number in 1, 2:
        fake_bucket.add_manifest("t", number, [fake_bucket.add_blob(str(number))])
    fake_bucket.add("note", age=EXPIRED_AGE)
    async with fake_bucket.open() as store:
        await store.add_hold("note", kind="evidence")
    await fake_bucket.collect("r", layout="native", max_age="7d")
    return fake_bucket


async def list_problems(fake_bucket):
    entries_before = await fake_bucket.scan_sorted([""])
    async with fake_bucket.open() as store:
        checks = await store.verify()
    assert await fake_bucket.scan_sorted([""]) == entries_before
    return [check.message for check in checks.checks if check.status != "ok"]


async def test_verify_intact_target_with_incomplete_manifest_finds_no_problem():
    fake_bucket = await build_collected_bucket()
    fake_bucket.add_manifest("t", 3, ["swarm/native_resume/soon"], complete=False)
    assert await list_problems(fake_bucket) == []


@pytest.mark.parametrize(
    ("prefix", "index", "body", "expected_text"),
    [
        ("swarm/native_resume/", 0, None, "2.json names what does not exist: swarm/native_resume/2"),
        ("swarm/manifests/", 0, b'{"format": 1', "cannot tell what the manifest"),
        ("note", 0, None, "is on note, which does not exist"),
        (".asyncret/holds/", 0, b"{", "cannot read"),
        (JOURNAL_PREFIX, 1, None, "is missing"),
        (JOURNAL_PREFIX, 1, b"{", "damaged"),
        (JOURNAL_PREFIX, -1, None, "has lost its last entries"),
    ],
)
async def test_verify_damaged_target_names_the_damage(prefix, index, body, expected_text):
    fake_bucket = await build_collected_bucket()
    key = (await fake_bucket.list_prefix(prefix))[index].key
    if body is None:
        await fake_bucket.discard([key])
    else:
        fake_bucket.add(key, body)
    [problem] = await list_problems(fake_bucket)
    assert expected_text in problem


def test_verify_document_with_dangling_name_exits_1_and_escapes_the_name(tmp_path):
    checkpoint = {
        "checkpoint_id": "c",
        "task_id": "t",
        "sequence": 1,
        "complete": True,
        "objects": ["\x1b[2J"],
    }
    stored = {"object_id": "c", "corpus": "swarm", "data_class": "native_resume", "created_at": 1}
    (path := tmp_path / "d.json").write_text(json.dumps({"objects": [stored], "checkpoints": [checkpoint]}))
    assert "c names what does not exist: \\x1b[2J" in cli.run("verify", path, expect=1).stdout
