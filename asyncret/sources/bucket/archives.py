"""The archives inside a target, which a run leaves alone except where a rule names them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import FALLBACK_RULE, Rules
from asyncret.policy.model import Policies
from asyncret_backends.types import ObjectInfo


@dataclass(frozen=True)
class Archives:
    """`prefixes` are relative to the target, and end in "/"."""

    rules: Rules
    prefixes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.prefixes)

    def with_prefixes(self, prefixes: Iterable[str]) -> "Archives":
        return Archives(self.rules, tuple(sorted({*self.prefixes, *prefixes})))

    def keeps(self, object_id: str) -> bool:
        """Whether it is in an archive that its rule does not name, or is a checkpoint around an archive.

        A rule names an archive if its glob starts with the archive's prefix, as `trash/**` does.
        """
        if object_id.endswith("/") and any(prefix.startswith(object_id) for prefix in self.prefixes):
            return True
        if not object_id.startswith(self.prefixes):
            return False
        rule = self.rules.get_rule(object_id)
        enclosing_prefixes = filter(object_id.startswith, self.prefixes)
        return rule.is_detected or not all(map(rule.literal_prefix.startswith, enclosing_prefixes))

    def split_page(
        self, page: list[ObjectInfo]
    ) -> tuple[list[tuple[Rule, list[ObjectInfo]]], list[ObjectInfo]]:
        """Return the archived entries that are evaluated alone, by rule, and the entries to classify.

        What is kept is not classified, so that an archived pointer or link keeps nothing, and is never read.
        Nor is what a rule with `include_checkpoints` names: a wider rule would keep its latest checkpoints.
        """
        entries_by_rule = defaultdict(list)
        other_entries = []
        for entry in page:
            if not entry.key.startswith(self.prefixes):
                other_entries.append(entry)
            elif self.keeps(entry.key):
                entries_by_rule[FALLBACK_RULE].append(entry)
            elif (rule := self.rules.get_rule(entry.key)).include_checkpoints:
                entries_by_rule[rule].append(entry)
            else:
                other_entries.append(entry)
        return list(entries_by_rule.items()), other_entries


def list_configured_prefixes(policies: Policies, target_url: str) -> Collection[str]:
    """Return the prefixes of the archives of `policies` that are inside `target_url`."""
    urls = {policy.archive_to or "" for policy in policies}
    return [url.removeprefix(target_url) for url in urls if url.startswith(target_url) and url != target_url]
