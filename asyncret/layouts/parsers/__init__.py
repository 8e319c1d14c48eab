"""Parsers of state files. A declaration names the function `common.parse_tag` as `common.tag`."""

import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module

from asyncret.core.validation import format_suggestion
from asyncret.layouts.framework import State

_FUNCTION_PREFIX = "parse_"


@cache
def get_parser(name: str) -> Callable[[str], State]:
    """Return the parser `<module>.<name>` of this package. A declaration can run no other code.

    Raises:
        ValueError: There is no such parser.
    """
    module_name = name.partition(".")[0]
    module_names = [module.name for module in pkgutil.iter_modules(__path__)]
    parsers = _list_parsers(module_name) if module_name in module_names else {}
    if name not in parsers:
        known_names = [parser_name for module in module_names for parser_name in _list_parsers(module)]
        raise ValueError(f"no parser {name!r}; {format_suggestion(name, known_names)}")
    return parsers[name]


def _list_parsers(module_name: str) -> dict[str, Callable[[str], State]]:
    module = import_module(f"{__name__}.{module_name}")
    return {
        f"{module_name}.{function_name.removeprefix(_FUNCTION_PREFIX)}": function
        for function_name, function in vars(module).items()
        if function_name.startswith(_FUNCTION_PREFIX)
        and function.__module__ == module.__name__
        and function.__annotations__.get("return") is State
    }
