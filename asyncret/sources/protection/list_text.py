"""Extracts from a text or CSV file every string that may be a location.

No dialect is guessed. Each line is read whole, and split at every usual delimiter. An extra string names
nothing, whereas a wrong guess, or a stray quote that joins lines, would lose an entry.
"""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice, repeat

from asyncret.core.offload import iter_cooperatively

DELIMITERS = ",;\t|"
LINE_BATCH_SIZE = 1000
MAX_JOINED_CELLS = 12
MAX_SCHEME_LENGTH = 8
# Spaces, quotes and invisible characters that editors leave around a cell.
PADDING = " \t\"'`\u00a0\u200b\u200e\u200f\u2018\u2019\u201c\u201d\u202f\u2060\u3000\ufeff"
# In prose, Markdown or a formula, these surround a location.
ASCII_WORD_SEPARATORS = " \t\"'`<>()[]"
WORD_SEPARATOR_PATTERN = re.compile(rf"[\s{re.escape(ASCII_WORD_SEPARATORS)}]+")
ANNOTATION_PATTERN = re.compile(r"^[-*] +|\s+#.*")  # a bullet, or a trailing comment
LIST_MARKER_PATTERN = re.compile(r"(?:[-*+]|\d+[.)]) +")
# After a word, these start a note rather than the rest of a sentence.
NOTE_START_PATTERN = re.compile(r":|\s\s| [-\u2013\u2014(\[]")
NAME_END_PATTERN = re.compile(r"(?<![\s:]):?(?=\s)")
MAX_NAME_WORDS = 6
CONTROL_BYTES = bytes([*range(0x09), *range(0x0E, 0x1A)])
OTHER_FORMAT_PATTERN = re.compile(r'\s*(\{|\[\s*[{"]|<[!?a-zA-Z]+[\s>-]|%PDF|version https://git-lfs)')


def decode_list(body: bytes) -> str:
    """Return the text of a list. Raises `ValueError` if it is empty, or is not plain UTF-8 text."""
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = body.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line_number:,} is not UTF-8 text; save it as text or CSV in UTF-8") from None
    if not text.strip():
        raise ValueError("it is empty, as after a failed export. If it should be, put a `#` comment in it")
    if any(byte in body for byte in CONTROL_BYTES):
        raise ValueError(
            "it has NUL or other control characters, as UTF-16 has; save it as text or CSV in UTF-8"
        )
    if "\ufffd" in text:
        line_number = text.count("\n", 0, text.index("\ufffd")) + 1
        raise ValueError(f"line {line_number:,} has U+FFFD, which replaced a character; export it again")
    if OTHER_FORMAT_PATTERN.match(text):
        raise ValueError("it is JSON, markup or a Git LFS pointer; save it as plain text or CSV")
    return text


def iter_text_batches(text: str) -> Iterator[set[str]]:
    """Yield the lines of `text`, their cells, and the words in those that may be paths, all without padding.

    A list can have millions of cells, so the usual steps work on a batch of lines at once.

    Raises:
        csv.Error: A quoted cell exceeds the limit of the `csv` module.
    """
    all_lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    # A row with more cells than the narrowest may have an unquoted delimiter in a key.
    min_widths = {
        delimiter: min(filter(None, map(str.count, all_lines, repeat(delimiter)))) + 1
        for delimiter in DELIMITERS
        if delimiter in text
    }
    for start in range(0, len(all_lines), LINE_BATCH_SIZE):
        lines = all_lines[start : start + LINE_BATCH_SIZE]
        cells = set(lines)
        whole_rows: list[str] = []
        for delimiter, min_width in min_widths.items():
            rows = [line for line in lines if delimiter in line]
            cells.difference_update(rows)
            cells |= _split_rows(rows, delimiter, min_width)
            whole_rows += _select_possible_keys(rows, delimiter)
        texts = set(map(str.strip, cells, repeat(PADDING)))
        texts.update(_find_other_readings(cells, texts))
        texts.update(whole_rows)
        texts.discard("")
        yield texts


def iter_bare_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` that have no "/", without a bullet, a trailing comment or padding."""
    return (ANNOTATION_PATTERN.sub("", line).strip(PADDING) for line in text.splitlines() if "/" not in line)


def iter_leading_names(text: str) -> Iterator[tuple[str, bool]]:
    """Yield the names without a "/" that a line of `text` may start with, if a note follows them.

    Where a name ends is unknown, so each of the first words may be its last. A row that has a path in
    another cell has no such name. The flag is false for plain words that may start a heading.
    """
    for line in iter_cooperatively([line for line in text.splitlines() if " " in line]):
        if "/" in line and any(delimiter in line for delimiter in DELIMITERS):
            continue
        line = line.strip()
        line = line[marker.end() :] if (marker := LIST_MARKER_PATTERN.match(line)) else line
        if line.startswith("#"):
            continue
        for end in islice(NAME_END_PATTERN.finditer(line.partition("/")[0]), MAX_NAME_WORDS):
            if name := line[: end.start()].strip(f"{PADDING}*"):
                yield name, not name.isalpha() or bool(NOTE_START_PATTERN.match(line, end.start()))


def _split_rows(lines: list[str], delimiter: str, min_width: int) -> set[str]:
    """If the quotes of `lines` do not pair up within each line, split both with and without quoting."""
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        rows = []
    if len(rows) != len(lines):
        rows = [line.split(delimiter) for line in lines]
        rows += (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines)
    cells = set(chain.from_iterable(rows))
    for row in rows:
        if len(row) > min_width:
            cells.update(_iter_joined_cells(row, delimiter, len(row) - min_width))
    return cells


def _select_possible_keys(lines: list[str], delimiter: str) -> list[str]:
    """Select the `lines` that may each be one key, which contains `delimiter`."""
    path_cell = f"{delimiter}/"
    return [
        (ANNOTATION_PATTERN.sub("", line) if "#" in line or line[0] in "-*" else line).strip(PADDING)
        for line in lines
        if not (path_cell in line or '"' in line or line.rfind("://") > MAX_SCHEME_LENGTH)
    ]


def _find_other_readings(cells: set[str], texts: set[str]) -> list[str]:
    """Return the other readings of the `cells`, which are `texts` without their padding."""
    joined = "\n".join(texts)
    pieces = set(texts)
    if any(delimiter in joined for delimiter in DELIMITERS):
        pieces.update(map(str.strip, re.split(f"[{DELIMITERS}\n]", joined), repeat(PADDING)))
    words = list(pieces - texts)
    words += (cell for cell in cells - texts if "/" in cell)  # a key can end in a space or a quote
    if not joined.isascii() or any(separator in joined for separator in ASCII_WORD_SEPARATORS):
        annotated = [text for text in pieces if "/" in text or "#" in text or text.startswith(("- ", "* "))]
        words += chain.from_iterable(map(_iter_words, filter(WORD_SEPARATOR_PATTERN.search, annotated)))
    return words


def _iter_joined_cells(row: list[str], delimiter: str, extra_count: int) -> Iterator[str]:
    for start, cell in enumerate(row):
        if "/" in cell or "=" in cell:
            for stop in range(start + 2, min(start + 2 + min(extra_count, MAX_JOINED_CELLS), len(row) + 1)):
                yield delimiter.join(row[start:stop])


def _iter_words(text: str) -> Iterator[str]:
    """A cell that starts with "#" is a comment, so its words are not entries."""
    if text.startswith("#"):
        return
    yield ANNOTATION_PATTERN.sub("", text).strip(PADDING)
    if "/" in text:
        yield from (word.rstrip(".,;:") for word in WORD_SEPARATOR_PATTERN.split(text) if "/" in word)
