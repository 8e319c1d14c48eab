"""Translates the name templates and file globs of a `[[layouts]]` table to regular expressions."""

import re
from collections.abc import Callable
from functools import lru_cache

from asyncret.core.globs import translate_glob

MAX_WILDCARDS = 3
NAME_PLACEHOLDER = "{name}"
_FLOAT = r"(?:-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?|nan|inf)"
_UNNAMED_PLACEHOLDERS = {"{number}": "[0-9]+", "{float}": _FLOAT}
_NAME_PLACEHOLDERS = {
    **_UNNAMED_PLACEHOLDERS,
    "{step}": "(?<![0-9])(?P<step>[0-9]+)(?![0-9])",
    "{series}": "(?P<series>.+?)",
}
_METRIC_PLACEHOLDER = re.compile(r"\{metric:([^{}]+)\}")
_BRACES = re.compile(r"(\{(?:[^{}]|\{[^{}]*\})*\})")
_METRIC_GROUP_PREFIX = "metric_"


def translate_name_template(template: str) -> str:
    """Return the regular expression for the name of one file or directory.

    Raises:
        ValueError: `template` is a path, or has an unknown placeholder or too many wildcards.
    """
    literal_text = "".join(_BRACES.split(template)[::2])
    if "/" in template or re.search(r"[\\{}?\[]", literal_text) or template.count("*") > MAX_WILDCARDS:
        raise ValueError(
            f"{template!r} is not the name of one file or directory; "
            f"it may use {{step}}, {{series}} and up to {MAX_WILDCARDS} of *"
        )
    return _translate(template, _NAME_PLACEHOLDERS, lambda text: ".*?".join(map(re.escape, text.split("*"))))


@lru_cache(1024)  # each is translated to validate it, and again to compile its layout
def translate_file_glob(glob: str) -> str:
    """Return the regular expression for a path in a checkpoint. Raises `ValueError` if `glob` is invalid."""
    if re.search("[{}]", "".join(_BRACES.split(glob)[::2])):
        raise ValueError(f"{glob!r} has an unbalanced brace")
    return _translate(glob, _UNNAMED_PLACEHOLDERS, translate_glob)


def find_required_substring(template: str) -> str:
    """Return the longest literal text of a name template, which every matching name contains."""
    return max((part for text in _BRACES.split(template)[::2] for part in text.split("*")), key=len)


def extract_metrics(match: re.Match[str]) -> dict[str, float]:
    """Return the values of the `{metric:NAME}` placeholders in a match of a name template."""
    return {
        bytes.fromhex(group.removeprefix(_METRIC_GROUP_PREFIX)).decode(): float(value)
        for group, value in match.groupdict().items()
        if group.startswith(_METRIC_GROUP_PREFIX) and value is not None
    }


def _translate(template: str, placeholders: dict[str, str], translate_text: Callable[[str], str]) -> str:
    def translate_braces(token: str) -> str:
        if token in placeholders:
            return placeholders[token]
        if "{step}" in placeholders and (metric := _METRIC_PLACEHOLDER.fullmatch(token)):
            # A group's name must be an identifier, and a metric's need not be.
            return f"(?P<{_METRIC_GROUP_PREFIX}{metric[1].encode().hex()}>{_FLOAT})"
        if "," not in token:
            raise ValueError(
                f"{template!r} has the unknown placeholder {token}; use {', '.join(placeholders)}"
            )
        alternatives = (_translate(text, placeholders, translate_text) for text in token[1:-1].split(","))
        return f"(?:{'|'.join(alternatives)})"

    tokens = _BRACES.split(template)  # literal text at even indexes, braces at odd ones
    return "".join(
        translate_braces(token) if index % 2 else translate_text(token) for index, token in enumerate(tokens)
    )
