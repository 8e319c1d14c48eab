"""Validation of file names: relative paths that cannot escape the directory that they are restored to."""

from collections.abc import Collection, Iterable

from asyncret.core.errors import InvalidInput
from asyncret.core.keys import INVALID_TEXT_PATTERN, iter_ancestor_prefixes

MAX_PATH_BYTES = 2048
MAX_COMPONENT_BYTES = 255


def validate_file_name(name: str) -> str:
    """Return `name`, or raise `InvalidInput` if it is not a safe relative path."""
    is_text = isinstance(name, str) and not INVALID_TEXT_PATTERN.search(name) and "\\" not in name
    if not is_text or {"", ".", ".."} & set(name.split("/")):
        raise InvalidInput(f"{name!r} cannot name a file: use a relative path such as model/weights.bin")
    longest_component_bytes = max(len(component.encode()) for component in name.split("/"))
    if len(name.encode()) > MAX_PATH_BYTES or longest_component_bytes > MAX_COMPONENT_BYTES:
        raise InvalidInput(
            f"the file name {name[:40]!r}... is too long: the limit is {MAX_PATH_BYTES} bytes, "
            f"and {MAX_COMPONENT_BYTES} for each component"
        )
    return name


def validate_file_names(names: Collection[str]) -> None:
    """Validate each of `names`, and check that none is also the directory of another."""
    directories = get_ancestor_directories(map(validate_file_name, names))
    for name in names:
        if name in directories:
            raise InvalidInput(f"{name!r} cannot name both a file and a directory")


def get_ancestor_directories(names: Iterable[str]) -> set[str]:
    """Return the relative path of every directory above one of `names`, without a trailing slash."""
    return {prefix[:-1] for name in names for prefix in iter_ancestor_prefixes(name) if prefix}
