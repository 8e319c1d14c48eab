"""Validating the JSON content of a put against a pydantic schema. No message contains any of the content."""

import warnings
from collections.abc import Collection
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from asyncret.artifacts.named_data.errors import SchemaViolation, SchemaWarning, SecretInContent
from asyncret.artifacts.named_data.schema_graph import SchemaGraph
from asyncret.artifacts.named_data.secret_search import find_secret_in_json, find_secret_in_value
from asyncret.artifacts.transfer.content import Content, load_into_memory
from asyncret.core.errors import InvalidInput, format_field_path
from asyncret.core.offload import run_cpu_bound

MAX_LISTED_PROBLEMS = 5
BYTES_PER_WORK_ITEM = 100


async def apply_schema(name: str, content: Content, schema: Any, *, strict: bool) -> Content:
    """Check the content of the item `name`, and return exactly the content that was checked.

    Raises:
        InvalidInput: `schema` is not a type, or `strict` is set without it.
        SecretInContent: The content has, or may have, a value for a secret field.
        SchemaViolation: `strict` is set, and the content does not match `schema`.
    """
    if schema is None:
        if strict:
            raise InvalidInput("strict requires a schema")
        return content
    adapter = _create_adapter(schema)
    graph = SchemaGraph(schema)
    content = await load_into_memory(content)
    body = await content.read(0, content.ref.size)
    problems, secret_path = await run_cpu_bound(
        lambda: _check_json(body, adapter, graph), len(body) // BYTES_PER_WORK_ITEM
    )
    subject = f"the content of {name!r}"
    mismatch = f"{subject} does not match its schema ({problems})"
    if secret_path is not None:
        finding = f"{mismatch}, and may have a secret" if problems else f"{subject} has a secret"
        location = f" in {secret_path}" if secret_path else ""
        raise SecretInContent(f"{finding}{location}. Content is stored in clear, so leave secret fields out")
    if problems and strict:
        raise SchemaViolation(mismatch)
    if problems:
        warnings.warn(mismatch, SchemaWarning, stacklevel=3)  # the caller of `put`
    return content


def _create_adapter(schema: Any) -> TypeAdapter[Any]:
    message = f"schema: give a fully defined pydantic model or type, not this {type(schema).__name__}"
    if isinstance(schema, str | dict):
        raise InvalidInput(message)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(schema)
        adapter.validator.title  # noqa: B018 - raises if a forward reference is undefined
    except (PydanticUserError, PydanticUndefinedAnnotation, TypeError):
        raise InvalidInput(message) from None
    return adapter


def _check_json(body: bytes, adapter: TypeAdapter[Any], graph: SchemaGraph) -> tuple[str, str | None]:
    """Return a description of the problems, which is empty for valid content, and the path of a secret.

    No exception of the validation escapes, because its text or its attributes may contain the content.
    """
    try:
        value = adapter.validate_json(body)
    except ValidationError as error:
        details = error.errors(include_url=False, include_context=False, include_input=False)
        descriptions = [
            _describe_problem(detail, graph.field_names) for detail in details[:MAX_LISTED_PROBLEMS]
        ]
        if len(details) > MAX_LISTED_PROBLEMS:
            descriptions.append(f"and {len(details) - MAX_LISTED_PROBLEMS:,} more")
        problems = "; ".join(descriptions)
    except Exception as error:
        problems = f"a validator raised {type(error).__name__}"
    else:
        secret_path = find_secret_in_json(body, graph, is_valid=True)
        return "", find_secret_in_value(value) if secret_path is None else secret_path
    return problems, find_secret_in_json(body, graph, is_valid=False)


def _describe_problem(detail: ErrorDetails, field_names: Collection[str]) -> str:
    """Pydantic's message can quote the input, and a location can contain a key of it, so neither is used."""
    path = format_field_path(
        part if isinstance(part, int) or part in field_names else "*" for part in detail["loc"]
    )
    return f"{path}: {detail['type']}" if path else detail["type"]
