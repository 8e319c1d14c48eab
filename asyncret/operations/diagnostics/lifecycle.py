"""Describes the lifecycle rules of a bucket that reach a target or its control directory."""

from collections.abc import Iterable, Iterator

from asyncret.core.quantities import DAY
from asyncret.operations.diagnostics.checks import CheckStatus
from asyncret_backends.storage_classes import INTELLIGENT_TIERING, MIN_BILLED_SECONDS, OFFLINE_CLASSES
from asyncret_backends.types import LifecycleRule, LifecycleTransition

_TARGET = "the target"
_CONTROL_DIRECTORY = "the control directory"
Finding = tuple[CheckStatus, str]


def iter_lifecycle_findings(
    rules: Iterable[LifecycleRule], target_prefix: str, control_prefix: str
) -> Iterator[Finding]:
    """Yield a status and a message for each action of a rule whose prefix overlaps either prefix."""
    for rule in rules:
        locations = [
            label
            for prefix, label in ((target_prefix, _TARGET), (control_prefix, _CONTROL_DIRECTORY))
            if prefix.startswith(rule.prefix) or rule.prefix.startswith(prefix)
        ]
        if not locations:
            continue
        if rule.current or rule.noncurrent:
            yield _describe_expiration(rule, " and ".join(locations))
        for transition in rule.transitions:
            yield _describe_transition(rule.name, transition, locations)


def _describe_expiration(rule: LifecycleRule, locations: str) -> Finding:
    if rule.current:
        effect = f"objects in {locations} {rule.current}, whatever holds or names them"
        return "problem", f"rule {rule.name!r} deletes {effect}"
    effect = f"old versions in {locations} {rule.noncurrent}, held or not, which limits undo"
    return "warning", f"rule {rule.name!r} deletes {effect}"


def _describe_transition(rule_name: str, transition: LifecycleTransition, locations: list[str]) -> Finding:
    storage_class = transition.storage_class
    status: CheckStatus = "warning"
    effects = []
    if storage_class in OFFLINE_CLASSES and transition.is_noncurrent:
        effects.append("what undo brings back must then be restored before it can be read")
    elif storage_class in OFFLINE_CLASSES:
        if _TARGET in locations:
            effects.append("a checkpoint there cannot be resumed from until it is restored, held or not")
        if _CONTROL_DIRECTORY in locations:
            status = "problem"
            effects.append("a hold record there cannot be read, which stops every run")
    elif storage_class == INTELLIGENT_TIERING:
        effects.append("if the bucket has an archive tier, unused objects then become unreadable")
    if seconds := MIN_BILLED_SECONDS.get(storage_class):
        effects.append(f"the class is billed for at least {seconds // DAY:.0f} days")
    subject = "old versions" if transition.is_noncurrent else "objects"
    message = (
        f"rule {rule_name!r} transitions {subject} in {' and '.join(locations)} "
        f"to {storage_class} {transition.schedule}"
    )
    return status, f"{message}: {'; '.join(effects)}" if effects else message
