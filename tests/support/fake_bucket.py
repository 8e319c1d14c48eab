"""An in-memory bucket with a manual clock and request hooks, and builders for test objects."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import asyncret
from asyncret.core.model import DATA_CLASSES
from asyncret_backends.memory import MemoryStore
from asyncret_backends.prefixed_store import PrefixedStore

HOUR = 3600
DAY = 24 * HOUR
EXPIRED_AGE = 30 * DAY
START_TIME = 1_800_014_400.0  # 2027-01-15 12:00 UTC


def build_policy(corpus="swarm", max_age="7d", **fields):
    ages = dict.fromkeys(DATA_CLASSES, max_age) | fields.pop("ages", {})
    return {"corpus": corpus, "version": "1", "max_age_seconds": ages, **fields}


def build_manifest(task, sequence, objects, complete=True):
    fields = {"task_id": task, "sequence": sequence, "complete": complete, "objects": list(objects)}
    return json.dumps({"format": 1, **fields}).encode()


def get_dcp_keys(prefix, ranks=2, marker=True):
    return [f"{prefix}/__{rank}_0.distcp" for rank in range(ranks)] + [f"{prefix}/.metadata"] * marker


@dataclass(eq=False)
class Hook:
    operation: str
    key_substring: str
    action: Callable[[], Awaitable[None] | None]


# Shared by all instances. `tests/conftest.py` fails a test that leaves a hook in this list.
unfired_hooks: list[Hook] = []


class FakeBucket(MemoryStore):
    def __init__(self, **options):
        self.time = START_TIME
        self.removed: list[str] = []
        self._hooks: list[Hook] = []
        super().__init__(lambda: self.time, **options)

    def open(self, prefix="", **options):
        return asyncret.open(PrefixedStore(self, prefix), **options)

    async def collect(self, run_id=None, prefix="", **options):
        async with self.open(prefix, **options) as store:
            return await store.collect(run_id, details=True)

    async def plan(self, prefix="", **options):
        async with self.open(prefix, **options) as store:
            return await store.plan(details=True)

    def get_data_keys(self):
        return {key for key in self.keys() if ".asyncret/" not in key}

    def get_prefixes(self):
        return {key.rpartition("/")[0] for key in self.get_data_keys()}

    def add_dcp_checkpoint(self, prefix, age=EXPIRED_AGE, size=10, **key_options):
        for key in get_dcp_keys(prefix, **key_options):
            self.add(key, b"x" * size, age=age)

    def add_manifest(self, task, sequence, objects, age=EXPIRED_AGE, corpus="swarm", **fields):
        key = f"{corpus}/manifests/{task}/{sequence}.json"
        self.add(key, build_manifest(task, sequence, objects, **fields), age=age)
        return key

    def add_blob(self, name, age=EXPIRED_AGE):
        return self.add(f"swarm/native_resume/{name}", name.encode(), age=age).key

    async def read_journal(self, run_id):
        journal = asyncret.ObjectJournal(self, ".asyncret/journals/")
        return [entry async for entries in journal.read(run_id) for entry in entries]

    def before(self, operation, key_substring, action):
        """Run `action` once, just before the next `put` or `remove` of a key that contains `key_substring`.

        The test fails if that never happens.
        """
        self._hooks.append(hook := Hook(operation, key_substring, action))
        unfired_hooks.append(hook)

    def before_first_wave(self, action):
        self.before("put", "~wave-", action)

    async def _run_hook(self, operation, keys):
        for hook in self._hooks:
            if hook.operation == operation and any(hook.key_substring in key for key in keys):
                self._hooks.remove(hook)
                unfired_hooks.remove(hook)
                if (result := hook.action()) is not None and hasattr(result, "__await__"):
                    await result
                return

    async def put(self, key, body, **conditions):
        await self._run_hook("put", [key])
        return await super().put(key, body, **conditions)

    async def remove(self, entries, **conditions):
        keys = [entry.key for entry in entries if ".asyncret/" not in entry.key]
        await self._run_hook("remove", keys)
        self.removed += keys
        return await super().remove(entries, **conditions)


class SimulatedCrash(Exception):
    """Simulates the death of the process during a request."""


def raise_crash():
    raise SimulatedCrash
