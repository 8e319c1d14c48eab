"""Actors for conditional puts, transactions and listings of named data, and the checks on their results."""

import re
from contextlib import suppress

import anyio

from asyncret import IncompleteTransaction, NotFound
from asyncret.layouts.scope_keys import get_scope_prefix
from asyncret_backends.tasks import open_task_group
from tests.simulation.native import parse_record


class _BlockError(Exception):
    pass


def get_first_name(key):
    """Return the name in the scope prefix of `key`, without the digest of an owner."""
    return re.search(r"/data-([^/@]+)", key)[1]


class NamedDataUsers:
    """A put's tags tell `check_version` what its actor expects."""

    def __init__(self, simulation, scopes_prefix, policies_by_name, bodies):
        self._simulation = simulation
        self._random = simulation.random
        self._scopes_prefix = scopes_prefix
        self._policies_by_name = policies_by_name
        self._bodies = bodies
        self._written_records = []

    async def _put_item(self, data, name, owner, **options):
        body = self._random.choice(self._bodies)
        await data.put(name, body, owner=owner, **self._policies_by_name[name], **options)

    async def _read_then_put(self, data, name, owner, **tags):
        version = 0
        with suppress(NotFound):
            version = (await data.info(name, owner=owner)).version
        await anyio.sleep(self._random.choice((0, 0, 10)))
        await self._put_item(data, name, owner, if_version=version, tags={"after": str(version), **tags})

    async def put_if_unchanged(self, store):
        name = self._random.choice(sorted(self._policies_by_name))
        owner = self._random.choice("ab")
        async with open_task_group() as group:
            for _ in range(self._random.choice((1, 2))):
                group.start_soon(self._read_then_put, store.data(), name, owner)

    async def put_in_transaction(self, store):
        data = store.data()
        tags = {"aborted": ""} if self._random.random() < 0.3 else {}
        first_name, second_name = self._random.sample(sorted(self._policies_by_name), 2)
        try:
            async with data.transaction():
                await self._put_item(data, first_name, "a", tags=tags)
                await self._read_then_put(data, second_name, self._random.choice("ab"), **tags)
                if tags:
                    raise _BlockError
        except _BlockError:
            self._simulation.counts["transactions aborted"] += 1
        except IncompleteTransaction as error:
            raise error.__cause__ from None

    async def list_items(self, store):
        """Each listed version was the latest during the call, and no item that outlasts it is missing."""
        require = self._simulation.checker.require
        heads_before = list(self._read_heads().values())
        first_index = len(self._written_records)
        items = await store.data().list()
        possible_records = [*heads_before, *self._written_records[first_index:]]
        listed = {(item.name, item.owner, item.version, item.sha256) for item in items}
        require(listed <= set(map(_summarize_record, possible_records)), 2, f"a stale listing: {listed}")
        lasting_ids = {head["item"] for head in heads_before} & {
            head["item"] for head in self._read_heads().values()
        }
        listed_ids = {record["item"] for record in possible_records if _summarize_record(record) in listed}
        require(lasting_ids <= listed_ids, 2, f"a listing lacks {sorted(lasting_ids - listed_ids)}")

    def check_version(self, key, record):
        """Check the version `record`, which has just become visible at `key`."""
        require = self._simulation.checker.require
        self._written_records.append(record)
        self._simulation.counts["versions under a shared name"] += "@" in key
        tags = record.get("tag_values", {})
        require("aborted" not in tags, 2, f"{key} belongs to a transaction whose block raised")
        expected_version = int(tags.get("after", record["version"] - 1)) + 1
        require(record["version"] == expected_version, 2, f"{key} was written against its if_version")
        item_ids = {
            head["item"]
            for prefix, head in self._read_heads().items()
            if (get_first_name(prefix), head["owner"]) == (get_first_name(key), record["owner"])
        }
        require(len(item_ids) <= 1, 2, f"{key} is a second item with the same name and owner")

    def _read_heads(self):
        """Return the newest record of each scope in which that is a version, by prefix."""
        bucket = self._simulation.bucket
        keys = bucket.list_visible_keys(self._simulation.to_absolute_key(self._scopes_prefix + "data-"))
        newest_keys = {get_scope_prefix(key): key for key in sorted(keys) if "/records/" in key}
        heads = {prefix: parse_record(bucket.visible[key].body) for prefix, key in newest_keys.items()}
        return {prefix: head for prefix, head in heads.items() if head["type"] == "version"}


def _summarize_record(record):
    return record["name"], record["owner"], record["version"], record["file"]["sha256"]
