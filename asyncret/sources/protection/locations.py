"""Converts the URLs, paths and keys that people and tools write to keys of the target."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations, repeat
from urllib.parse import parse_qs, unquote, unquote_plus, urlsplit

from asyncret.coordination.target import Target
from asyncret.core.keys import iter_path_suffixes, relativize_keys

URL_PATTERN = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?P<authority>[^/]*)/?(?P<path>.*)", re.DOTALL)
# Text without any of these has only one spelling.
IRREGULAR_TEXT_PATTERN = re.compile(r"[^\x20-\x7e]|[\\%*?#]|//|\./|/\.$|^/")
IRREGULAR_MARKS = (*"\\%*?#", "//", "./", "/.\n", "\n/")  # the same, for ASCII lines
# A glob with a wildcard in its first component, unlike a bullet, "0.93*" or "A100*8".
TOP_LEVEL_GLOB_PATTERN = re.compile(r"(?!-?[\d.]*\*+$)[\w.=-]*\*+(?:[/.]\S+|/)?")
MAX_CACHED_DIRECTORIES = 10_000


class LocationResolver:
    """Finds every key of `target` that a text can mean. A wrong guess only keeps more.

    `subdirectory` is the path to `target` from the configuration's target, to which keys are relative.
    """

    def __init__(self, target: Target, subdirectory: str = "") -> None:
        self._url = target.store.url
        self._prefix = target.prefix
        self._subdirectory = subdirectory
        bucket_url = URL_PATTERN.fullmatch(target.bucket.url)
        self._bucket_name = bucket_url["authority"].lower() if bucket_url else ""
        self._is_local = target.bucket.url == "/"
        # A key may also be relative to the bucket, or to any directory above the target.
        self._outer_prefixes = tuple(
            f"{suffix}/" for suffix in iter_path_suffixes(f"{self._bucket_name}/{target.prefix}")
        )
        components = [*filter(None, [self._bucket_name, *target.prefix.split("/")])]
        bounds = combinations(range(len(components) + 1), 2)
        # The relative paths of the target and of the directories above it.
        self._enclosing_paths = {"/".join(components[start:stop]) for start, stop in bounds}
        self._enclosing_paths |= {f"{path}/" for path in self._enclosing_paths}
        first_directory = subdirectory.partition("/")[0]
        self._special_prefixes = ("/", "~/", "file:/", f"{first_directory}/", *self._outer_prefixes)
        self._resolve_directory = lru_cache(MAX_CACHED_DIRECTORIES)(os.path.realpath)

    def split_plain_texts(self, texts: set[str]) -> tuple[list[str], list[str], list[str]]:
        """Resolve in bulk the `texts` that have only one reading, which is several times faster.

        Returns:
            The keys of the target's own URLs, the texts that are keys as they are, and the texts that are
            left for `resolve_keys`.
        """
        url = self._url
        paths = {text for text in texts if "/" in text}
        names = texts - paths
        url_paths = [path[len(url) :] for path in paths if path.startswith(url)]
        others = [path for path in paths if not path.startswith(url)] if len(url_paths) < len(paths) else []
        remaining = {path for path in others if path.startswith(self._special_prefixes)}
        remaining |= names & {self._subdirectory.partition("/")[0]}
        remaining |= self._enclosing_paths.intersection(others)
        others += names
        remaining.update(_select_irregular(others), (url + path for path in _select_irregular(url_paths)))
        if remaining:
            url_paths = [path for path in url_paths if url + path not in remaining]
            others = [text for text in others if text not in remaining]
        return _strip_slashes(url_paths), _strip_slashes(others), list(remaining)

    def resolve_keys(self, text: str) -> list[str]:
        """Return the keys that `text` can mean, the most literal first. "" is the whole target."""
        if text.startswith(self._url):
            paths = [text[len(self._url) :]]
        elif is_absolute_location(text):
            paths = list(self._iter_absolute_readings(text))
        else:
            paths = self._get_relative_readings(text.removeprefix("./"))
        keys = []
        for path in paths:
            keys.append(path.rstrip("/"))
            if IRREGULAR_TEXT_PATTERN.search(path):
                keys += _iter_other_spellings(path)
        return keys + self._resolve_asterisks(text) if "*" in text else keys

    def has_enclosing_name(self, lines: Iterable[str]) -> bool:
        """Whether one of `lines` is the name of the target's directory, or of a directory above it.

        `resolve_keys` ignores such a name, since in a table it may be that of an owner or a model.
        """
        return not (self._enclosing_paths - {self._bucket_name}).isdisjoint(lines)

    def _resolve_asterisks(self, text: str) -> list[str]:
        """Resolve Markdown emphasis, or the directory of a glob, which may be the target or above it."""
        if TOP_LEVEL_GLOB_PATTERN.fullmatch(text.removeprefix("./")):
            return [""]
        if text.startswith("*") and text.endswith("*"):
            return self.resolve_keys(inner_text) if (inner_text := text.strip("*")) else []
        directory = text.partition("*")[0].rpartition("/")[0]
        return self.resolve_keys(f"{directory}/") if directory.strip("./") else []

    def _get_relative_readings(self, path: str) -> list[str]:
        paths = [path]
        if self._subdirectory:
            paths = [*relativize_keys(self._subdirectory, [path.rstrip("/")]), path]
        if "\\" in path or path.startswith("../"):
            path = posixpath.normpath(path.replace("\\", "/")).lstrip("./")
        if path.startswith(self._outer_prefixes):
            inner_paths = (path[len(prefix) :] for prefix in self._outer_prefixes if path.startswith(prefix))
            paths[:0] = filter(None, inner_paths)
        if "/" in path and path in self._enclosing_paths:
            paths.insert(0, "")
        return paths

    def select_inner_keys(self, keys: Iterable[str]) -> Iterable[str]:
        """Select those of the configuration's `keys` that lie in this target."""
        if not self._subdirectory:
            return keys
        return (key for key in keys if key.removeprefix("./").startswith(self._subdirectory))

    def _iter_absolute_readings(self, text: str) -> Iterator[str]:
        url = URL_PATTERN.fullmatch(text)
        if url is None:
            yield from self._iter_path_readings(text.removeprefix("file:"))
        elif url["scheme"].lower() == "file":
            for path in dict.fromkeys([url["path"], unquote(url["path"])]):
                yield from self._iter_path_readings(f"/{path}")
        elif url["scheme"].lower() in ("http", "https"):
            yield from self._relativize(*self._iter_http_keys(text))
        elif url["authority"].rpartition("@")[2].lower() == self._bucket_name:  # s3a://, s3n://, gs://
            yield from self._relativize(url["path"])

    def _iter_path_readings(self, path: str) -> Iterator[str]:
        if not self._is_local:  # a key with a leading slash
            yield from self._get_relative_readings(path.lstrip("/")) if path.strip("/") else ()
            return
        directory, name = os.path.split(os.path.expanduser(path).rstrip("/"))
        resolved = os.path.join(self._resolve_directory(directory), name)
        if directory and os.path.isabs(resolved):
            yield from self._relativize(resolved[1:])
            if os.path.islink(resolved):
                yield from self._relativize(os.path.realpath(resolved)[1:])

    def _iter_http_keys(self, text: str) -> Iterator[str]:
        """Yield the key of a virtual-hosted, path-style or console URL of the bucket."""
        try:
            url = urlsplit(text)
        except ValueError:
            return
        name = self._bucket_name
        if not name:
            return
        for path in dict.fromkeys([unquote(url.path), unquote_plus(url.path), url.path]):
            if f"{url.hostname}.".startswith(f"{name}."):
                yield path[1:]
            _, separator, key = f"{path}/".partition(f"/{name}/")
            if separator:
                yield from [key[:-1]] if key else parse_qs(url.query).get("prefix", [""])

    def _relativize(self, *absolute_keys: str) -> Iterator[str]:
        for key in absolute_keys:
            spellings = [key.rstrip("/")]
            if not key.startswith(self._prefix) and IRREGULAR_TEXT_PATTERN.search(key):
                spellings += _iter_other_spellings(key)
            yield from relativize_keys(self._prefix, spellings)


