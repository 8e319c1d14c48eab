"""Permissions of new files and directories in a directory that several users may write.

With the usual umask, the first user's control directory would deny the others holds, locks and journals.
"""

import os
import stat
from contextlib import suppress

CONTROL_DIRECTORY = ".asyncret"


def is_control_path(key: str) -> bool:
    """Return whether `key` is a control directory, or lies in one."""
    return CONTROL_DIRECTORY in key.split("/")


def is_shared(directory: os.stat_result) -> bool:
    """Return whether a user other than this process's may write in `directory`."""
    return bool(directory.st_mode & (stat.S_IWGRP | stat.S_IWOTH)) or directory.st_uid != os.geteuid()


def share_control_entry(descriptor: int, parent: os.stat_result) -> None:
    """Give a new control file or directory the owner, group and permissions of `parent`, where allowed."""
    created = os.fstat(descriptor)
    inherited = stat.S_IRWXO
    if parent.st_mode & stat.S_ISVTX:  # as in /tmp, where being able to write implies no trust
        inherited &= ~stat.S_IWOTH
    if _inherit_group(descriptor, created, parent):
        inherited |= stat.S_IRWXG
    if not stat.S_ISDIR(created.st_mode):
        inherited &= 0o666
    with suppress(OSError):  # some file systems have fixed permissions
        os.fchmod(descriptor, stat.S_IMODE(created.st_mode) | (parent.st_mode & inherited))
        if os.geteuid() == 0:
            os.fchown(descriptor, parent.st_uid, -1)


def share_data_directory(descriptor: int, parent: os.stat_result) -> None:
    """Let the group of a group-writable `parent` write in a new directory, unless the umask hides it."""
    created = os.fstat(descriptor)
    is_group_writable = parent.st_mode & stat.S_IWGRP and not parent.st_mode & stat.S_ISVTX
    if is_group_writable and created.st_mode & stat.S_IRGRP and _inherit_group(descriptor, created, parent):
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(created.st_mode) | stat.S_IWGRP)


def _inherit_group(descriptor: int, created: os.stat_result, parent: os.stat_result) -> bool:
    """Set the group to that of `parent`. Return False if this user is not a member of it."""
    try:
        if created.st_gid != parent.st_gid:
            os.fchown(descriptor, -1, parent.st_gid)
    except OSError:
        return False
    return True
