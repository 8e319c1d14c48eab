"""Lists and evaluates a target's noncurrent items for a plan."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import anyio.lowlevel
from msgspec.structs import replace

from asyncret.collector.model import Evaluation
from asyncret.collector.protocols import EvaluationSink
from asyncret.core.details import NoncurrentKind
from asyncret.policy.model import Policies
from asyncret.sources.bucket.noncurrent import NoncurrentEvaluator
from asyncret.sources.bucket.noncurrent_items import NoncurrentItem, build_upload_item, build_version_items
from asyncret.sources.bucket.object_lock import ObjectLockChecker
from asyncret.sources.bucket.scan_scope import ListingScope
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret_backends.types import Version

KEY_BATCH_SIZE = 1000


def has_purge_policy(policies: Policies) -> bool:
    return any(policy.purge_after for policy in policies)


def has_abort_policy(policies: Policies) -> bool:
    return any(policy.abort_uploads_after for policy in policies)


async def scan_noncurrent(
    snapshot: TargetSnapshot, scope: ListingScope, locks: ObjectLockChecker, sink: EvaluationSink
) -> None:
    """Pass `sink` an evaluation of each noncurrent item in `scope` that a policy collects."""
    context = snapshot.context
    policies = context.policies
    if not (has_purge_policy(policies) or has_abort_policy(policies)):
        return
    evaluator = await NoncurrentEvaluator.create(snapshot, locks)
    if has_purge_policy(policies):
        await _evaluate_histories(evaluator, await scope.list_versions(context), sink)
    if has_abort_policy(policies):
        uploads = await scope.list_uploads(
            context, lambda key: evaluator.is_collected(key, NoncurrentKind.UPLOAD)
        )
        await sink(await evaluator.evaluate([build_upload_item(upload) for upload in uploads]))


async def _evaluate_histories(
    evaluator: NoncurrentEvaluator, histories: Mapping[str, list[Version]], sink: EvaluationSink
) -> None:
    keys = sorted(histories)
    evaluator.require_evidence(keys)
    for start in range(0, len(keys), KEY_BATCH_SIZE):
        items: list[NoncurrentItem] = []
        for key in keys[start : start + KEY_BATCH_SIZE]:
            key_items = build_version_items(histories[key])
            if key_items and evaluator.is_collected(key, NoncurrentKind.VERSION):
                items += key_items
        await sink(list(_merge_eligible_by_key(await evaluator.evaluate(items))))
        await anyio.lowlevel.checkpoint()


def _merge_eligible_by_key(evaluations: Sequence[Evaluation]) -> Iterator[Evaluation]:
    """Merge the eligible items of each key into one evaluation, and so one unit, with its markers last."""
    yield from (evaluation for evaluation in evaluations if not evaluation.verdict.eligible)
    eligible = (evaluation for evaluation in evaluations if evaluation.verdict.eligible)
    for _, group in groupby(eligible, lambda evaluation: evaluation.stored.object_id):
        members = sorted(group, key=_is_marker)
        entries = tuple(entry for member in members for entry in member.entries)
        yield replace(
            members[0],
            stored=replace(members[0].stored, size=sum(entry.size for entry in entries)),
            entries=entries,
            object_count=len(entries),
            trailing_count=sum(map(_is_marker, members)),
        )


def _is_marker(evaluation: Evaluation) -> bool:
    return evaluation.noncurrent_kind is NoncurrentKind.MARKER
