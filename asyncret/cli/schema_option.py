"""Imports the type that `data put --schema` names."""

import os
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from asyncret.core.errors import InvalidInput

FILE_MODULE_NAME = "_asyncret_schema"  # the name of the file could be that of another module


def import_schema(reference: str) -> object:
    """Import `MODULE:NAME` or `FILE.py:NAME`. A module is also searched for in the working directory."""
    module_name, _, attribute = reference.rpartition(":")
    if not (module_name and attribute):
        raise InvalidInput(f"--schema: {reference!r} is not MODULE:NAME or FILE.py:NAME")
    path = Path(module_name).absolute() if module_name.endswith(".py") else None
    directory = str(path.parent) if path else os.getcwd()
    sys.path.append(directory)
    try:
        module = _import_file(path) if path else import_module(module_name)
        schema = attrgetter(attribute)(module)
    except Exception as error:  # the module is the user's code
        raise InvalidInput(f"--schema: cannot import {reference}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(directory)
    if schema is None:
        raise InvalidInput(f"--schema: {reference} is None, not a pydantic model or type")
    return schema


def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(FILE_MODULE_NAME, path)
    assert spec and spec.loader
    module = sys.modules[FILE_MODULE_NAME] = module_from_spec(spec)  # pydantic resolves annotations there
    spec.loader.exec_module(module)
    return module
