"""An in-memory inventory, and a writer of inventory documents."""

import json

from asyncret import Collector, FileJournal, HoldSet, Policies, Removal, StoredObject
from tests.support.fake_bucket import EXPIRED_AGE, START_TIME, build_policy


class MemoryInventory:
    """An `Inventory` and `Holds` without any of the optional members."""

    def __init__(self, *names):
        self.objects_by_id = {
            name: StoredObject(name, "swarm", "native_resume", START_TIME - EXPIRED_AGE) for name in names
        }
        self.checkpoint_list = []
        self.evidence = set()
        self.before_removal = lambda name: None

    async def objects(self):
        yield list(self.objects_by_id.values())

    async def checkpoints(self):
        return self.checkpoint_list

    async def lookup(self, object_ids):
        return [self.objects_by_id[name] for name in object_ids if name in self.objects_by_id]

    async def remove(self, objects):
        for stored in objects:
            self.before_removal(stored.object_id)
            del self.objects_by_id[stored.object_id]
        return {stored.object_id: Removal.DELETED for stored in objects}

    async def current(self):
        return HoldSet(evidence=self.evidence)

    def create_collector(self, directory):
        journal = FileJournal(directory / "journal.jsonl")
        return Collector(self, self, Policies.parse([build_policy()]), journal, clock=lambda: START_TIME)


def write_document(path, names, checkpoints=(), **holds):
    content = {
        "comment": "é is preserved",
        "policies": [build_policy()],
        "objects": [
            {
                "object_id": name,
                "corpus": "swarm",
                "data_class": "native_resume",
                "created_at": 1e9,
                "by": "me",
            }
            for name in names
        ],
        "checkpoints": [
            {
                "checkpoint_id": name,
                "task_id": task,
                "sequence": sequence,
                "complete": True,
                "objects": objects,
            }
            for name, task, sequence, objects in checkpoints
        ],
        "holds": holds,
    }
    path.write_text(json.dumps(content))
    return content
