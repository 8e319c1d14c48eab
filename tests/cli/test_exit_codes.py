"""Exit codes and error messages."""

import os
import subprocess
import sys

import pytest
import typer

from asyncret import HoldLost, InvalidInput, JournalError, StoreError
from asyncret.cli.app import run_command
from asyncret.cli.exit_codes import get_exit_code
from asyncret_journal.log import UnsafeJournalStore


def test_spool_beyond_file_size_limit_raises_one_error_that_names_the_directory(tmp_path):
    script = """
import resource
from asyncret.cli.app import run_command
from asyncret.core.spool import Spool

async def fill_spool():
    spool = Spool(list[str])
    while True:
        spool.put(["x" * 1000])

resource.setrlimit(resource.RLIMIT_FSIZE, (17 << 20, 17 << 20))
try:
    run_command(fill_spool)
except Exception as error:
    raise SystemExit(error.exit_code)
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"temporary directory {tmp_path}: File too large" in line


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("can't start new thread"),
        ExceptionGroup("", [ValueError(), ExceptionGroup("", [MemoryError()])]),
    ],
)
def test_out_of_memory_is_one_line_and_exit_1(error, capsys):
    async def raise_error():
        raise error

    with pytest.raises(typer.Exit) as exit_info:
        run_command(raise_error)
    [line] = capsys.readouterr().err.splitlines()
    assert exit_info.value.exit_code == 1
    assert line.startswith("error: out of memory")


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (StoreError("timeout"), 1),
        (JournalError("damaged"), 1),
        (OSError("disk full"), 1),
        (InvalidInput("bad option"), 2),
        (HoldLost("lease expired"), 3),
        (UnsafeJournalStore("no conditional writes"), 3),
        (ExceptionGroup("", [InvalidInput("bad option")]), 2),
        (KeyError("a bug"), None),
    ],
)
def test_exit_code_follows_exception_type(error, expected):
    assert get_exit_code(error) == expected
