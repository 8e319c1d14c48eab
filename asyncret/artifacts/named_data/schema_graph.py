"""The structure of a schema, as far as the search for secrets needs it. It is read from the annotations."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, ForwardRef, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    WithJsonSchema,
)
from pydantic.fields import FieldInfo

from asyncret.core.errors import InvalidInput

SECRET_TYPES = (Secret, SecretStr, SecretBytes)
SECRET_MARKS = ("secret", "sensitive", "writeOnly")  # keywords of a JSON schema
EXTRA_FIELD_NAME = "__pydantic_extra__"
KeyPath = tuple[str | int, ...]


@dataclass(eq=False)
class SchemaNode:
    """One type of a schema. A recursive type forms a cycle of nodes."""

    # "unknown" is an annotation that cannot be resolved, and "plain" is any type without parts.
    kind: Literal["plain", "secret", "unknown", "union", "array", "tuple", "mapping", "object"] = "plain"
    children: list["SchemaNode"] = field(default_factory=list)  # for a mapping: the key and the value
    fields: list["SchemaField"] = field(default_factory=list)  # for an object, in the order of `children`
    literals: tuple[object, ...] = ()  # the allowed values of a `Literal`
    may_have_secret: bool = False  # here or in a descendant


@dataclass(frozen=True)
class SchemaField:
    name: str
    # Where the content may have its value: the name, and each alias. It is empty for the extra fields.
    paths: tuple[KeyPath, ...]


class SchemaGraph:
    """The nodes of one schema.

    Attributes:
        root: The node of the schema itself.
        field_names: Every name and alias that the schema declares.
    """

    def __init__(self, schema: Any) -> None:
        self.field_names: set[str] = set()
        self._nodes: list[tuple[Any, SchemaNode]] = []  # annotations need not be hashable
        self.root = self._get_node(schema)
        while marked := [node for _, node in self._nodes if _is_unmarked_secret(node)]:
            for node in marked:
                node.may_have_secret = True

    def _get_node(self, annotation: Any) -> SchemaNode:
        for known_annotation, node in self._nodes:
            if known_annotation == annotation:
                return node
        node = SchemaNode()
        self._nodes.append((annotation, node))
        try:
            node.kind, children = self._inspect_annotation(annotation, node)
        except (NameError, TypeError):
            node.kind, children = "unknown", []
        node.children = [self._get_node(child) for child in children]
        return node

    def _inspect_annotation(self, annotation: Any, node: SchemaNode) -> tuple[Any, Iterable[Any]]:
        """Return the kind of `node`, and the annotations of its children. A wrapper is a union of one."""
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated:
            return ("secret", []) if any(map(is_marked_secret, arguments[1:])) else ("union", arguments[:1])
        if origin is Literal:
            node.literals = arguments
            return "plain", []
        if isinstance(annotation, str | ForwardRef):
            return "unknown", []
        if isinstance(annotation, TypeVar):
            return "union", [annotation.__bound__ or Any, *annotation.__constraints__]
        if hasattr(annotation, "__supertype__"):  # a `NewType`
            return "union", [annotation.__supertype__]
        if type(origin).__name__ == "TypeAliasType":
            value = _resolve_annotation(origin.__value__, origin)
            return "union", [_substitute_type_variables(value, origin.__type_params__, arguments)]
        if origin in (Union, UnionType) or not isinstance(origin, type):  # also `Required` and the like
            return "union", arguments or [Any]
        return self._inspect_class(origin, arguments, node)

    def _inspect_class(
        self, cls: type, arguments: tuple[Any, ...], node: SchemaNode
    ) -> tuple[Any, list[Any]]:
        if any(base.__module__.startswith("pydantic.v1") for base in cls.__mro__):
            raise InvalidInput(f"schema: {cls.__name__} is a type of pydantic.v1; give one of pydantic 2")
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", None)
        extra = config.get("json_schema_extra") if isinstance(config, dict) else None
        if issubclass(cls, SECRET_TYPES) or _has_secret_mark(extra, cls):
            return "secret", []
        parameters = getattr(cls, "__parameters__", ())
        if (fields := _get_fields(cls)) is not None:
            annotations = [
                SecretStr
                if is_marked_secret(info)
                else _substitute_type_variables(info.annotation, parameters, arguments)
                for info in fields.values()
            ]
            if issubclass(cls, RootModel):
                return "union", annotations
            node.fields = [SchemaField(name, _get_paths(name, info)) for name, info in fields.items()]
            for schema_field in node.fields:
                self.field_names.update(str(key) for path in schema_field.paths for key in path)
            if (extra_annotation := _get_extra_annotation(cls)) is not None:
                node.fields.append(SchemaField("*", ()))
                annotations.append(extra_annotation)
            return "object", annotations
        if issubclass(cls, Mapping) and arguments:
            return "mapping", [arguments[0], arguments[-1]]
        if cls is tuple and arguments and arguments[-1] is not ...:
            return "tuple", list(arguments)
        return ("array", [arguments[0]]) if issubclass(cls, Iterable) and arguments else ("plain", [])


def _is_unmarked_secret(node: SchemaNode) -> bool:
    return not node.may_have_secret and (
        node.kind in ("secret", "unknown") or any(child.may_have_secret for child in node.children)
    )


def is_marked_secret(metadata: object) -> bool:
    """Whether a field, or an argument of `Annotated`, adds a mark to its JSON schema."""
    if isinstance(metadata, FieldInfo):
        return _has_secret_mark(metadata.json_schema_extra) or any(map(is_marked_secret, metadata.metadata))
    return isinstance(metadata, WithJsonSchema) and _has_secret_mark(metadata.json_schema)


def _has_secret_mark(extra: Any, cls: type | None = None) -> bool:
    """`extra` has keywords of a JSON schema, or is a function that adds them, which may also take `cls`."""
    keywords = extra if isinstance(extra, dict) else {}
    if callable(extra):
        for arguments in (keywords,), (keywords, cls):
            with suppress(Exception):  # it may expect keywords that pydantic would have generated
                extra(*arguments)
    return keywords.get("format") == "password" or any(keywords.get(mark) for mark in SECRET_MARKS)


def _get_extra_annotation(cls: type) -> Any:
    """Return the type that a model declares for the values of its extra fields, or None."""
    for base in cls.__mro__:
        annotation = getattr(base, "__annotations__", {}).get(EXTRA_FIELD_NAME)
        if annotation and base is not BaseModel:
            return next(reversed(get_args(_resolve_annotation(annotation, base))), None)
    return None


def _get_fields(cls: Any) -> dict[str, FieldInfo] | None:
    """Return the fields of a model, a dataclass, a `TypedDict` or a `NamedTuple`; None for another class."""
    if issubclass(cls, BaseModel):
        cls.model_rebuild(raise_errors=False)
        return dict(cls.model_fields)
    if hasattr(cls, "__pydantic_fields__"):
        return dict(cls.__pydantic_fields__)
    if not (dataclasses.is_dataclass(cls) or hasattr(cls, "__required_keys__") or hasattr(cls, "_fields")):
        return None
    hints = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    declared = getattr(cls, "__dataclass_fields__", {})
    return {
        name: FieldInfo.from_annotated_attribute(hint, declared[name].default)
        if name in declared and isinstance(declared[name].default, FieldInfo)
        else FieldInfo.from_annotation(hint)
        for name, hint in hints.items()
    }


def _get_paths(name: str, info: FieldInfo) -> tuple[KeyPath, ...]:
    alias = info.validation_alias
    aliases = [name, info.alias, info.serialization_alias]
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    paths = (
        tuple(choice.path) if isinstance(choice, AliasPath) else (choice,)
        for choice in (*aliases, *choices)
        if choice
    )
    return tuple(dict.fromkeys(paths))


def _resolve_annotation(annotation: Any, definition: Any) -> Any:
    """Evaluate the forward references of `annotation`, which is in the class or type alias `definition`."""
    holder = SimpleNamespace(__annotations__={"value": annotation})
    namespace = getattr(sys.modules.get(definition.__module__), "__dict__", {})
    return get_type_hints(holder, namespace, {definition.__name__: definition}, include_extras=True)["value"]


def _substitute_type_variables(
    annotation: Any, parameters: tuple[Any, ...], arguments: tuple[Any, ...]
) -> Any:
    """Replace each of the type variables `parameters` in `annotation` with its argument."""
    bindings = dict(zip(parameters, arguments, strict=False))
    if isinstance(annotation, TypeVar):
        return bindings.get(annotation, annotation)
    if bindings and (variables := getattr(annotation, "__parameters__", ())):
        return annotation[tuple(bindings.get(variable, variable) for variable in variables)]
    return annotation
