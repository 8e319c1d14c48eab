"""Each shell loads its completion script as documented, and completes a command line."""

import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

COMPLETIONS_BY_INPUT = {
    "asyncret runs a": "asyncret runs abandon",
    "asyncret query --form": "asyncret query --format",
    "asyncret query a b --format c": "asyncret query a b --format csv",
    "asyncret plan --config only": "asyncret plan --config only.toml",
    "asyncret plan only": "asyncret plan only.toml",
}
INTERACTIVE_SHELLS = {
    "bash": (["--norc", "-i"], ""),
    "zsh": (["-f", "-i"], "bindkey -e; autoload -U compinit; compinit -u -D; "),
}


@pytest.fixture
def start_shell(tmp_path):
    def start_shell(shell, *arguments, **streams):
        if not shutil.which(shell):
            pytest.skip(f"{shell} is not on PATH")
        (directory := tmp_path / "work").mkdir(exist_ok=True)
        (directory / "only.toml").touch()
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {"PATH": path, "HOME": str(tmp_path), "TERM": "dumb"}
        return subprocess.Popen(
            [shell, *arguments], cwd=directory, env=env, start_new_session=True, **streams
        )

    return start_shell


@pytest.mark.parametrize("shell", INTERACTIVE_SHELLS)
def test_tab_completes_commands_options_choices_and_files(start_shell, shell):
    options, setup = INTERACTIVE_SHELLS[shell]
    primary_fd, secondary_fd = pty.openpty()

    def send_line(keys):
        """Type `keys`, and return what the shell function `show` prints between brackets."""
        os.write(primary_fd, f"{keys}\n".encode())
        output = ""
        while not (match := re.search(r"^\[(.*?) ?\]\r+\n.*READY", output, re.MULTILINE | re.DOTALL)):
            output += os.read(primary_fd, 4096).decode()
        return match[1]

    with start_shell(
        shell, *options, stdin=secondary_fd, stdout=secondary_fd, stderr=secondary_fd
    ) as process:
        os.close(secondary_fd)
        try:
            define_show = r"""show() { printf '\n[%s]\n' "$*"; }; PS1=REA''DY"""
            send_line(f'{setup}eval "$(asyncret completion {shell})"; {define_show}; show')
            assert {
                line: send_line(f"{line}\t\x01show ") for line in COMPLETIONS_BY_INPUT
            } == COMPLETIONS_BY_INPUT
        finally:
            process.kill()
            os.close(primary_fd)


def test_fish_completes_commands_options_choices_and_files(start_shell):
    requests = "; ".join(f"complete -C '{line}'" for line in COMPLETIONS_BY_INPUT)
    script = f"asyncret completion fish | source; {requests}"
    completions = start_shell(
        "fish", "--no-config", "-c", script, stdout=subprocess.PIPE, text=True
    ).communicate()[0]
    assert [line.split()[0] for line in completions.splitlines()] == [
        line.split()[-1] for line in COMPLETIONS_BY_INPUT.values()
    ]
