"""Rules as JSON data for a run's digest. The order of rules and of their values is a stored format."""

from asyncret.core.digest import VersionedDescription
from asyncret.layouts.fingerprint import compute_fingerprint
from asyncret.layouts.fingerprint_v1 import compute_v1_fingerprint
from asyncret.layouts.layout import Layout
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules


def describe_rules(rules: Rules) -> list[object]:
    """Describe the configured rules. Detected rules are omitted, since a run can change them."""
    return [_describe_rule(rule) for rule in rules.rules if not rule.is_detected]


def _describe_rule(rule: Rule) -> list[object]:
    layout = _describe_layout(rule.layout)
    description = [rule.match, layout, rule.corpus, rule.data_class, rule.retention, rule.keep_if]
    # These are included only when set, so that the digests of earlier runs still match.
    description += rule.alternative_globs
    if rule.key_prefix and rule.keep_if:
        description.append({"key_prefix": rule.key_prefix})
    if rule.include_checkpoints:
        description.append({"include_checkpoints": True})
    return description


def _describe_layout(layout: Layout) -> object:
    if not layout.frameworks:
        return layout.name
    return VersionedDescription(current=compute_fingerprint(layout), version_1=compute_v1_fingerprint(layout))
