"""The contract of `ObjectStore`, as far as it depends on the server. Each check gets an empty store."""

import enum
import random
from collections.abc import Awaitable, Callable, Iterable
from io import BytesIO
from typing import NamedTuple

from msgspec.structs import replace

from asyncret.conformance.expectations import expect_equal, expect_error
from asyncret_backends.errors import AlreadyExists, DeadlinePassed, TooLarge
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import DeleteResult, ObjectInfo, Removal

DELETE_TIMEOUT_SECONDS = 60
WRITE_CONCURRENCY = 8
MAX_CLOCK_ERROR_SECONDS = 30
LARGE_OBJECT_BYTES = (17 << 20) + 3  # enough for a multipart upload
SPECIAL_KEYS = (
    "a b",
    "a%20b",
    "a+b",
    "a~b",
    "a&amp;<b>",
    "q'\"",
    " pad ",
    "é/日本",
    "t=01 00%3A00/x",
    "w?x#y",
)


class Requirement(enum.Enum):
    """A property without which a check cannot pass, or cannot be cleaned up."""

    CREATE_ONLY_WRITES = "create-only writes"
    CONDITIONAL_DELETES = "conditional deletes"
    VERSIONING = "a versioned bucket"
    # Some servers corrupt a control character in a version listing, so its versions could not be removed.
    NO_VERSIONING = "an unversioned bucket"


class ContractCheck(NamedTuple):
    name: str
    run: Callable[[ObjectStore], Awaitable[None]]
    requirements: tuple[Requirement, ...] = ()
    is_advisory: bool = False  # a failure leaves unusual keys undeleted, and loses nothing


async def put_keys(store: ObjectStore, keys: Iterable[str]) -> list[ObjectInfo]:
    """Write each key with its own name as the body, and return the listing of the whole store."""
    await map_concurrently(lambda key: store.put(key, key.encode()), keys, limit=WRITE_CONCURRENCY)
    return await store.list_prefix("")


async def remove_entries(
    store: ObjectStore, entries: list[ObjectInfo], *, conditional: bool = True
) -> DeleteResult:
    return await store.remove(entries, conditional=conditional, deadline=store.now() + DELETE_TIMEOUT_SECONDS)


def get_keys(entries: Iterable[ObjectInfo]) -> list[str]:
    return [entry.key for entry in entries]


async def read_body(store: ObjectStore, key: str) -> bytes | None:
    blob = await store.get(key)
    return blob.body if blob else None


async def _expect_keys(store: ObjectStore, expected: list[str]) -> None:
    expect_equal("the listed keys", get_keys(await store.list_prefix("")), expected)


async def _check_read_after_write(store: ObjectStore) -> None:
    for body in b"hello", b"overwritten":
        etag = (await store.put("a/b", body)).etag
        expect_equal("the body and ETag", await store.get("a/b"), (body, etag))
        entries = await store.list_prefix("a/")
        fields = [(entry.key, entry.etag, entry.size, entry.link) for entry in entries]
        expect_equal("the listing", fields, [("a/b", etag, len(body), None)])
        is_recent = abs(entries[0].modified - store.now()) < MAX_CLOCK_ERROR_SECONDS
        expect_equal("whether the modification time is the present", is_recent, True)
        expect_equal("the scan", await store.scan_sorted(["a/b"]), entries)
        expect_equal("the children", (await store.list_children("a/")).entries, entries)


async def _check_missing_keys(store: ObjectStore) -> None:
    expect_equal("the object", await store.get("no/such"), None)
    expect_equal("the listing", await store.list_prefix("no/"), [])
    expect_equal("the scan", await store.scan_sorted(["no/"]), [])
    expect_equal("the scan of no prefix", await store.scan_sorted([]), [])
    expect_equal("the children", await store.list_children("no/"), ([], []))


