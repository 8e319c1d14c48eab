"""Prints the items of named data, and what a removal deleted."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Literal

from asyncret.artifacts.named_data.errors import SchemaWarning
from asyncret.artifacts.named_data.items import Item, Removed
from asyncret.artifacts.named_data.tags import format_tags
from asyncret.cli.logs import print_stderr, print_warning
from asyncret.cli.output.console import print_json, print_lines, print_table
from asyncret.core.quantities import format_duration, format_time
from asyncret.operations.reports.formatting import format_size

ITEM_HEADINGS = ("name", "version", "owner", "size", "type", "lifetime", "written", "tags")


def print_item(item: Item, message: str, *, as_json: bool) -> None:
    """Print `item` as JSON, or else `message`."""
    if as_json:
        print_json(asdict(item))
    else:
        print_lines([message])


def print_items(label: Literal["items", "versions"], items: Sequence[Item], *, as_json: bool) -> None:
    """`label` is also the JSON field."""
    if as_json:
        print_json({label: [asdict(item) for item in items]})
    elif items:
        rows = (_format_item_row(item, marks_latest=label == "versions") for item in items)
        print_table(ITEM_HEADINGS, rows, right_aligned=(3,))
    else:
        print_stderr(f"no {label}")


def print_removed(removed: Removed, *, as_json: bool) -> None:
    if as_json:
        print_json(asdict(removed))
    else:
        verb = "would delete" if removed.dry_run else "deleted"
        print(f"{verb} {removed.items:,} items, {removed.versions:,} versions, {format_size(removed.bytes)}")
    for warning in removed.warnings:
        print_warning(warning)


@contextmanager
def print_schema_warnings() -> Iterator[None]:
    """Print the Python warnings of the block as the command's own, without their source lines."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SchemaWarning)
        yield
    for warning in caught:
        print_warning(str(warning.message))


def _format_item_row(item: Item, *, marks_latest: bool) -> Sequence[str]:
    return (
        item.name,
        f"{item.version} (latest)" if marks_latest and item.is_latest else str(item.version),
        item.owner,
        format_size(item.size),
        item.content_type,
        item.lifetime if isinstance(item.lifetime, str) else format_duration(item.lifetime),
        format_time(item.created_at),
        ", ".join(format_tags(item.tags)),
    )
