"""The schema of the TOML configuration file, and reading it."""

import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, get_args

from pydantic import StrictBool, ValidationError, field_validator

from asyncret.config.policy_options import POLICY_OPTION_NAMES, parse_keep_best_text
from asyncret.config.problems import ConfigProblems
from asyncret.config.request_options import RequestKeys
from asyncret.config.toml_positions import FieldPath
from asyncret.core.errors import InvalidInput
from asyncret.core.model import Retention
from asyncret.core.notify_urls import redact_line
from asyncret.core.quantities import DAY
from asyncret.core.validation import UNKNOWN_FIELD_ERROR, NonEmptyString, StrictModel
from asyncret.layouts.declaration import LayoutSpec
from asyncret.policy.model import MaxAge, Policy, PolicySettings

MAX_CONFIG_BYTES = 4 << 20
MAX_QUOTED_CHARACTERS = 80
TOML_ERROR_POSITION_PATTERN = re.compile(r"\(at line (?P<line>\d+), column \d+\)$")
DEFAULT_KEEP_RUNS_SECONDS = 90.0 * DAY
GuardSetting = Literal["auto", "recheck"]
GUARD_SETTINGS: tuple[GuardSetting, ...] = get_args(GuardSetting)
TABLE_ARRAY_NAMES = ("layouts", "rules", "policies")

Model = TypeVar("Model", bound=StrictModel)


class PolicyKeys(PolicySettings):
    """The policy flags, as keys of a rule or of the file."""

    max_age: MaxAge = None

    @field_validator("keep_best", mode="before")
    @classmethod
    def _accept_flag_syntax(cls, value: object) -> object:
        return parse_keep_best_text(value) if isinstance(value, str) and ":" in value else value

    def get_policy_options(self) -> dict[str, Any]:
        """Return the keys that are set, as `PolicyOptions`."""
        options = self.model_dump(include=self.model_fields_set.intersection(POLICY_OPTION_NAMES))
        options["notify"] = self.notify  # which `model_dump` excludes
        # These two parse to None, which as an option would mean "not set".
        unlimited = {"max_age": "keep", "max_checkpoints": "unbounded"}
        options = {name: unlimited.get(name) if value is None else value for name, value in options.items()}
        return {name: value for name, value in options.items() if value is not None}


class RuleSpec(PolicyKeys):
    """The keys that a glob matches, their layout, and optionally their policy."""

    match: NonEmptyString
    layout: NonEmptyString = "auto"
    corpus: NonEmptyString | None = None
    data_class: NonEmptyString | None = None
    retention: Retention = "retain-until-expiry"
    keep_if: NonEmptyString | None = None
    include_checkpoints: StrictBool = False


class ConfigFile(RequestKeys, PolicyKeys):
    """The rules and policies of asyncret. A policy key at this level is a default for the rules."""

    target: NonEmptyString | None = None
    guard: GuardSetting = "auto"
    keep_runs: MaxAge = DEFAULT_KEEP_RUNS_SECONDS
    protect: tuple[NonEmptyString, ...] | NonEmptyString = ()
    protect_mlflow: NonEmptyString | None = None
    layouts: tuple[LayoutSpec, ...] = ()
    rules: tuple[RuleSpec, ...] = ()
    policies: tuple[Policy, ...] = ()


@dataclass(frozen=True)
class Table(Generic[Model]):
    """One validated table of a configuration."""

    path: FieldPath
    raw: Mapping[str, Any]
    spec: Model | None  # with defaults in place of `invalid_fields`; None if one of those is required
    invalid_fields: Collection[object] = ()  # a misspelt field is listed by its correct name


@dataclass(frozen=True, kw_only=True)
class ParsedConfig:
    """The tables of a configuration. Each is validated alone, so that one error hides no other."""

    top_level: ConfigFile  # without the arrays of tables
    layouts: list[Table[LayoutSpec]]
    rules: list[Table[RuleSpec]]
    policies: list[Table[Policy]] | None  # None if the key is absent


def read_config_text(path: Path) -> str:
    """The text of the file at `path`. Raises `InvalidInput`, which the caller prefixes with the path."""
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InvalidInput(f"larger than {MAX_CONFIG_BYTES >> 20} MiB, the limit for a configuration")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput("not UTF-8 text; save it as UTF-8") from None


def parse_toml(text: str) -> dict[str, Any]:
    """Raises `InvalidInput`, which the caller prefixes with the file's path."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Quoting the line escapes any invisible character, such as a no-break space.
        position = TOML_ERROR_POSITION_PATTERN.search(str(error))
        line = text.split("\n")[int(position["line"]) - 1] if position else ""
        quotation = f": {redact_line(line)[:MAX_QUOTED_CHARACTERS]!r}" if line else ""
        raise InvalidInput(f"not valid TOML: {error}{quotation}") from None


def parse_config(raw_config: Mapping[str, Any], problems: ConfigProblems) -> ParsedConfig:
    """Validate the contents of a configuration file, and add its errors to `problems`."""

    def parse_tables(name: str, model: type[Model]) -> list[Table[Model]]:
        tables = raw_config.get(name, ())
        if not isinstance(tables, list | tuple):
            problems.add((name,), f"is not an array of tables; start each with [[{name}]]")
            return []
        return [_parse_table(model, table, (name, index), problems) for index, table in enumerate(tables)]

    scalars = {name: value for name, value in raw_config.items() if name not in TABLE_ARRAY_NAMES}
    return ParsedConfig(
        top_level=_parse_table(ConfigFile, scalars, (), problems).spec or ConfigFile(),
        layouts=parse_tables("layouts", LayoutSpec),
        rules=parse_tables("rules", RuleSpec),
        policies=parse_tables("policies", Policy) if "policies" in raw_config else None,
    )


def _parse_table(model: type[Model], data: object, path: FieldPath, problems: ConfigProblems) -> Table[Model]:
    raw = data if isinstance(data, dict) else {}
    try:
        return Table(path, raw, model.model_validate(data))
    except ValidationError as error:
        problems.add_validation_error(path, error)
        invalid_fields = {
            details["loc"][0] if details["loc"] else details["ctx"]["suggestion"]
            for details in error.errors()
            if details["loc"] or details["type"] == UNKNOWN_FIELD_ERROR
        }
    valid_data = {name: raw[name] for name in raw if name in model.model_fields.keys() - invalid_fields}
    try:
        return Table(path, raw, model.model_validate(valid_data), invalid_fields)
    except ValidationError:
        return Table(path, raw, None, invalid_fields)
