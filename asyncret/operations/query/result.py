"""The result of `Store.query`."""

from collections.abc import Sequence
from typing import Any

from asyncret.core.run_warnings import RunWarning


class QueryResult(list[dict[str, Any]]):
    """A list of rows in no fixed order. Each is a dictionary of the selected columns.

    Attributes:
        columns: The names of the selected columns.
        typed_warnings: The warnings as codes and fields, such as for rows that could not be evaluated.
    """

    def __init__(self, columns: Sequence[str]) -> None:
        super().__init__()
        self.columns: list[str] = list(columns)
        self.typed_warnings: list[RunWarning] = []

    @property
    def warnings(self) -> list[str]:
        """The text of each of `typed_warnings`."""
        return [str(warning) for warning in self.typed_warnings]

    def add_batch(self, columns: dict[str, list[Any]]) -> None:
        self.extend(dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
