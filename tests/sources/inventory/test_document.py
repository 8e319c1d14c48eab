"""An inventory that is one JSON file."""

import json

import pytest

import asyncret
from tests.sources.inventory.helpers import write_document
from tests.support import cli

pytestmark = pytest.mark.anyio


def test_collection_removes_objects_and_preserves_all_other_fields(tmp_path):
    path = tmp_path / "inventory.json"
    checkpoints = [
        ("old", "t", 1, ["x"]),
        ("tie-a", "t", 2, []),
        ("tie-b", "t", 2, ["y"]),
        ("no-manifest", "t", 0, ["z"]),
        ("ended", "u", 1, []),
        ("read", "u", 0, []),
    ]
    names = ["old", "tie-a", "tie-b", "ended", "read", "x", "y", "z", "y/x"]
    before = write_document(path, names, checkpoints, active_tasks=["t"], restoring=["read"], evidence=["y"])

    report = json.loads(cli.run("collect", path).stdout)

    assert report["deleted"] == ["ended", "old", "x", "z", "y/x"]
    assert report["retention_protected_objects"] == {"active_restore": 1, "latest_checkpoint": 3}
    kept = [entry for entry in before["objects"] if entry["object_id"] not in report["deleted"]]
    assert json.loads(path.read_text()) == before | {"objects": kept}


async def test_edit_during_a_run_is_honoured_and_preserved(tmp_path):
    path = tmp_path / "inventory.json"
    write_document(path, ["a", "b"])

    def edit_document(event):
        if getattr(event, "settled", None) == 0:
            write_document(path, ["a", "b", "new"], evidence=["b"])

    async with asyncret.open(path, listener=edit_document) as store:
        report = await store.collect(details=True)
    assert (report.deleted, report.skipped) == (["a"], {"b": "evidence_hold"})
    assert [entry["object_id"] for entry in json.loads(path.read_text())["objects"]] == ["b", "new"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"holds"', '"hold"', "did you mean 'holds'"),
        ('"evidence"', '"evidense"', "evidense"),
        ('"by": "me"', '"retension": "retain-until-deleted"', "did you mean 'retention'"),
        ('"by": "me"', '"retention": "forever"', "retention"),
        ('"object_id": "b"', '"object_id": "a"', "'a' is given 2 times"),
        ('"comment"', '"holds"', "'holds' is given 2 times"),
        ("1000000000.0", '"2001-09-09"', "created_at"),
        ("1000000000.0", "NaN", "NaN"),
        ('["a"]', '["a "]', "'a ' names nothing; did you mean 'a'"),
        ('"7d"', "0", "max_age_seconds"),
        ("}]", "", "line 1"),
    ],
)
async def test_invalid_document_is_refused_and_nothing_is_written(tmp_path, old, new, message):
    path = tmp_path / "inventory.json"
    write_document(path, ["a", "b"], evidence=["a"])
    text = path.read_text().replace(old, new)
    path.write_text(text)
    with pytest.raises(asyncret.InvalidInput, match=message):
        async with asyncret.open(path) as store:
            await store.collect()
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], text)


def test_plan_with_journal_and_run_id_writes_nothing_and_json_keeps_decisions(tmp_path):
    path = tmp_path / "inventory.json"
    content = write_document(path, ["a", "b"], evidence=["b"])
    arguments = path, "--journal", tmp_path / "journal.jsonl", "--run-id", "r", "--json"
    expected = {"a": "eligible", "b": "evidence_hold"}
    assert json.loads(cli.run("plan", *arguments).stdout)["decisions"] == expected
    assert (list(tmp_path.iterdir()), json.loads(path.read_text())) == ([path], content)
    assert json.loads(cli.run("collect", *arguments).stdout)["decisions"] == expected
