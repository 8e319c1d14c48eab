"""A rule's `keep_if`: a CEL predicate that keeps an expired object, also if it cannot be evaluated."""

from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple, Self

from asyncret.core.errors import InvalidInput
from asyncret.core.model import DATA_CLASSES, CheckpointPosition, StoredObject, Verdict
from asyncret.core.quantities import AmbiguousDurationError, check_unambiguous_unit
from asyncret.core.steps import get_step
from asyncret.policy import verdicts
from asyncret.policy.expression_types import Variable
from asyncret.policy.expressions import (
    OBJECT_VARIABLES,
    EvaluationError,
    Predicate,
    find_duration_literals,
    get_object_variables,
)
from asyncret_backends.types import ObjectInfo

# An object of any other class never expires, so `keep_if` is not evaluated for it.
KEEP_IF_VARIABLES = {**OBJECT_VARIABLES, "class": Variable("1", choices=DATA_CLASSES)}


class KeepCondition(NamedTuple):
    """One rule's `keep_if`, and the context in which to evaluate it."""

    source: str
    key_prefix: str = ""  # from the configuration's target to the open one; prepended to `key` and `task`
    is_for_checkpoints: bool = False  # on an object in no checkpoint, failing for lack of `step` is false
    file: ObjectInfo | None = None  # evaluate on this file of the checkpoint, in place of the checkpoint


class KeepConditions(str):
    """A `StoredObject.keep_if` that needs more than its text: it keeps if any of its `conditions` does."""

    conditions: Sequence[KeepCondition]

    @classmethod
    def combine(cls, conditions: Sequence[KeepCondition]) -> Self:
        combined = cls(" || ".join(dict.fromkeys(condition.source for condition in conditions)))
        combined.conditions = conditions
        return combined


def check_keep_if(source: str, field: str) -> None:
    """Raise `InvalidInput`, prefixed with `field`, if `source` is not a valid `keep_if`."""
    try:
        _compile_keep_if(source)
        for literal in find_duration_literals(source):
            check_unambiguous_unit(literal)
    except (InvalidInput, AmbiguousDurationError) as error:
        raise InvalidInput(f"{field}: {error}") from None


def evaluate_keep_if(
    stored: StoredObject, checkpoint: CheckpointPosition | None, now: float
) -> Verdict | None:
    """The verdict if `stored.keep_if` keeps the object, and otherwise None."""
    keep_if = stored.keep_if
    conditions = keep_if.conditions if isinstance(keep_if, KeepConditions) else [KeepCondition(keep_if)]
    try:
        is_kept = any(_evaluate_condition(condition, stored, checkpoint, now) for condition in conditions)
    except (EvaluationError, InvalidInput, OverflowError):
        return verdicts.KEEP_IF_FAILED
    return verdicts.KEEP_IF if is_kept else None


@lru_cache(maxsize=1024)
def _compile_keep_if(source: str) -> Predicate:
    return Predicate(source, KEEP_IF_VARIABLES)


def _evaluate_condition(
    condition: KeepCondition, stored: StoredObject, checkpoint: CheckpointPosition | None, now: float
) -> bool:
    predicate = _compile_keep_if(condition.source)
    uses_step = "step" in predicate.variable_names
    if uses_step and checkpoint and get_step(checkpoint) is None:
        # On null, `step == 100` would be false instead of failing.
        raise EvaluationError(f"the step of checkpoint {stored.object_id!r} is unknown")
    variables = _get_condition_variables(condition, stored, checkpoint, now)
    values = {name: variables[name] for name in predicate.variable_names}
    try:
        if predicate.is_true(values):
            return True
    except EvaluationError:
        if checkpoint or not (condition.is_for_checkpoints and uses_step):
            raise
    if not checkpoint:
        return False
    path_variables = ["task"] if condition.file else ["key", "task"]
    return any(_is_true_with_slash(predicate, values, name) for name in path_variables if name in values)


def _get_condition_variables(
    condition: KeepCondition, stored: StoredObject, checkpoint: CheckpointPosition | None, now: float
) -> dict[str, Any]:
    variables = get_object_variables(stored, checkpoint, now)
    if file := condition.file:
        variables |= {"key": file.key, "size": file.size, "age": timedelta(seconds=now - file.modified)}
    if prefix := condition.key_prefix:
        variables["key"] = prefix + variables["key"]
        variables["task"] = (prefix + variables["task"]).removesuffix("/") if checkpoint else ""
    return variables


def _is_true_with_slash(predicate: Predicate, values: dict[str, Any], name: str) -> bool:
    """Whether `predicate`, which is false of a checkpoint, selects it with a "/" after the variable `name`.

    Plans print a directory that way. `key != "run/step-1"` is true of any other suffix as well, so it does
    not select that spelling.
    """
    path = values[name]
    try:
        if not predicate.is_true(values | {name: f"{path}/"}):
            return False
        is_named = f"{path.rpartition('/')[2]}/" in predicate.source
        return is_named or not predicate.is_true(values | {name: f"{path}\x01"})
    except EvaluationError:  # such as `int(key)`
        return False
