"""Detects a terminal, creates the Rich console that writes to it, and wraps text to its width."""

import os
import re
import sys
import textwrap
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console

# A command, in backticks or after a colon, must stay on one line to be copied.
COMMAND_PATTERN = re.compile(r"`[^`]*`|(?<=: )asyncret .*")
SPACE_PLACEHOLDER = "\0"  # cannot occur in escaped text


def is_terminal(stream: TextIO | None) -> bool:
    """`stream` is None if the process was started with its descriptor closed."""
    return stream is not None and stream.isatty()


def create_console(stream: TextIO) -> "Console":
    """Create a console that interprets no markup, and emits no style if `NO_COLOR` is set."""
    from rich.console import Console

    return Console(
        file=stream,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
    )


def get_prompt_stream() -> TextIO | None:
    """Return the terminal on which to ask a question, or None if nobody could both see and answer it."""
    if not is_terminal(sys.stdin):
        return None
    return next(filter(is_terminal, (sys.stderr, sys.stdout)), None)


def wrap_text(text: str, width: int, indent: int) -> str:
    """Break one line of escaped `text` at spaces, except those in a command. A long word is not broken."""
    protected = COMMAND_PATTERN.sub(lambda match: match[0].replace(" ", SPACE_PLACEHOLDER), text)
    wrapped = textwrap.fill(
        protected, width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
    return wrapped.replace(SPACE_PLACEHOLDER, " ")
