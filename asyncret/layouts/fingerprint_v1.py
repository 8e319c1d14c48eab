"""A layout as version 1 of the run digest describes it, so that runs with such a digest can resume.

Version 1 hashes every field of a `Framework`, and the names of built-in functions. Those values are
a stored format, frozen here and in `fingerprint_v1.json`. Do not update them when a layout changes.
"""

import json
import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from asyncret.core.globs import translate_glob
from asyncret.layouts.fingerprint import (
    compute_fingerprint,
    get_components,
    get_non_default_fields,
)
from asyncret.layouts.framework import CompositeFramework, DeclaredFramework, Framework, StateFile
from asyncret.layouts.layout import Layout
from asyncret.layouts.registry import is_built_in

_STATE_FILE_DEFAULTS = {"path": "", "parse": None, "may_point_elsewhere": False, "task_name": None}
_PLACEHOLDERS = {"{step}": "(?<![0-9])(?P<step>[0-9]+)(?![0-9])", "{series}": "(?P<series>.+?)", "*": ".*?"}
_EXISTS = ["asyncret.layouts.declared", "_exists"]
_PARSE_METRICS = ["asyncret.layouts.common", "parse_metrics"]
_PARSE_POINTER = ["asyncret.layouts.common", "parse_step_or_tag"]


def compute_v1_fingerprint(layout: Layout) -> object:
    """Return `layout` as JSON data. A set field that version 1 lacks is appended, so no digest matches."""
    return compute_fingerprint(layout, _get_v1_components)


@cache
def _load_frozen_data() -> Any:
    return json.loads(files(__package__).joinpath("fingerprint_v1.json").read_bytes())


def _get_v1_components(value: object) -> list[object]:
    match value:
        case Framework() if is_built_in(value) or isinstance(value, CompositeFramework):
            return list(_load_frozen_data()["built_in_layouts"].get(value.name, [value.name]))
        case DeclaredFramework():
            declared_fields = _convert_declaration(value.declaration)
            return list((_load_frozen_data()["field_defaults"] | declared_fields).items())
        case Framework():
            return list((_load_frozen_data()["field_defaults"] | get_non_default_fields(value)).items())
        case StateFile():
            return list((_STATE_FILE_DEFAULTS | get_non_default_fields(value)).values())
    return get_components(value)


def _convert_declaration(declaration: Mapping[str, Any]) -> dict[str, object]:
    """Return the `Framework` fields that version 1 derives from a `[[layouts]]` table."""
    if not all(isinstance(value, str) for value in declaration.values()) or "extends" in declaration:
        return {"unknown_keys": sorted(declaration.items())}
    remaining = dict(declaration)
    is_file = remaining.pop("kind", "folder") == "file"
    pattern_parts = re.split(r"(\{step\}|\{series\}|\*)", remaining.pop("pattern"))
    marker, unfinished, optimizer = (
        translate_glob(remaining.pop(name)) if name in remaining else None
        for name in ("marker", "unfinished", "optimizer")
    )
    metrics, pointer = remaining.pop("metrics", None), remaining.pop("pointer", None)
    converted = {
        "name": remaining.pop("name"),
        "pattern": "".join(_PLACEHOLDERS.get(part) or re.escape(part) for part in pattern_parts),
        "as_folders": not is_file,
        "as_files": is_file,
        "identified_by": marker or ".*",
        "hinted_by": ".*",
        "markers": marker,
        "unfinished": unfinished,
        "optimizer": optimizer,
        "is_complete": _EXISTS if is_file else None,
        "own_files": [[metrics, _PARSE_METRICS, False, None]] if metrics else [],
        "task_files": [[pointer, _PARSE_POINTER, True, None]] if pointer else [],
    }
    return converted | ({"unknown_keys": remaining} if remaining else {})
