"""The rules of an operation that needs no policy, and so no configuration."""

from asyncret.config.loader import Settings
from asyncret.layouts.registry import build_auto_layout, is_built_in
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules


def build_inspection_rules(settings: Settings) -> Rules:
    """Return the configured rules, followed by one that detects the layout of every other key."""
    declared = (framework for framework in settings.frameworks.values() if not is_built_in(framework))
    return Rules([*settings.rules.rules, Rule("**", build_auto_layout(declared))], settings.rules.corpora)
