"""Collecting a user-defined inventory."""

import pytest

import asyncret
from asyncret import Checkpoint, HoldSet
from tests.sources.inventory.helpers import MemoryInventory

pytestmark = pytest.mark.anyio


async def test_holds_are_read_again_before_each_removal(tmp_path):
    inventory = MemoryInventory("a", "b", "c")
    inventory.before_removal = lambda name: inventory.evidence.add("b")
    report = await inventory.create_collector(tmp_path).collect("r", details=True)
    assert (report.deleted, report.skipped) == (["a", "c"], {"b": "evidence_hold"})


async def test_hold_added_during_revalidation_is_honoured(tmp_path):
    class ChangingInventory(MemoryInventory):
        async def current(self):
            return HoldSet(evidence=set(self.evidence))

        async def lookup(self, object_ids):
            if "elsewhere" in self.evidence:
                self.evidence.add("b")
            return await super().lookup(object_ids)

    inventory = ChangingInventory("a", "b", "c")
    inventory.before_removal = lambda name: inventory.evidence.add("elsewhere")
    report = await inventory.create_collector(tmp_path).collect("r", details=True)
    assert (report.deleted, report.skipped) == (["a", "c"], {"b": "evidence_hold"})


async def test_failed_removal_is_journaled_and_resumed_with_manifests_first(tmp_path):
    inventory = MemoryInventory("blob", "c1", "c2")
    inventory.checkpoint_list = [Checkpoint("c1", "t", 1, True, ["blob"]), Checkpoint("c2", "t", 2, True)]
    inventory.before_removal = lambda name: 1 / 0
    failed = await inventory.create_collector(tmp_path).collect("r")
    assert (failed.needs_resume, list(failed.errors), len(inventory.objects_by_id)) == (True, ["c1"], 3)
    inventory.before_removal = lambda name: None
    assert (await inventory.create_collector(tmp_path).collect("r", details=True)).deleted == ["c1", "blob"]


def test_hold_set_with_bare_string_is_refused():
    with pytest.raises(asyncret.InvalidInput, match=r"HoldSet\.restoring: give a collection"):
        HoldSet(restoring="c2")
