"""A layout as JSON data for a run's digest: the same in every process, and across upgrades of asyncret."""

import re
from collections.abc import Callable, Mapping, Set
from dataclasses import MISSING, fields
from functools import partial
from types import CodeType, FunctionType, MethodType

from asyncret.layouts.framework import CompositeFramework, DeclaredFramework, Framework, StateFile
from asyncret.layouts.registry import AUTO, is_built_in

MAX_DEPTH = 12  # a function can close over itself


def get_non_default_fields(value: Framework | StateFile) -> dict[str, object]:
    """Return the fields that differ from their defaults, so that a new field changes no digest."""
    if isinstance(value, StateFile):
        defaults = {name: value._field_defaults.get(name, MISSING) for name in value._fields}
    else:
        defaults = {
            field.name: field.default if field.default_factory is MISSING else field.default_factory()
            for field in fields(value)
        }
    non_default_fields = {}
    for name, default in defaults.items():
        actual = getattr(value, name)
        if (tuple(actual) if isinstance(actual, list) else actual) != default:
            non_default_fields[name] = actual
    return non_default_fields


def get_components(value: object) -> list[object]:
    """Return the values that identify `value`.

    A built-in layout is identified by its name and version, and a TOML layout by its declaration.
    A function is identified by its code, its defaults and its closure, but not its globals.
    """
    match value:
        case Framework() if is_built_in(value):
            layouts = (value, *value.frameworks)
            versions = {layout.name: layout.version for layout in layouts if layout.version}
            return ["built-in", value.name, sorted(versions.items())]
        case CompositeFramework():
            return [*get_components(AUTO), [member for member in value.members if not is_built_in(member)]]
        case DeclaredFramework():
            return ["declared", sorted(value.declaration.items())]
        case Framework() | StateFile():
            return [*sorted(get_non_default_fields(value).items())]
        case Mapping():
            return list(value.items())
        case list() | tuple() | Set():
            return list(value)
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, cells]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, value.args, value.keywords]
        case type():
            return [value.__qualname__]
    call_method = vars(type(value)).get("__call__")
    name = getattr(value, "__name__", type(value).__qualname__)
    if isinstance(call_method, FunctionType) and hasattr(value, "__dict__"):
        return [name, call_method, vars(value)]
    return [name]


def compute_fingerprint(
    value: object, split_value: Callable[[object], list[object]] = get_components, depth: int = 0
) -> object:
    """Return `value` as JSON data. `split_value` returns the components of a value that is not a scalar."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return repr(value)
    if isinstance(value, re.Pattern):
        return [str(value.pattern), value.flags]
    if depth >= MAX_DEPTH:
        return []
    components = [compute_fingerprint(component, split_value, depth + 1) for component in split_value(value)]
    return sorted(components, key=repr) if isinstance(value, Set) else components
