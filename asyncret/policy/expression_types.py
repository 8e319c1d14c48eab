"""Rejects the comparisons in a CEL expression whose result no object can change.

In CEL, `step == "100"` is false and not an error, and the library has no type checker. So this module
splits the source into operands, and infers the type of each by evaluating it on sample values.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import product
from typing import Any, NamedTuple

from asyncret.core.errors import InvalidInput
from asyncret.core.validation import format_suggestion

STRING_LITERAL = r"""(?:[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')
    |"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
TOKEN = re.compile(rf"//[^\n]*|[bB]?{STRING_LITERAL}|\w+|&&|\|\||[=!<>]=|\s+|.", re.DOTALL | re.VERBOSE)
CLAUSE_SEPARATORS = {"&&", "||", "?", ":", ","}
ORDERING_OPERATORS = {"<", "<=", ">", ">="}
COMPARISON_OPERATORS = {"==", "!=", "in", *ORDERING_OPERATORS}
ARITHMETIC_OPERATORS = {"+", "-", "*", "/", "%", "!"}
LOOP_MACROS = ("all", "exists", "exists_one", "existsOne", "map", "filter")
# Types with the same description can be compared with each other.
TYPE_DESCRIPTIONS = {
    int: "a number",
    float: "a number",
    str: "text",
    bool: "true or false",
    bytes: "bytes",
    list: "a list",
    dict: "a map",
    timedelta: "a duration",
    datetime: "a timestamp",
}
UNKNOWN = object()


class Variable(NamedTuple):
    """The declaration of a variable that an expression may use."""

    sample: Any  # a value of its type; None if it can have any type
    may_be_null: bool = False
    choices: Collection[str] = ()  # all its possible values, if they are known


class _Brackets(NamedTuple):
    opening: str
    children: list["_Node"]
    closing: str


class _Operand(NamedTuple):
    source: str
    sample: Any
    variable: Variable | None  # set if the operand is a bare variable in a test for equality
    is_constant: bool


_Node = str | _Brackets
Variables = Mapping[str, Variable]
# Returns the value of a source fragment on the samples, or UNKNOWN. Raises `InvalidInput` on a type error.
SampleEvaluator = Callable[[str, Variables], Any]


def check_comparisons(source: str, variables: Variables, evaluate: SampleEvaluator) -> None:
    """Raise `InvalidInput` for such a comparison, also in a branch that the samples would not reach.

    `source` must be syntactically valid CEL.
    """
    tokens = (" " if token.isspace() or token.startswith("//") else token for token in TOKEN.findall(source))
    _check_nodes(_parse_brackets(tokens).children, variables, evaluate)


def _parse_brackets(tokens: Iterator[str], opening: str = "") -> _Brackets:
    children: list[_Node] = []
    for token in tokens:
        if token in (")", "]", "}"):
            return _Brackets(opening, children, token)
        children.append(_parse_brackets(tokens, token) if token in ("(", "[", "{") else token)
    return _Brackets(opening, children, "")


def _format_nodes(nodes: Sequence[_Node]) -> str:
    fragments = (
        node if isinstance(node, str) else node.opening + _format_nodes(node.children) + node.closing
        for node in nodes
    )
    return "".join(fragments).strip()


def _split_nodes(nodes: Sequence[_Node], separators: Collection[str]) -> list[list[_Node]]:
    groups: list[list[_Node]] = [[]]
    for node in nodes:
        if isinstance(node, str) and node in separators:
            groups.append([])
        else:
            groups[-1].append(node)
    return groups


def _check_nodes(nodes: Sequence[_Node], variables: Variables, evaluate: SampleEvaluator) -> None:
    for clause in _split_nodes(nodes, CLAUSE_SEPARATORS):
        for index, node in enumerate(clause):
            if isinstance(node, _Brackets):
                inner_variables = _bind_loop_variable(node, clause[:index], variables, evaluate)
                _check_nodes(node.children, inner_variables, evaluate)
        _check_comparison(clause, variables, evaluate)
        evaluate(_format_nodes(clause), variables)


def _bind_loop_variable(
    brackets: _Brackets, preceding: Sequence[_Node], variables: Variables, evaluate: SampleEvaluator
) -> Variables:
    """The variables inside `brackets`. In `tags.exists(tag, ...)`, `tag` has the type of an element."""
    callee = _split_nodes(preceding, COMPARISON_OPERATORS | ARITHMETIC_OPERATORS)[-1]
    *receiver, method = _split_nodes(callee, ".")
    if not receiver or _format_nodes(method) not in LOOP_MACROS:
        return variables
    elements = _list_elements(evaluate(".".join(map(_format_nodes, receiver)), variables))
    sample = elements[0] if len(set(map(type, elements))) == 1 else None
    name = _format_nodes(_split_nodes(brackets.children, ",")[0])
    return {**variables, name: Variable(sample)}


def _list_elements(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | dict) else []


def _check_comparison(clause: Sequence[_Node], variables: Variables, evaluate: SampleEvaluator) -> None:
    sides = [_format_nodes(side) for side in _split_nodes(clause, COMPARISON_OPERATORS)]
    if len(sides) != 2:
        return
    left, right = sides
    is_membership = "in" in clause
    is_ordering = any(operator in clause for operator in ORDERING_OPERATORS)

    def list_operands(source: str, *, is_container: bool = False) -> list[_Operand]:
        sample = evaluate(source, variables)
        is_constant = evaluate(source, {}) is not UNKNOWN
        if is_container:
            return [_Operand("one of those", item, None, is_constant) for item in _list_elements(sample)]
        return [_Operand(source, sample, None if is_ordering else variables.get(source), is_constant)]

    for first, second in product(list_operands(left), list_operands(right, is_container=is_membership)):
        if mismatch := _describe_mismatch(first, second) or _describe_mismatch(second, first):
            relation = "in" if is_membership else "compared with"
            raise InvalidInput(f"{left} cannot be {relation} {right}: {mismatch}")


def _describe_mismatch(operand: _Operand, other: _Operand) -> str | None:
    """Why `operand` can never equal `other`, or None if it can."""
    description = TYPE_DESCRIPTIONS.get(type(operand.sample))
    other_description = TYPE_DESCRIPTIONS.get(type(other.sample))
    if description and other_description and description != other_description:
        has_duration = timedelta in (type(operand.sample), type(other.sample))
        hint = '; write a duration as duration("30d")' if has_duration else ""
        return f"{operand.source} is {description}, and {other.source} is {other_description}{hint}"
    if not (description and operand.variable and other.is_constant):
        return None
    if other.sample is None and not operand.variable.may_be_null:
        hint = '; where there is none, it is ""' if isinstance(operand.sample, str) else ""
        return f"{operand.source} is never null{hint}"
    choices = operand.variable.choices
    if choices and other_description and other.sample not in choices:
        return f"{operand.source} is never {other.sample!r}; {format_suggestion(other.sample, list(choices))}"
    return None
