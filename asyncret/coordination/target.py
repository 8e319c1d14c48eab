"""A target in a store, and access to the control directory that governs it."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from asyncret.coordination.control_creation import choose_default_root, create_control_directory_if_missing
from asyncret.coordination.control_directory import (
    ControlDirectory,
    ControlLookup,
    look_up_control_directories,
)
from asyncret.coordination.identity import find_origin
from asyncret.coordination.mounts import read_mount_table
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.keys import CONTROL_PREFIX
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.framework import Framework
from asyncret_backends.errors import AccessDenied
from asyncret_backends.prefixed_store import PrefixedStore
from asyncret_backends.store import ObjectStore


@dataclass(frozen=True)
class Target:
    """A prefix in a store. A key of `bucket` is called absolute, and a key of `store` relative."""

    bucket: ObjectStore  # the whole bucket, or the whole local file system
    prefix: str
    frameworks: Iterable[Framework] = ()  # the layouts whose checkpoints may be in it
    _known_roots: set[str] = field(default_factory=set, compare=False)  # see `look_up_control_directories`
    _original_roots: set[str] = field(default_factory=set, compare=False)  # see `find_origin`

    @cached_property
    def store(self) -> PrefixedStore:
        """The objects under `prefix`."""
        return PrefixedStore(self.bucket, self.prefix)

    @property
    def url(self) -> str:
        return _format_url(self.store)

    async def find_control_directory(self) -> ControlLookup:
        """Look up the control directory that governs the target, without creating one."""
        return (await self.find_control_directories([self.prefix]))[0]

    async def find_control_directories(self, absolute_prefixes: Iterable[str]) -> list[ControlLookup]:
        return await look_up_control_directories(self.bucket, absolute_prefixes, self._known_roots)

    async def get_or_create_control_directory(self, lookup: ControlLookup | None = None) -> ControlDirectory:
        """Return the control directory to write to. `lookup` defaults to a new one for the target.

        Raises:
            AccessDenied: The control directory, or a prefix that may have a nearer one, is denied.
            RetentionRefused: A bind mount or a copied control directory may hide holds.
        """
        lookup = lookup or await self.find_control_directory()
        if lookup.denied_root is not None:
            raise await self.make_access_error(lookup.denied_root)
        if lookup.mount_point is not None:
            raise self.make_mount_refusal(lookup.mount_point)
        if lookup.control:
            if lookup.has_hidden_outer:
                await self._reject_copy(lookup.control)
            return lookup.control
        root = await choose_default_root(self.bucket, self.prefix, self.frameworks)
        control = ControlDirectory(self.bucket, root)
        try:
            await create_control_directory_if_missing(control)
        except AccessDenied as error:
            raise await self.make_access_error(root, error) from None
        return control

    async def find_origin(self, control: ControlDirectory) -> str | None:
        """Return the URL that `control` was copied from, or None. The result None is cached."""
        if control.root in self._original_roots:
            return None
        origin = await find_origin(control)
        if origin is None:
            self._original_roots.add(control.root)
        return origin

    async def find_foreign_mounts(self, absolute_prefixes: Iterable[str]) -> list[str]:
        """Return the mount points below these prefixes whose holds may be in a hidden control directory."""
        mounts = await read_mount_table(self.bucket)
        mount_points = [point for prefix in absolute_prefixes for point in mounts.list_mount_points(prefix)]
        if not mount_points:
            return []
        lookups = await self.find_control_directories(mount_points)
        return [lookup.mount_point for lookup in lookups if lookup.mount_point is not None]

    async def list_warnings(self, lookup: ControlLookup) -> list[RunWarning]:
        """Return a warning for each control directory that `lookup` found denied, hidden or copied."""
        warnings = []
        if lookup.denied_root is not None:
            denied_url = f"{self.bucket.url}{lookup.denied_root}{CONTROL_PREFIX}"
            warnings.append(RunWarning(WarningCode.CONTROL_DIRECTORY_DENIED, url=denied_url))
        if lookup.mount_point is not None:
            warnings.append(
                RunWarning(WarningCode.TARGET_IN_BIND_MOUNT, url=self.bucket.url + lookup.mount_point)
            )
        control = lookup.control
        if control and (origin := await self.find_origin(control)):
            command = format_control_command("create", control)
            warnings.append(
                RunWarning(
                    WarningCode.CONTROL_DIRECTORY_COPIED,
                    url=control.files.url,
                    origin=origin,
                    command=command,
                )
            )
        return warnings

    def make_mount_refusal(self, mount_point: str) -> RetentionRefused:
        """Build the error for a hold or a run on a `ControlLookup.mount_point`."""
        control = ControlDirectory(self.bucket, mount_point)
        return RetentionRefused(
            RefusalReason.BIND_MOUNT,
            f"{control.governed_store.url} is a bind mount without a control directory, so holds would not "
            "be shared with processes that use its source.\nUse the source's path, or mount the directory "
            f"that contains {CONTROL_PREFIX}. If no hold or run above the source covers it, create one: "
            + format_control_command("create", control),
        )

    async def make_access_error(self, root: str, cause: AccessDenied | None = None) -> AccessDenied:
        """Build the error for a denied control directory at `root`, unless the target is denied as well."""
        try:
            await self.store.list_prefix("", limit=1)
        except AccessDenied as error:
            return error
        return AccessDenied(
            f"access denied to the control directory {self.bucket.url}{root}{CONTROL_PREFIX}.\n"
            + (f"{cause}\n" if cause else "")
            + "Get access to it or, if your credentials are limited to a prefix, create one there: "
            f"asyncret control create {self.url}",
            code=cause.code if cause else "",
        )

    async def _reject_copy(self, control: ControlDirectory) -> None:
        if origin := await self.find_origin(control):
            raise RetentionRefused(
                RefusalReason.COPIED_CONTROL,
                f"{control.files.url} is a copy from {origin}, and may hide holds in a directory above "
                "it that is not visible to this process.\nRemove the copy or, if no such hold exists, "
                f"adopt it: {format_control_command('create', control)}",
            )


def format_control_command(subcommand: str, control: ControlDirectory) -> str:
    """Return the command line `asyncret control <subcommand>` for the root of `control`."""
    return f"asyncret control {subcommand} {shlex.quote(_format_url(control.governed_store))}"


def _format_url(store: ObjectStore) -> str:
    return store.url.removesuffix("/") or "/"
