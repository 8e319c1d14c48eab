"""Operations on keys and prefixes. Python orders strings as S3 orders their UTF-8 bytes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence


def select_outermost(prefixes: Iterable[str]) -> list[str]:
    """Return `prefixes` sorted, without those that start with another one."""
    outermost: list[str] = []
    for prefix in sorted(prefixes):
        if not outermost or not prefix.startswith(outermost[-1]):
            outermost.append(prefix)
    return outermost


def has_any_prefix(key: str, prefixes: Sequence[str]) -> bool:
    """Return whether `key` starts with one of `prefixes`, which must come from `select_outermost`."""
    index = bisect_right(prefixes, key)
    return index > 0 and key.startswith(prefixes[index - 1])


def find_prefix_span(keys: Sequence[str], prefix: str) -> tuple[int, int]:
    """Return the start and stop indexes of the sorted `keys` that start with `prefix`."""
    start = bisect_left(keys, prefix)
    return start, bisect_right(keys, prefix, start, key=lambda key: key[: len(prefix)])


def get_common_prefix(first: str, second: str) -> str:
    for index, (first_character, second_character) in enumerate(zip(first, second, strict=False)):
        if first_character != second_character:
            return first[:index]
    return min(first, second)


def get_key_prefix(key: str) -> str:
    """Return `key` up to and including its last "/"."""
    return key[: key.rfind("/") + 1]


def get_child(parent: str, key: str) -> str:
    """Return the key or prefix directly under the prefix `parent` that equals or contains `key`."""
    return key[: key.find("/", len(parent)) + 1] or key
