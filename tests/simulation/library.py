"""Checkpoints, file histories and named data in one native root: their actors, and the checks on scopes."""

import hashlib
import json
import logging
from contextlib import suppress

import anyio

from asyncret import AmbiguousName, NotFound
from asyncret.core.keys import CONTROL_PREFIX
from asyncret.layouts.scope_keys import (
    build_object_key,
    build_record_key,
    get_scope_prefix,
    hash_owner,
    parse_scope_prefix,
)
from asyncret.operations.run_index import JOURNALS_PREFIX
from tests.simulation import actors
from tests.simulation.named_data import NamedDataUsers, get_first_name
from tests.simulation.native import MANIFESTS_PREFIX, TASKS, NativeLayout, parse_record
from tests.support.fake_bucket import EXPIRED_AGE

SCOPES_PREFIX = "swarm/asyncret-scopes/"
BODIES = (b"p", b"q", b"r", b"s")
KEEP_COUNT = 2
LIFETIME_SECONDS = 60
LOOKUP_OWNERS = (None, "a", "a", "b")
ITEM_POLICIES = {
    "lasting": {"lifetime": "infinite", "history": KEEP_COUNT},
    "brief": {"lifetime": LIFETIME_SECONDS},
}

logging.getLogger("asyncret").addHandler(logging.NullHandler())  # injected faults make trims log failures


def _build_file_ref(body):
    return {"sha256": hashlib.sha256(body).hexdigest(), "size": len(body)}


