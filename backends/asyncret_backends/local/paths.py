"""Opening a key's directory one path component at a time, so that no symbolic link is ever followed."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from asyncret_backends.errors import AccessDenied, StoreError
from asyncret_backends.local import permissions
from asyncret_backends.prefixes import get_key_prefix

HIDDEN_PREFIX = ".asyncret-hidden-"  # starts the name of a file that is being written or deleted
_READ_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_TRAVERSE_FLAGS = _READ_DIRECTORY_FLAGS | getattr(os, "O_PATH", 0)  # needs no permission to list


@contextmanager
def translate_os_errors(action: str, key: str) -> Iterator[None]:
    """Raise an `OSError` as a `StoreError` that names `action` and `key`."""
    try:
        yield
    except OSError as error:
        error_class = AccessDenied if isinstance(error, PermissionError) else StoreError
        raise error_class(f"Cannot {action} /{key}: {error.strerror or error}.") from error


def generate_temporary_name() -> str:
    """Return a random file name that listings omit."""
    return HIDDEN_PREFIX + secrets.token_hex(12)


def split_key(key: str) -> tuple[str, str]:
    """Return the directory and the name of a file. Raises `StoreError` if the name is not valid."""
    directory = get_key_prefix(key)
    name = key[len(directory) :]
    _check_name(name, key)
    return directory, name


def _check_name(name: str, key: str) -> None:
    if name in ("", ".", "..") or "\0" in name or name.startswith(HIDDEN_PREFIX):
        raise StoreError(f"{'/' + key!r} cannot name a local object, because of its component {name!r}.")


def stat_child(parent: int, name: str) -> os.stat_result | None:
    """Return the status of `name` in the directory `parent`, without following a link; None if missing."""
    try:
        return os.stat(name, dir_fd=parent, follow_symlinks=False)
    except FileNotFoundError:
        return None


def get_etag(status: os.stat_result) -> str:
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}"


@contextmanager
def open_directory(directory: str, *, create: bool = False) -> Iterator[int | None]:
    """Yield a descriptor of `directory`, or None if it does not exist and `create` is not set."""
    descriptor = _open_by_component(directory, create=create)
    try:
        yield descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)


def open_file(key: str, access: int = os.O_RDONLY) -> int | None:
    """Return a descriptor of whatever is at `key`, or None. Opening a pipe does not wait for a writer."""
    directory, name = split_key(key)
    with open_directory(directory) as parent:
        if parent is None:
            return None
        try:
            return os.open(name, access | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno == errno.ELOOP:
                raise _build_link_error(key) from error
            raise


def _build_link_error(key: str) -> StoreError:
    return StoreError(f"/{key} is a symbolic link, and links are never followed. Use the real path.")


def _open_by_component(directory: str, *, create: bool) -> int | None:
    names = directory.split("/")[:-1]
    for name in names:
        _check_name(name, directory)
    parent = os.open("/", _TRAVERSE_FLAGS)
    try:
        for depth, name in enumerate(names, 1):
            if create and stat_child(parent, name) is None:
                _make_directory(parent, name, is_control=permissions.CONTROL_DIRECTORY in names[:depth])
            try:
                child = os.open(name, _TRAVERSE_FLAGS, dir_fd=parent)
            except OSError as error:
                status = stat_child(parent, name)
                if status and stat.S_ISLNK(status.st_mode):
                    # Reporting it as empty would hide any holds or manifests behind it.
                    raise _build_link_error("/".join(names[:depth])) from error
                if create or not isinstance(error, FileNotFoundError | NotADirectoryError):
                    raise
                return None
            os.close(parent)
            parent = child
        try:
            return os.open(".", _READ_DIRECTORY_FLAGS, dir_fd=parent)
        except FileNotFoundError:
            if create:
                raise
            return None
    finally:
        os.close(parent)


def _make_directory(parent: int, name: str, *, is_control: bool) -> None:
    parent_status = os.fstat(parent)
    if permissions.is_shared(parent_status):
        _make_shared_directory(parent, parent_status, name, is_control=is_control)
    else:
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=parent)
    readable_parent = os.open(".", _READ_DIRECTORY_FLAGS, dir_fd=parent)
    try:
        os.fsync(readable_parent)
    finally:
        os.close(readable_parent)


def _make_shared_directory(
    parent: int, parent_status: os.stat_result, name: str, *, is_control: bool
) -> None:
    """Set the permissions under a temporary name, so that no other user sees the directory without them."""
    temporary = generate_temporary_name()
    os.mkdir(temporary, dir_fd=parent)
    try:
        descriptor = os.open(temporary, _READ_DIRECTORY_FLAGS, dir_fd=parent)
        try:
            share = permissions.share_control_entry if is_control else permissions.share_data_directory
            if not os.listdir(descriptor):  # otherwise another directory has been renamed to this name
                share(descriptor, parent_status)
        finally:
            os.close(descriptor)
        # This can replace an empty directory, whose writer then retries, as it does after a `discard`.
        os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
    except OSError as error:
        os.rmdir(temporary, dir_fd=parent)
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY) and stat_child(parent, name) is None:
            raise
