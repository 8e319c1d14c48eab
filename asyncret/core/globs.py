"""Globs with `*`, `**`, `?` and `[...]`. A single character in brackets is a literal."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

TOKEN = re.compile(r"(?<![^/])\*\*/|\*\*|\*|\?|\[!?[^]/]+\]|.", re.DOTALL)
WILDCARD_PATTERNS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
# The wildcards, the characters for which a rule's `match` is rejected, and those stripped from its start.
NEEDS_ESCAPE = re.compile(r"[*?\[{\\]|:(?=//)|(?<![^/])\.(?=\.?/)|\A\s")


def translate_glob(glob: str) -> str:
    """The regular expression for `glob`. Raises `ValueError` if the glob is invalid."""
    pattern = _translate_tokens(TOKEN.findall(glob))
    try:
        if "[" in glob:  # nothing else can be invalid, and the built-in layouts have hundreds of globs
            re.compile(pattern)
    except re.error as error:
        raise ValueError(error.msg) from None
    return pattern


def split_glob(glob: str) -> tuple[str, str]:
    """The literal text that every match starts with, and the rest of the glob."""
    literal_tokens = list(takewhile(_is_literal, TOKEN.findall(glob)))
    literal = "".join(token if len(token) == 1 else token[1] for token in literal_tokens)
    return literal, glob[sum(map(len, literal_tokens)) :]


def build_prefix_glob(prefix: str) -> str:
    """The glob for exactly the keys that start with `prefix`."""
    return NEEDS_ESCAPE.sub(r"[\g<0>]", prefix) + "**"


def rebase_globs(globs: Iterable[str], prefix: str) -> list[str]:
    """Globs that match a key exactly when one of `globs` matches `prefix` + key. `prefix` ends with "/"."""
    rebased = []
    for glob in globs:
        tokens = TOKEN.findall(glob)
        # After a "/", matching continues at a token that follows the prefix, or within a `**`.
        for index, token in enumerate(tokens):
            consumed = tokens[: index + 1] if token in ("**", "**/") else tokens[:index]
            if re.fullmatch(_translate_tokens(consumed), prefix, re.DOTALL):
                rebased.append("".join(tokens[index:]))
    return ["**"] if "**" in rebased else list(dict.fromkeys(rebased))


def is_glob_subset(glob: str, other: str) -> bool:
    """Whether `other` matches every key that `glob` matches. False if that cannot be shown token by token."""
    inner_tokens = _normalize_tokens(glob)
    positions = {0}  # the counts of `inner_tokens` that the tokens of `other` so far can cover
    for token in _normalize_tokens(other):
        positions = {end for start in positions for end in _list_covered_ends(token, inner_tokens, start)}
    return len(inner_tokens) in positions


def build_sample_key(glob: str, filler: str) -> str:
    """A key that `glob` typically matches, with `filler` in place of each wildcard."""

    def expand_token(token: str) -> str:
        character, wildcard = split_glob(token)
        if wildcard == "**/":
            return ""
        return filler if wildcard else character

    return "".join(map(expand_token, TOKEN.findall(glob)))


def _translate_tokens(tokens: Iterable[str]) -> str:
    return "".join(map(_translate_token, tokens))


def _translate_token(token: str) -> str:
    if token.startswith("[") and len(token) > 1:
        members = re.escape(token[1:-1].removeprefix("!")).replace(r"\-", "-")
        return f"[^/{members}]" if token[1] == "!" else f"[{members}]"
    return WILDCARD_PATTERNS.get(token) or re.escape(token)


def _is_literal(token: str) -> bool:
    """Whether `token` is one character, bare or in brackets."""
    return token not in WILDCARD_PATTERNS and (len(token) == 1 or (len(token) == 3 and token[1] != "!"))


def _normalize_tokens(glob: str) -> list[str]:
    """The tokens of `glob`, with a final `**/*` replaced by the equivalent `**`."""
    tokens: list[str] = TOKEN.findall(glob)
    return [*tokens[:-2], "**"] if tokens[-2:] == ["**/", "*"] else tokens


def _list_covered_ends(token: str, tokens: Sequence[str], start: int) -> Iterable[int]:
    """Each `end` for which `token` matches all that `tokens[start:end]` match."""
    ends = range(start, len(tokens) + 1)
    if token == "**":
        return ends
    if token == "**/":
        return [end for end in ends if end == start or tokens[end - 1] in ("/", "**/")]
    if token == "*":
        return takewhile(lambda end: end == start or tokens[end - 1] not in ("/", "**", "**/"), ends)
    if start == len(tokens):
        return []
    character, wildcard = split_glob(tokens[start])
    if not wildcard:
        return [start + 1] if re.fullmatch(_translate_token(token), character, re.DOTALL) else []
    return [start + 1] if token == wildcard or (token == "?" and wildcard.startswith("[")) else []
