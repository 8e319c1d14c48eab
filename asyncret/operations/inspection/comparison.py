"""The operation `compare`: what only one of two configurations would delete."""

from collections.abc import Mapping
from dataclasses import replace

from asyncret.collector.model import Evaluation, split_stripped
from asyncret.collector.planner import retry_after_listing_order_error
from asyncret.collector.protocols import ScanOptions
from asyncret.config.archives import resolve_archives
from asyncret.config.loader import ConfigSource, load_settings
from asyncret.config.subtarget import rebase_settings
from asyncret.core.compact_keys import KeySizeMap
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import relativize_keys
from asyncret.core.model import Verdict
from asyncret.core.offload import KEYS_PER_WORK_ITEM, iter_cooperatively, run_cpu_bound, sort_cooperatively
from asyncret.core.run_warnings import RunWarning
from asyncret.core.spool import Spool, SpoolSegment
from asyncret.events import Scanned
from asyncret.layouts.framework import DeclaredFramework
from asyncret.operations.collector_factory import create_planner
from asyncret.operations.context import TargetContext
from asyncret.operations.inspection.comparison_report import Comparison, ExclusiveDeletion, ExclusiveDeletions
from asyncret.operations.protection_sources import open_protection_sources
from asyncret.policy.verdicts import OPTIMIZER_STATE
from asyncret.sources.bucket.scan_scope import FullScope, ObjectListing
from asyncret.sources.bucket.source import BucketSource
from asyncret_backends.time_slices import yield_if_slice_expired
from asyncret_backends.types import ObjectInfo

EXPECTED_KEY_COUNT = 1 << 20  # more keys only make lookups slower

_EligibleUnit = tuple[str, str | None, list[ObjectInfo]]  # an id, the task of a checkpoint, and the entries


async def compare_configurations(
    context: TargetContext, other_config: ConfigSource, *, time_offset_seconds: float
) -> Comparison:
    """See `Store.compare`."""
    if context.document_path:
        raise InvalidInput(f"{context.document_path} has its own policies, so no others can be compared")
    if context.options.scheduler:
        raise InvalidInput("a comparison runs in one process, so leave out --scheduler")
    context.settings.require_policies()
    other_context = _build_other_context(context, other_config)
    # A store's clock is known only after its first response.
    await context.bucket_target.store.list_prefix("", limit=1)
    now = context.bucket_target.bucket.now() + time_offset_seconds
    scope = _ReplayingScope()
    current = await retry_after_listing_order_error(lambda: _scan_plan(context, scope, now))
    async with open_protection_sources(other_context) as other_context:
        other = await _scan_plan(other_context, scope, now)
    only_current = await current.subtract(other)
    return Comparison(
        target=context.target,
        at=now,
        only_current=only_current,
        only_other=await other.subtract(current),
        shared_objects=current.eligible_count - only_current.objects,
        shared_bytes=current.eligible_bytes - only_current.bytes,
        typed_warnings=list(dict.fromkeys([*current.warnings, *other.warnings])),
    )


def _build_other_context(context: TargetContext, config: ConfigSource) -> TargetContext:
    """Return `context` with the settings of `config`, and the layouts that were given as objects."""
    store = context.bucket_target.store
    layouts = [
        item for item in context.settings.frameworks.values() if not isinstance(item, DeclaredFramework)
    ]
    settings = resolve_archives(rebase_settings(load_settings(config, None, None, {}, layouts), store))
    given_options = context.settings.options
    settings = settings.with_protection(given_options.get("protect"), given_options.get("protect_mlflow"))
    if not settings.rules.rules or settings.policies is None:
        name = "the other configuration" if isinstance(config, Mapping) else config
        raise InvalidInput(f"{name} needs rules and a policy to be compared")
    config_keys = relativize_keys(store.url, [str(settings.path.resolve())] if settings.path else [])
    options = replace(
        context.options, reserved_keys=[*context.options.reserved_keys, *filter(None, config_keys)]
    )
    return replace(context, settings=settings, options=options)


