"""Rules for a target that is below the directory for which they were written."""

import re
from collections.abc import Sequence
from dataclasses import replace

from asyncret.core.globs import rebase_globs
from asyncret.layouts.layout import FILES
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import FALLBACK_RULE, Rules, link_protecting_rules


def rebase_rules(rules: Rules, prefix: str, alias_prefix: str = "") -> Rules:
    """Return `rules` for the subdirectory `prefix` of their target.

    `alias_prefix` is another path to that subdirectory, through a symbolic link. Rules that protect
    keys under that path apply too.
    """
    rebased_rules: list[Rule] = []
    protections: list[Rule | None] = []
    for rule in rules.rules:
        rebased = _replace_globs(rule, _rebase_globs(rule, prefix, with_subtree=rule.is_retaining), prefix)
        if rebased:
            rebased_rules.append(rebased)
        if not rule.is_protecting:
            continue
        protection = _rebase_protection(rule, prefix)
        if protection and (rebased is None or rebased.globs != protection.globs):
            protections.append(protection)
        if alias_prefix not in ("", prefix):
            protections.append(_rebase_protection(rule, alias_prefix))
    rebased_rules += filter(None, protections)
    return Rules(link_protecting_rules(rebased_rules or [FALLBACK_RULE]), rules.corpora)


def extend_protection(rules: Rules, keeping_rules: Sequence[Rule], target_url: str) -> Rules:
    """Return `rules` for a configuration that names no target, and may be meant for an ancestor directory.

    If `releases/**` is in `keeping_rules`, it also protects a `target_url` inside any directory of that name.
    """
    protections = []
    for rule in keeping_rules:
        directory = rule.literal_prefix.partition("/")[0]
        if not directory:
            continue
        for match in re.finditer(f"(?<=/){re.escape(directory)}/", target_url):
            protections.append(_rebase_protection(rule, target_url[match.start() :]))
    if not any(protections):
        return rules
    return Rules(link_protecting_rules([*rules.rules, *filter(None, protections)]), rules.corpora)


def _rebase_protection(rule: Rule, prefix: str) -> Rule | None:
    """Return a rule that protects what `rule` does under `prefix`, but assigns no corpus or class."""
    protection = replace(rule, layout=FILES, corpus="", data_class="")
    return _replace_globs(protection, _rebase_globs(rule, prefix, with_subtree=True), prefix)


def _rebase_globs(rule: Rule, prefix: str, *, with_subtree: bool) -> list[str]:
    if with_subtree and rule.protection_pattern.fullmatch(prefix.removesuffix("/")):
        return ["**"]
    return rebase_globs(rule.globs, prefix)


def _replace_globs(rule: Rule, globs: Sequence[str], key_prefix: str) -> Rule | None:
    if not globs:
        return None
    return replace(rule, match=globs[0], alternative_globs=tuple(globs[1:]), key_prefix=key_prefix)
