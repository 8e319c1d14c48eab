"""Runs the command line in this process, on a pseudo-terminal."""

import fcntl
import os
import re
import struct
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from tests.support import cli

PROMPT_PATTERN = re.compile(rb"\[y/N\]|press Enter for none:")
ESCAPE_SEQUENCE_PATTERN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
END_OF_INPUT = "\x04"


@dataclass
class TerminalResult:
    raw_output: str  # with escape sequences
    stdout: str  # empty unless it was piped
    prompt_count: int

    @property
    def text(self):
        """The output without escape sequences, and with only the last redraw of each line."""
        lines = ESCAPE_SEQUENCE_PATTERN.sub("", self.raw_output).split("\r\n")
        return "\n".join(line.rpartition("\r")[2].rstrip() for line in lines)


def run_at_terminal(
    *arguments, answers=(), columns=80, pipes_stdout=False, expect=0, server=None, env=None, cwd=None
):
    """Run a command, and type one of `answers` at each prompt, or end of input if none is left.

    An answer is the exact text to type, or a function that returns it, which is called in another thread.
    """
    controller, device = os.openpty()
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))
    environment = server.env() if server else dict(os.environ)
    environment |= {"TERM": "xterm", "COLUMNS": str(columns), "NO_COLOR": "", **(env or {})}
    with ThreadPoolExecutor(1) as executor:
        output = executor.submit(_answer_prompts, controller, iter(answers))
        with ExitStack() as stack:
            stack.callback(os.close, device)
            modes = {"stdin": "r", "stderr": "w"} | ({} if pipes_stdout else {"stdout": "w"})
            streams = {
                name: stack.enter_context(open(device, mode, encoding="utf-8", closefd=False))
                for name, mode in modes.items()
            }
            result = cli.run_in_process(arguments, environment, cwd, **streams)
    os.close(controller)
    prompt_count = len(PROMPT_PATTERN.findall(output.result()))
    terminal = TerminalResult(output.result().decode(), result.stdout, prompt_count)
    assert result.returncode == expect, terminal.text
    return terminal


def _answer_prompts(controller, answers):
    """Return everything that the terminal shows until its device is closed."""
    output = b""
    answered_count = 0
    while chunk := _read_chunk(controller):
        output += chunk
        if len(PROMPT_PATTERN.findall(output)) > answered_count:
            answered_count += 1
            text = END_OF_INPUT  # also if the answer raises, so that the command ends
            try:
                answer = next(answers, END_OF_INPUT)
                text = answer() if callable(answer) else answer
            finally:
                os.write(controller, text.encode())
    return output


def _read_chunk(controller):
    with suppress(OSError):  # Linux reports a closed device as EIO
        return os.read(controller, 65536)
    return b""
