"""Combines a configuration and the options of a command into `Settings`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from asyncret.config.config_file import (
    DEFAULT_KEEP_RUNS_SECONDS,
    GUARD_SETTINGS,
    ConfigFile,
    GuardSetting,
    parse_config,
    parse_toml,
    read_config_text,
)
from asyncret.config.location import CUSTOM_URL
from asyncret.config.policy_options import (
    POLICY_OPTION_NAMES,
    PolicyOptions,
    build_policies_from_options,
    check_option_names,
    format_flag,
)
from asyncret.config.problems import ConfigProblems
from asyncret.config.protection import ListArgument, ProtectionSettings, parse_protection
from asyncret.config.recipients import apply_default_recipients, parse_notify_option
from asyncret.config.request_options import select_request_options
from asyncret.config.rule_builder import (
    add_unicode_variants,
    build_layout_option_rule,
    build_rules,
    index_frameworks,
)
from asyncret.config.rule_policies import compile_policies
from asyncret.core.errors import InvalidInput
from asyncret.layouts.framework import Framework
from asyncret.layouts.layout import FILES
from asyncret.layouts.registry import FRAMEWORKS
from asyncret.layouts.rules import Rules, link_protecting_rules
from asyncret.policy.model import Policies

USAGE_EXAMPLE = "For example: --layout torch-dcp --max-age 30d --keep-last 3, or `asyncret init TARGET`"
ConfigSource = str | os.PathLike[str] | Mapping[str, Any]  # a TOML file, or its parsed contents


@dataclass(frozen=True, kw_only=True)
class OuterTarget:
    """The target that the configuration names, when the open target is a subdirectory of it."""

    subdirectory: str  # the path from it to the open target, ending in "/"
    rules: Rules  # relative to it


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The validated configuration and options of one open target."""

    rules: Rules
    policies: Policies | None
    guard: GuardSetting = "auto"
    target: str | None = None  # as the configuration names it
    outer_target: OuterTarget | None = None
    protection: ProtectionSettings = field(default_factory=ProtectionSettings)
    notify: tuple[str, ...] = field(default=(), repr=False)  # the top-level recipients
    path: Path | None = None  # of the configuration file
    # The seconds for which the journals and reports of finished runs are kept. None keeps them permanently.
    keep_runs: float | None = DEFAULT_KEEP_RUNS_SECONDS
    raw_config: Mapping[str, Any] = field(default_factory=dict)  # for a Dask worker to load again
    options: Mapping[str, Any] = field(default_factory=dict)  # as given, for a command that resumes the run
    frameworks: Mapping[str, Framework] = field(default_factory=lambda: FRAMEWORKS)

    def with_options(self, **options: object) -> Self:
        """A copy that also records those of `options` that are not None."""
        return replace(self, options={**self.options, **_drop_unset(options)})

    def with_protection(self, protect: ListArgument | None, protect_mlflow: str | None) -> Self:
        """A copy with these options' sources in addition to its own. Raises `InvalidInput`."""
        added = parse_protection(protect, protect_mlflow)
        return replace(self, protection=self.protection | added).with_options(
            protect=list(added.list_locations) or None, protect_mlflow=next(iter(added.registry_urls), None)
        )

    def require_policies(self) -> Policies:
        """The policies. Raises `InvalidInput` unless there are both rules and policies."""
        if self.rules.rules and self.policies is not None:
            return self.policies
        missing = []
        if not self.rules.rules:
            missing.append("a layout")
        if self.policies is None:
            missing.append("a policy")
        raise InvalidInput(f"nothing can be decided without {' and '.join(missing)}.\n{USAGE_EXAMPLE}")


def load_settings(
    config: ConfigSource | None,
    layout: str | Framework | None,
    guard: str | None,
    options: PolicyOptions,
    layouts: Iterable[Framework] = (),
    *,
    include_checkpoints: bool = False,
) -> Settings:
    """Validate and combine the arguments of `asyncret.open` that have these names.

    Raises `InvalidInput` also if rules or policies are given both in `config` and as options.
    """
    check_option_names(options)
    guard_setting = None if guard is None else parse_guard(guard)
    settings = _load_config({} if config is None else config, layouts)
    _check_include_checkpoints(include_checkpoints, layout)
    if layout is not None:
        settings = _apply_layout_option(settings, layout, include_checkpoints=include_checkpoints)
    policy_options = _drop_unset(options)
    if "notify" in policy_options:  # removed, because the options are stored with each run
        settings = replace(settings, notify=parse_notify_option(policy_options.pop("notify")))
    if policy_options:
        settings = _apply_policy_options(settings, policy_options)
    policies = apply_default_recipients(settings.policies, settings.notify)
    return replace(settings, policies=policies, guard=guard_setting or settings.guard).with_options(
        config=str(settings.path) if settings.path else None,
        layout=layout.name if isinstance(layout, Framework) else layout,
        include_checkpoints=include_checkpoints or None,
        guard=guard,
        **policy_options,
    )


