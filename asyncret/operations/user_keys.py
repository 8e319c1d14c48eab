"""Converts a key from a user, which may be a full URL or path, to a key relative to the target."""

import os
from pathlib import Path

from asyncret.config.location import URL_WITH_CREDENTIALS
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import INVALID_TEXT_PATTERN, parse_user_key
from asyncret.operations.context import TargetContext


def resolve_key(context: TargetContext, text: str) -> str:
    """Return the key that `text` names. The ids in an inventory document are opaque, and so unchanged.

    Raises:
        InvalidInput: `text` is malformed, is the target itself, or lies outside the target.
    """
    if context.document_path:
        return text
    key = relativize_location(context, text)
    if key == "." != text:
        raise InvalidInput(f"{text!r} is the target itself; name a key in it, such as run-a/step-100")
    return parse_user_key(key)


def relativize_location(context: TargetContext, text: str) -> str:
    """Make a URL or an absolute path relative to the target, which itself is ".". Return other text as is.

    Raises:
        InvalidInput: `text` lies outside the target.
    """
    if not (text.startswith("/") or "://" in text) or INVALID_TEXT_PATTERN.search(text):
        return text
    if URL_WITH_CREDENTIALS.match(text):
        raise InvalidInput("a key's URL cannot contain credentials; give them in the usual AWS settings")
    target_url = context.bucket_target.store.url
    location = _resolve_links(text, target_url) if text.startswith("/") else _lower_scheme(text)
    if not f"{location}/".startswith(target_url):
        raise InvalidInput(f"{text!r} is outside the target {context.target}")
    return location[len(target_url) :] or "."


def _lower_scheme(url: str) -> str:
    scheme, separator, path = url.partition("://")
    return scheme.lower() + separator + path


def _resolve_links(text: str, target_url: str) -> str:
    """Resolve the symbolic links on the way to the target. A link inside the target is a key of its own."""
    path = Path(text)
    for ancestor in reversed([path, *path.parents]):
        resolved = os.path.realpath(ancestor)
        if f"{resolved}/".startswith(target_url):
            return str(resolved / path.relative_to(ancestor))
    return text
