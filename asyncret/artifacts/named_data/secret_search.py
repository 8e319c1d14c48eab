"""Finding values of secret fields in JSON content. A result is a path that names only declared fields.

The JSON is searched because validation can fail, and can ignore a part that would still be stored. The
validated value is searched too, because a validator can build a secret from any part of the content.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Secret

from asyncret.artifacts.named_data.schema_graph import (
    SECRET_TYPES,
    KeyPath,
    SchemaGraph,
    SchemaNode,
    is_marked_secret,
)
from asyncret.core.errors import format_field_path
from asyncret.core.offload import yield_to_event_loop


class _JsonObject(tuple[tuple[str, Any], ...]):
    """The members of an object. A dict would hide all but the last value of a repeated key."""


def find_secret_in_json(body: bytes, graph: SchemaGraph, *, is_valid: bool) -> str | None:
    """Return the path of a secret in `body`, or None.

    If the content is invalid, a secret may be misplaced. So an undeclared key or a value of the wrong shape
    counts as a secret wherever the schema could have one.
    """
    if not graph.root.may_have_secret:
        return None
    try:
        document = json.loads(body, object_pairs_hook=_JsonObject)
        path = next(_JsonSearch(is_valid=is_valid).search_value(document, graph.root, ()), None)
    except (ValueError, RecursionError):
        return ""
    return None if path is None else format_field_path(path)


def find_secret_in_value(value: object) -> str | None:
    """Return the path of a secret in the validated `value`, or None. A field's default is not content."""
    pending: list[tuple[KeyPath, object]] = [((), value)]
    visited = {}  # by id; it keeps each value alive, so that no id is reused
    while pending:
        yield_to_event_loop()
        path, current = pending.pop()
        if isinstance(current, SECRET_TYPES):
            if current.get_secret_value() is not None:
                return format_field_path(path)
        elif not isinstance(current, str | bytes | int | float) and id(current) not in visited:
            visited[id(current)] = current
            pending += (((*path, key), part) for key, part in _list_parts(current))
    return None


def _list_parts(value: Any) -> list[tuple[str | int, object]]:
    if isinstance(value, BaseModel):
        members: list[tuple[str | int, object]] = [
            ("*", extra) for extra in (value.model_extra or {}).values()
        ]
        for name, info in type(value).model_fields.items():
            if name in value.model_fields_set:
                member = vars(value).get(name)
                members.append((name, Secret(member) if is_marked_secret(info) else member))
        return members
    if dataclasses.is_dataclass(value):
        parts = ((field, getattr(value, field.name, None)) for field in dataclasses.fields(value))
        return [(field.name, part) for field, part in parts if part is not field.default]
    if isinstance(value, Mapping):
        return [("*", part) for pair in value.items() for part in pair]
    return list(enumerate(value)) if isinstance(value, Sequence | Set) else []


class _JsonSearch:
    """Walks a JSON value and its schema together. Every member of a union is tried."""

    def __init__(self, *, is_valid: bool) -> None:
        self._is_valid = is_valid

    def search_value(self, value: Any, node: SchemaNode, path: KeyPath) -> Iterator[KeyPath]:
        if value is None or not node.may_have_secret:
            return
        yield_to_event_loop()
        if node.kind == "secret":
            yield path
        elif node.kind == "union":
            for member in node.children:
                if not (self._is_valid and _has_other_tag(value, member)):
                    yield from self.search_value(value, member, path)
        elif node.kind == "object" and isinstance(value, _JsonObject):
            yield from self._search_object(value, node, path)
        elif node.kind == "mapping" and isinstance(value, _JsonObject):
            for pair in value:
                for part, child in zip(pair, node.children, strict=True):
                    yield from self.search_value(part, child, (*path, "*"))
        elif node.kind == "array" and isinstance(value, list):
            for index, element in enumerate(value):
                yield from self.search_value(element, node.children[0], (*path, index))
        elif node.kind == "tuple" and isinstance(value, list) and len(value) == len(node.children):
            for index, (element, child) in enumerate(zip(value, node.children, strict=True)):
                yield from self.search_value(element, child, (*path, index))
        elif not self._is_valid:
            yield path
        elif isinstance(value, str) and value.lstrip().startswith(("{", "[")):  # as for a `Json` field
            with suppress(ValueError):
                yield from self.search_value(json.loads(value, object_pairs_hook=_JsonObject), node, path)

    def _search_object(self, value: _JsonObject, node: SchemaNode, path: KeyPath) -> Iterator[KeyPath]:
        declared_keys = {_normalize_key(key_path[0]) for field in node.fields for key_path in field.paths}
        undeclared_parts = [part for key, part in value if _normalize_key(key) not in declared_keys]
        for field, child in zip(node.fields, node.children, strict=True):
            if child.may_have_secret:
                parts = [] if field.paths else undeclared_parts
                for key_path in field.paths:
                    # In invalid content, a secret may be anywhere below the first key of an `AliasPath`.
                    parts += _select_values(value, key_path if self._is_valid else key_path[:1])
                for part in parts:
                    yield from self.search_value(part, child, (*path, field.name))
        if undeclared_parts and not self._is_valid:
            yield path


def _normalize_key(key: str | int) -> str:
    """Make the spellings of one name equal. An `alias_generator` sets no alias on a `TypedDict`'s field."""
    return str(key).casefold().replace("_", "").replace("-", "")


def _select_values(value: Any, key_path: KeyPath) -> list[Any]:
    """Return every value at `key_path`. Keys match in any spelling."""
    if not key_path:
        return [value]
    key = key_path[0]
    parts = []
    if isinstance(value, _JsonObject):
        parts = [part for name, part in value if _normalize_key(name) == _normalize_key(key)]
    elif isinstance(value, list) and isinstance(key, int) and -len(value) <= key < len(value):
        parts = [value[key]]
    return [selected for part in parts for selected in _select_values(part, key_path[1:])]


def _has_other_tag(value: Any, node: SchemaNode) -> bool:
    """Return whether a `Literal` field of `node` shows that `value` is another member of a tagged union."""
    for field, child in zip(node.fields, node.children, strict=False):
        tags = [tag for key_path in field.paths for tag in _select_values(value, key_path)]
        if child.literals and tags and not any(tag in child.literals for tag in tags):
            return True
    return False
