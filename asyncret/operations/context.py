"""The arguments of `asyncret.open`, and the `TargetContext` that they resolve to."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from asyncret.collector.limits import DeleteLimits
from asyncret.config.loader import Settings
from asyncret.config.policy_options import PolicyOptions
from asyncret.config.protection import ListArgument
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput
from asyncret.events import Listener
from asyncret.layouts.framework import Framework
from asyncret.operations.run_index import JOURNALS_PREFIX
from asyncret.sources.protection.source import ProtectionSource
from asyncret_backends.registry import ConnectionOptions
from asyncret_backends.store import ObjectStore
from asyncret_journal.log import Journal
from asyncret_journal.objects import ObjectJournal

PathArgument = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class OpenArguments:
    """The arguments of `asyncret.open`, which documents them. They are not validated yet."""

    target: PathArgument | ObjectStore | None
    config: PathArgument | Mapping[str, Any] | None
    layout: str | Framework | None
    layouts: tuple[Framework, ...]
    include_checkpoints: bool
    guard: str | None
    policy: PolicyOptions
    journal: PathArgument | Journal | None
    endpoint_url: str | None
    concurrency: int | None
    request_options: Mapping[str, Any] = field(default_factory=dict)  # by the names of `RequestKeys`
    protect: ListArgument | None = None
    protect_mlflow: str | None = None
    # Dask workers get the defaults for the rest.
    destructive: bool | None = None
    session: Any = None
    max_delete: int | str | None = None
    max_rate: float | None = None
    scheduler: str | None = None
    listener: Listener | None = None


@dataclass(frozen=True)
class Scheduler:
    """A Dask scheduler, and the arguments with which its workers open the target."""

    address: str
    worker_arguments: OpenArguments


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options that affect how runs execute, but not which objects they select."""

    journal: Journal | None = None  # None: in the control directory
    journal_url: str | None = None
    destructive: bool | None = None  # None: the kill switch decides
    listener: Listener | None = None
    # Keys never to delete: the journal, the configuration and the lists, if they are in the target.
    reserved_keys: Collection[str] = ()
    protection_sources: Sequence[ProtectionSource] = ()
    connection: ConnectionOptions = field(default_factory=ConnectionOptions)  # for other buckets
    scheduler: Scheduler | None = None
    limits: DeleteLimits = field(default_factory=DeleteLimits)


@dataclass(frozen=True)
class TargetContext:
    """An open target with its settings and options. Every operation is a function over one."""

    base_location: Target  # the target itself, or the directory that contains an inventory document
    settings: Settings
    options: RunOptions
    document_path: Path | None = None  # set if the target is an inventory document

    @property
    def target(self) -> str:
        """The target's URL or path, as reports and journals record it."""
        return str(self.document_path or self.base_location.url)

    @property
    def bucket_target(self) -> Target:
        """The target as a bucket or directory. Raises `InvalidInput` for an inventory document."""
        if self.document_path:
            raise InvalidInput(
                f"{self.document_path} is an inventory document: its holds and tasks are edited in it"
            )
        return self.base_location

    @property
    def native_target(self) -> Target:
        """`bucket_target` without frameworks, so that holds do not search for a checkpoint around a key."""
        return replace(self.bucket_target, frameworks=())

    def get_journal(self, control: ControlDirectory) -> Journal:
        """Return the journal that the options name, or else the one in `control`."""
        return self.options.journal or ObjectJournal(control.files, JOURNALS_PREFIX)