async def _check_read_limit(store: ObjectStore) -> None:
    for size in 0, 3_000_000:
        await store.put("exact", bytes(size))
        await store.put("over", bytes(size + 1))
        with expect_error(f"reading {size + 1} bytes with limit={size}", TooLarge):
            await store.get("over", limit=size)
        blob = await store.get("exact", limit=size)
        expect_equal("the body at the limit", blob and blob.body, bytes(size))


async def _check_large_object(store: ObjectStore) -> None:
    size = LARGE_OBJECT_BYTES
    body = random.Random(1).randbytes(size)

    async def read_source(start: int, stop: int) -> bytes:
        return body[start:stop]

    await store.upload("large", size, read_source)
    expect_equal("whether the body is unchanged", await read_body(store, "large") == body, True)
    for start, stop in (5, 9), (size - 2, size + 5):
        chunks = await store.get_range("large", start, stop)
        expect_equal(f"bytes {start} to {stop}", b"".join(chunks or ()), body[start:stop])
    streamed = BytesIO()
    await store.stream_range("large", 5, size, streamed.writelines)
    expect_equal("whether a streamed range is unchanged", streamed.getvalue() == body[5:], True)
    expect_equal(
        "streaming a missing key", await store.stream_range("missing", 0, 1, streamed.writelines), False
    )
    expect_equal("a range of a missing key", await store.get_range("missing", 0, 1), None)


async def _check_create_only_race(store: ObjectStore) -> None:
    async def try_create(body: bytes) -> bool:
        try:
            await store.put("lock", body, create_only=True)
        except AlreadyExists:
            return False
        return True

    bodies = [b"one", b"two", b"three"]
    results = await map_concurrently(try_create, bodies)
    expect_equal("the number of concurrent creates that succeeded", results.count(True), 1)
    winner = bodies[results.index(True)]
    expect_equal("the stored body", await read_body(store, "lock"), winner)
    expect_equal("whether a repeated create succeeded", await try_create(winner), False)


async def _check_deadlines(store: ObjectStore) -> None:
    entries = await put_keys(store, ["a"])
    with expect_error("a write after its deadline", DeadlinePassed):
        await store.put("b", b"", deadline=store.now() - 1)
    result = await store.remove(entries, conditional=True, deadline=store.now() - 1)
    expect_equal("the late delete", (result.outcomes, result.in_flight), ({"a": Removal.LATE}, set()))
    expect_equal("the listing", await store.list_prefix(""), entries)


async def _check_prefix_matching(store: ObjectStore) -> None:
    keys = ["run-1.bak", "run-1/a", "run-1/b/c", "run-10/a", "run-2/.a", "run-2/.b", "run-2/c"]
    await put_keys(store, keys)
    for prefixes in ["run-1/", "run-1/b/", "run-1/"], ["run-2/.a", "run-2/.b"], ["run-1"]:
        expected = [key for key in keys if key.startswith(tuple(prefixes))]
        expect_equal(f"the scan of {prefixes}", get_keys(await store.scan_sorted(prefixes)), expected)
    expect_equal("the key count with limit=3", len(await store.list_prefix("run-", limit=3)), 3)
    entries, children = await store.list_children("run-1")
    expect_equal("the children", (get_keys(entries), children), (["run-1.bak"], ["run-1/", "run-10/"]))


async def _check_list_after(store: ObjectStore) -> None:
    keys = ["r/01/a", "r/02/a", "r/02/b", "r/03/a", "r/z"]
    await put_keys(store, [*keys, "s"])
    for after in "r/02", "r/02/a", "r/zz":
        listed = get_keys(await store.list_after("r/", after))
        expect_equal(
            f"the keys after {after!r}", listed, [key for key in keys if key > after or key in listed]
        )


