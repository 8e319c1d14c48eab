"""CEL expressions, validated when they are loaded so that a mistake is never taken for a result."""

import re
from datetime import timedelta
from itertools import accumulate
from typing import Any

from asyncret.core.errors import InvalidInput
from asyncret.core.model import CheckpointPosition, StoredObject
from asyncret.core.quantities import parse_duration
from asyncret.core.rule_corpus import get_unqualified_corpus
from asyncret.core.steps import get_step
from asyncret.core.validation import format_suggestion
from asyncret.policy.expression_types import (
    LOOP_MACROS,
    STRING_LITERAL,
    UNKNOWN,
    Variable,
    Variables,
    check_comparisons,
)

MAX_EXPRESSION_LENGTH = 2000
MAX_NESTING_DEPTH = 16
MAX_CEL_DURATION_SECONDS = 2**63 // 10**9 - 1  # a CEL duration is 64 bits of nanoseconds
MAX_ERROR_LENGTH = 200
TYPE_NAMES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
TIMESTAMP_FIELDS = "FullYear Month Date DayOfMonth DayOfWeek DayOfYear Hours Minutes Seconds Milliseconds"
FUNCTION_NAMES = [
    *("size", "contains", "startsWith", "endsWith", "matches", "duration", "timestamp"),
    *("bytes", "double", "dyn", "int", "string", "type", "uint"),
    *(f"get{field}" for field in TIMESTAMP_FIELDS.split()),
]
STRING_OR_COMMENT = re.compile(rf"{STRING_LITERAL}|//[^\n]*", re.DOTALL | re.VERBOSE)
# It also matches strings and comments, so that a call inside one is skipped.
DURATION_CALL = re.compile(
    rf"""(?P<call>\bduration\b(?=\s*(?:\(|//)))(?:\s*\(\s*(?P<quote>["'])(?P<text>[^"'\\]*)(?P=quote)\s*\))?
    |{STRING_OR_COMMENT.pattern}""",
    re.DOTALL | re.VERBOSE,
)
CEL_DURATION = re.compile(r"(?:[0-9]{1,6}(?:\.[0-9]+)?(?:h|ms|m|s|us|ns))+")
LOOP_VARIABLE = re.compile(rf"\.\s*(?:{'|'.join(LOOP_MACROS)})\s*\(\s*(\w+)\s*,")

OBJECT_VARIABLES: Variables = {
    "key": Variable("1"),  # a digit, so that int(key) has a value too
    "size": Variable(1),
    "age": Variable(timedelta(1)),
    "corpus": Variable("1"),
    "class": Variable("1"),
    "task": Variable("1"),
    "step": Variable(1, may_be_null=True),
}


class EvaluationError(Exception):
    """An expression failed on the given values."""


class Expression:
    """A compiled CEL expression. The constructor raises `InvalidInput` if `source` is invalid.

    Attributes:
        variable_names: The names of those `variables` that it uses.
    """

    def __init__(self, source: str, variables: Variables) -> None:
        _check_size(source)
        self.source = source
        self._program = _compile(source)
        self._check_identifiers(variables)
        used_names = self._program.variables()
        self.variable_names = [name for name in variables if name in used_names]
        check_comparisons(source, variables, _evaluate_on_samples)
        self._sample_result = _evaluate_on_samples(source, variables)

    def evaluate(self, values: dict[str, Any]) -> Any:
        """The result for these variable values. Raises `EvaluationError`."""
        return _execute(self._program, [values])[0]

    def _check_identifiers(self, variables: Variables) -> None:
        known_names = {*variables, *TYPE_NAMES, *LOOP_VARIABLE.findall(self.source)}
        for name in self._program.variables():
            if name not in known_names:
                raise InvalidInput(f"unknown variable {name!r}; {format_suggestion(name, list(variables))}")
        for name in self._program.functions():
            is_operator = not name[0].isalpha()
            if not is_operator and name not in FUNCTION_NAMES:
                raise InvalidInput(f"unknown function {name!r}; {format_suggestion(name, FUNCTION_NAMES)}")