class LibraryLayout(NativeLayout):
    def __init__(self, simulation):
        super().__init__(simulation)
        self._highest_keys = {}  # by history or task, the highest record key that it has ever had
        self._item_owners = {}
        self._delete_requests = set()  # names of items
        self._data_users = NamedDataUsers(simulation, SCOPES_PREFIX, ITEM_POLICIES, BODIES)
        self._operations_by_role = {
            "saver": self._save_checkpoint,
            "loader": self._restore_checkpoint,
            "agent": self._commit_boundaries,
            "reaper": self._reap_history,
            "rewinder": self._restore_boundary,
            "publisher": self._put_item,
            "renamer": self._rename_item,
            "deleter": self._delete_item,
            "consumer": self._get_item,
            "approver": self._data_users.put_if_unchanged,
            "batcher": self._data_users.put_in_transaction,
            "lister": self._data_users.list_items,
        }
        self.actors = (
            self.run_checkpoint_users,
            self.run_history_users,
            self.run_history_users,
            self.run_data_users,
            self.run_data_users,
        )

    def populate_bucket(self):
        super().populate_bucket()
        for number in range(1, 5):
            body = self._random.choice(BODIES)
            file_ref = _build_file_ref(body)
            for name, keep in ("bounded", KEEP_COUNT), ("reaped", "unbounded"):
                fields = {"type": "boundary", "id": str(number), "keep": keep, "files": {"f": file_ref}}
                self._add_record(f"history-{name}", number, body, fields)
            for name, policy in (
                ("lasting", {"versions": KEEP_COUNT}),
                ("brief", {"lifetime": LIFETIME_SECONDS}),
            ):
                fields = {"type": "version", "version": number, "file": file_ref, "policy": policy}
                fields |= {"item": name, "name": name, "owner": "a", "content_type": "x", "tags": []}
                self._add_record(f"data-{name}", number, body, fields)

    def _get_prefix(self, scope):
        return self._simulation.to_absolute_key(f"{SCOPES_PREFIX}{scope}/")

    def _add_record(self, scope, number, body, fields):
        prefix = self._get_prefix(scope)
        self._bucket.add(build_object_key(prefix, _build_file_ref(body)["sha256"]), body, age=EXPIRED_AGE)
        record = json.dumps({"format": 1, "commit": "", **fields}).encode()
        self._bucket.add(build_record_key(prefix, number), record, age=EXPIRED_AGE)

    async def _run_concurrently(self, *roles):
        async def repeat_operation(role):
            for _ in range(self._random.randint(1, 2)):
                await self._simulation.wait_for_trigger()
                async with self._simulation.run_process(role) as process:
                    with suppress(NotFound, AmbiguousName):
                        await self._operations_by_role[role](process.store)

        async with anyio.create_task_group() as group:
            for role in roles:
                group.start_soon(repeat_operation, role)

    async def run_checkpoint_users(self, simulation):
        await self._run_concurrently("saver", "saver", "loader")

    async def run_history_users(self, simulation):
        await self._run_concurrently("agent", self._random.choice(("agent", "reaper")), "rewinder")

    async def run_data_users(self, simulation):
        await self._run_concurrently(
            self._random.choice(("publisher", "approver", "batcher")),
            self._random.choice(("publisher", "renamer", "deleter")),
            self._random.choice(("consumer", "consumer", "lister")),
        )

    async def _save_checkpoint(self, store):
        random = self._random
        task = random.choice(TASKS)
        async with store.checkpoint(task, wait=actors.choose_wait_timeout(random)) as checkpoint:
            for name in "ab":
                await checkpoint.put(name, random.choice(BODIES))

    async def _read_files(self, reader, label):
        await anyio.sleep(self._random.choice((0, 10, 200)))
        for name in reader.names:
            await reader.get(name)
        self._simulation.counts[f"read a {label}"] += 1

    async def _restore_checkpoint(self, store):
        async with store.restore(self._random.choice(TASKS)) as checkpoint:
            await self._read_files(checkpoint, "checkpoint")

    async def _commit_boundaries(self, store):
        history = store.history(keep=KEEP_COUNT)
        # Later commits and trims use the location, the records and the cursor that the first one cached.
        for _ in range(self._random.choice((1, 1, 3, 5))):
            files = {path: self._random.choice(BODIES) for path in self._random.sample("fg", 1)}
            await history.commit("bounded", files)

    async def _reap_history(self, store):
        history = store.history(keep="unbounded")
        await history.commit("reaped", {"f": self._random.choice(BODIES)})
        await history.reap("reaped", ["2"])

    async def _restore_boundary(self, store):
        history = store.history(keep=KEEP_COUNT)
        scope = self._random.choice(("bounded", "reaped"))
        boundary_id = self._random.choice(await history.boundaries(scope, include_expired=True)).id
        async with history.restore(
            scope, boundary_id, include_expired=self._random.random() < 0.5
        ) as boundary:
            await self._read_files(boundary, "boundary")

    async def _put_item(self, store):
        name = self._random.choice(sorted(ITEM_POLICIES))
        owner = self._random.choice("aaab")
        await store.data().put(name, self._random.choice(BODIES), owner=owner, **ITEM_POLICIES[name])

    async def _rename_item(self, store):
        name = self._random.choice(sorted(ITEM_POLICIES))
        await store.data().rename(name, "renamed", owner=self._random.choice(LOOKUP_OWNERS))

    async def _delete_item(self, store):
        name = self._random.choice(sorted(ITEM_POLICIES))
        self._delete_requests.add(name)
        await store.data().delete(name, owner=self._random.choice(LOOKUP_OWNERS))

    async def _get_item(self, store):
        name = self._random.choice((*sorted(ITEM_POLICIES), "renamed"))
        version = self._random.choice((None, None, 1, 3))
        await store.data().get(name, version, owner=self._random.choice(LOOKUP_OWNERS))
        self._simulation.counts["read a version"] += 1

    def _get_references(self, write):
        if SCOPES_PREFIX not in write.key or "/objects/" in write.key:
            return super()._get_references(write)
        record = parse_record(write.body)
        file_refs = [*record.get("files", {}).values(), record.get("file")]
        return [build_object_key(get_scope_prefix(write.key), ref["sha256"]) for ref in file_refs if ref]

    def _read_records(self, scope_prefix):
        keys = sorted(self._bucket.list_visible_keys(scope_prefix + "records/"))
        return {key: parse_record(self._bucket.visible[key].body) for key in keys}

    def check_visible(self, write):
        super().check_visible(write)
        require = self._simulation.checker.require
        key = write.key
        is_record = "/records/" in key
        if is_record and "item" in parse_record(write.body):
            record = parse_record(write.body)
            if "owner" in record:
                first_owner = self._item_owners.setdefault(record["item"], record["owner"])
                require(first_owner == record["owner"], 2, f"{key} is a version by another owner")
                self._data_users.check_version(key, record)
        elif is_record or (MANIFESTS_PREFIX in key and "files" in parse_record(write.body)):
            prefix = get_scope_prefix(key) if SCOPES_PREFIX in key else key.rpartition("/")[0]
            highest_key = self._highest_keys.get(prefix, "")
            require(key > highest_key, 2, f"{key} does not sort after the earlier record {highest_key}")
            self._highest_keys[prefix] = key

    def check_hidden(self, write):
        is_record = "/records/" in write.key
        self._simulation.checker.require(not is_record, 2, f"the commit {write.key} was hidden")
        super().check_hidden(write)

    def check_deleted(self, write, process):
        key = write.key
        if SCOPES_PREFIX not in key:
            super().check_deleted(write, process)
            return
        self.check_unreferenced(write, process)
        require = self._simulation.checker.require
        require("/firsts/" not in key, 1, f"{key} is a first version, which is never deleted")
        journal_prefix = f"{CONTROL_PREFIX}{JOURNALS_PREFIX}{self._bucket.sender.run_id}/"
        has_journal = any(journal_prefix in stored_key for stored_key in self._bucket.keys())
        require(has_journal, 4, f"{key} was deleted after the journal of its run")
        if "/records/" in key:
            require(self._is_record_deletable(write), 1, f"the policy of its scope keeps {key}")

    def _is_record_deletable(self, write):
        record = parse_record(write.body)
        records = self._read_records(get_scope_prefix(write.key))
        later_records = [other for key, other in records.items() if key > write.key]
        if record["type"] == "boundary":
            if record["keep"] == KEEP_COUNT:
                return len(later_records) >= KEEP_COUNT
            return bool(later_records) and record["id"] != "2"
        if record["type"] == "forward":
            return bool(later_records) or not self._is_forward_in_use(write.key, record)
        if not later_records and any(other["item"] == record["item"] for other in records.values()):
            return False  # the item would fall back to an older version
        later_versions = {other["version"] for other in later_records}
        is_delete_requested = get_first_name(write.key) in self._delete_requests
        if record["version"] in later_versions or is_delete_requested:
            return True
        if get_first_name(write.key) == "brief":
            return self._bucket.now() + 3 - write.modified + record.get("age", 0) >= LIFETIME_SECONDS
        return len(later_versions) >= KEEP_COUNT

    def _is_forward_in_use(self, key, forward):
        """Whether the last record of the renamed item refers to the record `forward`, which is at `key`."""
        home_scope = "data-" + forward["home"].replace("\t", "@")
        home_records = self._read_records(self._get_prefix(home_scope)).values()
        item_records = [record for record in home_records if record["item"] == forward["item"]]
        number = int(key[-17:-5])
        _, scope_name = parse_scope_prefix(get_scope_prefix(key))
        return bool(item_records) and item_records[-1].get("forwards", {}).get(scope_name) == number

    def find_garbage(self):
        bucket = self._bucket
        referenced_keys = {key for write in bucket.visible.values() for key in self._get_references(write)}
        scope_keys = bucket.list_visible_keys(self._simulation.to_absolute_key(SCOPES_PREFIX))
        garbage = [key for key in super().find_garbage() if SCOPES_PREFIX not in key]
        garbage += [key for key in scope_keys if "/objects/" in key and key not in referenced_keys]
        garbage += bucket.list_visible_keys(self._get_prefix("data-brief").removesuffix("/"))
        for scope in (
            "history-bounded",
            "data-lasting",
            *(f"data-lasting@{hash_owner(owner)}" for owner in "ab"),
        ):
            garbage += list(self._read_records(self._get_prefix(scope)))[:-KEEP_COUNT]
        return garbage
