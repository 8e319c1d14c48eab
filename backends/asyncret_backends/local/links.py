"""Resolving symbolic links."""

import errno
import os
from typing import NamedTuple

MAX_LINK_HOPS = 40  # as in Linux; it ends a loop


class ResolvedLink(NamedTuple):
    target: str  # the key that the link resolves to, which need not exist
    via: tuple[str, ...]  # the intermediate links
    is_complete: bool  # False if access to a path component was denied; it was then treated as no link


def resolve_link(key: str) -> ResolvedLink:
    """Follow the link at `key` one path component at a time."""
    *resolved, name = key.split("/")
    pending = [name]  # in reverse order
    links: list[str] = []
    is_complete = True
    while pending:
        name = pending.pop()
        if name == "..":
            del resolved[-1:]
        elif name not in ("", "."):
            current = "/".join([*resolved, name])
            try:
                target = _read_link(current) if len(links) < MAX_LINK_HOPS else None
            except PermissionError:
                target = None
                is_complete = False
            if target is None:
                resolved.append(name)
                continue
            links.append(current)
            pending += reversed(target.split("/"))
            if target.startswith("/"):
                resolved.clear()
    via = tuple(_replace_invalid_utf8(link) for link in dict.fromkeys(links) if link != key)
    return ResolvedLink(_replace_invalid_utf8("/".join(resolved)), via, is_complete)


def _read_link(key: str) -> str | None:
    try:
        return os.readlink("/" + key)
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            return None
        raise  # an unreadable component could lead anywhere, even to a file that appears unreferenced


def _replace_invalid_utf8(key: str) -> str:
    return os.fsencode(key).decode(errors="replace")
