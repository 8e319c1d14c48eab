"""Trims: runs of the collector that scan only a few scopes."""

import logging
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from asyncret.collector.kill_switch import KILL_SWITCH_VARIABLE, destructive_enabled
from asyncret.collector.planner import Planner
from asyncret.collector.run_executor import RunExecutor
from asyncret.collector.run_ids import generate_run_id
from asyncret.coordination.consistency import require_consistency
from asyncret.coordination.control_directory import ControlDirectory
from asyncret.coordination.target import Target
from asyncret.core.keys import get_parent_prefix
from asyncret.core.quantities import DAY
from asyncret.core.report import Report
from asyncret.events import TrimFailed, Trimmed, notify_listener
from asyncret.layouts.layout import NATIVE
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules, link_protecting_rules
from asyncret.operations.audit.log_retention import apply_log_retention
from asyncret.operations.collector_factory import prepare_control_directory
from asyncret.operations.context import TargetContext
from asyncret.operations.run_index import TRIM_SUFFIX, NonResumableRunIndex
from asyncret.policy.model import Policies
from asyncret.sources.bucket.delete_markers import is_versioned
from asyncret.sources.bucket.guard import select_guard
from asyncret.sources.bucket.source import BucketSource
from asyncret.sources.scopes.incremental_listing import IncrementalLister
from asyncret.sources.scopes.job_registry import HostRegistry
from asyncret.sources.scopes.reader import ScopeReader, ScopeSnapshot
from asyncret.sources.scopes.selection import TrimRequest
from asyncret.sources.scopes.trim_scope import ProbeCache, TrimScope
from asyncret_backends.errors import AccessDenied, StoreError

logger = logging.getLogger("asyncret.trim")
MAX_CACHED_SCOPES = 10_000
LOG_RETENTION_INTERVAL_SECONDS = DAY


class TrimResult(NamedTuple):
    report: Report
    # By prefix, each scope that had eligible objects, as it was before the trim.
    snapshots: dict[str, ScopeSnapshot]


class Trimmer:
    """Runs the trims of one `History` or `NamedData`."""

    def __init__(self, context: TargetContext, host_registry: HostRegistry | None = None) -> None:
        # The target has no frameworks, so that a hold need not look for a checkpoint around each key.
        self.target = Target(context.bucket_target.bucket, context.bucket_target.prefix)
        self.reader = ScopeReader(self.target.store)
        self._context = context
        self._host_registry = host_registry
        self._rules = _build_trim_rules(context.settings.rules)
        self._is_guard_checked = False
        self._probe_cache = ProbeCache()
        self._log_retention_applied_at = 0.0

    @property
    def is_destructive(self) -> bool:
        return destructive_enabled(self._context.options.destructive)

    async def prepare_control_directory(self) -> ControlDirectory:
        """Get or create the control directory in which trims run."""
        return await prepare_control_directory(self._context, self.target)

    async def require_guard(
        self, get_control: Callable[[], Awaitable[ControlDirectory]] | None = None
    ) -> None:
        """Raise now the `RetentionRefused` that every trim would raise. A success is cached.

        `get_control` saves a lookup for a caller that needs the control directory too.
        """
        if self._is_guard_checked:
            return
        if self.is_destructive:
            control = await (get_control or self.target.get_or_create_control_directory)()
            await require_consistency(control)
            if not await self._has_guard_without_probe():
                await select_guard(self.target, control, allow_recheck=False)
        else:
            logger.warning(
                "nothing in %s is trimmed: deleting is off, by %s or a dry run",
                self.target.url,
                KILL_SWITCH_VARIABLE,
            )
        self._is_guard_checked = True

    async def trim(
        self,
        prefixes: Collection[str],
        request: TrimRequest,
        *,
        dry_run: bool = False,
        lister: IncrementalLister | None = None,
        control: ControlDirectory | None = None,
        run_id: str | None = None,
    ) -> TrimResult:
        """Trim the scopes under `prefixes`. A dry run writes nothing, not even a journal.

        `control` saves a lookup; the run is refused if it is outdated. By default, `run_id` is generated.
        """
        is_dry_run = dry_run or not self.is_destructive
        control = None if is_dry_run else control or await self.prepare_control_directory()
        scope = TrimScope(
            prefixes=prefixes,
            reader=self.reader,
            request=request,
            host_registry=self._host_registry,
            lister=lister,
            control=control,
            probe_cache=self._probe_cache,
        )
        source = self._create_source(scope)
        if control is None:
            report = await Planner(source, Policies()).plan(details=True)
        else:
            report = await self._collect(source, control, run_id or self._generate_run_id())
        return TrimResult(report, scope.expiring_scopes)

    async def trim_after_commit(self, scope_prefix: str, committed_key: str | None) -> None:
        """Trim one scope, as in `report_trim`."""

        async def run_trim() -> Report:
            return (await self.trim([scope_prefix], TrimRequest(committed_key=committed_key))).report

        await self.report_trim(scope_prefix, run_trim)

    async def report_trim(self, scope_prefix: str, run_trim: Callable[[], Awaitable[Report]]) -> None:
        """Call `run_trim`. A failure is only logged: the commit is done, and the next trim catches up."""
        listener = self._context.options.listener
        try:
            if not self.is_destructive:
                return
            report = await run_trim()
            for warning in report.warnings:
                logger.warning("%s", warning)
            if report.needs_resume:
                raise StoreError(f"{report.pending:,} objects could not be deleted: {report.errors}")
            notify_listener(listener, Trimmed(scope_prefix, report.totals.deleted))
        except Exception as error:
            self._probe_cache = ProbeCache()
            logger.warning(
                "trimming %s%s failed: %s", self.target.store.url, scope_prefix, error, exc_info=error
            )
            notify_listener(listener, TrimFailed(scope_prefix, error))

    async def _has_guard_without_probe(self) -> bool:
        if self._context.settings.guard == "recheck":
            return True
        with suppress(AccessDenied):
            return await is_versioned(self.target)
        return False

    async def _collect(self, source: BucketSource, control: ControlDirectory, run_id: str) -> Report:
        index = NonResumableRunIndex(control, self._context.options.journal_url)
        journal = self._context.get_journal(control)
        executor = RunExecutor(Planner(source, Policies()), journal, destructive=True, index=index)
        report = await executor.collect(run_id, details=True)
        # On a file system, empty directories would accumulate, as delete markers do in a bucket.
        if file_system := self.target.store.capabilities.file_system:
            await file_system.prune_directories({get_parent_prefix(key) for key in report.deleted or ()})
        # Each trim leaves a journal, and a host may never run a full collection, which would expire them.
        now = self.target.bucket.now()
        if now - self._log_retention_applied_at >= LOG_RETENTION_INTERVAL_SECONDS:
            self._log_retention_applied_at = now
            await apply_log_retention(self._context, index, report)
        return report

    def _create_source(self, scope: TrimScope) -> BucketSource:
        settings = replace(self._context.settings, rules=self._rules)
        options = self._context.options
        return BucketSource(self.target, settings, options.reserved_keys, scope, options.protection_sources)

    def _generate_run_id(self) -> str:
        return generate_run_id(self.target.bucket.now()) + TRIM_SUFFIX


def _build_trim_rules(host_rules: Rules) -> Rules:
    """Keep only the host's protecting rules: a rule can protect a scope, but has no other effect on it."""
    protecting_rules = [replace(rule, layout=NATIVE) for rule in host_rules.rules if rule.is_protecting]
    return Rules(link_protecting_rules([*protecting_rules, Rule("**", NATIVE)]))
