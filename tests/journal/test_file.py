"""The file journal's format, durability and recovery."""

import errno
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock, patch

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncret_journal import FileJournal, JournalConflict, JournalError, lines
from tests.journal.helpers import build_entries, read_entries

pytestmark = pytest.mark.anyio


@pytest.fixture
def path(tmp_path: Path) -> Path:
    return tmp_path / "journal.jsonl"


async def test_append_writes_one_line_per_entry_with_one_fsync(
    path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    journal = FileJournal(path)
    await journal.append("run", build_entries("run", [0]), position=0)
    monkeypatch.setattr(os, "fsync", fsync := Mock(wraps=os.fsync))

    await journal.append("run", build_entries("run", range(1, 50)), position=1)

    assert fsync.call_count == 1
    assert [json.loads(line) for line in path.read_bytes().splitlines()] == build_entries("run", range(50))


async def test_read_missing_file_does_not_create_it(path: Path) -> None:
    await read_entries(FileJournal(path), "run")
    assert not path.exists()


async def test_append_indexes_only_new_lines(path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    await FileJournal(path).append("old", build_entries("old", range(1000)), position=0)
    journal = FileJournal(path)
    await journal.runs()
    monkeypatch.setattr(lines, "decode_run_id", decode_run_id := Mock(wraps=lines.decode_run_id))

    for position in range(10):
        await journal.append("run", build_entries("run", [position]), position=position)

    assert decode_run_id.call_count <= 10


async def test_read_long_run_yields_several_batches(path: Path) -> None:
    await FileJournal(path).append("run", build_entries("run", range(60_000)), position=0)

    sizes = [len(batch) async for batch in FileJournal(path).read("run")]

    assert sum(sizes) == 60_000
    assert max(sizes) < 30_000


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.text(max_size=6)), min_size=1, max_size=4))
def test_file_truncated_at_any_byte_keeps_complete_lines_and_accepts_appends(
    rows: list[tuple[str, str]],
) -> None:
    entries = [{"run_id": run_id, "op": "deleted", "object_id": name} for run_id, name in rows]

    async def check_truncations(path: Path) -> None:
        for entry in entries:
            run_id = entry["run_id"]
            position = len(await read_entries(FileJournal(path), run_id))
            await FileJournal(path).append(run_id, [entry], position=position)
        content = path.read_bytes()
        for length in range(len(content) + 1):
            path.write_bytes(content[:length])
            complete_entries = entries[: content[:length].count(b"\n")]
            run_entries = [entry for entry in complete_entries if entry["run_id"] == "a"]
            journal = FileJournal(path)
            assert await read_entries(journal, "a") == run_entries

            await journal.append("a", build_entries("a", [0]), position=len(run_entries))
            assert list(map(json.loads, path.read_bytes().splitlines())) == complete_entries + build_entries(
                "a", [0]
            )

    # Thousands of appends would wait for the disk, and no assertion here can observe a sync.
    with tempfile.TemporaryDirectory() as directory, patch("os.fsync"):
        anyio.run(check_truncations, Path(directory, "journal.jsonl"))


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("damage", [b'{"run_id":"run","op', b"", b"[]", b'{"op":"deleted"}', b"\xff\0"])
async def test_damaged_line_is_reported_and_never_overwritten(
    path: Path, damage: bytes, is_last: bool
) -> None:
    valid_lines = lines.encode_entries("run", build_entries("run", range(2)))
    path.write_bytes(before := valid_lines + damage + b"\n" + (b"" if is_last else valid_lines))
    journal = FileJournal(path)

    with pytest.raises(JournalError, match=r"journal\.jsonl is damaged at line 3"):
        await read_entries(journal, "run")
    with pytest.raises(JournalError, match="line 3"):
        await journal.append("other", build_entries("other", [0]), position=0)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"some notes", b'{"policies": [], "objects": []}'])
async def test_unrelated_file_is_not_treated_as_a_torn_write(path: Path, content: bytes) -> None:
    path.write_bytes(content)

    with pytest.raises(JournalError, match="line 1"):
        await FileJournal(path).append("run", build_entries("run", [0]), position=0)
    assert path.read_bytes() == content


async def test_append_failure_is_rolled_back(path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    journal = FileJournal(path)
    await journal.append("run", build_entries("run", [0]), position=0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
        with pytest.raises(JournalError, match=r"cannot write journal .*No space left"):
            await journal.append("run", build_entries("run", [9]), position=1)

    await journal.append("run", build_entries("run", [1]), position=1)
    assert await read_entries(journal, "run") == build_entries("run", range(2))


async def test_runs_on_a_directory_raises(tmp_path: Path) -> None:
    with pytest.raises(JournalError, match="cannot read journal"):
        await FileJournal(tmp_path).runs()


async def test_rotated_file_is_indexed_again(path: Path) -> None:
    journal = FileJournal(path)
    await journal.append("old", build_entries("old", range(2)), position=0)
    assert await journal.runs() == ["old"]
    path.write_bytes(lines.encode_entries("new", build_entries("new", range(5))))

    with pytest.raises(JournalConflict):
        await journal.append("old", build_entries("old", [2]), position=2)
    assert await journal.runs() == ["new"]


WRITER_SCRIPT = """
import contextlib, sys, anyio
from asyncret_journal import FileJournal, JournalConflict

async def append_all(journal):
    for position in range(200):
        with contextlib.suppress(JournalConflict):
            await journal.append("run", [{"run_id": "run", "op": str(position)}], position=position)

anyio.run(append_all, FileJournal(sys.argv[1]))
"""


async def test_append_from_concurrent_processes_fills_each_position_once(path: Path) -> None:
    writers = [subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, path]) for _ in range(3)]

    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert [int(entry["op"]) for entry in await read_entries(FileJournal(path), "run")] == list(range(200))
