"""The `Source` for a bucket or a local directory."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

from asyncret.collector.protocols import EvaluationSink, ScanOptions
from asyncret.config.loader import Settings
from asyncret.coordination.attempts import register_attempt
from asyncret.coordination.cleanup import shielded_cleanup
from asyncret.coordination.control_directory import ControlLookup
from asyncret.coordination.target import Target
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.run_warnings import RunWarning
from asyncret.layouts.rule_digest import describe_rules
from asyncret.layouts.state_reader import StateReader
from asyncret.policy.model import Policies
from asyncret.sources.bucket.archives import Archives, list_configured_prefixes
from asyncret.sources.bucket.attempt import BucketAttempt
from asyncret.sources.bucket.context import ScanContext
from asyncret.sources.bucket.keep_files import KeepFileIndex
from asyncret.sources.bucket.object_lock import ObjectLockChecker
from asyncret.sources.bucket.pipeline import scan_target
from asyncret.sources.bucket.scan_scope import FullScope, ScanScope
from asyncret.sources.bucket.state_cache_factory import create_state_cache
from asyncret.sources.bucket.target_check import refuse_nested_target
from asyncret.sources.protection.source import ProtectionSource
from asyncret.sources.scopes.evaluator import ScopeEvaluator
from asyncret.sources.scopes.trim_scope import TrimScope


@dataclass(frozen=True)
class BucketSource:
    """The objects of `bucket_target` that are in `scope`."""

    bucket_target: Target
    settings: Settings
    reserved_keys: Collection[str] = ()  # as in `ScanContext`
    scope: ScanScope = field(default_factory=FullScope)
    protection_sources: Sequence[ProtectionSource] = ()

    @property
    def target(self) -> str:
        return self.bucket_target.url

    @property
    def subdirectory(self) -> str:
        outer_target = self.settings.outer_target
        return outer_target.subdirectory if outer_target else ""

    def with_scope(self, scope: ScanScope) -> Self:
        return replace(self, scope=scope)

    def now(self) -> float:
        return self.bucket_target.bucket.now()

    def describe(self) -> Any:
        return describe_rules(self.settings.rules)

    async def scan(self, policies: Policies, sink: EvaluationSink, options: ScanOptions) -> list[RunWarning]:
        await refuse_nested_target(self.bucket_target, self.settings.rules)
        context = await self._create_context(
            await self.bucket_target.find_control_directory(), policies, may_delete=False
        )
        scan = await scan_target(context, self.scope, ObjectLockChecker(context.store), sink, options)
        return scan.warnings

    @asynccontextmanager
    async def open_attempt(self, run_id: str, policies: Policies) -> AsyncIterator[BucketAttempt]:
        target = self.bucket_target
        known_control = self.scope.control if isinstance(self.scope, TrimScope) else None
        control = known_control or await target.get_or_create_control_directory()
        async with register_attempt(control, run_id, control.relativize_key(target.prefix)) as registration:
            # A process that creates a nearer control directory checks for this registration afterwards.
            lookup = await target.find_control_directory()
            if lookup.control != control:
                raise RetentionRefused(
                    RefusalReason.CONTROL_MOVED,
                    f"a control directory nearer to {target.url} has just been created; try again",
                )
            # A hold is granted in an outer control directory only before this one exists, or after a
            # handshake with its runs. So this lookup, which follows the registration, misses none.
            attempt = BucketAttempt(
                await self._create_context(lookup, policies, may_delete=True),
                self.scope,
                registration,
                allow_recheck=self.settings.guard == "recheck",
            )
            yield attempt
            async with shielded_cleanup():
                await attempt.clean_up()

    async def _create_context(
        self, lookup: ControlLookup, policies: Policies, *, may_delete: bool
    ) -> ScanContext:
        target = self.bucket_target
        rules = self.settings.rules
        mount_prefixes = await target.find_foreign_mounts([target.prefix])
        trim = self.scope if isinstance(self.scope, TrimScope) else None
        state_cache = None if trim else create_state_cache(target, lookup.control, may_delete=may_delete)
        return ScanContext(
            target=target,
            control_lookup=lookup,
            rules=rules,
            policies=policies,
            outer_target=self.settings.outer_target,
            reserved_keys=self.reserved_keys,
            mount_points=[prefix[len(target.prefix) : -1] for prefix in mount_prefixes],
            archives=Archives(rules).with_prefixes(list_configured_prefixes(policies, target.store.url)),
            protection_sources=self.protection_sources,
            keep_files=KeepFileIndex(target),
            state_reader=StateReader(target.store, state_cache),
            scope_evaluator=ScopeEvaluator(target.store, rules, trim),
        )
