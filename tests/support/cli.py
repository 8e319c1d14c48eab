"""Runs the command line, and writes and lists the local files that it works on."""

import asyncio
import contextvars
import io
import json
import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import chdir
from functools import cache
from unittest.mock import patch

import pytest
from typer.main import get_command

from asyncret.cli import app
from asyncret_backends.local.arrival import backdate_file

COMMAND = [sys.executable, "-m", "asyncret"]
AS_USER_SCRIPT = os.path.join(os.path.dirname(__file__), "as_user.py")


def run(*arguments, expect=0, server=None, env=None, cwd=None, user=None):
    """Run a command, assert that it exits with `expect`, and return a `CompletedProcess`.

    It runs in this process, which saves the imports, unless it needs its own: for `env`, which the
    interpreter may read at startup; for `user`; or because it cannot have this thread's event loop.
    """
    if env or user or not _can_start_event_loop():
        return run_in_subprocess(*arguments, expect=expect, server=server, env=env, cwd=cwd, user=user)
    environment = server.env() if server else dict(os.environ)
    return _check_result(run_in_process(arguments, environment, cwd), expect)


def run_in_subprocess(*arguments, expect=0, server=None, env=None, cwd=None, user=None):
    """As `run`, in a new process. `user` is a user id and a supplementary group id."""
    command = [sys.executable, "-P", AS_USER_SCRIPT, *map(str, user)] if user else COMMAND
    result = subprocess.run(
        [*command, *map(str, arguments)],
        env={**(server.env() if server else os.environ), **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return _check_result(result, expect)


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def start(*arguments, server=None, command=COMMAND):
    return subprocess.Popen(
        [*command, *map(str, arguments)],
        env=server.env() if server else None,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def write_files(root, keys, age):
    for key in keys:
        path = root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(key)
        backdate_file(path, time.time() - age)


def list_files(root):
    keys = (str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())
    return {key for key in keys if ".asyncret/" not in key}


def _can_start_event_loop():
    """Commands handle signals, so their loop must be on the main thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return threading.current_thread() is threading.main_thread()
    return False


def run_in_process(arguments, environment, cwd, **streams):
    """Isolates the process state that a command reads or changes: streams, environment and logging.

    `streams` replaces `stdin`, `stdout` or `stderr`, whose output is then not captured.
    """
    arguments = list(map(str, arguments))
    stdout = io.TextIOWrapper(io.BytesIO(), "utf-8")
    stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace")
    streams = {"stdin": io.StringIO(), "stdout": stdout, "stderr": stderr} | streams
    with (
        chdir(cwd or "."),
        patch.dict(os.environ, environment, clear=True),
        patch.multiple(sys, argv=["asyncret", *arguments], **streams),
        patch.object(logging.root, "handlers", []),
        patch.object(logging.getLogger("asyncret"), "handlers", []),
        pytest.raises(SystemExit) as exit_info,
    ):
        contextvars.copy_context().run(_build_command(), prog_name="asyncret")
    stdout.seek(0)
    stderr.seek(0)
    return subprocess.CompletedProcess(arguments, exit_info.value.code, stdout.read(), stderr.read())


@cache
def _build_command():
    """Calling `app` would build the parsers of all commands each time, which is slower than most of them."""
    return get_command(app)


def _check_result(result, expected_exit_code):
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == expected_exit_code, result.stdout + result.stderr
    return result
