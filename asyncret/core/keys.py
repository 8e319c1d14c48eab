"""Keys and prefixes. A prefix consists of whole path components: `run-1` never covers `run-10`."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property

from asyncret.core.errors import InvalidInput

CONTROL_PREFIX = ".asyncret/"
KEEP_FILE_NAME = ".asyncret-keep"
# Relative to an archive. A release that does not know it sees a control directory, and so keeps the archive.
ARCHIVE_MARKER_KEY = f"{CONTROL_PREFIX}archive.json"
# Bytes that are not UTF-8 reach Python as surrogates.
INVALID_TEXT_PATTERN = re.compile("[\0\ud800-\udfff]")


def get_parent_prefix(key: str) -> str:
    """The prefix that contains a key or a prefix: "a/" for both "a/b" and "a/b/"."""
    return key[: key.rfind("/", 0, -1) + 1]


def iter_ancestor_prefixes(key: str) -> Iterator[str]:
    """Each prefix above `key`, from its parent to the root, which is ""."""
    while key:
        key = get_parent_prefix(key)
        yield key


def iter_path_suffixes(path: str) -> Iterator[str]:
    """Each suffix of `path` that consists of whole components, longest first."""
    components = [component for component in path.split("/") if component not in ("", ".")]
    return ("/".join(components[start:]) for start in range(len(components)))


def parse_user_key(text: str) -> str:
    """Normalize a key or prefix from a user. Raises `InvalidInput` if it could lie outside the target."""
    key = text.removeprefix("./").removesuffix("/")
    is_absolute = key.startswith("/") or "://" in key
    has_dot_component = not {".", ".."}.isdisjoint(key.split("/"))
    if not key or is_absolute or has_dot_component or INVALID_TEXT_PATTERN.search(key):
        raise InvalidInput(f"{text!r} is not a key relative to the target, such as run-a/step-100")
    return key


def relativize_keys(prefix: str, keys: Iterable[str]) -> Iterator[str]:
    """Make the keys of a `KeySet` relative to `prefix`.

    A key at or above `prefix` becomes "", which covers everything. A key outside it is dropped.
    """
    for key in keys:
        if key.startswith(prefix):
            yield key[len(prefix) :]
        elif not key or prefix.startswith(key + "/"):
            yield ""


def is_control_key(key: str) -> bool:
    """Whether `key` lies in a control directory, at any depth."""
    return f"/{CONTROL_PREFIX}" in f"/{key}"


def is_keep_file(key: str) -> bool:
    """Whether `key` is a file that protects its directory."""
    return key.endswith(KEEP_FILE_NAME) and key.rpartition("/")[2] == KEEP_FILE_NAME


class KeySet:
    """Keys that each cover themselves and, unless `exact`, all keys below them. "" then covers every key."""

    def __init__(self, keys: Iterable[str] = (), *, exact: bool = False) -> None:
        self.keys = frozenset(keys)
        self._prefixes = frozenset(() if exact else (f"{key}/" if key else "" for key in self.keys))
        # Keys are queried in sorted order, so caching one prefix avoids nearly every walk of the ancestors.
        self._last_lookup: tuple[str | None, bool] = (None, False)

    def __bool__(self) -> bool:
        return bool(self.keys)

    @cached_property
    def _sorted_keys(self) -> list[str]:
        return sorted(self.keys)

    def covers(self, key: str) -> bool:
        """Whether `key` is in the set, or below a key of the set."""
        if key in self.keys:
            return True
        if not self._prefixes:
            return False
        prefix = key[: key.rfind("/") + 1]
        last_prefix, is_covered = self._last_lookup
        if prefix != last_prefix:
            is_covered = prefix in self._prefixes or not self._prefixes.isdisjoint(
                iter_ancestor_prefixes(prefix)
            )
            self._last_lookup = (prefix, is_covered)
        return is_covered

    def has_key_within(self, path: str) -> bool:
        """Whether the set has `path` itself, or a key below it."""
        if path in self.keys:
            return True
        prefix = path + "/"
        index = bisect_left(self._sorted_keys, prefix)
        return index < len(self._sorted_keys) and self._sorted_keys[index].startswith(prefix)

    def overlaps(self, path: str) -> bool:
        """Whether the set covers `path`, or any key below it."""
        return self.covers(path) or self.has_key_within(path)
