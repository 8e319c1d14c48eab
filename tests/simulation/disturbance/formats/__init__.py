"""What each layout's framework writes for one save, and beside its saves.

`FORMATS` has an instance of every `Format` subclass in this package that sets its own `name`.
"""

import pkgutil
from importlib import import_module

from tests.simulation.disturbance.formats.base import Format


def load_formats():
    formats = {}
    for module_info in pkgutil.iter_modules(__path__):
        module = import_module(f"{__name__}.{module_info.name}")
        for member in vars(module).values():
            is_format = isinstance(member, type) and issubclass(member, Format)
            if is_format and member.__module__ == module.__name__ and "name" in vars(member):
                assert member.name not in formats, f"two formats have the name {member.name!r}"
                formats[member.name] = member()
    return formats


FORMATS = load_formats()
