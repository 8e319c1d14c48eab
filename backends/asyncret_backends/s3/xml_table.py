"""Reading several columns of an XML listing in one pass.

A server usually gives every row the same elements in the same order. One pattern that is derived from the
first row then reads them all, at a third of the cost of one search for each column.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from asyncret_backends.s3 import xml

_LEAF = re.compile(r"<(\w+)>([^<]*)</\1>")
_QUOTE = re.compile('(?:&quot;|&#34;|")?')


class Table(NamedTuple):
    """The raw values of a document's rows, and the text that is in no row."""

    columns: Mapping[str, list[str]]
    outside_text: str


def read_table(text: str, row_tag: str, required_tags: tuple[str, ...], optional_tag: str) -> Table:
    """Return one value for each `row_tag` element in each column. A missing `optional_tag` is empty.

    An ETag may lose its quotes.

    Raises:
        MalformedResponse: A row does not have each of `required_tags` once.
    """
    start_tag, end_tag = f"<{row_tag}>", f"</{row_tag}>"
    start = text.find(start_tag)
    first_row = text[start : text.find(end_tag, start) + len(end_tag)] if start >= 0 else ""
    pattern = _compile_row_pattern(_LEAF.sub(_remove_value, first_row), required_tags, optional_tag)
    if pattern:
        parts = pattern.split(text)
        stride = pattern.groups + 1
        outside_text = "".join(parts[::stride])
        if f"{row_tag}>" not in outside_text:
            columns = {tag: parts[index::stride] for tag, index in pattern.groupindex.items()}
            columns.setdefault(optional_tag, [""] * (len(parts) // stride))
            return Table(columns, outside_text)
    rows = text.split(end_tag)[:-1]
    columns = {tag: xml.read_column(text, tag, len(rows)) for tag in required_tags}
    return Table(columns | {optional_tag: [xml.find_text(row, optional_tag) for row in rows]}, text)


def _remove_value(leaf: re.Match[str]) -> str:
    """Keep only the opening quote of an ETag."""
    tag, value = leaf.groups()
    quote = _QUOTE.match(value) if tag == "ETag" else None
    return f"<{tag}>{quote[0] if quote else ''}</{tag}>"


@lru_cache(16)
def _compile_row_pattern(
    empty_row: str, required_tags: tuple[str, ...], optional_tag: str
) -> re.Pattern[str] | None:
    """Return the pattern of the rows that are shaped like `empty_row`. None if its columns are irregular."""
    pieces = _LEAF.split(empty_row)
    tags = pieces[1::3]
    if any(tags.count(tag) != 1 for tag in required_tags) or tags.count(optional_tag) > 1:
        return None
    pattern = re.escape(pieces[0])
    for tag, quote, following_text in zip(tags, pieces[2::3], pieces[3::3], strict=True):
        value = f"(?P<{tag}>[^<]*)" if tag in (*required_tags, optional_tag) else "[^<]*"
        pattern += f"<{tag}>{quote}{value}{quote}</{tag}>{re.escape(following_text)}"
    return re.compile(pattern)
