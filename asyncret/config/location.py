"""Parses a target or a journal location into a bucket location or a local path."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from asyncret.core.errors import InvalidInput
from asyncret.core.keys import INVALID_TEXT_PATTERN, is_control_key
from asyncret_backends.registry import SCHEMES

BUCKET_URL = re.compile(r"(?P<scheme>\w+)://(?P<bucket>[A-Za-z0-9._-]{1,255})(?:/(?P<path>.*))?", re.DOTALL)
# The `url` of a custom `ObjectStore`, as `init` writes it: without its last "/".
CUSTOM_URL = re.compile(rf"(?!(?i:{'|'.join(SCHEMES)}):)(?P<scheme>\w+)://?(?P<path>.*)", re.DOTALL)
URL_WITH_CREDENTIALS = re.compile(r"\w+://[^/]*(:.*)?@")


@dataclass(frozen=True)
class BucketLocation:
    """`scheme://bucket/prefix`, where `scheme` selects a registered backend."""

    scheme: str
    bucket: str
    prefix: str  # empty, or ending in "/"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}"


def get_directory_prefix(path: Path) -> str:
    """The prefix of the absolute directory `path` in the local store."""
    return "".join(part + "/" for part in path.parts[1:])


def _resolve_local_path(text: str) -> Path:
    # Under another encoding, no file with an accent would have the name that a manifest or rule gives it.
    encoding = sys.getfilesystemencoding()
    if encoding != "utf-8":
        raise InvalidInput(f"this locale reads file names as {encoding}, not UTF-8; set PYTHONUTF8=1")
    try:
        path = Path(text).expanduser().resolve()
    except (RuntimeError, OSError) as error:
        raise InvalidInput(f"cannot find {text}: {error}") from None
    if INVALID_TEXT_PATTERN.search(str(path)):
        raise InvalidInput(f"{str(path)!r} is not UTF-8 text")
    return path


def parse_location(text: str | os.PathLike[str]) -> BucketLocation | Path:
    """Parse a bucket URL, or resolve a local path, which need not exist. Raises `InvalidInput`."""
    text = os.fspath(text)
    if not text.strip():
        raise InvalidInput("the target is empty; give s3://bucket/prefix, a directory or a .json document")
    if INVALID_TEXT_PATTERN.search(text):
        raise InvalidInput(f"{text!r} is not UTF-8 text")
    if "://" not in text:
        return _resolve_local_path(text)
    if URL_WITH_CREDENTIALS.match(text):
        raise InvalidInput("a location cannot hold a login; give credentials in the usual AWS settings")
    match = BUCKET_URL.fullmatch(text)
    if match is None or match["scheme"].lower() not in SCHEMES:
        raise InvalidInput(f"{text!r} is not s3://bucket/prefix; give a server's address with --endpoint-url")
    prefix = (match["path"] or "").removesuffix("/")
    if match["path"] and {"", ".", ".."} & set(prefix.split("/")):
        raise InvalidInput(
            f"{text!r} has an empty, '.' or '..' component, which stores interpret differently"
        )
    return BucketLocation(match["scheme"].lower(), match["bucket"], f"{prefix}/" if prefix else "")


def parse_target(text: str | os.PathLike[str]) -> BucketLocation | Path:
    """As `parse_location`, but a path must be an existing directory or inventory document."""
    location = parse_location(text)
    if isinstance(location, Path) and not (location.is_dir() or is_document(location)):
        problem = "is neither a directory nor a .json document" if location.exists() else "does not exist"
        raise InvalidInput(f"{location} {problem}; for a bucket, write s3://bucket/prefix")
    prefix = get_directory_prefix(location) if isinstance(location, Path) else location.prefix
    if is_control_key(prefix):
        raise InvalidInput(f"{os.fspath(text)} is in a control directory, to which no rule applies")
    return location


def is_document(location: object) -> bool:
    """Whether `location` is the path of an existing .json file."""
    return isinstance(location, Path) and location.suffix.lower() == ".json" and location.is_file()
