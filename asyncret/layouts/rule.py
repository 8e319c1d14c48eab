"""One rule: the keys that it matches, how it classifies them, and the protections that apply to them."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from asyncret.core.globs import split_glob, translate_glob
from asyncret.core.keys import get_parent_prefix
from asyncret.core.model import BUILT_IN_CORPORA, Retention, StoredObject
from asyncret.core.rule_corpus import qualify_corpus
from asyncret.layouts.layout import FILES, NATIVE, Layout
from asyncret.layouts.native import SECOND_LEVEL_SEGMENTS
from asyncret.policy.keep_if import KeepCondition, KeepConditions
from asyncret_backends.types import ObjectInfo

UNMATCHED_NAME = "\0"  # a path segment that only a wildcard can match


@dataclass(frozen=True, eq=False)
class Rule:
    """One `[[rules]]` block, with its glob relative to the open target."""

    match: str
    layout: Layout
    corpus: str = ""  # a native key contains its own corpus and class
    data_class: str = "native_resume"
    retention: Retention = "retain-until-expiry"
    keep_if: str = ""
    is_detected: bool = False  # `auto` derived it from the bucket's content, which a run changes
    include_checkpoints: bool = False  # a `files` rule also expires the files of recognized checkpoints
    own_corpus: str = ""  # set if the rule does not share a policy with others; see `core.rule_corpus`
    # Set by `rebase_rules`: the other globs that `match` became, and the path from the configured target.
    alternative_globs: tuple[str, ...] = ()
    key_prefix: str = ""
    # Set by `link_protecting_rules`: the other protecting rules that could match one of this rule's keys.
    protecting_rules: list["Rule"] = field(default_factory=list, repr=False)

    @property
    def globs(self) -> tuple[str, ...]:
        return self.match, *self.alternative_globs

    @property
    def is_retaining(self) -> bool:
        return self.retention == "retain-until-deleted"

    @property
    def is_protecting(self) -> bool:
        return self.is_retaining or bool(self.keep_if)

    @cached_property
    def spares_checkpoints(self) -> bool:
        """Whether the rule expires single files, and so must skip those of recognized checkpoints."""
        can_expire = bool(self.data_class) and not self.is_retaining
        return self.layout is FILES and can_expire and not self.include_checkpoints

    @cached_property
    def literal_prefix(self) -> str:
        """The text that every matching key starts with."""
        return os.path.commonprefix([split_glob(glob)[0] for glob in self.globs])  # noqa: RUF071

    @cached_property
    def matches_whole_subtree(self) -> bool:
        """Whether every key that starts with `literal_prefix` matches."""
        return split_glob(self.match) == (self.literal_prefix, "**")

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches the keys to which the rule assigns its layout, corpus and class."""
        if self.is_retaining:
            return self.protection_pattern
        return re.compile("|".join(map(translate_glob, self.globs)), re.DOTALL)

    @cached_property
    def protection_pattern(self) -> re.Pattern[str]:
        """Matches the keys that the rule protects. Protecting `final/*` includes its subdirectories."""
        return re.compile(f"(?:{'|'.join(map(translate_glob, self.globs))})(?:/.*)?", re.DOTALL)

    @cached_property
    def native_root(self) -> str:
        """The glob's literal directories, up to any that name a corpus and a class."""
        segments = get_parent_prefix(self.literal_prefix + "x").split("/")[:-1]
        for index, segment in enumerate(segments):
            is_corpus = segment in (*BUILT_IN_CORPORA, self.corpus)
            if is_corpus and (index + 1 == len(segments) or segments[index + 1] in SECOND_LEVEL_SEGMENTS):
                segments = segments[:index]
                break
        return "".join(segment + "/" for segment in segments)

    def may_overlap(self, other: "Rule") -> bool:
        """Return False if the literal prefixes show that no key matches both rules."""
        return _is_either_a_prefix(self.literal_prefix, other.literal_prefix)

    def get_policy_corpus(self, key_corpus: str) -> str:
        """Return the corpus whose policy applies to a native key of this rule that names `key_corpus`."""
        return qualify_corpus(key_corpus, self.own_corpus) if self.own_corpus else key_corpus

    def build_stored_object(self, entry: ObjectInfo) -> StoredObject:
        """Classify an object that is evaluated alone. Directory markers and links get no data class."""
        key = entry.key
        corpus, data_class = self.layout.classify_object(key, self.native_root, self.corpus, self.data_class)
        if self.own_corpus and self.layout is NATIVE:
            corpus = self.get_policy_corpus(corpus)
        if entry.link or not key or key[-1] == "/":
            data_class = ""
        retention, keep_if = self.retention, self._own_keep_if
        if self.protecting_rules:
            retention, keep_if = self.get_protection(entry)
        # Positional, since this runs once for each listed key.
        return StoredObject(
            key,
            corpus,
            data_class,
            entry.modified,
            retention,
            entry.size,
            entry.etag,
            keep_if,
            entry.changed,
            self.spares_checkpoints,
        )

    def get_protection(self, entry: ObjectInfo) -> tuple[Retention, str]:
        """Return the retention and `keep_if` of one object, from this rule and all that protect it."""
        conditions = []
        for rule in self.protecting_rules:
            if not rule.protection_pattern.fullmatch(entry.key):
                continue
            if rule.is_retaining:
                return rule.retention, ""
            conditions.append(rule._build_condition(is_for_checkpoints=rule.layout is not FILES))
            if rule.layout is FILES:  # an old version is otherwise evaluated only as its checkpoint
                conditions.append(rule._build_condition(file=entry))
        return self.retention, self._combine_keep_if(conditions)

    def get_checkpoint_protection(
        self, paths: Sequence[str], load_entries: Callable[[], Sequence[ObjectInfo]]
    ) -> tuple[Retention, str]:
        """Return the retention and `keep_if` of the framework checkpoint that consists of `paths`.

        A checkpoint is deleted whole, so a protecting rule that matches one of its files protects all of
        it. `load_entries` is called only if a glob could match below `paths`.
        """
        conditions = []
        for rule in self.protecting_rules:
            if not any(_is_either_a_prefix(rule.literal_prefix, path) for path in paths):
                continue
            is_match = rule.protection_pattern.fullmatch
            matches_whole = any(is_match(path) or is_match(f"{path}/") for path in paths)
            if matches_whole and rule.is_retaining:
                return rule.retention, ""
            matched_files = [entry for entry in load_entries() if is_match(entry.key)]
            if matched_files and rule.is_retaining:
                return rule.retention, ""
            if matches_whole or (matched_files and rule.layout is not FILES):
                conditions.append(rule._build_condition())
            if rule.layout is FILES:
                conditions += (rule._build_condition(file=entry) for entry in matched_files)
        return self.retention, self._combine_keep_if(conditions)

    def find_protecting_rules(self, entries: Sequence[ObjectInfo]) -> list["Rule"]:
        """Return the other protecting rules that match at least one of `entries`."""
        return [
            rule
            for rule in self.protecting_rules
            if any(rule.protection_pattern.fullmatch(entry.key) for entry in entries)
        ]

    @cached_property
    def _own_keep_if(self) -> str:
        if self.keep_if and self.key_prefix:
            return KeepConditions.combine([self._build_condition()])
        return self.keep_if

    def _build_condition(
        self, *, is_for_checkpoints: bool = False, file: ObjectInfo | None = None
    ) -> KeepCondition:
        return KeepCondition(self.keep_if, self.key_prefix, is_for_checkpoints, file)

    def _combine_keep_if(self, other_conditions: list[KeepCondition]) -> str:
        if not other_conditions:
            return self._own_keep_if
        own_conditions = [self._build_condition()] if self.keep_if else []
        return KeepConditions.combine(own_conditions + other_conditions)


def _is_either_a_prefix(first: str, second: str) -> bool:
    return first.startswith(second) or second.startswith(first)
