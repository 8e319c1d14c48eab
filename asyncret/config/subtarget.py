"""Applies a configuration to a subdirectory of the target that it names."""

import os
from dataclasses import replace
from pathlib import Path

from asyncret.config.loader import OuterTarget, Settings
from asyncret.config.location import (
    CUSTOM_URL,
    BucketLocation,
    get_directory_prefix,
    is_document,
    parse_location,
)
from asyncret.core.errors import InvalidInput
from asyncret.layouts.rebasing import extend_protection, rebase_rules
from asyncret.layouts.rule import Rule
from asyncret_backends.store import ObjectStore

TargetSpec = str | os.PathLike[str] | ObjectStore


def rebase_settings(settings: Settings, target: TargetSpec) -> Settings:
    """`settings` with its rules relative to `target`. Refuses a target outside the configuration's."""
    if not isinstance(target, ObjectStore) and is_document(parse_location(target)):
        return settings
    if settings.target is None:
        rules = extend_protection(settings.rules, list_keeping_rules(settings), get_canonical_url(target))
        return replace(settings, rules=rules)
    prefix = find_relative_prefix(settings.target, target)
    if prefix is None:
        name = target.url if isinstance(target, ObjectStore) else os.fspath(target)
        raise InvalidInput(
            f"{settings.path or 'the configuration'} is for {settings.target}, not {name}: its rules apply "
            "only to that target and its subdirectories. Use another configuration, or change its `target`"
        )
    alias_prefix = _find_alias_prefix(settings.target, target)
    if not ((prefix or alias_prefix) and settings.rules.rules):
        return settings
    outer_target = OuterTarget(subdirectory=prefix, rules=settings.rules) if prefix else None
    rules = rebase_rules(settings.rules, prefix, alias_prefix)
    return replace(settings, rules=rules, outer_target=outer_target)


def list_keeping_rules(settings: Settings) -> list[Rule]:
    """The protecting rules, and as retaining rules those whose own policy expires nothing."""
    policies = settings.policies
    rules = []
    for rule in settings.rules.rules:
        if rule.own_corpus and policies and not policies.can_expire(rule.own_corpus):
            rules.append(replace(rule, retention="retain-until-deleted"))
        elif rule.is_protecting:
            rules.append(rule)
    return rules


def find_relative_prefix(outer: TargetSpec, inner: TargetSpec) -> str | None:
    """The path from `outer` to `inner`, with symbolic links resolved. None if `inner` is outside it."""
    outer_url = get_canonical_url(outer)
    inner_url = get_canonical_url(inner)
    return inner_url.removeprefix(outer_url) if inner_url.startswith(outer_url) else None


def get_canonical_url(target: TargetSpec) -> str:
    """The URL or absolute path of `target`, without symbolic links and ending in "/"."""
    if isinstance(target, ObjectStore):
        return target.url.removesuffix("/") + "/"
    if match := CUSTOM_URL.fullmatch(os.fspath(target)):
        return f"{match['scheme']}://{match['path']}".removesuffix("/") + "/"
    location = parse_location(target)
    if isinstance(location, BucketLocation):
        return location.url
    return "/" + get_directory_prefix(location)


def _find_alias_prefix(outer: str, inner: TargetSpec) -> str:
    """The path from `outer` to `inner` as given, before the symbolic links in it are resolved."""
    if isinstance(inner, ObjectStore):
        return ""
    root = parse_location(outer)
    if not isinstance(root, Path):
        return ""
    unresolved_path = Path(os.path.normpath(Path(inner).expanduser().absolute()))
    for ancestor in unresolved_path.parents:
        if ancestor.resolve() == root:
            return "".join(f"{part}/" for part in unresolved_path.relative_to(ancestor).parts)
    return ""