def read_configured_target(path: Path) -> str | None:
    """The `target` of the TOML file at `path`, even if its other fields are invalid."""
    target = parse_toml(read_config_text(path)).get("target")
    return resolve_configured_location(target.strip(), path.absolute()) if isinstance(target, str) else None


def read_request_options(path: Path) -> dict[str, Any]:
    """The request settings of the TOML file at `path`, not yet validated. Empty if it cannot be parsed."""
    try:
        return select_request_options(parse_toml(read_config_text(path)))
    except InvalidInput:
        return {}


def _load_config(config: ConfigSource, layouts: Iterable[Framework]) -> Settings:
    """The settings of `config` alone. One `InvalidInput` lists all its errors, with a file's lines."""
    problems = ConfigProblems()
    if isinstance(config, Mapping):
        settings = _build_settings(config, None, layouts, problems)
        problems.raise_if_any(file_name=None, text=None)
        return settings
    path = Path(config).absolute()
    try:
        text = read_config_text(path)
        raw_config = parse_toml(text)
    except InvalidInput as error:
        raise InvalidInput(f"{config}: {error}") from None
    settings = _build_settings(raw_config, path, layouts, problems)
    problems.raise_if_any(os.fspath(config), text)
    return settings


def _build_settings(
    raw_config: Mapping[str, Any], path: Path | None, layouts: Iterable[Framework], problems: ConfigProblems
) -> Settings:
    """The result is incomplete if anything was added to `problems`."""
    # Policy keys without rules are the policy of the whole target.
    has_implicit_rule = "rules" not in raw_config and any(
        name in POLICY_OPTION_NAMES and name != "notify" for name in raw_config
    )
    implicit_rules = {"rules": [{"match": "**"}]} if has_implicit_rule else {}
    config = parse_config({**raw_config, **implicit_rules}, problems)
    frameworks = index_frameworks(layouts, config, problems)
    rules, policies = compile_policies(config, build_rules(config, frameworks, problems), problems)
    top_level = config.top_level
    return Settings(
        rules=Rules(link_protecting_rules(add_unicode_variants(rules))),
        policies=policies,
        guard=top_level.guard,
        target=top_level.target and resolve_configured_location(top_level.target, path),
        notify=top_level.notify or (),
        path=path,
        protection=_build_protection(top_level, path, problems),
        keep_runs=top_level.keep_runs,
        raw_config=raw_config,
        frameworks=frameworks,
    )


def resolve_configured_location(target: str, config_path: Path | None) -> str:
    """Make a local `target` or archive absolute. It is relative to the configuration file."""
    if config_path is None or "://" in target or CUSTOM_URL.fullmatch(target):
        return target
    return str(config_path.parent / os.path.expanduser(target))  # `Path` raises for an unknown user


def _build_protection(config: ConfigFile, path: Path | None, problems: ConfigProblems) -> ProtectionSettings:
    try:
        return parse_protection(config.protect, config.protect_mlflow, path.parent if path else None)
    except InvalidInput as error:
        name, _, problem = str(error).partition(": ")
        problems.add((name,), problem)
        return ProtectionSettings()


def parse_guard(name: str) -> GuardSetting:
    if name not in GUARD_SETTINGS:
        raise InvalidInput(f"guard: {name!r} is not {' or '.join(GUARD_SETTINGS)}")
    return name


def _check_include_checkpoints(include_checkpoints: object, layout: str | Framework | None) -> None:
    if not isinstance(include_checkpoints, bool):
        raise InvalidInput(f"include_checkpoints: {include_checkpoints!r} is not True or False")
    if include_checkpoints and layout != FILES.name:
        raise InvalidInput(
            "--include-checkpoints needs --layout files; in a configuration, set include_checkpoints = true "
            "on a rule with the files layout"
        )


def _apply_layout_option(
    settings: Settings, layout: str | Framework, *, include_checkpoints: bool
) -> Settings:
    if settings.rules.rules:
        raise InvalidInput("the configuration has rules, so leave out --layout, or leave out --config")
    rule = build_layout_option_rule(layout, settings.frameworks, include_checkpoints=include_checkpoints)
    return replace(settings, rules=Rules([rule]))


def _apply_policy_options(settings: Settings, options: Mapping[str, Any]) -> Settings:
    if settings.policies is not None:
        flag = format_flag(next(iter(options)))
        raise InvalidInput(f"the configuration has policies, so leave out {flag}, or leave out --config")
    return replace(settings, policies=build_policies_from_options(options, settings.rules.rules))


def _drop_unset(options: Mapping[str, object]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
