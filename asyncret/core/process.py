"""The identity of this process, as control records and journals store it."""

import getpass
import os
import socket


def get_process_identity() -> str:
    """The user, host and id of this process: "user@host pid 123"."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()} pid {os.getpid()}"


def matches_process_identity(identity: str, name: str) -> bool:
    """Whether `name` is all of `identity`, or its "user", "user@host" or "@host"."""
    user_and_host = identity.rpartition(" pid ")[0]
    user, _, host = user_and_host.rpartition("@")  # a user's name may have an "@" of its own
    return name in (identity, user_and_host, user, f"@{host}")


def is_local_process_dead(owner: str) -> bool:
    """Whether `owner` identifies a process of this host that has exited. False for other hosts."""
    user_and_host, _, pid = owner.rpartition(" pid ")
    if user_and_host.endswith(f"@{socket.gethostname()}") and pid.isdecimal():
        try:
            os.kill(int(pid), 0)
        except (OSError, OverflowError) as error:
            return isinstance(error, ProcessLookupError)
    return False
