"""Reading S3's XML one column at a time. botocore's parser takes about 50 ms for a page of 1,000 keys."""

import re
from datetime import datetime
from functools import cache
from operator import attrgetter

import msgspec

from asyncret_backends.errors import StoreError

_ROOT_ELEMENT = re.compile(r"\ufeff?\s*(?:<\?xml[^>]*>\s*)?<(\w+)(?:\s[^>]*?)?(/?)>")
_ENTITY = re.compile(r"&(?:#x([0-9a-fA-F]+);|#([0-9]+);|(\w+);|)")
_NAMED_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
_COMMON_PREFIX = re.compile(r"<CommonPrefixes>\s*<Prefix>([^<]*)</Prefix>\s*</CommonPrefixes>")


class MalformedResponse(StoreError):
    """A response is truncated, or is not what S3 sends."""

    def __init__(self, defect: str) -> None:
        super().__init__(f"The response was incomplete or malformed ({defect}). Is the endpoint an S3 API?")


def decode_document(body: bytes, *root_tags: str) -> str:
    """Return `body` as text, if it is one complete element with one of `root_tags`."""
    try:
        text = body.decode().rstrip()
    except UnicodeDecodeError:
        raise MalformedResponse("not UTF-8") from None
    root = _ROOT_ELEMENT.match(text)
    if root is None or root[1] not in root_tags:
        raise MalformedResponse(f"no <{root_tags[0]}>")
    tag, self_closing = root.groups()
    is_complete = root.end() == len(text) if self_closing else text.endswith(f"</{tag}>")
    if not is_complete:
        raise MalformedResponse(f"no </{tag}>")
    return text


@cache
def get_leaf_pattern(tag: str) -> re.Pattern[str]:
    """Return a pattern that captures the raw text of a `tag` element without children."""
    return re.compile(f"<{tag}(?:>([^<]*)</{tag}>| ?/>)")


def find_elements(text: str, tag: str) -> list[str]:
    """Return the raw content of every `tag` element."""
    parts = (part.partition(f"</{tag}>") for part in text.split(f"<{tag}>")[1:])
    return [content for content, closing_tag, _ in parts if closing_tag]


def read_column(text: str, tag: str, row_count: int) -> list[str]:
    """Return one raw value for each row. A missing one would shift the others onto the wrong keys."""
    values = get_leaf_pattern(tag).findall(text)
    if len(values) != row_count:
        raise MalformedResponse(f"{len(values)} <{tag}> in {row_count} rows")
    return values


def find_text(text: str, tag: str) -> str:
    """Return the unescaped text of the first `tag` element, or "" if there is none."""
    start = text.find(f"<{tag}>")
    match = get_leaf_pattern(tag).match(text, start) if start >= 0 else None
    return unescape(match[1]) if match else ""


def require_text(text: str, tag: str) -> str:
    if value := find_text(text, tag):
        return value
    raise MalformedResponse(f"no <{tag}>")


def require_boolean(text: str, tag: str) -> bool:
    return parse_boolean(require_text(text, tag), tag)


def parse_boolean(value: str, tag: str) -> bool:
    value = value.lower()
    if value not in ("true", "false"):
        raise MalformedResponse(f"<{tag}> is neither true nor false")
    return value == "true"


def read_common_prefixes(text: str, is_url_encoded: bool) -> list[str]:
    # The first search is faster, because its last character is rare.
    count = text.count("<CommonPrefixes>") if "<CommonPrefix" in text else 0
    prefixes = _COMMON_PREFIX.findall(text) if count else []
    if len(prefixes) != count:
        raise MalformedResponse("<CommonPrefixes> without one <Prefix>")
    return decode_keys(prefixes, is_url_encoded)


def decode_keys(values: list[str], is_url_encoded: bool) -> list[str]:
    if "" in values:
        raise MalformedResponse("an empty key")
    joined = "".join(values)
    if "&" in joined or (is_url_encoded and ("%" in joined or "+" in joined)):
        return [decode_url(unescape(value), is_url_encoded) for value in values]
    return values


def decode_url(value: str, is_url_encoded: bool) -> str:
    if not is_url_encoded:
        return value
    # `unquote_plus` loops over the escapes in Python, which doubles the run time on non-ASCII keys.
    escaped = value.replace("\\", "%5C").replace("+", " ").replace("%", "\\x")
    try:
        return escaped.encode().decode("unicode_escape").encode("latin-1").decode()
    except UnicodeDecodeError:  # any substitution would make it the key of another object
        raise MalformedResponse(f"the key {value} is not URL-encoded UTF-8") from None


def unescape(value: str) -> str:
    return _ENTITY.sub(_decode_entity, value) if "&" in value else value


def _decode_entity(entity: re.Match[str]) -> str:
    hexadecimal, decimal, name = entity.groups()
    try:
        if hexadecimal:
            return chr(int(hexadecimal, 16))
        return chr(int(decimal)) if decimal else _NAMED_ENTITIES[name]
    except (KeyError, ValueError, OverflowError):
        raise MalformedResponse(f"the entity {entity[0]}") from None


def unquote_etags(etags: list[str]) -> list[str]:
    # No value contains "<", and a few passes over the whole column are faster than one call for each row.
    joined = "<".join(etags)
    if "&" not in joined and '"' not in joined:
        return etags
    joined = joined.replace("&quot;", "").replace("&#34;", "")
    if "&" in joined:
        return [unescape(etag).replace('"', "") for etag in etags]
    return joined.replace('"', "").split("<")


def parse_sizes(values: list[str]) -> list[int]:
    try:
        return msgspec.convert(values, list[int], strict=False)
    except msgspec.ValidationError:
        raise MalformedResponse("a size that is not a number") from None


def parse_timestamps(values: list[str]) -> list[float]:
    """Return ISO 8601 times as epoch seconds. Each distinct value is parsed once."""
    distinct_values = list(set(values))
    try:
        datetimes = list(map(datetime.fromisoformat, distinct_values))
    except ValueError:
        raise MalformedResponse("an invalid time") from None
    if not all(map(attrgetter("tzinfo"), datetimes)):
        raise MalformedResponse("a time without a zone")
    timestamps = dict(zip(distinct_values, map(datetime.timestamp, datetimes), strict=True))
    return list(map(timestamps.__getitem__, values))
