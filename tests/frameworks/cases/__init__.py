"""The training runs to test. `CASES` merges the `CASES` of every module in this package."""

import pkgutil
from importlib import import_module


def load_cases():
    cases = {}
    for module_info in pkgutil.iter_modules(__path__):
        for name, case in import_module(f"{__name__}.{module_info.name}").CASES.items():
            assert name not in cases, f"two cases have the name {name!r}"
            cases[name] = case
    return cases


CASES = load_cases()
