"""Synthetic values for Prefix and StartAfter. They may select too many keys, but never too few."""

import re
from bisect import bisect_left

MAX_KEY_BYTES = 1024
_SAFE_CHARACTERS = [chr(code) for code in range(ord("!"), ord("~") + 1) if chr(code) not in "/\\"]
# MinIO rejects a parameter with a "." or ".." component.
_TRAILING_DOT_COMPONENT = re.compile(r"(?:^|[/\\])\s*\.\.?\s*$")


def sanitize_start_after(bound: str) -> str:
    """Return `bound`, a StartAfter or Prefix value, truncated where a store might reject it."""
    bound = bound.encode()[:MAX_KEY_BYTES].decode(errors="ignore")
    while _TRAILING_DOT_COMPONENT.search(bound):
        bound = bound[:-1]
    return bound


def get_predecessor(prefix: str) -> str:
    """Return a string that sorts before `prefix`, with few keys in between."""
    index = bisect_left(_SAFE_CHARACTERS, prefix[-1:])
    return prefix[:-1] + (_SAFE_CHARACTERS[index - 1] + "~" if index else "")
