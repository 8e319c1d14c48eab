"""The contract of `Journal`, run against a file and every backend."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from types import MappingProxyType

import pytest

from asyncret_backends.local import LocalStore
from asyncret_backends.memory import MemoryStore
from asyncret_backends.s3 import open_s3
from asyncret_backends.tasks import map_concurrently
from asyncret_journal import FileJournal, Journal, JournalConflict, ObjectJournal
from tests.journal.helpers import build_entries, read_entries
from tests.support.servers import Server

pytestmark = pytest.mark.anyio

JournalFactory = Callable[[], Journal]


@pytest.fixture(params=["file", "memory", "local", "moto", "minio", "seaweedfs"])
def backend(request: pytest.FixtureRequest) -> str | Server:
    if request.param in ("file", "memory", "local"):
        return request.param
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
async def open_journal(backend: str | Server, tmp_path: Path) -> AsyncIterator[JournalFactory]:
    """Each call opens a new instance of the same journal, as another process would."""
    if isinstance(backend, Server):
        async with open_s3(
            backend.create_bucket(), session=backend.session(), endpoint_url=backend.endpoint
        ) as store:
            yield partial(ObjectJournal, store, ".asyncret/journal/")
    elif backend == "file":
        yield partial(FileJournal, tmp_path / "new/directory/journal.jsonl")
    elif backend == "memory":
        yield partial(ObjectJournal, MemoryStore())
    else:
        yield partial(ObjectJournal, LocalStore(), f"{tmp_path.resolve()}/journal/".removeprefix("/"))


async def test_new_journal_is_empty(open_journal: JournalFactory) -> None:
    assert await read_entries(open_journal(), "run") == []
    assert list(await open_journal().runs()) == []


async def test_read_returns_entries_in_order_and_unchanged(open_journal: JournalFactory) -> None:
    journal = open_journal()
    special_entry = {"run_id": "run", "op": "planned", "ids": ["a\nb\r\u2028", "été"], "n": [None, 1.5]}
    await journal.append("run", [MappingProxyType(special_entry)], position=0)
    for position in range(1, 25, 2):
        await journal.append("run", build_entries("run", [position, position + 1]), position=position)

    assert await read_entries(open_journal(), "run") == [special_entry, *build_entries("run", range(1, 25))]


async def test_runs_with_special_ids_have_separate_entries(open_journal: JournalFactory) -> None:
    run_ids = ["run-1", "run-10", "run-1/x", "run-1%2Fx", "..", ".", "../up", "/root", "a b+é", "12:00"]
    journal = open_journal()
    for position in range(2):
        for run_id in run_ids:
            await journal.append(run_id, build_entries(run_id, [position]), position=position)

    assert list(await open_journal().runs()) == sorted(run_ids)
    for run_id in run_ids:
        assert await read_entries(open_journal(), run_id) == build_entries(run_id, range(2))


async def test_append_at_any_position_but_the_end_conflicts(open_journal: JournalFactory) -> None:
    writer = open_journal()
    with pytest.raises(JournalConflict):
        await writer.append("run", build_entries("run", [9]), position=1)
    await writer.append("run", build_entries("run", range(3)), position=0)
    await writer.append("run", build_entries("run", range(3, 5)), position=3)

    for position in (-1, 0, 1, 3, 4, 6):
        for journal in (writer, open_journal()):
            with pytest.raises(JournalConflict):
                await journal.append("run", build_entries("run", [9]), position=position)

    await open_journal().append("run", build_entries("run", [5]), position=5)
    assert await read_entries(writer, "run") == build_entries("run", range(6))


async def test_append_after_takeover_conflicts_even_with_the_same_entries(
    open_journal: JournalFactory,
) -> None:
    older = open_journal()
    newer = open_journal()
    await older.append("run", build_entries("run", [0]), position=0)
    await newer.append("run", build_entries("run", [1]), position=len(await read_entries(newer, "run")))

    with pytest.raises(JournalConflict):
        await older.append("run", build_entries("run", [1]), position=1)


async def test_append_concurrently_has_one_winner(open_journal: JournalFactory) -> None:
    async def try_append(writer: int) -> bool:
        try:
            await open_journal().append("run", build_entries("run", [writer, writer]), position=0)
        except JournalConflict:
            return False
        return True

    results = await map_concurrently(try_append, range(6))

    assert results.count(True) == 1
    assert await read_entries(open_journal(), "run") == build_entries("run", [results.index(True)] * 2)


async def test_append_no_entries_only_checks_the_position(open_journal: JournalFactory) -> None:
    journal = open_journal()
    await journal.append("run", [], position=0)
    assert list(await journal.runs()) == []
    await journal.append("run", build_entries("run", [0]), position=0)
    await open_journal().append("run", build_entries("run", [1]), position=1)

    with pytest.raises(JournalConflict):
        await journal.append("run", [], position=1)


async def test_append_invalid_entry_rejects_its_whole_batch(open_journal: JournalFactory) -> None:
    journal = open_journal()
    for invalid_entry in ({"run_id": "other", "op": "deleted"}, {"op": "deleted"}, {"run_id": "run"}):
        with pytest.raises(ValueError, match="needs an op, and the run_id"):
            await journal.append("run", [*build_entries("run", [0]), invalid_entry], position=0)
    with pytest.raises(ValueError, match="empty"):
        await journal.append("", build_entries("", [0]), position=0)

    assert list(await journal.runs()) == []


async def test_append_15_megabyte_entry_is_read_back(open_journal: JournalFactory) -> None:
    plan = {"run_id": "run", "op": "planned", "eligible": [f"{index:0150}" for index in range(100_000)]}
    await open_journal().append("run", [plan], position=0)
    await open_journal().append("run", build_entries("run", [0]), position=1)

    assert await read_entries(open_journal(), "run") == [plan, *build_entries("run", [0])]
