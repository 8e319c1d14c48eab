"""Streaming writers for query results: a table, JSON Lines and CSV.

A result can have millions of rows, so cells are converted a column at a time.
"""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

import msgspec

from asyncret.core.quantities import format_duration
from asyncret.core.sanitize import escape_control_characters
from asyncret.operations.query.query import Columns, count_rows
from asyncret.operations.reports.formatting import format_size

WIDTH_SAMPLE_ROWS = 500
# Text that a spreadsheet would evaluate as a formula, or convert to a number or a date.
SPREADSHEET_UNSAFE_PATTERN = re.compile(
    r"\s*[-=+@'\uff1d\uff0b\uff0d\uff20]|[\t\r\n]|\s*\.?[0-9][-0-9.,:/eE+% ]*\Z"
)
NON_LETTER_LINE_START_PATTERN = re.compile(r"\n[^A-Za-z]")
# Conversions are memoized only in these. Another column may mix 1, 1.0 and true, which are equal keys.
SINGLE_TYPE_COLUMNS = {"reason", "detail", "size", "age", "corpus", "class", "task", "step"}
JSON_NATIVE_COLUMNS = {"key", *SINGLE_TYPE_COLUMNS} - {"age"}

_json_encoder = msgspec.json.Encoder(enc_hook=str)


class RowWriter(ABC):
    """Writes batches of rows to stdout.

    Nothing is printed before the first row or `flush`, so a query that fails prints no header.
    """

    def __init__(self, column_names: Sequence[str]) -> None:
        self._column_names = column_names

    @abstractmethod
    def write_rows(self, columns: Columns) -> None: ...

    def flush(self) -> None:
        """Print whatever is buffered."""
        sys.stdout.flush()


class JsonLinesWriter(RowWriter):
    def __init__(self, column_names: Sequence[str]) -> None:
        super().__init__(column_names)
        self._build_row: Callable[..., object] = lambda *cells: dict(zip(column_names, cells, strict=True))
        if all(map(str.isidentifier, column_names)):  # a struct encodes faster, but only with such names
            fields = {f"column{index}": name for index, name in enumerate(column_names)}
            self._build_row = msgspec.defstruct("Row", list(fields), rename=fields, gc=False)

    def write_rows(self, columns: Columns) -> None:
        json_columns = (
            values if name in JSON_NATIVE_COLUMNS else _convert_column(_convert_to_json, name, values)
            for name, values in columns.items()
        )
        sys.stdout.buffer.write(_json_encoder.encode_lines(map(self._build_row, *json_columns)))
        sys.stdout.buffer.flush()


class CsvWriter(RowWriter):
    """Always quotes text, because some spreadsheets also split at semicolons."""

    def __init__(self, column_names: Sequence[str]) -> None:
        super().__init__(column_names)
        self._is_terminal = sys.stdout.isatty()
        self._buffered_lines = [",".join(map(self._format_cell, column_names))]

    def write_rows(self, columns: Columns) -> None:
        self.flush()
        cells = (
            self._format_keys(values) if name == "key" else _convert_column(self._format_cell, name, values)
            for name, values in columns.items()
        )
        _write_lines(map(",".join, zip(*cells, strict=True)), "\r\n")

    def flush(self) -> None:
        _write_lines(self._buffered_lines, "\r\n")
        self._buffered_lines = []

    def _format_keys(self, keys: list[str]) -> list[str]:
        """Keys are unique, so memoizing cannot help; but nearly all of them need only quotes."""
        joined = "\n".join(["", *keys])
        may_be_unsafe = NON_LETTER_LINE_START_PATTERN.search(joined)
        is_unsafe = may_be_unsafe and any(map(SPREADSHEET_UNSAFE_PATTERN.match, keys))
        if self._is_terminal or '"' in joined or is_unsafe:
            return list(map(self._format_cell, keys))
        return [f'"{key}"' for key in keys]

    def _format_cell(self, value: Any) -> str:
        if type(value) in (int, float, timedelta):
            return str(_convert_to_json(value))
        text = _convert_to_text(value)
        if self._is_terminal:
            text = escape_control_characters(text)
        if SPREADSHEET_UNSAFE_PATTERN.match(text):
            text = "'" + text
        return '"' + text.replace('"', '""') + '"'


class TableWriter(RowWriter):
    """Sizes columns by the first rows. A longer cell in a later row shifts its line and is not truncated."""

    def __init__(self, column_names: Sequence[str]) -> None:
        super().__init__(column_names)
        self._widths: list[int] = []
        self._sample: Columns = {name: [] for name in column_names}

    def write_rows(self, columns: Columns) -> None:
        if self._widths:
            self._print_rows(columns)
            return
        for name, values in columns.items():
            self._sample[name] += values
        if count_rows(self._sample) >= WIDTH_SAMPLE_ROWS:
            self.flush()

    def flush(self) -> None:
        if self._widths or not count_rows(self._sample):
            return
        headings = list(map(escape_control_characters, self._column_names))
        for heading, (name, values) in zip(headings, self._sample.items(), strict=True):
            self._widths.append(max(map(len, [heading, *_format_table_cells(name, values, 0)])))
        header = "  ".join(map(str.ljust, headings, self._widths)).rstrip()
        _write_lines([header, "  ".join("-" * width for width in self._widths)], "\n")
        self._widths[-1] = 0  # no trailing spaces
        self._print_rows(self._sample)

    def _print_rows(self, columns: Columns) -> None:
        cells = map(_format_table_cells, columns, columns.values(), self._widths)
        _write_lines(map("  ".join, zip(*cells, strict=True)), "\n")


WRITERS_BY_FORMAT: dict[str, type[RowWriter]] = {
    "table": TableWriter,
    "jsonl": JsonLinesWriter,
    "csv": CsvWriter,
}


def _write_lines(lines: Iterable[str], terminator: str) -> None:
    sys.stdout.write(terminator.join([*lines, ""]))
    sys.stdout.flush()


def _convert_column(convert: Callable[[Any], Any], name: str, values: list[Any]) -> list[Any]:
    """Apply `convert` to `values`, once for each distinct value where that is safe."""
    if name not in SINGLE_TYPE_COLUMNS:
        return list(map(convert, values))
    if values[0] == values[-1] and values.count(values[0]) == len(values):
        return [convert(values[0])] * len(values)
    cells_by_value = {value: convert(value) for value in set(values)}
    return list(map(cells_by_value.__getitem__, values))


def _convert_to_json(value: Any) -> Any:
    return round(value.total_seconds(), 3) if type(value) is timedelta else value


def _convert_to_text(value: Any) -> str:
    if type(value) is str:
        return value
    return "" if value is None else _json_encoder.encode(_convert_to_json(value)).decode()


def _format_table_cells(name: str, values: list[Any], width: int) -> list[str]:
    if name == "key" and "".join(values).isprintable():
        return [key.ljust(width) for key in values] if width else values
    format_value = format_size if name == "size" else _format_table_value
    return _convert_column(lambda value: format_value(value).ljust(width), name, values)


def _format_table_value(value: Any) -> str:
    if type(value) is timedelta:
        return format_duration(value.total_seconds())
    return escape_control_characters(_convert_to_text(value))
