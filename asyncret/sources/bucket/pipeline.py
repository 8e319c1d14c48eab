"""The steps of a scan, in order, for each kind of `ScanScope`."""

from dataclasses import replace

from asyncret.collector.model import Evaluation, ObjectKind
from asyncret.collector.protocols import EvaluationSink, ScanOptions
from asyncret.coordination.hold_records import read_holds
from asyncret.coordination.state_flags import FinishedTasks
from asyncret.coordination.strip_records import StripRecordReader
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.policy.protections import Protections
from asyncret.sources.bucket.context import ScanContext
from asyncret.sources.bucket.grace import add_grace_check, load_grace_gate
from asyncret.sources.bucket.key_dependencies import get_ancestor_control_prefixes
from asyncret.sources.bucket.manifests import load_manifests
from asyncret.sources.bucket.noncurrent_scan import has_purge_policy, scan_noncurrent
from asyncret.sources.bucket.object_lock import ObjectLockChecker
from asyncret.sources.bucket.scan_result import TargetScan
from asyncret.sources.bucket.scan_scope import FullScope, ListingScope, ScanScope
from asyncret.sources.bucket.scanner import BucketScanner, iter_foreign_warnings
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret.sources.protection.source import read_sources
from asyncret.sources.scopes.trim_scope import TrimScope
from asyncret_backends.tasks import map_concurrently


async def scan_target(
    context: ScanContext,
    scope: ScanScope,
    locks: ObjectLockChecker,
    sink: EvaluationSink,
    options: ScanOptions,
) -> TargetScan:
    """Pass `sink` an evaluation of every object in `scope`. It writes nothing."""
    if isinstance(scope, TrimScope):
        scan = await _scan_for_trim(context, scope, _add_lock_check(sink, locks, options), options)
        control_warnings = []  # a trim follows every commit, and must not cost another request
    else:
        control_warnings = await context.target.list_warnings(context.control_lookup)
        scan = await _scan_listing(context, scope, locks, sink, options)
    mount_warnings = [
        RunWarning(WarningCode.NESTED_BIND_MOUNT, directory=f"{mount_point}/")
        for mount_point in context.mount_points
    ]
    return replace(scan, warnings=[*scan.warnings, *locks.get_warnings(), *control_warnings, *mount_warnings])


async def _scan_listing(
    context: ScanContext,
    scope: ListingScope,
    locks: ObjectLockChecker,
    sink: EvaluationSink,
    options: ScanOptions,
) -> TargetScan:
    """Scan the current objects, then the old versions and uploads if a policy collects them."""
    if options.key is None and has_purge_policy(context.policies):
        await locks.load_configuration()
    else:
        await locks.load_configuration_if_permitted()

    scope_filter = _ScopeFilter(scope, sink)
    snapshot = await _load_snapshot(context, options)
    await _look_up_unlisted_keep_files(snapshot, scope, options.key)
    snapshot = snapshot.with_keep_files()
    grace_gate, grace_warnings = await load_grace_gate(context, options)
    # Before the filter, so that a checkpoint that is pending in another shard keeps what it references.
    gated_sink = add_grace_check(scope_filter.report, grace_gate)
    checked_sink = _add_lock_check(gated_sink, locks, options)
    scan = await BucketScanner(snapshot, scope, checked_sink, options).scan()
    await context.state_reader.save_cache(is_complete=options.key is None and isinstance(scope, FullScope))
    if options.key is None:
        now = options.get_decision_time(context.store.now())
        await scan_noncurrent(replace(scan.snapshot, now=now), scope, locks, gated_sink)
    return replace(
        scan,
        warnings=[*scan.warnings, *grace_warnings],
        external_deletions=scope_filter.external_deletions,
        is_pending=grace_gate.is_any_pending if grace_gate else None,
    )


