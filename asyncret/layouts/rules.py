"""The ordered rules of a target, and which of them applies to each key."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from asyncret.core.keys import get_parent_prefix
from asyncret.core.model import BUILT_IN_CORPORA
from asyncret.layouts.framework import Framework
from asyncret.layouts.layout import FILES, NATIVE, Layout
from asyncret.layouts.matcher import get_matcher
from asyncret.layouts.rule import UNMATCHED_NAME, Rule
from asyncret_backends.types import ObjectInfo

FALLBACK_RULE = Rule("**", FILES, data_class="")  # for keys that match no rule, which never expire


class Rules:
    """The first rule that matches a key gives its layout, corpus and class. Any rule can protect it."""

    def __init__(self, rules: Iterable[Rule], extra_corpora: Iterable[str] = ()) -> None:
        """`extra_corpora` are declared by rules that match nothing in the open target."""
        self.rules = list(rules)
        frameworks = (framework for rule in self.rules for framework in rule.layout.frameworks)
        self.frameworks = list(dict.fromkeys(frameworks))
        self.native_roots = sorted({rule.native_root for rule in self.rules if rule.layout is NATIVE})
        self._extra_corpora = tuple(extra_corpora)
        self._rules_by_index = [*self.rules, FALLBACK_RULE]
        self._indexes = {rule: index for index, rule in enumerate(self._rules_by_index)}

    @cached_property
    def corpora(self) -> frozenset[str]:
        """The built-in corpora, and those that a rule declares by name."""
        declared = (rule.corpus for rule in self.rules if rule.corpus not in ("", rule.own_corpus))
        return frozenset([*BUILT_IN_CORPORA, *self._extra_corpora, *declared])

    @cached_property
    def framework_rules(self) -> "Rules":
        """The rules that assemble checkpoints."""
        return Rules(rule for rule in self.rules if rule.layout.frameworks)

    @cached_property
    def task_file_names(self) -> frozenset[str]:
        """The base names of the state files that the frameworks write beside a task's checkpoints."""
        return frozenset(
            posixpath.basename(file.path) for framework in self.frameworks for file in framework.task_files
        )

    def get_index(self, rule: Rule) -> int:
        """Return the index that identifies `rule` in every process that has the same configuration."""
        return self._indexes[rule]

    def get_by_index(self, index: int) -> Rule:
        return self._rules_by_index[index]

    def get_rule(self, key: str) -> Rule:
        return _find_first_match(self.rules, key)

    def get_frameworks(self, key: str) -> Sequence[Framework]:
        """Return the frameworks that read `key`. A `files` rule hides no checkpoint or state file."""
        layout = self.get_rule(key).layout
        if layout is FILES:
            layout = self.framework_rules.get_rule(key).layout
        return layout.frameworks

    def group_by_rule(self, page: list[ObjectInfo]) -> Iterable[tuple[Rule, list[ObjectInfo]]]:
        """Partition a sorted page by rule. Most pages are wholly under one rule, so no key is matched."""
        if not page:
            return ()
        first_key, last_key = page[0].key, page[-1].key
        candidates = [rule for rule in self.rules if spans_prefix(page, rule.literal_prefix)]
        rule = candidates[0] if candidates else FALLBACK_RULE
        covers_page = (
            rule.matches_whole_subtree
            and first_key.startswith(rule.literal_prefix)
            and last_key.startswith(rule.literal_prefix)
        )
        if covers_page and not (_can_defer_layout(rule) and len(candidates) > 1):
            return [(rule, page)]
        entries_by_rule = defaultdict(list)
        for entry in page:
            entries_by_rule[_find_first_match(candidates, entry.key)].append(entry)
        return entries_by_rule.items()


def link_protecting_rules(rules: Iterable[Rule]) -> list[Rule]:
    """Return copies of `rules` with `protecting_rules` set, so that their order disables no protection."""
    linked = [replace(rule, protecting_rules=[]) for rule in rules]
    protecting = [rule for rule in linked if rule.is_protecting]
    for rule in linked:
        rule.protecting_rules.extend(
            other for other in protecting if other is not rule and rule.may_overlap(other)
        )
    return linked


def spans_prefix(page: Sequence[ObjectInfo], prefix: str) -> bool:
    """Return whether the key range of a sorted, non-empty page includes keys that start with `prefix`."""
    return page[0].key[: len(prefix)] <= prefix <= page[-1].key[: len(prefix)]


def _find_first_match(rules: Sequence[Rule], key: str) -> Rule:
    for rule in rules:
        if rule.pattern.fullmatch(key):
            if _can_defer_layout(rule):
                return _find_layout_owner(rule, rules[rules.index(rule) + 1 :], key)
            return rule
    return FALLBACK_RULE


def _can_defer_layout(rule: Rule) -> bool:
    # A `files` rule need not defer: `KeyClassifier` offers its keys to the framework rules anyway.
    return rule.layout is not FILES and rule.is_protecting


def _find_layout_owner(protecting: Rule, later_rules: Sequence[Rule], key: str) -> Rule:
    """Return the later framework rule if `protecting` matches only a part of its task or checkpoint.

    Otherwise that framework would not see the protected files, and could delete the rest of their
    checkpoint, or a checkpoint that they refer to.
    """
    for rule in later_rules:
        if rule.layout.frameworks and rule.pattern.fullmatch(key):
            prefixes = _iter_dependent_prefixes(rule.layout, key, whole_tasks=protecting.is_retaining)
            if any(not protecting.pattern.fullmatch(prefix + UNMATCHED_NAME) for prefix in prefixes):
                return rule
            break
    return protecting


def _iter_dependent_prefixes(layout: Layout, key: str, *, whole_tasks: bool) -> Iterator[str]:
    """Yield the prefixes of the checkpoints, or with `whole_tasks` the tasks, whose verdicts need `key`."""
    for framework in layout.frameworks:
        if any(posixpath.basename(file.path) == posixpath.basename(key) for file in framework.task_files):
            yield get_parent_prefix(key + "x")
        for match in get_matcher(framework).iter_enclosing_matches(key):
            if whole_tasks:
                yield match.task_prefix
            elif match.path != key:
                yield f"{match.path}/"
