"""Collects the errors of a configuration, so that all of them are reported together."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from pydantic import ValidationError

from asyncret.config.toml_positions import FieldPath, TomlPositions
from asyncret.core.errors import InvalidInput, format_field_path, format_validation_problem
from asyncret.core.validation import UNKNOWN_FIELD_ERROR


class _Problem(NamedTuple):
    path: FieldPath
    message: str  # it names the field


class ConfigProblems:
    """The errors found so far in one configuration."""

    def __init__(self) -> None:
        self._problems: list[_Problem] = []

    def add(self, path: FieldPath, message: str) -> None:
        """Record `message`, prefixed with the name of the field at `path`."""
        self._problems.append(_Problem(path, f"{format_field_path(path)}: {message}"))

    def add_validation_error(self, path: FieldPath, error: ValidationError) -> None:
        """Record every problem that pydantic found in the table at `path`."""
        for details in error.errors():
            unknown_key = [details["ctx"]["name"]] if details["type"] == UNKNOWN_FIELD_ERROR else []
            message = format_validation_problem(details, format_field_path(path))
            self._problems.append(_Problem((*path, *details["loc"], *unknown_key), message))

    @contextmanager
    def capture(self, *path: str | int) -> Iterator[str]:
        """Record and suppress an `InvalidInput` from the block. Yields the field's name, for its message."""
        try:
            yield format_field_path(path)
        except InvalidInput as error:
            self._problems.append(_Problem(path, str(error)))

    def raise_if_any(self, file_name: str | None, text: str | None) -> None:
        """Raise one `InvalidInput` for all the errors. A mapping has no `file_name`, `text` or lines."""
        if not self._problems:
            return
        messages = [problem.message for problem in self._problems]
        if text is not None:
            positions = TomlPositions(text)
            located = [(positions.find_line(path) or 0, message) for path, message in self._problems]
            located.sort(key=lambda pair: pair[0])
            messages = [f"line {line}: {message}" if line else message for line, message in located]
        if len(messages) == 1:
            raise InvalidInput(f"{file_name}: {messages[0]}" if file_name else messages[0])
        heading = f"{file_name or 'the configuration'} has {len(messages):,} errors:"
        raise InvalidInput("\n  ".join([heading, *messages]))
