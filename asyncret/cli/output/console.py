"""The primitives of output: JSON documents, lines and tables.

A terminal gets colour and text that fits its width. Any other stream gets plain lines that are never wrapped.
Text is never truncated or read as markup, and its control characters are escaped.
"""

import sys
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

import msgspec
from rich.cells import cell_len

from asyncret.cli.terminal import create_console, is_terminal, wrap_text
from asyncret.core.sanitize import escape_control_characters

COLUMN_GAP = "  "
MAX_WRAPPED_ROWS = 500  # Rich lays out about 1,000 rows a second, so a longer table is not wrapped
MAX_UNWRAPPED_WIDTH = 28  # a column of ids, times or numbers is narrower, and its cells stay on one line
MIN_WRAPPED_WIDTH = 20


class Styled(NamedTuple):
    """A line or a cell with a Rich style, such as "bold" or "red", which applies only on a terminal."""

    text: str
    style: str = ""


Cell = str | Styled


def print_json(document: object) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(document) + b"\n")
    sys.stdout.buffer.flush()


def print_lines(
    lines: Iterable[Cell], *, stream: TextIO | None = None, wrap_indent: int | None = None
) -> None:
    """Print `lines` on `stream`, by default stdout.

    With `wrap_indent`, they are prose: a terminal gets them wrapped between words, with continuation lines
    indented by that many columns. Leave it out for a line that is meant to be copied.
    """
    stream = stream or sys.stdout
    escaped_lines = list(map(_escape_cell, lines))
    if not is_terminal(stream):
        print("\n".join(line.text for line in escaped_lines), file=stream, flush=True)
        return
    console = create_console(stream)
    for text, style in escaped_lines:
        wrapped = text if wrap_indent is None else wrap_text(text, console.width, wrap_indent)
        console.print(wrapped, style=style, soft_wrap=True)


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, right_aligned: Container[int] = ()
) -> None:
    """Print a table on stdout. `right_aligned` holds column indexes.

    On a terminal that is too narrow, the gaps shrink, or else the wide columns wrap. If neither is enough,
    the last columns move to a second line of each row.
    """
    table = [[Styled(escape_control_characters(heading), "bold") for heading in headings]]
    table += ([_escape_cell(cell) for cell in row] for row in rows)
    widths = [max(cell_len(cell.text) for cell in column) for column in zip(*table, strict=True)]
    if not is_terminal(sys.stdout):
        table.insert(1, [Styled("-" * width) for width in widths])
        print("\n".join(_align_cells(row, widths, right_aligned) for row in table), flush=True)
        return
    terminal_width = create_console(sys.stdout).width
    fitted_widths = _fit_widths(widths, terminal_width)
    if fitted_widths == widths or len(table) > MAX_WRAPPED_ROWS:
        _print_unwrapped_table(table, widths, right_aligned, COLUMN_GAP)
    elif sum(widths) + len(widths) - 1 <= terminal_width:
        _print_unwrapped_table(table, widths, right_aligned, " ")
    elif fitted_widths:
        _print_wrapped_table(table, fitted_widths, right_aligned)
    else:
        print_lines(_iter_stacked_lines(table, widths, right_aligned, terminal_width), wrap_indent=4)


def _escape_cell(cell: Cell) -> Styled:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Styled(escape_control_characters(text), style)


def _pad_cells(
    row: Sequence[Styled], widths: Sequence[int], right_aligned: Container[int]
) -> Iterator[Styled]:
    for index, ((text, style), width) in enumerate(zip(row, widths, strict=True)):
        padding = " " * (width - cell_len(text))
        yield Styled(padding + text if index in right_aligned else text + padding, style)


def _align_cells(row: Sequence[Styled], widths: Sequence[int], right_aligned: Container[int]) -> str:
    return COLUMN_GAP.join([cell.text for cell in _pad_cells(row, widths, right_aligned)]).rstrip()


def _sum_widths(widths: Sequence[int]) -> int:
    return sum(widths) + len(COLUMN_GAP) * (len(widths) - 1)


def _fit_widths(widths: Sequence[int], terminal_width: int) -> list[int] | None:
    """Narrow the wide columns until the table fits `terminal_width`. Returns None if it cannot."""
    for limit in range(terminal_width, MIN_WRAPPED_WIDTH - 1, -1):
        fitted = [width if width <= MAX_UNWRAPPED_WIDTH else min(width, limit) for width in widths]
        if _sum_widths(fitted) <= terminal_width:
            return fitted
    return None


def _insert_rule(table: Sequence[Sequence[Styled]], widths: Sequence[int]) -> list[Sequence[Styled]]:
    return [table[0], [Styled("─" * width, "dim") for width in widths], *table[1:]]


def _print_unwrapped_table(
    table: Sequence[Sequence[Styled]], widths: Sequence[int], right_aligned: Container[int], gap: str
) -> None:
    """Several times faster than Rich's own table, which matters for `plan --all`."""
    from rich.segment import Segment, Segments
    from rich.style import Style

    segments: list[Segment] = []
    for row in _insert_rule(table, widths):
        *cells, last_cell = _pad_cells(row, widths, right_aligned)
        for text, style in cells:
            segments += Segment(text, Style.parse(style)), Segment(gap)
        segments += Segment(last_cell.text.rstrip(), Style.parse(last_cell.style)), Segment.line()
    create_console(sys.stdout).print(Segments(segments), crop=False)


def _print_wrapped_table(
    table: Sequence[Sequence[Styled]], widths: Sequence[int], right_aligned: Container[int]
) -> None:
    from rich.table import Column, Table
    from rich.text import Text

    columns = [
        Column(justify="right" if index in right_aligned else "left", width=width, overflow="fold")
        for index, width in enumerate(widths)
    ]
    grid = Table.grid(*columns, padding=(0, len(COLUMN_GAP)))
    for row in _insert_rule(table, widths):
        grid.add_row(*(Text(text, style) for text, style in row))
    create_console(sys.stdout).print(grid)


def _iter_stacked_lines(
    table: Sequence[Sequence[Styled]],
    widths: Sequence[int],
    right_aligned: Container[int],
    terminal_width: int,
) -> Iterator[Cell]:
    """Yield the leading columns that fit as a table. The other cells follow each row, with their headings."""
    column_count = len(widths)
    while column_count > 1 and _sum_widths(widths[:column_count]) > terminal_width:
        column_count -= 1
    leading_widths = widths[:column_count]
    headings, *rows = table
    yield Styled(_align_cells(headings[:column_count], leading_widths, right_aligned), "bold")
    yield Styled(COLUMN_GAP.join("─" * min(width, terminal_width) for width in leading_widths), "dim")
    for row in rows:
        if leading_text := _align_cells(row[:column_count], leading_widths, right_aligned):
            yield leading_text
        trailing_cells = zip(headings[column_count:], row[column_count:], strict=True)
        if labelled := [f"{heading.text}: {cell.text}" for heading, cell in trailing_cells if cell.text]:
            yield "    " + "; ".join(labelled)
