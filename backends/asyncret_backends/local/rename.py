"""A rename that never replaces a file, which `os` lacks."""

import ctypes
import errno
import os

_RENAME_NOREPLACE = 1
_renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)


def rename_no_replace(parent: int, source: str, destination: str) -> bool:
    """Rename within the directory `parent`. Return False, with nothing changed, if `destination` exists."""
    try:
        if not _try_renameat2(parent, source, destination):
            # Only a fallback, since Linux can forbid a hard link to another user's file.
            os.link(source, destination, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False)
            os.unlink(source, dir_fd=parent)
    except FileExistsError:
        return False
    return True


def _try_renameat2(parent: int, source: str, destination: str) -> bool:
    """Return False if the operating system or the file system (NFS, for example) lacks the call."""
    if _renameat2 is None:
        return False
    if _renameat2(parent, os.fsencode(source), parent, os.fsencode(destination), _RENAME_NOREPLACE) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        return False
    raise OSError(code, os.strerror(code))
