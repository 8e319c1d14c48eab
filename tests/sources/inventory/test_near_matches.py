"""Ids in an inventory that nearly match an existing id."""

import json

import pytest

import asyncret
from asyncret import Checkpoint
from tests.sources.inventory.helpers import MemoryInventory, write_document

pytestmark = pytest.mark.anyio

ID = "caf\u00e9-2"
MISSPELLINGS = [
    "Caf\u00e9-2",
    f"{ID} ",
    f"\t{ID}",
    "cafe\u0301-2",
    f"{ID}\u200b",
    f"{ID}\u00a0",
    f"./{ID}",
    f"{ID}/",
]
# For each field: the object ids, the checkpoints and the holds of a document that has `text` in it.
DOCUMENTS = {
    "restoring": lambda text: ([ID], [(ID, "t", 1, [])], {"restoring": [text]}),
    "restoring-without-manifest": lambda text: (["x"], [(ID, "t", 1, ["x"])], {"restoring": [text]}),
    "evidence": lambda text: (["c", ID], [("c", "t", 1, [ID])], {"evidence": [text]}),
    "active_tasks": lambda text: (["c"], [("c", ID, 1, [])], {"active_tasks": [text]}),
    "checkpoint_id": lambda text: ([ID], [(text, "t", 1, [])], {"active_tasks": ["t"]}),
    "objects": lambda text: (["b", "c", ID], [("b", "t", 1, [ID]), ("c", "t", 2, [text])], {}),
}


async def collect_document(path):
    async with asyncret.open(path) as store:
        return await store.collect(details=True)


@pytest.mark.parametrize("field", DOCUMENTS)
@pytest.mark.parametrize("misspelling", MISSPELLINGS, ids=ascii)
async def test_document_with_near_match_is_refused_naming_both(field, misspelling, tmp_path):
    names, checkpoints, holds = DOCUMENTS[field](misspelling)
    path = tmp_path / "inventory.json"
    content = write_document(path, names, checkpoints, **holds)
    with pytest.raises(asyncret.InvalidInput) as refusal:
        await collect_document(path)
    assert f"{misspelling!a} names nothing; did you mean {ID!a}?" in str(refusal.value)
    assert (list(tmp_path.iterdir()), json.loads(path.read_text())) == ([path], content)


async def test_checkpoint_with_misspelt_active_task_id_is_refused(tmp_path):
    checkpoints = [("c1", "llama", 1, []), ("c2", "llama ", 2, [])]
    path = tmp_path / "inventory.json"
    write_document(path, ["c1", "c2"], checkpoints, active_tasks=["llama"])
    with pytest.raises(asyncret.InvalidInput, match="'llama ' is not an active task; did you mean 'llama'"):
        await collect_document(path)


async def test_existing_ids_that_differ_in_case_are_distinct_before_and_after_collection(tmp_path):
    checkpoints = [("c", "t", 1, ["x"]), ("C", "t", 2, ["X"]), ("d", "T", 1, [])]
    holds = {"active_tasks": ["t", "not-started"], "evidence": ["not-written"]}
    path = tmp_path / "inventory.json"
    write_document(path, ["c", "C", "d", "x", "X"], checkpoints, **holds)
    assert (await collect_document(path)).deleted == ["c", "d", "x"]
    assert (await collect_document(path)).deleted == []


async def test_user_defined_inventory_with_near_match_is_refused(tmp_path):
    inventory = MemoryInventory("a", "c1")
    inventory.checkpoint_list = [Checkpoint("c1", "t", 1, True, ["A"])]
    with pytest.raises(asyncret.InvalidInput, match="'A' names nothing; did you mean 'a'"):
        await inventory.create_collector(tmp_path).collect()
    assert len(inventory.objects_by_id) == 2


async def test_near_match_held_during_a_run_stops_it(tmp_path):
    inventory = MemoryInventory("a", "b")
    inventory.before_removal = lambda name: inventory.evidence.add("B")
    report = await inventory.create_collector(tmp_path).collect()
    assert "did you mean 'b'" in report.errors["b"]
    assert list(inventory.objects_by_id) == ["b"]
