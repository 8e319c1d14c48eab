"""The schema of a `[[layouts]]` table, in which both built-in layouts and users' layouts are declared."""

import re
import tomllib
from collections.abc import Callable, Iterable
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    StrictBool,
    StrictStr,
    Tag,
    field_validator,
    model_validator,
)

from asyncret.core.validation import NonEmptyString, StrictModel, format_suggestion
from asyncret.layouts.parsers import get_parser
from asyncret.layouts.templates import NAME_PLACEHOLDER, translate_file_glob, translate_name_template

_BUILT_IN_DIRECTORY = files("asyncret.layouts") / "builtin"
_FILE_GLOB_FIELDS = (
    "identified_by",
    "hinted_by",
    "not_hinted_by",
    "export_files",
    "export_marker",
    "confirmed_by",
    "marker",
    "delete_first",
    "unfinished",
    "shards",
    "optimizer",
)


class RegexSpec(StrictModel):
    """A regular expression that must match in full, where a template or a glob is not enough."""

    regex: StrictStr
    # Text that every matching name has, or a list of alternatives, so that other names need not be matched.
    contains: StrictStr | Annotated[tuple[StrictStr, ...], Field(min_length=1)] = ""

    @field_validator("regex")
    @classmethod
    def _validate_regex(cls, regex: str) -> str:
        _compile_regex(regex)
        return regex


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _strip_text(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


Pattern = Annotated[
    Annotated[StrictStr, Tag("text")] | Annotated[RegexSpec, Tag("table")],
    Discriminator(lambda value: "table" if isinstance(value, dict | RegexSpec) else "text"),
    BeforeValidator(_strip_text),
]
Patterns = Annotated[
    tuple[Pattern, ...], BeforeValidator(_wrap_in_list, json_schema_input_type=Pattern | list[Pattern])
]


class StateFileSpec(StrictModel):
    """A file in which the framework records pointers or metrics."""

    path: NonEmptyString
    parser: NonEmptyString | None = None  # without one, only the file's existence counts
    encoding: Literal["utf-8", "latin-1"] = "utf-8"

    @field_validator("path")
    @classmethod
    def _validate_path(cls, path: str) -> str:
        _check_plain_path(path)
        return path

    @field_validator("parser")
    @classmethod
    def _validate_parser(cls, name: str) -> str:
        get_parser(name)
        return name


class TaskFileSpec(StateFileSpec):
    """A state file beside a task's checkpoints. Its path may start with `../`."""

    may_point_elsewhere: StrictBool = False
    task_name: NonEmptyString | None = None
    has_only_metrics: StrictBool = False
    confirms_layout: StrictBool = False
    fallback: NonEmptyString | None = None

    @field_validator("path")
    @classmethod
    def _validate_path(cls, path: str) -> str:
        _check_plain_path(re.sub(r"\A(\.\./)+", "", path))
        return path


class ConditionSpec(StrictModel):
    """One way for a checkpoint to be complete. All of its fields must hold."""

    if_has: Patterns = ()  # the condition applies only to a checkpoint that has one of these
    has: Patterns = ()  # each matches a file
    lacks: Patterns = ()
    shards_marked: StrictBool = False  # each shard has a marker in its directory or above
    tracked: StrictBool = False  # its step is at or below the one that the task's pointer names
    listed: StrictBool = False  # a task file lists it

    @field_validator("if_has", "has", "lacks")
    @classmethod
    def _validate_globs(cls, globs: Patterns) -> Patterns:
        _translate_all(globs, translate_file_glob)
        return globs

    @model_validator(mode="after")
    def _validate_not_empty(self) -> Self:
        if not (self.if_has or self.has or self.shards_marked or self.tracked or self.listed):
            raise ValueError("needs one of if_has, has, shards_marked, tracked and listed")
        return self


class StripSpec(StrictModel):
    """What `drop_optimizer_after` may remove. The fields are those of `StripRule`, as globs."""

    files: Patterns
    weights: Patterns = ()
    unless: Patterns = ()
    loaded_with_best: Patterns = ()

    @field_validator("*")
    @classmethod
    def _validate_globs(cls, globs: Patterns) -> Patterns:
        _translate_all(globs, translate_file_glob)
        return globs


class DescriptionSpec(StrictModel):
    """What `asyncret layouts` and the manual say about a layout."""

    checkpoint: str = ""
    complete: str = ""
    also_keeps: str = ""
    metrics: str = ""
    run_with: str = ""  # the framework versions with which the frameworks' tests have passed
    read_from: str = ""  # the source that the declaration was written from


class LayoutSpec(StrictModel):
    """How one trainer names and structures its checkpoints."""

    name: NonEmptyString
    extends: NonEmptyString | None = None
    description: DescriptionSpec = DescriptionSpec.model_construct()

    pattern: Patterns = ()
    kind: Literal["folder", "file", "any"] = "folder"
    parts: Patterns = ()
    staging: Patterns = ()
    alias: Patterns = ()
    keep: dict[str, NonEmptyString] = Field(default_factory=dict)
    not_inside: Patterns = ()
    needs_step_word: StrictBool = False
    step_words: Patterns = ()
    bare_steps: StrictBool = False
    metrics_in_name: StrictBool | StrictStr = False  # a string is a regex with the groups name and value
    link_series: StrictBool = False

    identified_by: Patterns = ()
    containers: dict[str, Patterns] = Field(default_factory=dict)
    identified_by_all: tuple[Patterns, ...] = ()
    nested_needs_step_name: StrictBool = False
    export_files: Patterns = ()
    export_marker: Patterns = ()
    hinted_by: Patterns = ()
    not_hinted_by: Patterns = ()
    auto: Literal["collect", "suggest"] = "collect"
    confirmed_by: Patterns = ()

    marker: Patterns = ()
    parts_have_markers: StrictBool = False
    complete_when: tuple[ConditionSpec, ...] = ()
    delete_first: Patterns = ()
    unfinished: Patterns = ()
    shards: Patterns = ()
    optimizer: Patterns = ()
    strip: StripSpec | None = None  # None: all of `optimizer`, or for a built-in layout none of it

    pointer: NonEmptyString | None = None
    metrics: NonEmptyString | None = None
    commit_record: StateFileSpec | None = None
    checkpoint_files: tuple[StateFileSpec, ...] = ()
    task_files: tuple[TaskFileSpec, ...] = ()
    needs_task_file: StrictBool = False
    points_at_other_tasks: StrictBool = False

    @field_validator("extends")
    @classmethod
    def _validate_base_layout(cls, name: str) -> str:
        if name not in list_built_in_names():
            raise ValueError(f"no built-in layout {name!r}; {format_suggestion(name, list_built_in_names())}")
        return name

    @field_validator("pattern", "parts", "alias", "not_inside", "step_words")
    @classmethod
    def _validate_templates(cls, templates: Patterns) -> Patterns:
        for template in templates:
            if isinstance(template, str) and max(template.count("{step}"), template.count("{series}")) > 1:
                raise ValueError(_format_step_error(template))
        _translate_all(templates, translate_name_template)
        return templates

    @field_validator("staging")
    @classmethod
    def _validate_staging(cls, templates: Patterns) -> Patterns:
        for template in templates:
            if not isinstance(template, str) or template.count(NAME_PLACEHOLDER) != 1:
                raise ValueError(
                    f'{template!r} needs {NAME_PLACEHOLDER} once, as in "tmp-{NAME_PLACEHOLDER}"'
                )
            if template == NAME_PLACEHOLDER or "{step}" in template or "{series}" in template:
                raise ValueError(
                    f"{template!r} needs text beside {NAME_PLACEHOLDER}, and no {{step}} or {{series}}"
                )
            _translate_all(template.split(NAME_PLACEHOLDER), translate_name_template)
        return templates

    @field_validator("metrics_in_name")
    @classmethod
    def _validate_metric_regex(cls, regex: bool | str) -> bool | str:
        if isinstance(regex, str) and "value" not in _compile_regex(regex).groupindex:
            raise ValueError(f"{regex!r} needs a group such as (?P<value>[0-9.]+)")
        return regex

    @field_validator("keep")
    @classmethod
    def _validate_kept_names(cls, reasons: dict[str, str]) -> dict[str, str]:
        _translate_all(reasons, translate_name_template)
        return reasons

    @field_validator(*_FILE_GLOB_FIELDS)
    @classmethod
    def _validate_globs(cls, globs: Patterns) -> Patterns:
        _translate_all(globs, translate_file_glob)
        return globs

    @field_validator("containers")
    @classmethod
    def _validate_container_globs(cls, containers: dict[str, Patterns]) -> dict[str, Patterns]:
        for group, globs in containers.items():
            if not globs:
                raise ValueError(f"{group!r} needs at least one glob")
            _translate_all(globs, translate_file_glob)
        return containers

    @field_validator("identified_by_all")
    @classmethod
    def _validate_glob_groups(cls, groups: tuple[Patterns, ...]) -> tuple[Patterns, ...]:
        for globs in groups:
            if len(globs) < 2:
                raise ValueError('each item needs at least two globs, as in [["DONE", "*.pt"]]')
            _translate_all(globs, translate_file_glob)
        return groups

    @field_validator("pointer", "metrics")
    @classmethod
    def _validate_path(cls, path: str) -> str:
        _check_plain_path(path)
        return path

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        spec = self.resolve_extends()
        if not spec.pattern:
            raise ValueError("pattern is required")
        for pattern in spec.pattern:
            text = pattern if isinstance(pattern, str) else pattern.regex
            has_step = "{step}" in text if isinstance(pattern, str) else "(?P<step>" in text
            if not has_step and pattern not in spec.alias:
                raise ValueError(f"pattern: {_format_step_error(text)}")
        if spec.parts and spec.kind == "folder":
            raise ValueError('parts names the files of a checkpoint, so it needs kind = "file" or "any"')
        regexes = "".join(pattern.regex for pattern in spec.pattern if isinstance(pattern, RegexSpec))
        for group in self.containers:
            if spec.kind != "any" or f"(?P<{group}>" not in regexes:
                raise ValueError(f'containers: {group!r} needs kind = "any" and a pattern with that group')
        if spec.identified_by_all and not spec.identified_by:
            raise ValueError("identified_by_all needs identified_by")
        for file in spec.task_files:
            if file.fallback and file.fallback not in {other.path for other in spec.task_files} - {file.path}:
                raise ValueError(f"task_files: fallback {file.fallback!r} is not the path of another item")
        if spec.needs_task_file and not (spec.task_files or spec.pointer):
            raise ValueError("needs_task_file needs pointer or task_files")
        if any(condition.shards_marked for condition in spec.complete_when) and not (
            spec.shards and spec.marker
        ):
            raise ValueError("shards_marked needs shards and marker")
        if spec.kind == "file" and not spec.parts:
            for name in (*_FILE_GLOB_FIELDS, "metrics", "commit_record", "checkpoint_files"):
                if name in self.model_fields_set:
                    raise ValueError(f'{name} names a file in a checkpoint, so it needs kind = "folder"')
        if spec.kind == "folder":
            for name in _FILE_GLOB_FIELDS:
                for glob in getattr(self, name):
                    if isinstance(glob, str) and not _is_relative_path(glob):
                        raise ValueError(f'{name}: {glob!r} is not a plain relative path, such as "DONE"')
        return self

    def resolve_extends(self) -> "LayoutSpec":
        """Return this declaration, with each field that it does not set taken from `extends`."""
        if not self.extends:
            return self
        base = load_built_in_spec(self.extends).resolve_extends()
        overrides: dict[str, Any] = {"description": self.description, "auto": self.auto}
        if self.pattern:  # it states where the step is
            overrides["needs_step_word"] = overrides["nested_needs_step_name"] = False
        if self.optimizer:  # it states which files the weights do not need
            overrides["strip"] = base.strip and base.strip.model_copy(update={"files": self.optimizer})
        overrides |= {name: getattr(self, name) for name in self.model_fields_set}
        return base.model_copy(update=overrides)

    def dump_declaration(self) -> dict[str, object]:
        """Return the fields that affect behaviour and differ from their defaults, for a run's digest."""
        values = self.model_dump(
            exclude_defaults=not self.extends, exclude_unset=True, exclude={"description"}
        )
        return {name: _unwrap_single_text(value) for name, value in values.items()}


@cache
def list_built_in_names() -> list[str]:
    return sorted(
        file.name.removesuffix(".toml")
        for file in _BUILT_IN_DIRECTORY.iterdir()
        if file.name.endswith(".toml")
    )


def read_built_in_declaration(name: str) -> str:
    return (_BUILT_IN_DIRECTORY / f"{name}.toml").read_text("utf-8")


@cache
def load_built_in_spec(name: str) -> LayoutSpec:
    (table,) = tomllib.loads(read_built_in_declaration(name))["layouts"]
    # Stripping is enabled only where the frameworks' tests have shown the weights to load afterwards.
    return LayoutSpec.model_validate({"strip": {"files": []}, **table})


def _compile_regex(regex: str) -> re.Pattern[str]:
    try:
        return re.compile(f"(?:{regex})")
    except re.error as error:
        raise ValueError(f"{regex!r} is not a regular expression: {error.msg}") from None


def _translate_all(patterns: Iterable[Pattern], translate: Callable[[str], str]) -> None:
    """Raise `ValueError` if one of `patterns` is invalid."""
    for pattern in patterns:
        if isinstance(pattern, str):
            translate(pattern)


def _format_step_error(template: str) -> str:
    return f'{template!r} needs {{step}} once, as in "ckpt-{{step}}"'


def _is_relative_path(path: str) -> bool:
    return not ({"", ".", ".."} & set(path.split("/")) or "\\" in path)


def _check_plain_path(path: str) -> None:
    if not _is_relative_path(path) or re.search(r"[*?{]", path):
        raise ValueError(f'{path!r} is not a plain relative path, such as "latest.txt"')


def _unwrap_single_text(value: object) -> object:
    """A list of one string has the same digest as the string."""
    if isinstance(value, tuple) and len(value) == 1 and isinstance(value[0], str):
        return value[0]
    return value
