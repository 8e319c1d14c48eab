"""The offsets of each run's lines in a journal file, updated by reading only what was appended."""

import os
from collections import Counter
from typing import BinaryIO, NamedTuple

from asyncret_journal import lines
from asyncret_journal.log import NotAJournal

MAX_SPAN_BYTES = 1 << 20
FINGERPRINT_BYTES = 256


class Span(NamedTuple):
    """Consecutive lines of one run, which are read as one batch."""

    start: int
    end: int
    first_line: int


class FileIndex:
    """An index of the complete lines. They never change, so it is valid until the file is rotated."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._reset()

    def _reset(self) -> None:
        self.end_offset = 0  # of the last complete line
        self.entry_counts: Counter[str] = Counter()
        self.spans: dict[str, list[Span]] = {}
        self._line_count = 0
        self._fingerprint: tuple[int, bytes] | None = None

    def update(self, file: BinaryIO) -> None:
        """Index the new lines of `file`. The caller holds its lock."""
        if self._fingerprint != self._compute_fingerprint(file):
            self._reset()
        file.seek(self.end_offset)
        try:
            for line in file:
                if line.endswith(b"\n"):
                    self._add_line(lines.decode_run_id(line), len(line))
                elif not lines.is_torn_write(line):
                    raise ValueError("it is not the start of an entry")
        except ValueError as cause:
            error = lines.build_damage_error(self._location, self._line_count + 1, cause)
            raise (error if self._line_count else NotAJournal(str(error))) from cause
        finally:
            self._fingerprint = self._compute_fingerprint(file)

    def _add_line(self, run_id: str, size: int) -> None:
        start = self.end_offset
        self.end_offset += size
        self._line_count += 1
        self.entry_counts[run_id] += 1
        spans = self.spans.setdefault(run_id, [])
        if spans and (last := spans[-1]).end == start and start - last.start < MAX_SPAN_BYTES:
            spans[-1] = Span(last.start, self.end_offset, last.first_line)
        else:
            spans.append(Span(start, self.end_offset, self._line_count))

    def _compute_fingerprint(self, file: BinaryIO) -> tuple[int, bytes]:
        """Return a value that changes when the file is rotated: replaced, or truncated and rewritten."""
        size = min(self.end_offset, FINGERPRINT_BYTES)
        return os.fstat(file.fileno()).st_ino, os.pread(file.fileno(), size, self.end_offset - size)
