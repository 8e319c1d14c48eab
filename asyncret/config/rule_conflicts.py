"""Refuses a rule that can never apply, since its author expects an effect that it does not have."""

import posixpath
from collections.abc import Mapping

from asyncret.core.errors import InvalidInput
from asyncret.core.globs import build_sample_key, is_glob_subset, split_glob
from asyncret.layouts.framework import CompositeFramework, Framework
from asyncret.layouts.layout import FILES, NATIVE
from asyncret.layouts.matcher import get_matcher
from asyncret.layouts.rule import UNMATCHED_NAME, Rule
from asyncret.layouts.unknown_series import TENSOR_SUFFIXES

# Configurations that an earlier `init` wrote for these must still load.
FORMERLY_SUGGESTED_LAYOUTS = frozenset({"megatron", "nemo"})


def check_rule_conflicts(index: int, rules: Mapping[int, Rule], *, has_own_policy: bool) -> None:
    """Raise `InvalidInput`, naming both rules, if `rules[index]` can never apply.

    A protection applies at any position, but the policy keys beside a `keep_if` do not.
    """
    rule = rules[index]
    if rule.is_retaining or (rule.keep_if and not has_own_policy):
        return
    for other_index, other in rules.items():
        if other is rule or not rule.may_overlap(other):
            continue
        name = f"rules[{index}] ({rule.match!r})"
        if rule.keep_if:
            name = f"the policy of {name}"
        other_name = f"rules[{other_index}] ({other.match!r})"
        if other_index < index and _is_shadowed(rule, other, has_own_policy=has_own_policy):
            raise InvalidInput(
                f"{name} can never apply: the earlier {other_name} matches all of its keys. "
                "Move it above that rule, or remove it"
            )
        if _splits_checkpoints(rule, other):
            raise InvalidInput(
                f"{name} can never apply: it matches a part of a checkpoint of {other_name}, and a "
                "checkpoint is kept or deleted whole. Remove it, or match whole checkpoints"
            )


def _is_shadowed(rule: Rule, earlier: Rule, *, has_own_policy: bool) -> bool:
    if rule.layout.frameworks:
        if earlier.layout is FILES and not earlier.include_checkpoints:
            return False  # `rule` still gets the checkpoints among those keys
        if _is_template_overlap(rule, earlier, has_own_policy=has_own_policy):
            return False
    if rule.layout is earlier.layout is NATIVE and rule.native_root != earlier.native_root:
        return False  # the manifests of its own root are still read
    return is_glob_subset(rule.match, earlier.match) or (
        earlier.is_retaining and is_glob_subset(rule.match, f"{earlier.match}/**")
    )


def _is_template_overlap(rule: Rule, earlier: Rule, *, has_own_policy: bool) -> bool:
    """Whether `asyncret init` can write this pair of rules."""
    if not isinstance(earlier.layout, Framework):
        return False
    # The `auto` fallback remains below a suggested rule that the user uncomments.
    if isinstance(rule.layout, CompositeFramework) and rule.match == "**":
        return earlier.layout.suggest_only or earlier.layout.name in FORMERLY_SUGGESTED_LAYOUTS
    if has_own_policy:  # `init` writes the policy of several rules at the top of the file
        return False
    # A directory whose keys start with "/" is written as `**/directory/**`.
    return earlier.match.startswith("**/") and earlier.match.endswith("/**") and earlier.match != rule.match


def _splits_checkpoints(rule: Rule, other: Rule) -> bool:
    """Whether the glob of `rule` matches some, but not all, files of a checkpoint of `other`."""
    if not other.layout.frameworks or rule.include_checkpoints:
        return False
    # `init` writes such a rule for any directory of tasks, whatever the directories above it are named.
    if rule.layout.frameworks and rule.matches_whole_subtree:
        return False
    sample_key = build_sample_key(rule.match, "1")
    # `evals/step_*/*.json` may name a directory of outputs. If it has checkpoints, they are still kept whole.
    has_own_directory = rule.literal_prefix.count("/") > other.literal_prefix.count("/")
    if rule.layout is FILES and has_own_directory and not sample_key.endswith(TENSOR_SUFFIXES):
        return any(
            _matches_part_of_directory(rule, framework, sample_key)
            and _is_checkpoint_file(framework, posixpath.basename(sample_key))
            for framework in other.layout.frameworks
        )
    return any(
        _matches_part_of_directory(rule, framework, sample_key) or _matches_checkpoint_file(rule, framework)
        for framework in other.layout.frameworks
    )


def _matches_part_of_directory(rule: Rule, framework: Framework, sample_key: str) -> bool:
    """Whether the glob names a checkpoint directory and a part of it, as `**/checkpoint-*/*.pt` does.

    A directory name that is a bare number does not count: it may be a wildcard, a year or a job id.
    """
    return any(
        not match.name.isdecimal()
        and match.path != sample_key
        and not rule.pattern.fullmatch(f"{match.path}/{UNMATCHED_NAME}")
        for match in get_matcher(framework).iter_enclosing_matches(sample_key)
    )


def _matches_checkpoint_file(rule: Rule, framework: Framework) -> bool:
    """Whether the glob names a file of `framework` in any directory, as `**/optimizer.pt` does."""
    directory, _, file_glob = rule.match.rpartition("/")
    file_name, wildcard = split_glob(file_glob)
    if wildcard or directory.rpartition("/")[2] not in ("*", "**"):
        return False
    return _is_checkpoint_file(framework, file_name)


def _is_checkpoint_file(framework: Framework, file_name: str) -> bool:
    def has_role(name: str) -> bool:
        file = get_matcher(framework).classify_file(name)
        return file.is_identifying or file.marks_commit or file.is_shard or file.is_optimizer

    # A layout may accept any file name.
    return has_role(file_name) and not has_role(UNMATCHED_NAME)