async def _load_snapshot(context: ScanContext, options: ScanOptions) -> TargetSnapshot:
    """Read what must be known before the objects are listed."""
    snapshot = TargetSnapshot(
        context=context,
        protections=Protections(is_archived=context.archives.keeps if context.archives else None),
        now=options.get_decision_time(context.store.now()),
    )
    holds = []
    if context.control:
        snapshot = replace(snapshot, finished_tasks=await FinishedTasks.read(context.control, context.prefix))
        holds = await read_holds(context.control)
        if context.policies.may_strip or snapshot.finished_tasks.has_stripped_flag:
            reader = StripRecordReader((context.control, *context.control.outer), context.target.prefix)
            snapshot = replace(snapshot, strip_records=reader)
    # A commit releases its pin only after writing its manifest, so this order sees one or the other.
    manifests = await load_manifests(context.store, context.rules, snapshot.manifests)
    snapshot = snapshot.with_protection_entries(await read_sources(context.protection_sources))
    return replace(snapshot.with_holds(holds), manifests=manifests)


async def _look_up_unlisted_keep_files(
    snapshot: TargetSnapshot, scope: ListingScope, key: str | None
) -> None:
    """Find the keep files that the listing will omit: above the target, above `key`, or above a manifest."""
    keep_files = snapshot.context.keep_files
    paths = [path for path in snapshot.manifests.by_key if key is not None or not scope.lists_path(path)]
    if key is not None:
        paths.append(key)
    if paths:
        await keep_files.look_up_all(paths, snapshot.now)
    else:
        await keep_files.look_up_ancestors([""], snapshot.now, is_listed=True)


async def _scan_for_trim(
    context: ScanContext, scope: TrimScope, sink: EvaluationSink, options: ScanOptions
) -> TargetScan:
    """Scan a few histories or items. They share no objects, so only holds and control directories matter."""
    store = context.store
    snapshot = TargetSnapshot(context=context, now=options.get_decision_time(store.now()))
    snapshot = snapshot.with_holds(await read_holds(context.control) if context.control else [])
    # A trim after a commit reports no verdicts, so it leaves these requests to its wave, if it has one.
    if scope.prefixes and scope.request.committed_key is None:
        snapshot = snapshot.with_protection_entries(await read_sources(context.protection_sources))
        await context.keep_files.look_up_all(scope.prefixes, snapshot.now)

    classifier = snapshot.create_classifier(expired_by=snapshot.now)
    control_prefixes = {key for prefix in scope.prefixes for key in get_ancestor_control_prefixes(prefix)}
    # Two keys, because one may be only an archive's marker.
    samples = await map_concurrently(lambda key: store.list_prefix(key, limit=2), sorted(control_prefixes))
    for sample in samples:
        classifier.classify_page(sample)
    if scope.lister:
        classifier.classify_page(await scope.lister.list_for_scan(context.control))
    else:
        classifier.classify_page(await store.scan_sorted(scope.prefixes))
    classification = await classifier.finish()
    snapshot = await snapshot.with_listings(classification).with_listed_keep_files(classification)

    listings = classification.scope_entries
    await context.scope_evaluator.evaluate(
        listings.keys(), snapshot.protections, snapshot.now, sink, listings
    )
    return TargetScan(
        snapshot=snapshot,
        classification=classification,
        warnings=[*context.scope_evaluator.warnings, *iter_foreign_warnings(classification)],
        has_scopes=True,
    )


class _ScopeFilter:
    """Passes on the evaluations that are in `scope`, and records what other shards will delete."""

    def __init__(self, scope: ListingScope, sink: EvaluationSink) -> None:
        self.external_deletions: dict[str, str] = {}
        self._scope = scope
        self._sink = sink

    async def report(self, evaluations: list[Evaluation]) -> None:
        included, excluded = self._scope.split_evaluations(evaluations)
        for evaluation in excluded:
            if evaluation.verdict.eligible and evaluation.kind is ObjectKind.CHECKPOINT:
                self.external_deletions[evaluation.stored.object_id] = evaluation.stored.etag
        await self._sink(included)


def _add_lock_check(sink: EvaluationSink, locks: ObjectLockChecker, options: ScanOptions) -> EvaluationSink:
    """Wrap `sink` so that it sees locked objects as kept, if the bucket has Object Lock."""
    if not locks.is_enabled:
        return sink

    def is_requested(evaluation: Evaluation) -> bool:
        object_id = evaluation.stored.object_id
        return options.key is None or options.key.startswith(object_id) or object_id.startswith(options.key)

    async def check_and_report(evaluations: list[Evaluation]) -> None:
        await locks.keep_locked(filter(is_requested, evaluations))
        await sink(evaluations)

    return check_and_report
