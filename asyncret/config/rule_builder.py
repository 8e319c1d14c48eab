"""Builds validated `Rule`s from the `[[rules]]` tables of a configuration, or from `--layout`."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from asyncret.config.config_file import ParsedConfig, RuleSpec, Table
from asyncret.config.policy_options import POLICY_OPTION_NAMES
from asyncret.config.problems import ConfigProblems
from asyncret.config.rule_conflicts import check_rule_conflicts
from asyncret.core.errors import InvalidInput
from asyncret.core.globs import translate_glob
from asyncret.core.model import DATA_CLASSES
from asyncret.core.validation import format_suggestion
from asyncret.layouts.compiler import compile_layout
from asyncret.layouts.framework import ANY_FILE, Framework
from asyncret.layouts.layout import FILES, NATIVE, Layout
from asyncret.layouts.native import get_unicode_variants
from asyncret.layouts.registry import AUTO, BUILT_IN_LAYOUTS, FRAMEWORKS, build_auto_layout, is_built_in
from asyncret.layouts.rule import Rule
from asyncret.policy.keep_if import check_keep_if

DEFAULT_CORPUS = "swarm"
# The fields that decide whether a rule conflicts with another.
MATCHING_FIELDS = frozenset({"match", "layout", "retention", "keep_if", "include_checkpoints"})
# An absolute path, a URL, a backslash, a brace expansion or a ".." component.
UNSUPPORTED_GLOB_SYNTAX = re.compile(r"^/|://|\\|\{.*,.*\}|(^|/)\.\.(/|$)")
ESCAPED_CHARACTER = re.compile(r"\[.\]")
# A user's layout replaces any other built-in one of its name, so that a new built-in breaks no configuration.
RESERVED_LAYOUT_NAMES = frozenset(
    {
        "auto",
        "files",
        "native",
        "accelerate",
        "deepspeed",
        "huggingface",
        "lightning",
        "megatron",
        "nemo",
        "orbax",
        "ray-train",
        "tensorflow",
        "torch-dcp",
    }
)


def index_frameworks(
    custom_frameworks: Iterable[Framework], config: ParsedConfig, problems: ConfigProblems
) -> dict[str, Framework]:
    """The built-in frameworks, `custom_frameworks` and those that `config` declares, by name."""
    frameworks = dict(FRAMEWORKS)

    def add_framework(framework: Framework) -> None:
        if not isinstance(framework, Framework):
            raise InvalidInput(f"layouts: {framework!r} is not an asyncret.Framework")
        is_taken = framework.name in frameworks and not is_built_in(frameworks[framework.name])
        if is_taken or framework.name in RESERVED_LAYOUT_NAMES:
            raise InvalidInput(f"layouts: there is already a layout named {framework.name!r}")
        frameworks[framework.name] = framework

    for framework in custom_frameworks:
        add_framework(framework)
    for table in config.layouts:
        if table.spec:
            with problems.capture(*table.path, "name"):
                add_framework(compile_layout(table.spec))
    return frameworks


def build_rules(
    config: ParsedConfig, frameworks: Mapping[str, Framework], problems: ConfigProblems
) -> dict[int, Rule]:
    """The valid rules of `config`, by index. The errors of the others are added to `problems`."""
    layouts = _index_layouts(frameworks, {table.spec.layout for table in config.rules if table.spec})
    declared_names = [table.raw.get("name") for table in config.layouts]
    rules = {}
    for index, table in enumerate(config.rules):
        if rule := _build_rule(table, layouts, declared_names, problems):
            rules[index] = rule
    for index in rules:
        has_own_policy = not config.rules[index].raw.keys().isdisjoint(POLICY_OPTION_NAMES)
        with problems.capture("rules", index, "match"):
            check_rule_conflicts(index, rules, has_own_policy=has_own_policy)
    return rules


def build_layout_option_rule(
    layout: str | Framework, frameworks: Mapping[str, Framework], *, include_checkpoints: bool
) -> Rule:
    """The single rule that `--layout` stands for."""
    resolved = (
        layout
        if isinstance(layout, Framework)
        else _get_layout(layout, "--layout", _index_layouts(frameworks, ()))
    )
    return Rule(
        match="**",
        layout=resolved,
        corpus=DEFAULT_CORPUS,
        data_class=_get_default_data_class(resolved),
        include_checkpoints=include_checkpoints,
    )


def _index_layouts(
    frameworks: Mapping[str, Framework], rule_layout_names: Collection[str]
) -> dict[str, Layout]:
    """Every layout by name, with an `auto` in which the user's own frameworks take part.

    One without identifying files does not if a rule names it: that rule says where its names apply.
    """
    members = [
        framework
        for name, framework in frameworks.items()
        if not is_built_in(framework)
        and not (name in rule_layout_names and framework.identified_by == ANY_FILE)
    ]
    return {**BUILT_IN_LAYOUTS, **frameworks, AUTO.name: build_auto_layout(members) if members else AUTO}


def _get_layout(name: str, field: str, layouts: Mapping[str, Layout]) -> Layout:
    if name not in layouts:
        raise InvalidInput(f"{field}: no layout {name!r}; {format_suggestion(name, list(layouts))}")
    return layouts[name]


def _get_default_data_class(layout: Layout) -> str:
    return "operational_log" if layout is FILES else "native_resume"


def _build_rule(
    table: Table[RuleSpec],
    layouts: Mapping[str, Layout],
    declared_layout_names: Collection[object],
    problems: ConfigProblems,
) -> Rule | None:
    """Check every field of `table`. Returns None if one of `MATCHING_FIELDS` is invalid."""
    spec = table.spec
    if spec is None:
        return None
    layout = glob = keep_if = None
    # A layout that is declared but absent from `layouts` has had its own error.
    if spec.layout in layouts or spec.layout not in declared_layout_names:
        with problems.capture(*table.path, "layout") as field:
            layout = _get_layout(spec.layout, field, layouts)
    with problems.capture(*table.path, "match") as field:
        glob = _parse_match(spec.match, field)
    with problems.capture(*table.path, "keep_if") as field:
        if spec.keep_if:
            check_keep_if(spec.keep_if, field)
        keep_if = spec.keep_if or ""
    _check_data_class(table, problems)
    if layout is None or not MATCHING_FIELDS.isdisjoint(table.invalid_fields):
        return None
    if spec.include_checkpoints and layout is not FILES:
        problems.add(
            (*table.path, "include_checkpoints"), f"is only for the files layout, not {spec.layout!r}"
        )
    if glob is None or keep_if is None:
        return None
    return Rule(
        match=glob,
        layout=layout,
        corpus=spec.corpus or ("" if layout is NATIVE else DEFAULT_CORPUS),
        data_class=spec.data_class or _get_default_data_class(layout),
        retention=spec.retention,
        keep_if=keep_if,
        include_checkpoints=spec.include_checkpoints,
    )


def _check_data_class(table: Table[RuleSpec], problems: ConfigProblems) -> None:
    spec = table.spec
    assert spec
    path = (*table.path, "data_class")
    if spec.data_class is None:
        if spec.corpus and spec.layout == FILES.name and "data_class" not in table.invalid_fields:
            problems.add(path, f"is required for files in a corpus; use one of {', '.join(DATA_CLASSES)}")
    elif spec.data_class not in DATA_CLASSES:
        hint = format_suggestion(spec.data_class, DATA_CLASSES)
        problems.add(path, f"no class {spec.data_class!r}; {hint}")


def _parse_match(match: str, field: str) -> str:
    """The glob for a rule's `match`.

    Unsupported syntax is rejected, since a protecting rule that matched nothing would let its keys expire.
    """
    glob = match.removeprefix("./")
    if UNSUPPORTED_GLOB_SYNTAX.search(ESCAPED_CHARACTER.sub("x", glob)):
        raise InvalidInput(
            f'{field}: {match!r} is not a glob relative to the target, such as "runs/**"; '
            "it may use / * ** ? and [...]"
        )
    if not glob or glob.endswith("/"):
        glob += "**"
    try:
        translate_glob(glob)
    except ValueError as error:
        raise InvalidInput(f"{field}: {error}") from None
    return glob


def add_unicode_variants(rules: Sequence[Rule]) -> list[Rule]:
    """Follow each rule with a copy for each other Unicode normalization form of its glob.

    Editors encode an accent in two ways, and a rule that missed its keys would leave them to a later rule.
    """
    explicit_globs = {rule.match for rule in rules}
    expanded = []
    for rule in rules:
        expanded.append(rule)
        for variant in get_unicode_variants([rule.match]):
            if variant not in explicit_globs:
                expanded.append(replace(rule, match=variant))
    return expanded
