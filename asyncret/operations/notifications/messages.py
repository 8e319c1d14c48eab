"""The text of notifications. Keys and errors come from the store, so they are always escaped."""

import re
import shlex
from collections.abc import Sequence
from functools import partial

from asyncret.core.grace import GraceList, PendingItem
from asyncret.core.quantities import format_count, format_time
from asyncret.operations.notifications.delivery import Message
from asyncret.operations.reports.formatting import format_size

# Chat services read mentions, links and markup even in plain text. Apprise escapes only for declared formats.
# Asterisks before a space open no emphasis, and "://..." is a redacted URL.
MARKUP_PATTERN = re.compile(r"[@<>\[\]`~|&\\]|\*(?!\** )|(?<!\bs3):(?=//(?!\.\.\. ))")
MAX_CAUSE_LENGTH = 500


def build_pending_message(target: str, grace_lists: Sequence[GraceList], due_at: float) -> Message:
    """Describe the new removals in `grace_lists`, which are of one corpus."""
    byte_count = sum(grace_list.new_byte_count for grace_list in grace_lists)
    title = f"asyncret: {format_size(byte_count)} to be removed after {format_time(due_at)}"
    return Message(title, partial(_format_pending_body, target, grace_lists, due_at))


def build_failure_message(target: str, run_id: str | None, cause: str | None) -> Message:
    """Describe a failed run. `cause` is None for recipients who may not see other rules' keys."""
    subject = f"Collection run {run_id}" if run_id else "A collection run"
    lines = [f"{subject} on {quote_argument(target)} failed."]
    if cause:
        lines.append(escape_markup(cause[:MAX_CAUSE_LENGTH].replace("\n", " ").replace("`", "'")))
    return Message("asyncret: a collection run failed", lambda _: "\n".join(lines), is_failure=True)


def escape_markup(text: str) -> str:
    """Replace each character that could be markup or a control by its bytes, as in `\\x40` for "@"."""
    text = MARKUP_PATTERN.sub(lambda match: _escape_character(match[0]), text)
    return "".join(
        character if character.isprintable() else _escape_character(character) for character in text
    )


def quote_argument(text: str) -> str:
    """Quote `text` as one shell word without markup. The `$'...'` form needs bash, zsh or ksh."""
    escaped_text = escape_markup(text)
    if escaped_text == text:
        return shlex.quote(text)
    return "$'" + escaped_text.replace("'", _escape_character("'")) + "'"


def _escape_character(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape"))


def _format_pending_body(
    target: str, grace_lists: Sequence[GraceList], due_at: float, max_length: int
) -> str:
    """Name as many items as fit in `max_length` characters, and at least one: checkpoints, then by size."""
    items = sorted((item for grace_list in grace_lists for item in grace_list.new_items), reverse=True)
    object_count = sum(grace_list.new_object_count for grace_list in grace_lists)
    size = format_size(sum(grace_list.new_byte_count for grace_list in grace_lists))
    quoted_target = quote_argument(target)
    header = [
        f"The first collection run after {format_time(due_at)} removes "
        f"{format_count(object_count, 'object')} ({size}) from {quoted_target}.",
        "",
    ]
    if items:
        header += [
            "To keep one, run this with its name:",
            _format_hold_command(target, items[0].object_id),
            "",
        ]
    footer = []
    if waiting_count := sum(grace_list.waiting_object_count for grace_list in grace_lists):
        first_due_at = min(grace_list.waiting_due_at for grace_list in grace_lists)
        footer += [
            "",
            f"Still pending from earlier notifications: {format_count(waiting_count, 'object')}, "
            f"the first after {format_time(first_due_at)}.",
        ]

    def format_omission(count: int) -> str:
        omitted = format_count(count, "object")
        return f"Not listed: {omitted}. To see all: asyncret plan {quoted_target} --details"

    length = len("\n".join([*header, format_omission(object_count), *footer]))
    lines: list[str] = []
    for item in items:
        line = _format_item(item)
        length += len(line) + 1
        if lines and length > max_length:
            break
        lines.append(line)
        object_count -= item.object_count
    omission = [format_omission(object_count)] if object_count else []
    return "\n".join([*header, *sorted(lines), *omission, *footer])


def _format_item(item: PendingItem) -> str:
    return f"{quote_argument(item.object_id)} ({format_size(item.byte_count)}, {item.outcome})"


def _format_hold_command(target: str, object_id: str) -> str:
    separator = "-- " if object_id.startswith("-") else ""
    return (
        f"asyncret hold add {quote_argument(target)} --kind evidence {separator}{quote_argument(object_id)}"
    )
