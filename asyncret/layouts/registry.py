"""The built-in layouts, by name, and their precedence."""

import copyreg
import tomllib
from collections.abc import Iterable, Mapping
from importlib.resources import files
from types import MappingProxyType
from typing import Any

from asyncret.layouts.compiler import compile_layout
from asyncret.layouts.declaration import list_built_in_names, load_built_in_spec
from asyncret.layouts.framework import CompositeFramework, Framework
from asyncret.layouts.layout import FILES, NATIVE, Layout

PRECEDENCE_TIERS = tomllib.loads(files("asyncret.layouts").joinpath("precedence.toml").read_text("utf-8"))[
    "tiers"
]
_TIER_BY_NAME: dict[str, int] = {name: tier for tier, names in enumerate(PRECEDENCE_TIERS) for name in names}

FRAMEWORKS: Mapping[str, Framework] = MappingProxyType(
    {name: compile_layout(load_built_in_spec(name)) for name in list_built_in_names()}
)


def build_auto_layout(custom_frameworks: Iterable[Framework] = ()) -> CompositeFramework:
    """Return the `auto` layout, with a user's own frameworks as members beside the built-in ones."""
    return CompositeFramework(
        name="auto",
        pattern="(?P<step>(?!))",  # matches nothing: only the members match names
        members=(*custom_frameworks, *FRAMEWORKS.values()),
    )


AUTO = build_auto_layout()
BUILT_IN_LAYOUTS: Mapping[str, Layout] = MappingProxyType(
    {AUTO.name: AUTO, FILES.name: FILES, NATIVE.name: NATIVE, **FRAMEWORKS}
)


def is_built_in(layout: Layout) -> bool:
    """Compare by identity, since a user's `Framework` can have the name of a built-in layout."""
    return layout is BUILT_IN_LAYOUTS.get(layout.name)


def get_rank(framework: Framework, rule_layout: Layout) -> float:
    """Return the precedence of `framework` under a rule with `rule_layout`. The lower rank wins."""
    is_named = framework is rule_layout
    if not is_built_in(framework):
        has_own_evidence = framework.markers or framework.own_files or framework.task_files
        return -1 if is_named or has_own_evidence else len(PRECEDENCE_TIERS)
    if framework.name not in _TIER_BY_NAME:
        raise LookupError(f"the built-in layout {framework.name!r} is missing from precedence.toml")
    return _TIER_BY_NAME[framework.name] - (0.5 if is_named else 0)


def _unpickle_built_in(name: str) -> Layout:
    return BUILT_IN_LAYOUTS[name]


def _reduce_layout(layout: Layout) -> Any:
    """Pickle a built-in layout by name, and any other by value. Layouts are compared by identity."""
    return (_unpickle_built_in, (layout.name,)) if is_built_in(layout) else layout.__reduce_ex__(2)


for _layout in BUILT_IN_LAYOUTS.values():
    copyreg.pickle(type(_layout), _reduce_layout)
