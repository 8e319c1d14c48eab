"""The base class of the pydantic models that validate configuration, and suggestions for misspelt names."""

import unicodedata
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

# The type of a pydantic error on a table. Its context has the field's `name`, and a `suggestion` or "".
UNKNOWN_FIELD_ERROR = "unknown_field"
NonEmptyString = Annotated[str, StringConstraints(strict=True, strip_whitespace=True, min_length=1)]


def format_suggestion(name: str, known_names: Sequence[str]) -> str:
    """The end of an error message on the unknown `name`: its closest match, or else all `known_names`."""
    match = _find_closest_name(name, known_names)
    return f"did you mean {match!r}?" if match else f"use one of {', '.join(known_names)}"


def _find_closest_name(name: str, known_names: Sequence[str]) -> str:
    """Return "" if none is close. A second attempt ignores case and full-width letters."""
    for spelling in name, unicodedata.normalize("NFKC", name).casefold():
        if matches := get_close_matches(spelling, known_names, n=1):
            return matches[0]
    return ""


class StrictModel(BaseModel):
    """A frozen model that rejects an unknown field, because ignoring a misspelt one could drop a protection.

    The docstring of a subclass becomes its description in the published JSON Schema.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _reject_unknown_fields(cls, data: Any, validate: Callable[[Any], Any]) -> Any:
        """Report every unknown field, followed by the errors of the known ones."""
        if not isinstance(data, dict) or data.keys() <= cls.model_fields.keys():
            return validate(data)
        known_names = list(cls.model_fields)
        errors = []
        suggestions = set()
        for name in data:
            if name not in known_names:
                suggestion = _find_closest_name(str(name), known_names)
                suggestions.add(suggestion)
                message = f"unknown field {name!r}; {format_suggestion(str(name), known_names)}"
                context = {"name": name, "suggestion": suggestion, "message": message}
                errors.append(_build_error_details(UNKNOWN_FIELD_ERROR, (), context))
        try:
            validate({name: value for name, value in data.items() if name in known_names})
        except ValidationError as error:
            for details in error.errors():
                is_misspelt = details["type"] == "missing" and details["loc"][0] in suggestions
                if not is_misspelt:
                    context = {**details.get("ctx", {}), "message": details["msg"]}
                    errors.append(_build_error_details(details["type"], details["loc"], context))
        raise ValidationError.from_exception_data(cls.__name__, errors)


def _build_error_details(
    error_type: str, location: tuple[int | str, ...], context: dict[str, Any]
) -> InitErrorDetails:
    return InitErrorDetails(
        type=PydanticCustomError(error_type, "{message}", context), loc=location, input=None
    )
