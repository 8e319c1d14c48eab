"""Compiles the policy keys of rules, and `[[policies]]`, to one set of `Policies`.

A rule that names no corpus gets one of its own, so that no other rule's policy applies to its keys.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from asyncret.config.config_file import ParsedConfig, RuleSpec, Table
from asyncret.config.policy_options import (
    CHECKPOINT_OPTIONS,
    POLICY_OPTION_NAMES,
    SAFEGUARD_OPTIONS,
    build_policy,
)
from asyncret.config.problems import ConfigProblems
from asyncret.core.model import BUILT_IN_CORPORA
from asyncret.core.rule_corpus import build_rule_corpus, qualify_corpus
from asyncret.layouts.layout import FILES, NATIVE
from asyncret.layouts.rule import Rule
from asyncret.policy.model import Policies, Policy, iter_corpus_problems

VERSION_LENGTH = 12  # hexadecimal digits


def compile_policies(
    config: ParsedConfig, rules: Mapping[int, Rule], problems: ConfigProblems
) -> tuple[list[Rule], Policies | None]:
    """Return `rules` with their corpora, and the policies. `rules` has the valid rules, by table index.

    A configuration without any policy is left for the policy flags to complete: its rules share a corpus.
    """
    defaults = config.top_level.get_policy_options()
    defaults.pop("notify", None)  # `load_settings` applies it, also to a policy from options
    for table in config.rules:
        _check_policy_keys(table, problems)
    has_policy_keys = bool(defaults) or any(_list_policy_keys(table) for table in config.rules)
    if config.policies is None and not has_policy_keys:
        return list(rules.values()), None

    # Unlike the other defaults, these reach `[[policies]]`: otherwise those would delete without them.
    safeguard_defaults = {name: defaults[name] for name in SAFEGUARD_OPTIONS if name in defaults}
    policies = [
        policy.model_copy(
            update={
                name: value for name, value in safeguard_defaults.items() if getattr(policy, name) is None
            }
        )
        for policy in _get_declared_policies(config, problems)
    ]
    compiled_rules = []
    default_users: Counter[str] = Counter()  # for each key that a rule can inherit, how many do
    occurrences: Counter[str] = Counter()
    for index, rule in rules.items():
        spec = config.rules[index].spec
        assert spec
        options = spec.get_policy_options()
        # A native key contains the name of its corpus, so its rule needs none to use `[[policies]]`.
        uses_declared_policy = bool(config.policies) if rule.layout is NATIVE else spec.corpus is not None
        if uses_declared_policy and not options:
            compiled_rules.append(rule)
            continue
        inherited = _select_defaults(rule, defaults)
        default_users.update({name: int(name not in options) for name in inherited})
        occurrences[rule.match] += 1
        rule = _assign_own_corpus(rule, build_rule_corpus(rule.match, occurrences[rule.match]))
        compiled_rules.append(rule)
        # Without a policy, the reason for a retained key would be `no_policy`.
        if inherited or options or rule.is_retaining:
            policies += _build_rule_policies(rule, inherited | options)
    if len(rules) == len(config.rules):
        shared_names = safeguard_defaults if config.policies else ()
        _check_defaults([name for name in defaults if name not in shared_names], default_users, problems)
    return compiled_rules, Policies(policies)


def _list_policy_keys(table: Table[RuleSpec]) -> list[str]:
    return [name for name in table.raw if name in POLICY_OPTION_NAMES]


def _check_policy_keys(table: Table[RuleSpec], problems: ConfigProblems) -> None:
    if table.spec is None:
        return
    names = _list_policy_keys(table)
    if names and table.spec.corpus is not None and table.spec.layout != NATIVE.name:
        problems.add(
            (*table.path, "corpus"),
            f"the rule has its own policy ({', '.join(names)}); remove the corpus, or move those keys to "
            "its [[policies]] table",
        )
    if table.spec.layout == FILES.name:
        for name in filter(CHECKPOINT_OPTIONS.__contains__, names):
            problems.add(
                (*table.path, name), "is about checkpoints, and the files layout has none; use max_age"
            )


def _get_declared_policies(config: ParsedConfig, problems: ConfigProblems) -> list[Policy]:
    def get_corpus(table: Table[Any]) -> str | None:
        corpus = table.spec.corpus if table.spec else table.raw.get("corpus")
        return corpus if isinstance(corpus, str) else None

    tables = config.policies or []
    rule_corpora = set(filter(None, map(get_corpus, config.rules)))
    for index, message in iter_corpus_problems(list(map(get_corpus, tables)), rule_corpora):
        problems.add(("policies", index, "corpus"), message)
    return [table.spec for table in tables if table.spec]


def _select_defaults(rule: Rule, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the top-level keys that can affect the keys of `rule`."""
    if rule.is_retaining:
        return {}
    excluded_names = CHECKPOINT_OPTIONS if rule.layout is FILES else ()
    return {name: value for name, value in defaults.items() if name not in excluded_names}


def _check_defaults(defaults: Sequence[str], user_counts: Counter[str], problems: ConfigProblems) -> None:
    if defaults and not user_counts:
        problems.add(
            (defaults[0],),
            'is a default that no rule inherits; remove it, or add a last rule with match = "**"',
        )
    if user_counts["max_bytes"] > 1:
        problems.add(
            ("max_bytes",),
            f"would limit each of {user_counts['max_bytes']} rules separately, not their sum; "
            "set it on the rules",
        )


def _assign_own_corpus(rule: Rule, own_corpus: str) -> Rule:
    return replace(rule, own_corpus=own_corpus, corpus=rule.corpus if rule.layout is NATIVE else own_corpus)


def _build_rule_policies(rule: Rule, options: Mapping[str, Any]) -> Sequence[Policy]:
    """Return the rule's policy, followed by a copy for each corpus that its native keys can name."""
    data_class = "native_resume" if rule.layout is NATIVE else rule.data_class
    policy = build_policy(rule.own_corpus, [data_class], options)
    policy = policy.model_copy(update={"version": _compute_version(rule, policy)})
    if not rule.layout.can_have_native_root:
        return [policy]
    key_corpora = dict.fromkeys([*BUILT_IN_CORPORA, rule.corpus])
    copies = [
        policy.model_copy(update={"corpus": qualify_corpus(corpus, rule.own_corpus)})
        for corpus in key_corpora
        if corpus not in ("", rule.own_corpus)
    ]
    return [policy, *copies]


def _compute_version(rule: Rule, policy: Policy) -> str:
    """Digest the parsed settings, so that neither the order of keys nor a unit changes the version."""
    settings = [
        [rule.match, rule.layout.name, rule.retention, rule.keep_if, rule.include_checkpoints],
        policy.model_dump(exclude_none=True, exclude={"corpus", "version"}),
    ]
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:VERSION_LENGTH]
