"""A compiled query: a condition, the selected columns and a row limit."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.policy.expression_types import Variables
from asyncret.policy.expressions import EvaluationError, Expression, Predicate

Columns = dict[str, list[Any]]  # a batch of rows, as lists of equal length
ColumnSink = Callable[[Columns], None]

NAME_LIST_PATTERN = re.compile(r"[\w.\s]+(,[\w.\s]+)+")


class LimitReached(Exception):
    """Stops the scan once the query's row limit is reached."""


def count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


class RowQuery:
    """Filters rows and projects them onto the selected columns.

    Args:
        condition: A CEL predicate.
        select: Each element is one expression, or a comma-separated list of names.
        variables: The variables that a row has.
        limit: The maximum number of rows to emit.

    Raises:
        InvalidInput: An expression does not compile.
    """

    def __init__(
        self, condition: str, select: Sequence[str], variables: Variables, limit: int | None = None
    ) -> None:
        self.predicate = Predicate(condition, variables)
        self.column_names = _parse_column_names(select)
        self._expressions = {
            name: Expression(name, variables) for name in self.column_names if name not in variables
        }
        used_names = {*self.column_names, *self.predicate.variable_names}
        for expression in self._expressions.values():
            used_names.update(expression.variable_names)
        self.required_variables = used_names & variables.keys()
        self.error_count = 0  # rows for which the condition raised an error
        self._first_error = ""
        self._remaining_rows = limit

    @property
    def warnings(self) -> list[RunWarning]:
        if not self.error_count:
            return []
        return [RunWarning(WarningCode.ROWS_NOT_EVALUATED, count=self.error_count, error=self._first_error)]

    def matches_row(self, values: dict[str, Any], *, row_count: int = 1) -> bool:
        """Evaluate the condition for `row_count` rows that share `values`. An error counts as no match."""
        try:
            return self.predicate.is_true(values)
        except EvaluationError as error:
            self.error_count += row_count
            self._first_error = self._first_error or str(error)
            return False

    def match_rows(self, shared_values: dict[str, Any], columns: Columns) -> list[bool]:
        """Evaluate the condition for each row of `columns`, in one batch unless a row raises an error."""
        rows = _build_rows(shared_values, columns)
        with suppress(EvaluationError):
            return self.predicate.evaluate_rows(rows)
        return list(map(self.matches_row, rows))

    def evaluate_partially(self, known_values: dict[str, Any]) -> bool | None:
        """Return the condition's result, or None if it depends on a variable outside `known_values`.

        CEL's && and || ignore an error in an operand that cannot affect the result.
        """
        try:
            return self.predicate.is_true(known_values)
        except EvaluationError:
            return None

    def emit_rows(self, values: Columns, sink: ColumnSink) -> None:
        """Send the selected columns of matching rows to `sink`. `values` has `required_variables`.

        Raises:
            LimitReached: No further row is needed.
        """
        if self._remaining_rows is not None:
            values = {name: column[: self._remaining_rows] for name, column in values.items()}
            self._remaining_rows -= count_rows(values)
        if count_rows(values):
            sink({name: self._compute_column(name, values) for name in self.column_names})
        if self._remaining_rows == 0:
            raise LimitReached

    def _compute_column(self, column_name: str, values: Columns) -> list[Any]:
        expression = self._expressions.get(column_name)
        if expression is None:
            return values[column_name]

        def compute_cell(index: int) -> Any:
            try:
                return expression.evaluate({name: values[name][index] for name in expression.variable_names})
            except EvaluationError:
                return None

        return list(map(compute_cell, range(count_rows(values))))


def _parse_column_names(select: Iterable[str]) -> list[str]:
    names = []
    for text in select:
        names += text.split(",") if NAME_LIST_PATTERN.fullmatch(text) else [text]
    return list(dict.fromkeys(name.strip() for name in names))


def _build_rows(shared_values: dict[str, Any], columns: Columns) -> list[dict[str, Any]]:
    (first_name, first_column), *other_columns = columns.items()
    rows = [{**shared_values, first_name: value} for value in first_column]
    for name, column in other_columns:
        for row, value in zip(rows, column, strict=True):
            row[name] = value
    return rows