class Predicate(Expression):
    """An expression whose result is a boolean."""

    def __init__(self, source: str, variables: Variables) -> None:
        super().__init__(source, variables)
        if self._sample_result is not UNKNOWN and not isinstance(self._sample_result, bool):
            raise InvalidInput(f"{source!r} is not a condition: it must be true or false, as in size > 1000")

    def is_true(self, values: dict[str, Any]) -> bool:
        """The result for these variable values. Raises `EvaluationError`."""
        return self.evaluate_rows([values])[0]

    def evaluate_rows(self, rows: list[dict[str, Any]]) -> list[bool]:
        """The result for each of `rows`. Raises `EvaluationError` if any row fails."""
        results = _execute(self._program, rows)
        if not set(map(type, results)) <= {bool}:
            raise EvaluationError("the result is neither true nor false")
        return results


def get_object_variables(
    stored: StoredObject, checkpoint: CheckpointPosition | None, now: float
) -> dict[str, Any]:
    """The values of `OBJECT_VARIABLES` for `stored`."""
    return {
        "key": stored.object_id.removesuffix("/") if checkpoint else stored.object_id,
        "size": stored.size,
        "age": timedelta(0, now - stored.created_at),
        "corpus": get_unqualified_corpus(stored.corpus),
        "class": stored.data_class,
        "task": checkpoint.task_id if checkpoint else "",
        "step": get_step(checkpoint) if checkpoint else None,
    }


def find_duration_literals(source: str) -> list[str]:
    """The argument of each `duration("...")` call in `source`."""
    return [match["text"] for match in DURATION_CALL.finditer(source) if match["text"] is not None]


def _check_size(source: str) -> None:
    """Bound the length and the depth, because the library parses and evaluates recursively in native code."""
    if len(source) > MAX_EXPRESSION_LENGTH:
        raise InvalidInput(f"an expression may have up to {MAX_EXPRESSION_LENGTH:,} characters")
    brackets = re.findall(r"[][(){}]", STRING_OR_COMMENT.sub("", source))
    depths = accumulate(1 if bracket in "([{" else -1 for bracket in brackets)
    if max(depths, default=0) > MAX_NESTING_DEPTH:
        raise InvalidInput(f"an expression may nest brackets up to {MAX_NESTING_DEPTH} deep")


def _compile(source: str) -> Any:
    import cel  # slow to import, and most runs have no expression

    normalized_source = DURATION_CALL.sub(_normalize_duration_call, source)
    try:
        return cel.compile(normalized_source)
    except ValueError as error:
        problem = str(error).partition("ERROR: <input>:")[2].partition("\n")[0].partition(" expecting")[0]
        problem = problem or "it is nested too deeply, or is not UTF-8 text"
        raise InvalidInput(f"{source!r} is not a CEL expression: {problem}") from None


def _normalize_duration_call(match: re.Match[str]) -> str:
    """Rewrite a match of `DURATION_CALL` in seconds.

    The library has no unit for days, and it ignores the text after a unit, so "6months" would be six minutes.
    """
    if not match["call"]:
        return match[0]
    text = match["text"]
    if text is None:
        raise InvalidInput('duration() takes plain quoted text, as in duration("30d")')
    if CEL_DURATION.fullmatch(text):
        return match[0]
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    return f'duration("{min(seconds, MAX_CEL_DURATION_SECONDS):.0f}s")'


def _evaluate_on_samples(source: str, variables: Variables) -> Any:
    """The `SampleEvaluator` for `check_comparisons`."""
    samples = {name: variable.sample for name, variable in variables.items() if variable.sample is not None}
    try:
        return _execute(_compile(source), [samples])[0]
    except InvalidInput:  # a fragment such as the empty argument list of `key.size()`
        return UNKNOWN
    except EvaluationError as error:
        if isinstance(error.__cause__, TypeError) or "not a valid regex" in str(error.__cause__):
            raise InvalidInput(f"{source!r} cannot be evaluated: {error}") from None
        return UNKNOWN  # the samples themselves may cause other errors, such as a missing field


def _execute(program: Any, rows: list[dict[str, Any]]) -> list[Any]:
    try:
        return list(map(program.execute, rows))
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in the library's Rust code is not an `Exception`
        raise EvaluationError(_summarize_error(error)) from error


def _summarize_error(error: BaseException) -> str:
    if isinstance(error, KeyError):
        return f"no field {error}"
    first_sentence = str(error).partition(". ")[0]
    return " ".join(first_sentence.split())[:MAX_ERROR_LENGTH]