async def _check_special_characters(store: ObjectStore) -> None:
    entries = await put_keys(store, SPECIAL_KEYS)
    expect_equal("the listed keys", get_keys(entries), sorted(SPECIAL_KEYS))
    expect_equal("the scan", await store.scan_sorted(SPECIAL_KEYS), entries)
    for key in SPECIAL_KEYS:
        expect_equal(f"the body of {key!r}", await read_body(store, key), key.encode())
    to_delete = [entry for entry in entries if entry.key != "a b"]
    outcomes = (await remove_entries(store, to_delete, conditional=False)).outcomes
    expect_equal("the outcomes", outcomes, dict.fromkeys(get_keys(to_delete), Removal.DELETED))
    await _expect_keys(store, ["a b"])


async def _check_control_characters(store: ObjectStore) -> None:
    keys = ["c\x01", "c\r", "plain"]
    entries = await put_keys(store, keys)
    expect_equal("the listed keys", get_keys(entries), keys)
    outcomes = (await remove_entries(store, entries, conditional=False)).outcomes
    expect_equal("the outcomes", outcomes, dict.fromkeys(keys, Removal.DELETED))
    await _expect_keys(store, [])


async def _check_conditional_delete(store: ObjectStore, suffix: str = "") -> None:
    changed, absent, same = (name + suffix for name in ("changed", "absent", "same"))
    entries = await put_keys(store, [changed, absent, same])
    wrong_entries = [replace(entry, etag=store.non_matching_etag) for entry in entries]
    outcomes = (await remove_entries(store, wrong_entries)).outcomes
    expect_equal(
        "the outcomes with a wrong ETag", outcomes, dict.fromkeys(get_keys(entries), Removal.CHANGED)
    )
    expect_equal("the listing", await store.list_prefix(""), entries)
    await store.put(changed, b"new")
    await store.discard([absent])
    expected = {changed: Removal.CHANGED, absent: Removal.ABSENT, same: Removal.DELETED}
    expect_equal("the outcomes", (await remove_entries(store, entries)).outcomes, expected)
    await _expect_keys(store, [changed])


async def _check_single_conditional_delete(store: ObjectStore) -> None:
    await _check_conditional_delete(store, suffix="\x01")  # a batch request cannot carry it


async def _check_discard(store: ObjectStore) -> None:
    await put_keys(store, ["a", "ab"])
    for _ in range(2):
        await store.discard(["a", "never/there"])
    await _expect_keys(store, ["ab"])


async def _check_delete_markers(store: ObjectStore) -> None:
    versioning = store.require_versioning()
    entries = await put_keys(store, ["a"])
    await remove_entries(store, entries, conditional=False)
    await _expect_keys(store, [])
    history = (await versioning.list_versions(["a"])).get("a", [])
    flags = [(version.is_marker, version.is_current) for version in history]
    expect_equal("is_marker and is_current of each version", flags, [(True, True), (False, False)])
    await versioning.remove_versions(history[:1])
    expect_equal("the listing after removing the marker", await store.list_prefix(""), entries)


CONTRACT_CHECKS = (
    ContractCheck("read after write", _check_read_after_write),
    ContractCheck("missing keys", _check_missing_keys),
    ContractCheck("read limit", _check_read_limit),
    ContractCheck("large object", _check_large_object),
    ContractCheck("create-only race", _check_create_only_race, (Requirement.CREATE_ONLY_WRITES,)),
    ContractCheck("deadlines", _check_deadlines),
    ContractCheck("prefix matching", _check_prefix_matching),
    ContractCheck("list after", _check_list_after),
    ContractCheck("special characters", _check_special_characters),
    ContractCheck(
        "control characters", _check_control_characters, (Requirement.NO_VERSIONING,), is_advisory=True
    ),
    ContractCheck("conditional delete", _check_conditional_delete, (Requirement.CONDITIONAL_DELETES,)),
    ContractCheck(
        "single conditional delete",
        _check_single_conditional_delete,
        (Requirement.CONDITIONAL_DELETES, Requirement.NO_VERSIONING),
        is_advisory=True,
    ),
    ContractCheck("discard", _check_discard),
    ContractCheck("delete markers", _check_delete_markers, (Requirement.VERSIONING,)),
)
