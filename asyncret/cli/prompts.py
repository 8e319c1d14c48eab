"""Questions at a terminal. Waiting for an answer does not block the event loop, and can be cancelled."""

import os
import sys
from collections.abc import Mapping

import anyio

from asyncret.cli.output.console import print_lines
from asyncret.cli.terminal import create_console, get_prompt_stream
from asyncret.core.sanitize import escape_control_characters

MAX_ANSWER_BYTES = 4096  # the size of a terminal's line buffer


def can_prompt() -> bool:
    """Whether there is a terminal to ask at. The other functions require one."""
    return get_prompt_stream() is not None


async def ask_yes_no(question: str) -> bool:
    """Return True for "y" or "yes", and False for "n", "no", an empty answer or end of input."""
    while True:
        answer = await _read_answer(f"{question} [y/N]")
        if answer in ("y", "yes", "n", "no", ""):
            return answer.startswith("y")
        question = "Answer yes or no."


async def ask_choice(question: str, descriptions: Mapping[str, str]) -> str | None:
    """List the choices, and return the name of the one that is selected by its number or its name.

    `descriptions` has the text of each choice, by name. An empty answer or end of input returns None.
    """
    names_by_number = {str(number): name for number, name in enumerate(descriptions, 1)}
    names_by_answer = {name.lower(): name for name in descriptions} | names_by_number
    stream = get_prompt_stream()
    print_lines([question], stream=stream)
    for number, name in names_by_number.items():
        print_lines([f"  {number}) {name}: {descriptions[name]}"], stream=stream, wrap_indent=5)
    while answer := await _read_answer(f"Choose 1-{len(descriptions)}, or press Enter for none:"):
        if answer in names_by_answer:
            return names_by_answer[answer]
    return None


async def _read_answer(prompt: str) -> str:
    """Show `prompt`, and return one line of stdin in lower case. It is empty at end of input."""
    stream = get_prompt_stream()
    assert stream
    sys.stdout.flush()
    create_console(stream).print(escape_control_characters(prompt), style="bold", end=" ", soft_wrap=True)
    line = b""
    try:
        await anyio.wait_readable(sys.stdin.fileno())
        line = os.read(sys.stdin.fileno(), MAX_ANSWER_BYTES)
    finally:
        is_submitted = line.endswith((b"\n", b"\r"))
        if not is_submitted:
            print(file=stream, flush=True)  # the terminal echoed no newline
    return line.decode(errors="replace").strip().lower() if is_submitted else ""
