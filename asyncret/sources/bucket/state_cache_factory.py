"""Selects the directories in which a target's parsed state files are cached."""

import os
from functools import partial

from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import iter_ancestor_prefixes
from asyncret.layouts.cache_directory import CacheDirectory
from asyncret.layouts.state_cache import StateCache, compute_code_digest
from asyncret_backends.local import LocalStore
from asyncret_backends.prefixed_store import PrefixedStore

CACHE_VARIABLE = "ASYNCRET_STATE_CACHE"
CACHE_PREFIX = "cache/"  # in the control directory


def create_state_cache(
    target: Target, control: ControlDirectory | None, *, may_delete: bool
) -> StateCache | None:
    """Return the cache for `target`, or None if it has none. This makes no request.

    A run that `may_delete` reads and writes only `control`, which needs a collector's permissions to write.
    Any other reads `control` too, but writes only to the user's cache directory.

    Raises:
        InvalidInput: `ASYNCRET_STATE_CACHE` is neither "on" nor "off".
    """
    setting = os.environ.get(CACHE_VARIABLE) or "on"
    if setting not in ("on", "off"):
        raise InvalidInput(f'{CACHE_VARIABLE} must be "on" or "off", not {setting!r}')
    if setting == "off" or target.bucket.capabilities.file_system:
        return None
    try:
        version = compute_code_digest()
    except OSError:  # the package was installed without its source
        return None
    urls = [target.bucket.url + prefix for prefix in (target.prefix, *iter_ancestor_prefixes(target.prefix))]
    directories = (
        [CacheDirectory(PrefixedStore(control.files, CACHE_PREFIX), urls, version)] if control else []
    )
    if not may_delete:
        # A store in memory ends with its process, and must leave no files.
        path = _get_user_cache_path() if target.bucket.url.startswith("s3://") else None
        if path is None:
            return StateCache(directories, is_read_only=True) if directories else None
        store = PrefixedStore(LocalStore(), f"{path.removeprefix('/')}/")
        create_directory = partial(os.makedirs, path, mode=0o700, exist_ok=True)
        directories.append(CacheDirectory(store, urls, version, create_directory))
    return StateCache(directories, is_shared=may_delete) if directories else None


def _get_user_cache_path() -> str | None:
    """Follow the XDG Base Directory Specification, which ignores a relative path. None without a home."""
    for base in os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"):
        if os.path.isabs(base):
            return os.path.realpath(os.path.join(base, "asyncret", "states"))
    return None
