"""The settings `protect` and `protect_mlflow`: where to read the keys that people have protected."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from asyncret.config.location import URL_WITH_CREDENTIALS
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import INVALID_TEXT_PATTERN

ListArgument = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class ProtectionSettings:
    """The sources of protected keys. Those of a configuration and of options add up, so none is dropped."""

    list_locations: tuple[str, ...] = ()  # absolute paths and URLs
    registry_urls: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.list_locations or self.registry_urls)

    def __or__(self, other: "ProtectionSettings") -> "ProtectionSettings":
        return ProtectionSettings(
            tuple(dict.fromkeys(self.list_locations + other.list_locations)),
            tuple(dict.fromkeys(self.registry_urls + other.registry_urls)),
        )


def parse_protection(
    protect: ListArgument | None, protect_mlflow: str | None, directory: Path | None = None
) -> ProtectionSettings:
    """Validate both settings. A relative path is relative to `directory`, or to the working directory.

    Raises:
        InvalidInput: A value is malformed, or contains credentials. The message does not quote it.
    """
    locations = [protect] if isinstance(protect, str | os.PathLike) else protect or ()
    if not isinstance(locations, Iterable):
        raise InvalidInput("protect: give a list of paths and s3:// URLs")
    return ProtectionSettings(
        tuple(_parse_list_location(location, directory) for location in locations),
        () if protect_mlflow is None else (_parse_registry_url(protect_mlflow),),
    )


def _parse_list_location(location: object, directory: Path | None) -> str:
    text = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(text, str) or not text.strip() or INVALID_TEXT_PATTERN.search(text):
        raise InvalidInput("protect: each item must be the path or s3:// URL of a text or CSV file")
    if "://" not in text:
        return str(Path(directory or "", os.path.expanduser(text)).absolute())
    scheme, _, path = text.partition("://")
    if URL_WITH_CREDENTIALS.match(text) or scheme.lower() in ("http", "https"):
        raise InvalidInput("protect: give a path or s3://bucket/key, with no credentials in it")
    return f"{scheme.lower()}://{path}"


def _parse_registry_url(text: object) -> str:
    try:
        url = urlsplit(text.strip()) if isinstance(text, str) else None
    except ValueError:
        url = None
    if url is None or url.scheme not in ("http", "https") or not url.hostname:
        raise InvalidInput("protect_mlflow: give the server's URL, such as http://mlflow.example:5000")
    if "@" in url.geturl() or url.query:
        raise InvalidInput(
            "protect_mlflow: the URL cannot contain credentials or a query; set MLFLOW_TRACKING_TOKEN, "
            "or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
        )
    return url._replace(fragment="").geturl().rstrip("/")
