"""Entries as JSON Lines, the format of both journals."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from asyncret_journal.log import JournalEntry, JournalError

Decoded = TypeVar("Decoded")


class _Header(msgspec.Struct):
    run_id: str
    op: str


_ENCODER = msgspec.json.Encoder()
_HEADER_DECODER = msgspec.json.Decoder(_Header)
_ENTRY_DECODER = msgspec.json.Decoder(dict[str, Any])


def build_damage_error(location: str, line_number: int, cause: object) -> JournalError:
    return JournalError(f"journal {location} is damaged at line {line_number}: {cause}")


def encode_entries(run_id: str, entries: Sequence[JournalEntry]) -> bytes:
    """Return one line for each entry. Raises `ValueError` for one that does not belong to `run_id`."""
    for entry in entries:
        _validate_entry(run_id, entry)
    return _ENCODER.encode_lines([entry if type(entry) is dict else dict(entry) for entry in entries])


def decode_entries(run_id: str, body: bytes, *, location: str, first_line: int = 1) -> list[dict[str, Any]]:
    """Return the entries in `body`. `location` and `first_line` identify a damaged line in the error."""
    *complete_lines, fragment = body.split(b"\n")
    entries = []
    for line_number, line in enumerate(complete_lines, first_line):
        try:
            entry = _decode_line(line, _ENTRY_DECODER)
            _validate_entry(run_id, entry)
        except ValueError as error:
            raise build_damage_error(location, line_number, error) from error
        entries.append(entry)
    if fragment or not complete_lines:
        raise build_damage_error(location, first_line + len(complete_lines), "it is truncated")
    return entries


def decode_run_id(line: bytes) -> str:
    """Return the run id of `line`, without building what may be a large plan. Raises `ValueError`."""
    return _decode_line(line, _HEADER_DECODER).run_id


def is_torn_write(fragment: bytes) -> bool:
    """Return whether a crash can have left this last line. If not, the file may contain unrelated data."""
    if not fragment.startswith((b"{", b"\0")):  # a power failure can leave zeros in place of the write
        return False
    try:
        value = msgspec.json.decode(fragment)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return True
    return isinstance(value, dict) and "run_id" in value and "op" in value  # only its newline is missing


def _validate_entry(run_id: str, entry: JournalEntry) -> None:
    if not run_id:
        raise ValueError("a run id cannot be empty")
    if entry.get("run_id") != run_id or not isinstance(entry.get("op"), str):
        raise ValueError(f"an entry needs an op, and the run_id {run_id!r}")


def _decode_line(line: bytes, decoder: msgspec.json.Decoder[Decoded]) -> Decoded:
    try:
        return decoder.decode(line)
    except msgspec.DecodeError as error:
        raise ValueError("it is not a JSON object with a run_id and an op") from error
