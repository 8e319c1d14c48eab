"""A user's inventory that changes while a wave removes its objects."""

from contextlib import nullcontext

import pytest

from asyncret import Checkpoint, Removal, StoredObject
from tests.sources.inventory.helpers import MemoryInventory
from tests.support.fake_bucket import START_TIME

pytestmark = pytest.mark.anyio


class RecordingInventory(MemoryInventory):
    def __init__(self, *names):
        super().__init__(*names)
        self.batches = []

    def add_manifest(self, name):
        self.objects_by_id[name] = StoredObject(name, "swarm", "native_resume", START_TIME)

    def commit(self, name, task, objects):
        self.add_manifest(name)
        self.checkpoint_list.append(Checkpoint(name, task, len(self.checkpoint_list) + 1, True, objects))

    def run_before_removal(self, trigger, action):
        self.before_removal = lambda name: name == trigger and action()

    async def remove(self, objects):
        self.batches.append([stored.object_id for stored in objects])
        return await super().remove(objects)

    async def collect(self, directory):
        return await self.create_collector(directory).collect("r", details=True)


class TokenInventory(RecordingInventory):
    async def token(self):
        return frozenset(self.evidence)


class LockedTokenInventory(TokenInventory):
    def exclusive(self):
        return nullcontext()


@pytest.mark.parametrize("inventory_type", [RecordingInventory, TokenInventory])
async def test_object_referenced_by_new_checkpoint_is_skipped(inventory_type, tmp_path):
    inventory = inventory_type("a", "b", "c")
    inventory.run_before_removal("a", lambda: inventory.commit("new", "t", ["b"]))
    report = await inventory.collect(tmp_path)
    assert (report.deleted, report.skipped) == (["a", "c"], {"b": "latest_checkpoint"})


@pytest.mark.parametrize("collection_type", [list, set, dict])
async def test_object_added_in_place_to_existing_checkpoint_is_skipped(collection_type, tmp_path):
    inventory = RecordingInventory("a", "b")
    names = collection_type()
    inventory.commit("c1", "t", names)
    inventory.run_before_removal(
        "a", lambda: names.append("b") if collection_type is list else names.update({"b": 1})
    )
    assert (await inventory.collect(tmp_path)).skipped == {"b": "latest_checkpoint"}


async def test_object_referenced_through_another_manifest_is_skipped(tmp_path):
    inventory = RecordingInventory("a", "base", "blob", "latest")
    inventory.checkpoint_list = [
        Checkpoint("a", "t", 1, True),
        Checkpoint("base", "t", 2, True, ["blob"]),
        Checkpoint("latest", "t", 3, True),
    ]
    inventory.run_before_removal("a", lambda: inventory.commit("adapter", "other", ["base"]))
    report = await inventory.collect(tmp_path)
    assert (report.deleted, report.skipped.keys()) == (["a"], {"base", "blob"})


async def test_object_of_checkpoint_whose_manifest_appears_is_skipped(tmp_path):
    inventory = RecordingInventory("a", "b")
    inventory.checkpoint_list = [Checkpoint("c1", "t", 1, True, ["b"])]
    inventory.run_before_removal("a", lambda: inventory.add_manifest("c1"))
    assert (await inventory.collect(tmp_path)).skipped == {"b": "latest_checkpoint"}


@pytest.mark.parametrize("loss", ["checkpoint", "manifest", "completeness"])
async def test_checkpoint_that_becomes_latest_is_skipped(loss, tmp_path):
    inventory = RecordingInventory("c1", "c2", "c3")
    inventory.checkpoint_list = [Checkpoint(f"c{sequence}", "t", sequence, True) for sequence in (1, 2, 3)]

    def lose_latest():
        if loss == "manifest":
            del inventory.objects_by_id["c3"]
        else:
            inventory.checkpoint_list[2:] = [] if loss == "checkpoint" else [Checkpoint("c3", "t", 3, False)]

    inventory.run_before_removal("c1", lose_latest)
    assert (await inventory.collect(tmp_path)).skipped == {"c2": "latest_checkpoint"}


async def test_checkpoint_committed_during_second_revalidation_is_honoured(tmp_path):
    class ChangingInventory(RecordingInventory):
        async def lookup(self, object_ids):
            if self.evidence and not self.checkpoint_list:
                self.commit("new", "t", ["b"])
            return await super().lookup(object_ids)

    inventory = ChangingInventory("a", "b")
    inventory.run_before_removal("a", lambda: inventory.evidence.add("elsewhere"))
    assert (await inventory.collect(tmp_path)).skipped == {"b": "latest_checkpoint"}


async def test_constant_commits_in_other_tasks_do_not_stall_the_run(tmp_path):
    class ChangingInventory(RecordingInventory):
        async def checkpoints(self):
            self.commit(f"new-{len(self.checkpoint_list)}", "busy", [])
            return self.checkpoint_list

    assert (await ChangingInventory("a", "b", "c").collect(tmp_path)).deleted == ["a", "b", "c"]


async def test_reordered_checkpoints_with_nan_metrics_do_not_stall_the_run(tmp_path):
    class UnorderedInventory(RecordingInventory):
        async def checkpoints(self):
            self.checkpoint_list.reverse()
            return [
                Checkpoint(
                    f"c{step}",
                    "t",
                    step,
                    True,
                    [f"x{index}" for index in self.checkpoint_list],
                    {"loss": float("nan")},
                )
                for step in self.checkpoint_list
            ]

    inventory = UnorderedInventory("c1", "c2", "c3")
    inventory.checkpoint_list = [1, 2, 3]
    assert (await inventory.collect(tmp_path)).deleted == ["c1", "c2"]


async def test_inventory_with_lock_and_token_is_removed_in_one_batch(tmp_path):
    inventory = LockedTokenInventory("a", "b", "c")
    await inventory.collect(tmp_path)
    assert inventory.batches == [["a", "b", "c"]]


@pytest.mark.parametrize(
    ("removes_atomically", "expected_batches"),
    [(False, [["outer"], ["inner"]]), (True, [["outer", "inner"]])],
)
async def test_manifest_chain_is_removed_in_one_batch_only_if_atomic(
    removes_atomically, expected_batches, tmp_path
):
    inventory = LockedTokenInventory("outer", "inner")
    inventory.removes_atomically = removes_atomically
    inventory.checkpoint_list = [
        Checkpoint("outer", "t", 2, False, ["inner"]),
        Checkpoint("inner", "t", 1, False),
    ]
    await inventory.collect(tmp_path)
    assert inventory.batches == expected_batches


async def test_atomic_inventory_without_batches_keeps_what_an_unremoved_manifest_references(tmp_path):
    class FailingInventory(RecordingInventory):
        removes_atomically = True

        async def remove(self, objects):
            return (
                {"outer": Removal.FAILED}
                if objects[0].object_id == "outer"
                else await super().remove(objects)
            )

    inventory = FailingInventory("outer", "inner")
    inventory.checkpoint_list = [
        Checkpoint("outer", "t", 2, False, ["inner"]),
        Checkpoint("inner", "t", 1, False),
    ]
    await inventory.collect(tmp_path)
    assert inventory.objects_by_id.keys() == {"outer", "inner"}
