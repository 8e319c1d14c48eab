"""Estimating where later keys lie, by reading the keys seen so far as numbers."""

import string
from bisect import bisect_right
from itertools import pairwise

from asyncret_backends.prefixes import get_common_prefix

PRECISION = 4  # the characters that are read, from the first one that varies
_CHARACTER_CLASSES = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase, string.ascii_uppercase)


class KeyInterpolator:
    """Maps keys near a sorted `sample` to numbers and back. A bad estimate costs requests, never keys.

    The first `fixed_length` characters are the same in every key of interest.
    """

    def __init__(self, sample: list[str], fixed_length: int) -> None:
        last_key = sample[-1]
        start = len(get_common_prefix(sample[0], last_key))
        end = start + PRECISION
        self._alphabet = _infer_alphabet(sample, end)
        while start > fixed_length and last_key[start - 1] in self._alphabet:
            start -= 1
        self._stem = last_key[:start]
        self._width = end - start

    def to_number(self, key: str | None) -> int:
        """Return the position of `key`. None, and keys without the sample's stem, map to the maximum."""
        base = len(self._alphabet)
        if key is None or not key.startswith(self._stem):
            return int(base**self._width)
        number = 0
        for index in range(len(self._stem), len(self._stem) + self._width):
            digit = bisect_right(self._alphabet, key[index : index + 1]) - 1
            number = number * base + max(digit, 0)
        return number

    def to_key(self, number: int) -> str:
        """Return the key at position `number`."""
        digits = []
        for _ in range(self._width):
            number, digit = divmod(number, len(self._alphabet))
            digits.append(self._alphabet[digit])
        return self._stem + "".join(reversed(digits))


def _infer_alphabet(sample: list[str], end: int) -> list[str]:
    """Return the characters that distinguish adjacent keys before index `end`, with their whole classes."""
    seen: set[str] = set()
    for previous, current in pairwise(sample):
        index = len(get_common_prefix(previous, current))
        if index < end:
            seen.update(previous[index : index + 1], current[index : index + 1])
    alphabet: set[str] = set()
    for character in seen:
        if character.isalnum() or character in "-_":
            classes = (members for members in _CHARACTER_CLASSES if character in members)
            alphabet.update(next(classes, character))
    return sorted(alphabet or string.digits)
