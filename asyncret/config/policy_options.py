"""Builds policies from options: flags, keywords of `asyncret.open`, or the policy keys of a rule."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypedDict

from pydantic import ValidationError

from asyncret.core.errors import InvalidInput
from asyncret.core.model import BUILT_IN_CORPORA, DATA_CLASSES
from asyncret.core.quantities import MAX_DURATION_SECONDS, parse_duration_argument
from asyncret.core.validation import format_suggestion
from asyncret.layouts.layout import FILES, NATIVE
from asyncret.layouts.rule import Rule
from asyncret.policy.model import DEFAULT_SETTLE_SECONDS, Policies, Policy


class PolicyOptions(TypedDict, total=False):
    """The options of one policy for every corpus. All but `max_age` are fields of `Policy`."""

    max_age: str | float | None
    settle: str | float | None
    idle_after: str | float | None
    idle_keep_last: int | None
    drop_optimizer_after: str | float | None
    purge_after: str | float | None
    abort_uploads_after: str | float | None
    keep_last: int | None
    keep_hourly: int | None
    keep_daily: int | None
    keep_weekly: int | None
    keep_monthly: int | None
    keep_every: int | None
    keep_best: Mapping[str, object] | Literal["auto"] | None
    max_checkpoints: int | str | None
    max_bytes: int | str | None
    archive_to: str | os.PathLike[str] | None
    archive_storage_class: str | None
    grace: str | float | None
    notify: str | Sequence[str] | None


KEEP_BEST_TEXT_PATTERN = re.compile(r"(.+):(min|max)(?::([0-9]{1,18}))?")
POLICY_OPTION_NAMES = tuple(PolicyOptions.__annotations__)
KEEP_RULE_OPTIONS = {name for name in POLICY_OPTION_NAMES if name.startswith("keep_")}
CAP_OPTIONS = {"max_checkpoints", "max_bytes"}
NONCURRENT_OPTIONS = {"purge_after", "abort_uploads_after"}
SAFEGUARD_OPTIONS = ("archive_to", "archive_storage_class", "grace")
SAVING_OPTIONS = {"idle_keep_last", "drop_optimizer_after"}  # they imply no max age
CHECKPOINT_OPTIONS = {*KEEP_RULE_OPTIONS, *CAP_OPTIONS, *SAVING_OPTIONS, "idle_after"}
EXPIRY_OPTIONS = {"max_age", *KEEP_RULE_OPTIONS, *CAP_OPTIONS, *SAVING_OPTIONS, *NONCURRENT_OPTIONS}


def format_flag(option: str) -> str:
    """The command-line flag for a keyword: "--keep-last" for "keep_last"."""
    return "--" + option.replace("_", "-")


def parse_keep_best_text(text: str) -> dict[str, object]:
    """Convert text such as "eval_loss:min:2" to the table form of `keep_best`. Raises `ValueError`."""
    match = KEEP_BEST_TEXT_PATTERN.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not auto, METRIC:min:N or METRIC:max:N, such as eval_loss:min:2")
    metric, mode, count = match.groups(default="1")
    return {"metric": metric, "mode": mode, "count": int(count)}


def check_option_names(options: Mapping[str, object]) -> None:
    """Raise `InvalidInput` for a key that is not one of `PolicyOptions`."""
    for name in options:
        if name not in POLICY_OPTION_NAMES:
            raise InvalidInput(f"unknown option {name!r}; {format_suggestion(name, POLICY_OPTION_NAMES)}")


def build_policies_from_options(options: Mapping[str, Any], rules: Sequence[Rule]) -> Policies | None:
    """One policy for each corpus of `rules`. None if no option causes expiry, as with `settle` alone."""
    if rules and all(rule.layout is FILES for rule in rules):
        for name in options:
            if name in CHECKPOINT_OPTIONS:
                raise InvalidInput(
                    f"{format_flag(name)} is about checkpoints, and the files layout has none; use --max-age"
                )
    policies = [
        build_policy(corpus, data_classes, options)
        for corpus, data_classes in _get_data_classes_by_corpus(rules).items()
    ]
    return Policies(policies) if options.keys() & EXPIRY_OPTIONS else None


def build_policy(corpus: str, data_classes: Collection[str], options: Mapping[str, Any]) -> Policy:
    """Validate one policy, and name the flag in any error. Only `data_classes` get a max age."""
    fields = dict(options)
    max_age = fields.pop("max_age") if "max_age" in fields else _get_implied_max_age(fields)
    all_max_ages = {name: max_age if name in data_classes else None for name in DATA_CLASSES}
    try:
        return Policy.model_validate(
            {"corpus": corpus, "version": "options", "max_age_seconds": all_max_ages, **fields}
        )
    except ValidationError as error:
        problem = error.errors()[-1]
        flag = format_flag(str(problem["loc"][0]).removesuffix("_seconds"))
        raise InvalidInput(f"{flag}: {problem['msg'].removeprefix('Value error, ')}") from None


def _get_implied_max_age(options: Mapping[str, Any]) -> object:
    if options.keys() & CAP_OPTIONS:  # the cap alone selects what is deleted
        return "keep"
    if options.keys() & KEEP_RULE_OPTIONS:  # what the rules do not select is deleted once it has settled
        return parse_duration_argument("--settle", options.get("settle", DEFAULT_SETTLE_SECONDS))
    if options.keys() & NONCURRENT_OPTIONS:  # no object may expire, but "keep" would keep old versions too
        return MAX_DURATION_SECONDS
    return "keep"


def _get_data_classes_by_corpus(rules: Sequence[Rule]) -> dict[str, set[str]]:
    """The classes that `max_age` applies to: those that `rules` assign."""
    data_classes: dict[str, set[str]] = {}
    for rule in rules or [Rule("**", NATIVE)]:
        corpora = (*BUILT_IN_CORPORA, rule.corpus) if rule.layout.can_have_native_root else (rule.corpus,)
        data_class = "native_resume" if rule.layout is NATIVE else rule.data_class
        for corpus in filter(None, corpora):
            data_classes.setdefault(corpus, set()).add(data_class)
    return data_classes
