"""One pass over the current objects of a target, which evaluates each of them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import anyio.lowlevel

from asyncret.collector.model import Evaluation
from asyncret.collector.protocols import EvaluationSink, ScanOptions
from asyncret.coordination.state_flags import NATIVE_ROOT_FLAG, has_flag
from asyncret.core.errors import RefusalReason, RetentionRefused
from asyncret.core.keys import get_parent_prefix
from asyncret.core.model import StoredObject
from asyncret.core.offload import MAX_INLINE_ITEMS, iter_cooperatively, run_cpu_bound
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.checkpoint import AssembledCheckpoint, CheckpointsByTask
from asyncret.layouts.native import get_unicode_variants
from asyncret.layouts.task_groups import may_be_split
from asyncret.sources.bucket.classification import Classification
from asyncret.sources.bucket.classifier import classify_prefixes
from asyncret.sources.bucket.evaluators import CheckpointEvaluator, ManifestEvaluator, PlainObjectEvaluator
from asyncret.sources.bucket.key_dependencies import find_dependency_prefixes, is_listing_sufficient
from asyncret.sources.bucket.outer_references import find_outer_references
from asyncret.sources.bucket.payloads import PayloadCheck
from asyncret.sources.bucket.plain_stream import PlainObjectStream
from asyncret.sources.bucket.scan_result import TargetScan
from asyncret.sources.bucket.scan_scope import ListingScope, ObjectListing
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret.sources.protection.stale_entries import StaleEntryCheck
from asyncret_backends.types import ObjectInfo

EVALUATION_BATCH_SIZE = 100


class BucketScanner:
    """Lists `scope` once, and passes `sink` an evaluation of every object in the listing."""

    def __init__(
        self, snapshot: TargetSnapshot, scope: ListingScope, sink: EvaluationSink, options: ScanOptions
    ) -> None:
        """`snapshot` has the holds and manifests, which must be read before the objects are listed."""
        self._initial_snapshot = snapshot
        self._context = snapshot.context
        self._scope = scope
        self._sink = sink
        self._options = options
        has_size_limit = any(policy.max_bytes for policy in self._context.policies)
        self._plain_objects = PlainObjectStream(self._context.rules, sink, has_size_limit=has_size_limit)
        self._stale_entries = StaleEntryCheck(snapshot.protection_entries if options.key is None else ())
        self._is_partial = False  # the verdict on `options.key` needs no reference from another task
        # Accumulated over the batches of tasks.
        self._task_warnings: list[RunWarning] = []
        self._required_ids: set[str] = set()
        self._eligibility_by_id: dict[str, bool] = {}
        self._ended_task_ids: set[str] = set()
        self._eligible_stripped_ids: list[str] = []
        self._crosses_tasks = False

    async def scan(self) -> TargetScan:
        """List the objects, then evaluate checkpoints, manifests, plain objects and scopes.

        Raises:
            RetentionRefused: a native root with eligible payloads has never had a manifest.
        """
        snapshot, classification = await self._list_objects()
        has_scopes = bool(classification.scope_entries)
        if snapshot.strip_records:
            await snapshot.strip_records.refresh()

        all_tasks = classification.tasks
        is_coupled = await run_cpu_bound(
            lambda: self._are_tasks_coupled(snapshot, classification), len(all_tasks)
        )
        for tasks in [all_tasks] if is_coupled else _iter_task_batches(all_tasks):
            evaluator = await CheckpointEvaluator.create(
                snapshot,
                tasks,
                classification.reference_files,
                plain_objects=self._plain_objects.sized_objects,
            )
            await self._report_checkpoints(evaluator, classification)
        # There are several batches only if no checkpoint affects another object, so the last decision serves.
        decision = evaluator.decision

        manifests = snapshot.manifests
        manifest_evaluator = ManifestEvaluator(decision, self._context.rules, manifests)
        manifest_entries = (manifests.by_key[key].entry for key in sorted(manifests.by_key))
        await self._report_in_batches(manifest_evaluator.evaluate(manifest_entries))
        await self._report_in_batches(_evaluate_ambiguous_checkpoints(evaluator, classification))
        await self._report_in_batches(_evaluate_keep_files(evaluator, classification))
        expiring_roots = await self._plain_objects.report_deferred(PlainObjectEvaluator(decision))
        if has_scopes:
            listings = classification.scope_entries
            await self._context.scope_evaluator.evaluate(
                listings.keys(), snapshot.protections, snapshot.now, self._sink, listings
            )
        await self._refuse_unknown_roots(expiring_roots - manifests.roots)

        return TargetScan(
            snapshot=snapshot,
            scope=self._scope,
            classification=classification,
            warnings=[
                *manifests.warnings,
                *dict.fromkeys(self._task_warnings),
                *self._context.scope_evaluator.warnings,
                *iter_foreign_warnings(classification),
                *classification.warnings,
                *_iter_unclaimed_root_warnings(classification),
                *self._iter_absence_warnings(classification),
                *await self._stale_entries.find_warnings(self._scope.lists_path),
            ],
            has_scopes=has_scopes,
            crosses_tasks=self._crosses_tasks and not self._is_partial,
            required_ids=self._required_ids,
            eligibility_by_id=self._eligibility_by_id,
            ended_task_ids=self._ended_task_ids,
            over_budget_ids=decision.over_budget,
            eligible_stripped_ids=self._eligible_stripped_ids,
        )

    async def _list_objects(self) -> tuple[TargetSnapshot, Classification]:
        """List and classify the objects, streaming the plain ones. Return the snapshot that results."""
        context = self._context
        snapshot = self._initial_snapshot
        key = self._options.key
        # This decision lacks what the listing will find, which can only protect more plain objects.
        evaluator = PlainObjectEvaluator(await snapshot.decide())
        create_classifier = partial(
            snapshot.create_classifier,
            expired_by=snapshot.now,
            include_all_keys=self._options.include_all_keys,
        )
        classifier = create_classifier()
        payload_check = None
        if self._scope.includes_manifests:
            payload_check = PayloadCheck(context.store, snapshot.manifests)

        async def process_page(page: list[ObjectInfo]) -> None:
            if payload_check:
                payload_check.add_page(page)
            self._stale_entries.add_keys(entry.key for entry in page)
            await self._plain_objects.add_entries(classifier.classify_page(page), evaluator)

        prefixes = None if key is None else await find_dependency_prefixes(context, key)
        if prefixes is None:
            await self._scope.scan_objects(
                ObjectListing(snapshot, process_page, classifier, create_classifier)
            )
        else:
            await context.store.scan(prefixes, process_page)
        classification = await classifier.finish()
        if key is not None and prefixes is not None:
            self._is_partial = await is_listing_sufficient(snapshot, classification, prefixes, key)
            if not (self._is_partial or "" in prefixes):
                classification = await classify_prefixes(context.store, [""], create_classifier())
        # The id of a checkpoint that consists of files is their common stem, and no key.
        self._stale_entries.add_keys(item.id for task in classification.tasks.values() for item in task)
        snapshot = await snapshot.with_listed_keep_files(classification)
        if payload_check:
            snapshot = replace(snapshot, manifests=await payload_check.annotate_manifests(key))

        for entries in classification.unclaimed_entries:
            await self._plain_objects.add_entries(context.rules.group_by_rule(entries), evaluator)
        has_other_candidates = (
            self._plain_objects.has_deferred or snapshot.manifests.by_key or classification.scope_entries
        )
        if has_other_candidates or not self._is_partial:  # an outer reference affects only what is eligible
            protections = replace(snapshot.protections, outer_references=await find_outer_references(context))
            snapshot = replace(snapshot, protections=protections)
        return snapshot.with_listings(classification), classification

    def _are_tasks_coupled(self, snapshot: TargetSnapshot, classification: Classification) -> bool:
        """Return whether one task's checkpoints can affect those of another, or any other object."""
        return bool(
            classification.reference_files
            or snapshot.manifests.by_key
            or self._plain_objects.sized_objects is not None
            or any(
                may_be_split(task_prefix, task) or any(checkpoint.state_entries for checkpoint in task)
                for task_prefix, task in iter_cooperatively(classification.tasks.items())
            )
        )

    async def _report_checkpoints(
        self, evaluator: CheckpointEvaluator, classification: Classification
    ) -> None:
        """Report one batch of tasks, and release those that no wave will need."""
        expiring_prefixes: set[str] = set()

        def iter_evaluations() -> Iterator[Evaluation]:
            for evaluation in evaluator.evaluate(include_all_keys=self._options.include_all_keys):
                object_id = evaluation.stored.object_id
                if evaluation.verdict.eligible or evaluation.strip.entries:
                    expiring_prefixes.add(get_parent_prefix(object_id))
                    self._eligibility_by_id[object_id] = evaluation.verdict.eligible
                if object_id in evaluator.stripped_ids and evaluation.verdict.eligible:
                    self._eligible_stripped_ids.append(object_id)
                yield evaluation

        await self._report_in_batches(iter_evaluations())

        ranking = evaluator.decision.ranking
        self._task_warnings += [*evaluator.metadata.warnings, *ranking.warnings]
        self._ended_task_ids |= ranking.ended_tasks
        self._crosses_tasks |= evaluator.metadata.crosses_tasks
        for task_prefix in expiring_prefixes:
            checkpoint_ids = (checkpoint.id for checkpoint in evaluator.tasks[task_prefix])
            self._required_ids |= ranking.required_ids.intersection(checkpoint_ids)
        if not self._crosses_tasks:
            for task_prefix in evaluator.tasks.keys() - expiring_prefixes:
                del classification.tasks[task_prefix]

    async def _report_in_batches(self, evaluations: Iterator[Evaluation]) -> None:
        while batch := list(islice(evaluations, EVALUATION_BATCH_SIZE)):
            await self._sink(batch)
            await anyio.lowlevel.checkpoint()

    async def _refuse_unknown_roots(self, roots: Collection[str]) -> None:
        """Refuse if any of `roots`, which have no manifest now, had none in an earlier run either."""
        context = self._context
        for root in sorted(roots):
            if context.control and await has_flag(context.control, NATIVE_ROOT_FLAG, context.prefix + root):
                continue
            raise RetentionRefused(
                RefusalReason.NO_MANIFESTS,
                f"{context.store.url}{root} has checkpoint objects, but no manifest has ever been "
                "seen there, so it is probably not the layout's root. Name the directory that contains "
                "<corpus>/manifests/, or use the files layout",
            )

    def _iter_absence_warnings(self, classification: Classification) -> Iterator[RunWarning]:
        """Yield warnings for an empty target and for unmatched rules, unless only one key was scanned."""
        if self._options.key is not None:
            return
        matched_rules = classification.matched_rules
        if not matched_rules:
            yield RunWarning(WarningCode.EMPTY_TARGET, url=self._context.target.url)
        # A non-ASCII rule is duplicated in the other Unicode form, and only one of the two must match.
        exempt_patterns = {"**", *get_unicode_variants([rule.match for rule in matched_rules])}
        for rule in self._context.rules.rules:
            if rule not in matched_rules and rule.match not in exempt_patterns:
                yield RunWarning(WarningCode.UNMATCHED_RULE, pattern=rule.match)