def is_absolute_location(text: str) -> bool:
    """Whether `text` is a URL or an absolute path, as opposed to a key."""
    return text.startswith(("/", "~/", "file:/")) or ("://" in text and bool(URL_PATTERN.match(text)))


def _strip_slashes(paths: list[str]) -> list[str]:
    return list(map(str.rstrip, paths, repeat("/")))


def _select_irregular(paths: list[str]) -> list[str]:
    """Substring searches of all `paths` at once usually show that none needs the slower pattern."""
    joined = "\n".join(["", *paths, ""])
    if joined.isascii() and not any(mark in joined for mark in IRREGULAR_MARKS):
        return []
    return list(filter(IRREGULAR_TEXT_PATTERN.search, paths))


def _iter_other_spellings(path: str) -> Iterator[str]:
    """Undo percent-encoding, backslashes and redundant separators, and give both Unicode forms.

    A query string is dropped, and a glob means the directory that contains its first wildcard.
    """
    for spelling in dict.fromkeys([path, unquote(path), re.split(r"[?#]", path)[0]]):
        spelling = posixpath.normpath(spelling.replace("\\", "/")).strip("/")
        if "*" in spelling:
            spelling = spelling.partition("*")[0].rpartition("/")[0]
        if spelling not in ("", "."):
            yield unicodedata.normalize("NFC", spelling)
            yield unicodedata.normalize("NFD", spelling)
