"""The object journal's segments, and its handling of store failures."""

import json
from collections.abc import AsyncIterator, Callable

import pytest

from asyncret_backends.errors import AccessDenied
from asyncret_backends.s3 import open_s3
from asyncret_journal import JournalError, ObjectJournal, segment
from tests.journal.helpers import build_entries, read_entries
from tests.support.s3sim import BUCKET, Request, Sim, build_error
from tests.support.servers import Server

pytestmark = pytest.mark.anyio

FIRST, MIDDLE, LAST = (f"log/run/00000000000{position}.jsonl" for position in (0, 2, 4))


@pytest.fixture
async def journal(sim_server: Server) -> AsyncIterator[ObjectJournal]:
    """A journal whose run "run" has three segments of two entries."""
    async with open_s3(BUCKET, session=sim_server.session(), endpoint_url=sim_server.endpoint) as store:
        journal = ObjectJournal(store, "log/")
        for position in (0, 2, 4):
            await journal.append("run", build_entries("run", [position, position + 1]), position=position)
        yield journal


async def test_segments_are_named_by_position_and_contain_only_entries(
    journal: ObjectJournal, sim: Sim
) -> None:
    assert sorted(sim.objects) == [FIRST, MIDDLE, LAST]
    stored = [json.loads(line) for line in sim.objects[MIDDLE].body.splitlines()]
    assert stored[0].pop("_segment")["format"] == 1
    assert stored == build_entries("run", [2, 3])


async def test_append_after_read_or_append_sends_one_request(journal: ObjectJournal, sim: Sim) -> None:
    resumed = ObjectJournal(journal.store, "log/")
    await read_entries(resumed, "run")
    sim.requests.clear()

    await resumed.append("run", build_entries("run", [6]), position=6)
    await resumed.append("run", build_entries("run", [7]), position=7)

    assert sim.requests == {"put": 2}


async def test_read_prefetches_a_bounded_number_of_segments(journal: ObjectJournal, sim: Sim) -> None:
    for position in range(6, 40):
        await journal.append("run", build_entries("run", [position]), position=position)
    sim.requests.clear()

    fetched = [sim.requests["get"] async for _ in journal.read("run")]

    assert 1 < fetched[0] <= 8


async def test_append_with_lost_response_is_not_a_conflict(journal: ObjectJournal, sim: Sim) -> None:
    def drop_one_response(request: Request) -> None:
        request.drop_response = True
        sim.hook = None

    sim.hook = drop_one_response
    await journal.append("run", build_entries("run", [6]), position=6)

    assert await read_entries(journal, "run") == build_entries("run", range(7))


@pytest.mark.parametrize("key", [FIRST, MIDDLE])
async def test_read_missing_segment_is_reported(journal: ObjectJournal, sim: Sim, key: str) -> None:
    sim.remove(key)

    assert await journal.runs() == ["run"]
    with pytest.raises(JournalError, match=f"{key} is missing"):
        await read_entries(journal, "run")


CORRUPTIONS: dict[str, Callable[[bytes], bytes]] = {
    "emptied": lambda body: b"",
    "truncated in a line": lambda body: body[:-5],
    "truncated between lines": lambda body: body.splitlines(keepends=True)[0],
    "invalid JSON": lambda body: body.replace(b"{", b"<"),
    "another run's": lambda body: body.replace(b'"run"', b'"other"'),
    "no header": lambda body: body.replace(b"_segment", b"segment"),
    "a later format": lambda body: body.replace(b'"format":1', b'"format":2'),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
async def test_damaged_segment_is_reported(journal: ObjectJournal, sim: Sim, corruption: str) -> None:
    sim.put(LAST, CORRUPTIONS[corruption](sim.objects[LAST].body))

    with pytest.raises(JournalError, match=LAST):
        await read_entries(journal, "run")
    with pytest.raises(JournalError, match=LAST):
        await ObjectJournal(journal.store, "log/").append("run", build_entries("run", [6]), position=6)


async def test_read_overlapping_segments_raises(journal: ObjectJournal, sim: Sim) -> None:
    sim.put(f"log/run/{segment.format_name(3)}", segment.encode_segment("run", build_entries("run", [3])))

    with pytest.raises(JournalError, match="overlaps"):
        await read_entries(journal, "run")


async def test_other_objects_under_the_prefix_are_ignored(journal: ObjectJournal, sim: Sim) -> None:
    for key in ("log/README", "log/run/", "log/run/.DS_Store", "log/notes/0.txt", "log//x"):
        sim.put(key)

    assert await journal.runs() == ["run"]
    assert await read_entries(journal, "run") == build_entries("run", range(6))


@pytest.mark.parametrize(
    ("run_id", "component"), [("..", "%2E."), ("../a", "%2E.%2Fa"), ("/a/b", "%2Fa%2Fb")]
)
async def test_run_id_is_encoded_as_one_path_component(
    journal: ObjectJournal, sim: Sim, run_id: str, component: str
) -> None:
    await journal.append(run_id, build_entries(run_id, [0]), position=0)

    assert set(sim.objects) - {FIRST, MIDDLE, LAST} == {f"log/{component}/000000000000.jsonl"}


async def test_access_denied_raises_instead_of_returning_an_empty_run(
    journal: ObjectJournal, sim: Sim
) -> None:
    sim.hook = lambda request: build_error(403, "AccessDenied")

    with pytest.raises(JournalError, match="cannot read journal s3://bench/log/") as raised:
        await read_entries(journal, "run")
    assert isinstance(raised.value.__cause__, AccessDenied)
    with pytest.raises(JournalError, match="cannot write"):
        await journal.append("run", build_entries("run", [6]), position=6)
