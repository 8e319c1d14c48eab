"""The Linux mount table, which shows where a local path's parents are not the directory's real parents.

Every path here is a prefix of the local store: no leading "/", and a trailing one unless it is empty.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from anyio.to_thread import run_sync

from asyncret_backends.store import ObjectStore

MOUNTINFO_PATH = Path("/proc/self/mountinfo")


@dataclass(frozen=True)
class Mount:
    """One line of proc_pid_mountinfo(5)."""

    mount_id: str
    parent_id: str
    device: str
    source: str  # the mounted directory, from the root of its file system
    prefix: str  # the mount point
    is_subtree: bool  # a bind mount of a directory, whose parents are not mounted with it

    def get_source_path(self, prefix: str) -> str:
        """Convert `prefix`, which is on this mount, to a path from the root of its file system."""
        return self.source + prefix[len(self.prefix) :]

    def is_same_directory(self, child: "Mount") -> bool:
        """Whether `child` mounts the directory that this mount already shows at the same path."""
        return self.device == child.device and self.get_source_path(child.prefix) == child.source


class MountTable:
    """The mounts of this process. It is empty for a bucket, and on a system without `MOUNTINFO_PATH`."""

    def __init__(self, mountinfo: bytes = b"") -> None:
        self._mounts = [_parse_mount(line) for line in mountinfo.split(b"\n") if line]
        self._children: dict[str | None, list[Mount]] = {}
        mount_ids = {mount.mount_id for mount in self._mounts}
        for mount in self._mounts:
            has_parent = mount.parent_id in mount_ids and mount.parent_id != mount.mount_id
            self._children.setdefault(mount.parent_id if has_parent else None, []).append(mount)

    def find_mount(self, prefix: str) -> Mount | None:
        """Return the mount of `prefix`. A directory bound onto itself hides nothing and is skipped."""
        result = None
        child = self._find_child(None, prefix)
        while child:
            if not (result and result.is_same_directory(child)):
                result = child
            child = self._find_child(child.mount_id, prefix)
        return result

    def find_aliases(self, prefix: str) -> Iterator[str]:
        """Yield the other paths at which the directory `prefix` is visible."""
        mount = self.find_mount(prefix)
        if mount is None:
            return
        source = mount.get_source_path(prefix)
        for other in self._mounts:
            if other is not mount and other.device == mount.device and source.startswith(other.source):
                alias = other.prefix + source[len(other.source) :]
                if self.find_mount(alias) is other:
                    yield alias

    def list_mount_points(self, prefix: str) -> list[str]:
        """Return the visible mount points strictly below `prefix`."""
        nested = (
            mount for mount in self._mounts if mount.prefix != prefix and mount.prefix.startswith(prefix)
        )
        return sorted(mount.prefix for mount in nested if self.find_mount(mount.prefix) is mount)

    def _find_child(self, parent_id: str | None, prefix: str) -> Mount | None:
        candidates = [mount for mount in self._children.get(parent_id, ()) if prefix.startswith(mount.prefix)]
        # Path resolution reaches the shortest mount point first, which hides the longer ones.
        return min(candidates, key=lambda mount: len(mount.prefix), default=None)


async def read_mount_table(bucket: ObjectStore) -> MountTable:
    """Read the mount table. It is read on every call, since mounts can change while a service runs."""
    return _parse_table(await run_sync(_read_mountinfo) if bucket.capabilities.file_system else b"")


def _read_mountinfo() -> bytes:
    try:
        return MOUNTINFO_PATH.read_bytes()
    except (FileNotFoundError, PermissionError):
        return b""


_parse_table = lru_cache(maxsize=2)(MountTable)


def _parse_mount(line: bytes) -> Mount:
    fields = line.split(b" ")
    source = _parse_path(fields[3])
    prefix = _parse_path(fields[4])
    # A Btrfs subvolume is mounted like a file system, but has its path in the volume as its source.
    is_subvolume = b"subvol=" + fields[3] in fields[-1].split(b",")
    return Mount(
        mount_id=fields[0].decode(),
        parent_id=fields[1].decode(),
        device=fields[2].decode(),
        source=source,
        prefix=prefix,
        is_subtree=bool(source and prefix) and not is_subvolume,
    )


def _parse_path(field: bytes) -> str:
    path = os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda escape: bytes([int(escape[1], 8)]), field))
    return "".join(part + "/" for part in path.split("/") if part)
