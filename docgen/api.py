"""Renders reference/api.md from the signatures and docstrings of the public names."""

import inspect
import sys
from collections.abc import Iterator
from types import ModuleType

import griffe

import asyncret
from docgen.markdown import GENERATED_NOTICE, escape_text, join_blocks, render_code_block

PACKAGES = ("asyncret", "asyncret_journal", "asyncret_backends")
LEADING_NAMES = ("open", "Store")
UNEXPORTED_RESULT_TYPES = ("asyncret.core.report.Totals",)
INTERNAL_FUNCTIONS = ("notify_listener",)
MAX_SIGNATURE_WIDTH = 100
# The other methods and properties of these classes only implement an interface.
DOCUMENTED_METHODS = {
    "DocumentInventory": ("policies",),
    "FileJournal": (),
    "Framework": (),
    "MemoryStore": ("add", "keys"),
    "ObjectJournal": (),
}
ITEM_PREFIXES = {
    griffe.DocstringSectionKind.raises: "Raises ",
    griffe.DocstringSectionKind.returns: "Returns ",
    griffe.DocstringSectionKind.yields: "Yields ",
}


def render_page() -> str:
    loader = griffe.GriffeLoader(
        search_paths=sys.path, docstring_parser="google", docstring_options={"warnings": False}
    )
    for package in PACKAGES:
        loader.load(package)
    definitions = loader.modules_collection

    core_blocks = []
    exception_blocks = []
    module_blocks = []
    for name in dict.fromkeys([*LEADING_NAMES, *sorted(asyncret.__all__)]):
        value = getattr(asyncret, name)
        if isinstance(value, ModuleType):
            continue
        is_exception = inspect.isclass(value) and issubclass(value, Exception)
        definition = definitions[f"{value.__module__}.{value.__qualname__}"]
        (exception_blocks if is_exception else core_blocks).append(_render_definition(definition))
    core_blocks += [_render_definition(definitions[path]) for path in UNEXPORTED_RESULT_TYPES]
    for module_name in "asyncret.events", "asyncret.testing":
        module_blocks += _render_module(definitions[module_name])

    blocks = [
        "# Python API",
        GENERATED_NOTICE,
        "[Using the library](../library/index.md) introduces these names, and `asyncret.sync`, which has the "
        "same classes and methods without `await`.",
        "## asyncret",
        *core_blocks,
        "## Exceptions",
        *exception_blocks,
        *module_blocks,
    ]
    return join_blocks(blocks) + "\n"


def _render_module(module: griffe.Module) -> Iterator[str]:
    yield f"## {module.path}"
    yield _render_docstring(module)
    for name, member in module.members.items():
        is_definition = not member.is_alias and (member.is_class or member.is_function)
        if (
            is_definition
            and not name.startswith("_")
            and name not in (*asyncret.__all__, *INTERNAL_FUNCTIONS)
        ):
            yield _render_definition(member)


def _render_definition(definition: griffe.Class | griffe.Function) -> str:
    heading = f"### {definition.name}"
    if definition.is_function:
        return join_blocks([heading, _render_function(definition)])
    blocks = [heading, render_code_block("text", _format_class(definition)), _render_docstring(definition)]
    for method in _list_methods(definition):
        blocks += [f"#### {definition.name}.{method.name}", _render_function(method)]
    return join_blocks(blocks)


def _list_public_members(definition: griffe.Class) -> list[griffe.Object]:
    """Include the members that `definition` inherits from a class that is not itself exported."""
    members = [
        member.final_target if member.is_alias else member for member in definition.all_members.values()
    ]
    if definition.name in DOCUMENTED_METHODS:
        names = {
            *DOCUMENTED_METHODS[definition.name],
            *(parameter.name for parameter in definition.parameters),
        }
        return [member for member in members if member.name in names]
    return [
        member
        for member in members
        if not member.name.startswith("_")
        and (member.parent is definition or member.parent.name not in asyncret.__all__)
    ]


def _list_methods(definition: griffe.Class) -> list[griffe.Function]:
    """A method without a docstring is internal."""
    return [member for member in _list_public_members(definition) if member.is_function and member.docstring]


def _format_class(definition: griffe.Class) -> str:
    """Return a stub of the class, with its fields, properties and enum members."""
    bases = [str(base) for base in definition.bases if str(base) in asyncret.__all__]
    lines = [f"class {definition.name}({', '.join(bases)})" if bases else f"class {definition.name}"]
    constructor = definition.members.get("__init__")
    # A dataclass's constructor has no line number, and one without documented arguments is internal.
    if constructor and constructor.lineno and definition.docstring and "Args:" in definition.docstring.value:
        lines += ["    " + line for line in _format_signature(constructor).splitlines()]
    for member in _list_public_members(definition):
        if not member.is_attribute or member.name == "model_config":
            continue
        comment = (
            "  # " + " ".join(member.docstring.value.split("\n\n")[0].split()) if member.docstring else ""
        )
        if member.annotation:
            lines.append(f"    {member.name}: {member.annotation}{comment}")
        elif "class-attribute" in member.labels:
            lines.append(f"    {member.name} = {member.value}{comment}")
    return "\n".join(lines)


def _render_function(function: griffe.Function) -> str:
    return join_blocks([render_code_block("text", _format_signature(function)), _render_docstring(function)])


def _format_signature(function: griffe.Function) -> str:
    """Return the signature as callers use it: a context manager is shown after `with`."""
    parameters = []
    has_star = False
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind is griffe.ParameterKind.keyword_only and not has_star:
            parameters.append("*")
        has_star = has_star or bool(stars) or parameter.kind is griffe.ParameterKind.keyword_only
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default is not None and not stars else ""
        parameters.append(stars + parameter.name + annotation + default)

    decorators = "".join(f"@{item.value}\n" for item in function.decorators)
    prefix = f"{'async ' if 'async' in function.labels else ''}def {function.name}("
    suffix = f") -> {function.returns}" if function.returns else ")"
    one_line = prefix + ", ".join(parameters) + suffix
    if len(one_line) <= MAX_SIGNATURE_WIDTH:
        return decorators + one_line
    return decorators + "\n".join([prefix, *(f"    {parameter}," for parameter in parameters), suffix])


def _render_docstring(definition: griffe.Object) -> str:
    return join_blocks(map(_render_section, definition.docstring.parsed)) if definition.docstring else ""


def _render_section(section: griffe.DocstringSection) -> str:
    if section.kind is griffe.DocstringSectionKind.text:
        return escape_text(section.value)
    prefix = ITEM_PREFIXES.get(section.kind, "")
    return "\n".join(
        f"- {prefix}`{getattr(item, 'name', '') or item.annotation}`: "
        + escape_text(" ".join(item.description.split()))
        for item in section.value
    )