class _ReplayingScope(FullScope):
    """Lists the target once, so that a write between two scans cannot appear as a difference."""

    def __init__(self) -> None:
        self._spool = Spool(list[ObjectInfo])
        self._segments: list[SpoolSegment] | None = None

    async def scan_objects(self, listing: ObjectListing) -> None:
        sink = listing.sink
        if self._segments is not None:
            for segment in self._segments:
                await sink(self._spool.get(segment))
                await yield_if_slice_expired()
            return
        segments = []

        async def record_page(page: list[ObjectInfo]) -> None:
            segments.append(self._spool.put(page))
            await sink(page)

        await super().scan_objects(listing._replace(sink=record_page))
        self._segments = segments


class _ScannedPlan:
    """The eligible keys of one configuration, and its verdicts on the checkpoints that it keeps."""

    def __init__(self) -> None:
        self.scanned_count = 0
        self.eligible_count = 0
        self.eligible_bytes = 0
        self.warnings: list[RunWarning] = []
        self._eligible_keys = KeySizeMap(EXPECTED_KEY_COUNT)
        self._kept_verdicts: dict[str, Verdict] = {}  # by checkpoint id
        self._stripped_ids: set[str] = set()
        self._spool = Spool(list[_EligibleUnit])
        self._segments: list[SpoolSegment] = []

    def add_evaluations(self, evaluations: list[Evaluation]) -> None:
        units: list[_EligibleUnit] = []
        for evaluation in split_stripped(evaluations):
            checkpoint = evaluation.checkpoint
            self.scanned_count += evaluation.object_count
            if evaluation.verdict.eligible:
                task_id = (checkpoint.task_id or ".") if checkpoint else None
                units.append((evaluation.stored.object_id, task_id, list(evaluation.entries)))
                self._eligible_keys.update(evaluation.entries)
                self.eligible_count += evaluation.object_count
                self.eligible_bytes += evaluation.stored.size
                if evaluation.verdict is OPTIMIZER_STATE:
                    self._stripped_ids.add(evaluation.stored.object_id)
            elif checkpoint:
                self._kept_verdicts[checkpoint.checkpoint_id] = evaluation.verdict
        if units:
            self._segments.append(self._spool.put(units))

    async def subtract(self, other: "_ScannedPlan") -> ExclusiveDeletions:
        """Compare by key, since another layout can read the same keys as other checkpoints."""
        return await run_cpu_bound(lambda: self._subtract(other), self.eligible_count // KEYS_PER_WORK_ITEM)

    def _subtract(self, other: "_ScannedPlan") -> ExclusiveDeletions:
        result = ExclusiveDeletions()
        for segment in iter_cooperatively(self._segments):
            for object_id, task_id, entries in self._spool.get(segment):
                sizes = [entry.size for entry in entries if other._eligible_keys.get(entry.key) is None]
                if not sizes:
                    continue
                verdict = other._kept_verdicts.get(object_id)
                item = ExclusiveDeletion(
                    key=object_id,
                    task=task_id,
                    objects=len(sizes),
                    bytes=sum(sizes),
                    kept_reason=verdict.reason.value if verdict else None,
                    is_strip=object_id in self._stripped_ids,
                    is_stripped_by_other=object_id in other._stripped_ids,
                )
                result.items.append(item)
                result.objects += item.objects
                result.bytes += item.bytes
        result.items = sort_cooperatively(result.items, lambda item: item.key)
        return result


async def _scan_plan(context: TargetContext, scope: _ReplayingScope, now: float) -> _ScannedPlan:
    planner = await create_planner(context)
    assert isinstance(planner.source, BucketSource)
    plan = _ScannedPlan()

    async def add_evaluations(evaluations: list[Evaluation]) -> None:
        plan.add_evaluations(evaluations)
        planner.notify(Scanned(plan.scanned_count))

    source = planner.source.with_scope(scope)
    plan.warnings = await source.scan(
        planner.policies, add_evaluations, ScanOptions(now=now, ignores_grace=True)
    )
    return plan
