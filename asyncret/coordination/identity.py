"""`control.json`, which records where a control directory was created so that a copy is detected."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
from anyio.to_thread import run_sync

from asyncret.coordination import records
from asyncret.coordination.control_directory import IDENTITY_KEY, ControlDirectory
from asyncret.coordination.mounts import read_mount_table
from asyncret.core.errors import RetentionRefused
from asyncret_backends.errors import AccessDenied, ObjectOffline


class Location(msgspec.Struct, frozen=True):
    """A governed directory. A local one keeps its `inode` when renamed, and its `url` when remounted."""

    url: str  # for a local directory, its path from the root of its file system
    inode: int | None = None

    def matches(self, other: "Location") -> bool:
        return self.url == other.url or (self.inode is not None and self.inode == other.inode)


class ControlIdentity(records.Record, kw_only=True):
    """Where the control directory was created, then where it was adopted. It may record no location."""

    locations: tuple[Location, ...] = ()


async def get_location(control: ControlDirectory) -> Location:
    """Return the current location of `control`."""
    bucket = control.bucket
    root = control.root
    if bucket.capabilities.file_system is None:
        return Location(bucket.url + root)
    mount = (await read_mount_table(bucket)).find_mount(root)
    url = bucket.url + (mount.get_source_path(root) if mount else root)
    url = os.fsencode(url).decode(errors="replace")  # a mount's source need not be UTF-8
    try:
        return Location(url, (await run_sync(os.stat, bucket.url + root)).st_ino)
    except OSError:
        return Location(url)


async def read_identity(control: ControlDirectory) -> ControlIdentity:
    """Read `control.json`. A missing or damaged one reads as empty: it protects nothing, so stops no run."""
    with suppress(RetentionRefused, AccessDenied, ObjectOffline):
        return await records.read(control.files, IDENTITY_KEY, ControlIdentity) or ControlIdentity()
    return ControlIdentity()


async def write_identity(control: ControlDirectory, previous: ControlIdentity) -> None:
    """Write `control.json` with the locations of `previous` and the current one."""
    locations = dict.fromkeys([*previous.locations, await get_location(control)])
    await records.write(control.files, IDENTITY_KEY, ControlIdentity(locations=tuple(locations)))


async def find_origin(control: ControlDirectory) -> str | None:
    """Return the URL that `control` was copied from, or None if it is not a copy or records no location."""
    locations = (await read_identity(control)).locations
    if not locations:
        return None
    current = await get_location(control)
    return None if any(map(current.matches, locations)) else locations[0].url


@asynccontextmanager
async def ignore_denied_outer(control: ControlDirectory) -> AsyncIterator[None]:
    """Suppress `AccessDenied` from an outer control directory, unless `control` is a copy.

    `create_control_directory` has checked for outer holds and runs, and later ones see `control`.
    A copy had no such check.
    """
    try:
        yield
    except AccessDenied:
        if await find_origin(control):
            raise
