"""Messages on stderr, as text or as one JSON object per line."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from itertools import islice
from typing import Literal

from asyncret.cli.terminal import create_console, is_terminal, wrap_text
from asyncret.core.run_warnings import RunWarning
from asyncret.core.sanitize import escape_control_characters

MAX_PRINTED_WARNINGS = 10
MAX_PRINTED_FAILURES = 3
LABEL_PATTERN = r"\A\w+:"
LABEL_STYLES = {"info": "", "warning": "bold yellow", "error": "bold red"}

Level = Literal["info", "warning", "error"]

_json_logs_enabled = ContextVar("json_logs_enabled", default=False)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _format_json_line(record.levelname.lower(), record.getMessage(), {"logger": record.name})


class _WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not is_json_logging():  # the root handler prints JSON logs
            print_warning(record.getMessage())


@contextmanager
def print_logged_warnings(logger_name: str) -> Iterator[None]:
    """Print the warnings that the block logs to `logger_name` as the command's own."""
    logger = logging.getLogger(logger_name)
    handler = _WarningPrinter(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def enable_json_logs() -> None:
    """Switch stderr to JSON, including the log records of the library and its dependencies."""
    _json_logs_enabled.set(True)
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler])


def is_json_logging() -> bool:
    return _json_logs_enabled.get()


def print_stderr(message: str, *, level: Level = "info", **fields: object) -> None:
    """Print `message`, wrapped on a terminal. `level` and `fields` appear only in JSON logs."""
    _print_message(message, level, fields)


def print_warning(warning: RunWarning | str) -> None:
    """Print one warning. Only its template can break a line; a newline in a key is escaped."""
    lines = warning.render_lines() if isinstance(warning, RunWarning) else [warning]
    text, *toml_lines = map(escape_control_characters, lines)
    _print_message(f"warning: {text}", "warning", {}, verbatim_lines=toml_lines)


def _print_message(
    message: str, level: Level, fields: Mapping[str, object], verbatim_lines: Sequence[str] = ()
) -> None:
    """`verbatim_lines` follow `message`, and are never wrapped or indented, so that they can be pasted."""
    if is_json_logging():
        json_line = _format_json_line(level, "\n".join([message, *verbatim_lines]), fields)
        print(json_line, file=sys.stderr, flush=True)
        return
    lines = list(map(escape_control_characters, message.split("\n")))
    if not is_terminal(sys.stderr):
        print("\n".join([*lines, *verbatim_lines]), file=sys.stderr, flush=True)
        return
    console = create_console(sys.stderr)
    wrapped_lines = [wrap_text(line, console.width, indent=2) for line in lines]
    text = console.render_str("\n".join([*wrapped_lines, *verbatim_lines]))
    text.highlight_regex(LABEL_PATTERN, LABEL_STYLES[level])
    console.print(text, soft_wrap=True)


def print_first_warnings(warnings: Sequence[RunWarning], *, overflow_hint: str = "") -> None:
    """Print up to `MAX_PRINTED_WARNINGS`, then the number omitted followed by `overflow_hint`."""
    for warning in warnings[:MAX_PRINTED_WARNINGS]:
        print_warning(warning)
    if len(warnings) > MAX_PRINTED_WARNINGS:
        print_warning(f"and {len(warnings) - MAX_PRINTED_WARNINGS:,} more{overflow_hint}")


def print_first_failures(errors_by_key: Mapping[str, str]) -> None:
    for key, error in islice(errors_by_key.items(), MAX_PRINTED_FAILURES):
        print_stderr(f"failed: {escape_control_characters(key)}: {error}", level="error")


def _format_json_line(level: str, message: str, fields: Mapping[str, object]) -> str:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")  # noqa: TID251 - no age depends on it
    return json.dumps({"time": time, "level": level, "message": message, **fields})
