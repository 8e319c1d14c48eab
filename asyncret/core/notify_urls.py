"""Parses, expands and redacts the URLs of `notify`. Any part can be a secret, so no error quotes it."""

import re
from collections.abc import Mapping

from asyncret.core.errors import InvalidInput

VARIABLE_PATTERN = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
SCHEME_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+.-]{0,31})://")
REDACTED_URL = "${NOTIFY_URL}"
_SECOND_URL_PATTERN = re.compile(rf"[\s,]{SCHEME_PATTERN.pattern}")
_URL_IN_TEXT_PATTERN = re.compile(r"(?<!\bs3)://.*")


def parse_notify_urls(value: object) -> tuple[str, ...]:
    """Validate one URL or a list of them, without expanding variables. Raises `ValueError`."""
    values = [value] if isinstance(value, str) else value
    if not (isinstance(values, list | tuple) and all(isinstance(item, str) for item in values)):
        raise ValueError("is not a list of URLs")
    urls = [item.strip() for item in values]
    for number, url in enumerate(urls, 1):
        if not (SCHEME_PATTERN.match(url) or VARIABLE_PATTERN.match(url)):
            raise ValueError(f"item {number} starts with neither a scheme nor a ${{VARIABLE}}")
        if "${" in VARIABLE_PATTERN.sub("", url):
            raise ValueError(f"item {number} has a malformed ${{VARIABLE}}")
    return tuple(dict.fromkeys(urls))


def expand_variables(url: str, environment: Mapping[str, str]) -> str:
    """Replace each `${NAME}` in `url`.

    Raises:
        InvalidInput: A variable is unset or empty in `environment`, or the result is a list of URLs.
            Apprise would notify only the first of those, with the others in the request's path.
    """

    def get_value(match: re.Match[str]) -> str:
        if value := environment.get(match[1], "").strip():
            return value
        raise InvalidInput(f"notify: the environment variable {match[1]} is not set, or is empty")

    expanded_url = VARIABLE_PATTERN.sub(get_value, url)
    if _SECOND_URL_PATTERN.search(expanded_url):
        raise InvalidInput(f"notify: {describe_url(url)} has several URLs; give each as a separate item")
    return expanded_url


def redact_url(url: str) -> str:
    """Return `url` if it is only the name of a variable, and otherwise a placeholder of that form."""
    return url if VARIABLE_PATTERN.fullmatch(url) else REDACTED_URL


def describe_url(url: str) -> str:
    """Identify the unexpanded `url` in a message, by its scheme and its variables."""
    scheme = SCHEME_PATTERN.match(url)
    variables = ", ".join(match[0] for match in VARIABLE_PATTERN.finditer(url))
    if scheme is None:
        return variables
    return f"{scheme[0]}... ({variables})" if variables else f"{scheme[0]}..."


def redact_line(line: str) -> str:
    """Truncate a line of a configuration at its first URL other than an `s3://` one."""
    return _URL_IN_TEXT_PATTERN.sub("://...", line)