def _iter_task_batches(tasks: CheckpointsByTask) -> Iterator[CheckpointsByTask]:
    """Yield at least one batch, of a few tasks each, to bound memory."""
    batch: dict[str, Sequence[AssembledCheckpoint]] = {}
    checkpoint_count = 0
    for task_prefix in list(tasks):  # a copy of the items would keep the released tasks in memory
        checkpoints = tasks[task_prefix]
        if batch and checkpoint_count + len(checkpoints) > MAX_INLINE_ITEMS:
            yield batch
            batch = {}
            checkpoint_count = 0
        batch[task_prefix] = checkpoints
        checkpoint_count += len(checkpoints)
    yield batch


def iter_foreign_warnings(classification: Classification) -> Iterator[RunWarning]:
    """Yield a warning for each directory that is kept because it has its own control directory."""
    for path in sorted(classification.foreign_paths):
        yield RunWarning(WarningCode.NESTED_CONTROL_DIRECTORY, directory=path or ".")


def _iter_unclaimed_root_warnings(classification: Classification) -> Iterator[RunWarning]:
    for root in sorted(classification.unclaimed_native_roots):
        yield RunWarning(WarningCode.STRAY_MANIFESTS, root=root or "./")


def _evaluate_ambiguous_checkpoints(
    evaluator: CheckpointEvaluator, classification: Classification
) -> Iterator[Evaluation]:
    """Evaluate what has a checkpoint's files, but contains other checkpoints or is split between rules."""
    for candidate in classification.ambiguous_checkpoints:
        stored = StoredObject(
            object_id=candidate.id,
            corpus=candidate.rule.corpus,
            data_class="",
            created_at=candidate.last_modified,
            size=candidate.size,
        )
        yield evaluator.evaluate_unrecognized(stored, candidate.load_entries(), candidate.object_count)


def _evaluate_keep_files(
    evaluator: CheckpointEvaluator, classification: Classification
) -> Iterator[Evaluation]:
    """Evaluate the keep files themselves. They have no class, so they are kept even after their date."""
    for key, entry in sorted(classification.keep_files.items()):
        stored = StoredObject(key, corpus="", data_class="", created_at=entry.modified, size=entry.size)
        yield evaluator.evaluate_unrecognized(stored, (entry,), 1)
