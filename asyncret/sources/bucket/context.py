"""The inputs that stay the same during one plan, or one attempt at a run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from asyncret.config.loader import OuterTarget
from asyncret.coordination.control_directory import ControlDirectory, ControlLookup
from asyncret.coordination.target import Target
from asyncret.layouts.rules import Rules
from asyncret.layouts.state_reader import StateReader
from asyncret.policy.model import Policies
from asyncret.sources.bucket.archives import Archives
from asyncret.sources.bucket.keep_files import KeepFileIndex
from asyncret.sources.protection.source import ProtectionSource
from asyncret.sources.scopes.evaluator import ScopeEvaluator
from asyncret_backends.prefixed_store import PrefixedStore


@dataclass(frozen=True, kw_only=True)
class ScanContext:
    """A target with its configuration, and the readers whose caches a scan shares with its waves."""

    target: Target
    control_lookup: ControlLookup
    rules: Rules
    policies: Policies
    outer_target: OuterTarget | None  # the configuration's target, if `target` is a subdirectory of it
    reserved_keys: Collection[str]  # the run's own journal and configuration, if they are in the target
    mount_points: Collection[str]  # bind mounts in the target, whose holds may be invisible from here
    archives: Archives  # those that the policies name; a listing finds the others by their markers
    protection_sources: Sequence[ProtectionSource]
    keep_files: KeepFileIndex
    state_reader: StateReader
    scope_evaluator: ScopeEvaluator

    @property
    def store(self) -> PrefixedStore:
        """The store whose keys are relative to the target."""
        return self.target.store

    @property
    def control(self) -> ControlDirectory | None:
        """The control directory that governs the target. A plan may have none."""
        return self.control_lookup.control

    @property
    def prefix(self) -> str:
        """The target's prefix, relative to the root that the control directory governs."""
        return self.control.relativize_key(self.target.prefix) if self.control else ""
