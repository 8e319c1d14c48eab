"""The retention of stored items: the policy that a `put` records, and the trims that delete versions."""

import logging
from functools import partial

from asyncret.artifacts.named_data.items import Item, PutRequest, Removed, build_item
from asyncret.artifacts.named_data.policies import PolicyOptions
from asyncret.artifacts.named_data.repository import ItemRepository
from asyncret.artifacts.trimmer import Trimmer, TrimResult
from asyncret.collector.kill_switch import require_destructive
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.model import Reason
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.scope_keys import OBJECTS_PREFIX, get_scope_prefix
from asyncret.sources.scopes.job_registry import RunRegistry
from asyncret.sources.scopes.records import ItemPolicy
from asyncret.sources.scopes.selection import TrimRequest

logger = logging.getLogger("asyncret.data")


class ItemRetention:
    """Adds and deletes stored versions under their policies. Every delete is a trim.

    `defaults` apply to new items. `registry_name` names the host's run registry, or is None for `runs`.
    """

    def __init__(
        self,
        repository: ItemRepository,
        trimmer: Trimmer,
        runs: RunRegistry,
        *,
        defaults: PolicyOptions,
        registry_name: str | None,
    ) -> None:
        self._repository = repository
        self._trimmer = trimmer
        self._runs = runs
        self._defaults = defaults
        self._registry_name = registry_name

    async def require_guard(self, request: PutRequest) -> None:
        """Raise `RetentionRefused` if `request` may need a trim, and the store has no guard."""
        if request.options.with_defaults(self._defaults).limits_stored_history:
            await self._trimmer.require_guard()

    def resolve_policy(self, request: PutRequest, current: ItemPolicy | None) -> ItemPolicy:
        """Return the policy after `request`, given the item's `current` one, or None for a new item."""
        options = request.options if current else request.options.with_defaults(self._defaults)
        return options.apply(current or ItemPolicy(), run_id=request.run_id, registry=self._registry_name)

    async def add_version(self, request: PutRequest) -> Item:
        """Write a version with its policy, then trim the item if it may exceed its history limit."""
        await self.require_guard(request)
        if request.run_id is not None and self._registry_name is None:
            await self._register_run(request, request.run_id)
        added, record_count = await self._repository.add_version(
            request, partial(self.resolve_policy, request)
        )
        if _may_exceed_history(added.record.policy, record_count):
            await self._trimmer.trim_after_commit(get_scope_prefix(added.key), added.key)
        return build_item(added, added.record)

    async def delete_item(self, name: str, owner: str, version: int | None, *, dry_run: bool) -> Removed:
        """Delete one version, or the whole item if `version` is None. Raises if that is protected."""
        latest = await self._repository.require_latest(name, owner)
        require_destructive(dry_run or self._trimmer.is_destructive)
        prefixes = [
            get_scope_prefix(latest.key),
            *map(self._repository.get_scope_prefix, latest.record.forwards),
        ]
        request = TrimRequest(item_id=latest.record.item, version=version)

        def is_fulfilled(removed: Removed) -> bool:
            return bool(removed.items if version is None else removed.versions)

        # The dry run comes first, so that a refused delete has not already deleted some of the versions.
        removed = _count_removed(await self._trimmer.trim(prefixes, request, dry_run=True))
        if not dry_run and is_fulfilled(removed):
            removed = _count_removed(await self._trimmer.trim(prefixes, request))
        if not (removed.failed or is_fulfilled(removed)):
            raise RetentionRefused(
                RefusalReason.IN_USE,
                f"{name!r} cannot be deleted: it is held, being written or protected by a rule. "
                f"{removed.versions} versions are eligible",
            )
        return removed

    async def trim_all(self, request: TrimRequest, *, dry_run: bool) -> Removed:
        """Apply `request` to every stored item, and log the warnings."""
        removed = _count_removed(
            await self._trimmer.trim([self._repository.prefix], request, dry_run=dry_run)
        )
        for warning in removed.warnings:
            logger.warning("%s", warning)
        if removed.items and not removed.dry_run:
            await self._repository.catalog.drop_deleted_items()
        return removed

    async def _register_run(self, request: PutRequest, run_id: str) -> None:
        """Record the writing run as alive, because a run that has no record counts as ended."""
        latest = (await self._repository.find_latest(request.name, request.owner)).get(request.owner)
        request.require_expected_version(latest.record if latest else None)
        new_item_lifetime = request.options.with_defaults(self._defaults).lifetime
        lifetimes = (new_item_lifetime, latest.record.policy.lifetime if latest else None)
        if "job" in lifetimes:
            await self._runs.add("job", run_id, owner=request.owner)
        if "workflow" in lifetimes:
            await self._runs.add("workflow", run_id, owner=request.owner)


def _may_exceed_history(policy: ItemPolicy, record_count: int) -> bool:
    if policy.versions:
        return record_count > policy.versions
    return bool(policy.version_seconds) and record_count > 1


def _count_removed(result: TrimResult) -> Removed:
    report = result.report
    removed = Removed(dry_run=not report.destructive, warnings=list(report.warnings))
    if report.destructive:
        deleted_keys = set(report.deleted or ())
        removed.failed = report.pending
        for key, error in report.errors.items():
            removed.warnings.append(str(RunWarning(WarningCode.DELETE_FAILED, key=key, error=error)))
    else:
        deleted_keys = {key for key, reason in (report.decisions or {}).items() if reason == Reason.ELIGIBLE}
    for scope_prefix, snapshot in result.snapshots.items():
        version_keys = [loaded.key for loaded in snapshot.get_versions()]
        if version_keys and version_keys[-1] in deleted_keys:
            removed.items += 1
        removed.versions += len(deleted_keys.intersection(version_keys))
        objects = [entry for entry in snapshot.entries if entry.key.startswith(scope_prefix + OBJECTS_PREFIX)]
        removed.bytes += sum(entry.size for entry in objects if entry.key in deleted_keys)
    return removed
