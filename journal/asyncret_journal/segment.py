"""One append to the object journal, as the name and the body of an object."""

import re
import uuid
from collections.abc import Sequence

import msgspec

from asyncret_journal import lines
from asyncret_journal.log import JournalEntry, JournalError

FORMAT = 1
# The header is a field of the first entry, so that every line is an entry for tools such as jq.
HEADER_FIELD = "_segment"
_NAME_PATTERN = re.compile(r"[0-9]{12}\.jsonl")


class _Header(msgspec.Struct):
    format: int
    writer: str  # unique to each append: a retried create-only write recognises its object by the content
    entries: int  # detects a segment that was truncated at the end of a line


def format_name(position: int) -> str:
    return f"{position:012}.jsonl"


def parse_position(name: str) -> int | None:
    """Return the position of a segment's first entry, or None if `name` is not a segment's."""
    return int(name.removesuffix(".jsonl")) if _NAME_PATTERN.fullmatch(name) else None


def encode_segment(run_id: str, entries: Sequence[JournalEntry]) -> bytes:
    first, *rest = entries
    if HEADER_FIELD in first:
        raise ValueError(f"the field {HEADER_FIELD} is reserved for the journal")
    header = _Header(format=FORMAT, writer=uuid.uuid4().hex, entries=len(entries))
    return lines.encode_entries(run_id, [{**first, HEADER_FIELD: header}, *rest])


def decode_segment(run_id: str, body: bytes, location: str) -> Sequence[JournalEntry]:
    entries = lines.decode_entries(run_id, body, location=location)
    fields = entries[0].pop(HEADER_FIELD, None)
    if isinstance(fields, dict) and fields.get("format", FORMAT) != FORMAT:
        raise JournalError(
            f"journal {location} has format {fields['format']!r}, not {FORMAT}: upgrade asyncret"
        )
    try:
        header = msgspec.convert(fields, _Header)
    except msgspec.ValidationError as error:
        raise lines.build_damage_error(location, 1, f"it has no valid {HEADER_FIELD} field") from error
    if header.entries != len(entries):
        cause = f"it has {len(entries)} of {header.entries} entries"
        raise lines.build_damage_error(location, len(entries), cause)
    return entries
