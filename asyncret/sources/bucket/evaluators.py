"""The evaluators of plain objects, native manifests and framework checkpoints.

An evaluator turns a selection of listed objects into evaluations. The scan and the revalidation of a
wave use the same evaluators, and differ only in the selection: all that was listed, or the wave's keys.
Scopes are evaluated in `sources/scopes/evaluator.py`, and old versions and uploads in `noncurrent.py`.
"""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Self

from asyncret.collector.model import Entries, Evaluation
from asyncret.core.model import Checkpoint, StoredObject, Verdict
from asyncret.core.offload import iter_cooperatively
from asyncret.core.strip_selection import StripSelection
from asyncret.layouts.checkpoint import AssembledCheckpoint, CheckpointsByTask
from asyncret.layouts.metadata import CheckpointMetadata, load_checkpoint_metadata
from asyncret.layouts.reference_files import ReferenceFiles
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret.layouts.stripping import select_optimizer_files
from asyncret.policy.decision import Decision
from asyncret.sources.bucket.manifests import ManifestIndex
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret_backends.types import ObjectInfo


@dataclass(frozen=True)
class PlainObjectEvaluator:
    """Evaluates objects that belong to no checkpoint or scope. Its loops run once for every key."""

    decision: Decision

    def evaluate(
        self, rule: Rule, entries: Iterable[ObjectInfo], capped_keys: Container[str] = ()
    ) -> list[Evaluation]:
        """Evaluate `entries`, which `rule` matches.

        `capped_keys` were planned with a checkpoint beyond a cap, which may be deleted by now.
        """
        get_verdict = self.decision.get_verdict
        evaluations = []
        for entry in entries:
            stored = rule.build_stored_object(entry)
            verdict = get_verdict(stored, capped=entry.key in capped_keys)
            evaluations.append(Evaluation(stored, verdict, (entry,)))
        return evaluations

    def split_kept(
        self, rule: Rule, entries: Iterable[ObjectInfo]
    ) -> tuple[list[Evaluation], list[ObjectInfo]]:
        """Return the evaluations of the kept `entries`, and the eligible entries themselves.

        This is the streaming form of `evaluate`, for a listing whose later pages can still protect a key.
        """
        get_verdict = self.decision.get_verdict
        kept = []
        eligible = []
        for entry in entries:
            stored = rule.build_stored_object(entry)
            verdict = get_verdict(stored)
            if verdict.eligible:
                eligible.append(entry)
            else:
                kept.append(Evaluation(stored, verdict, (entry,)))
        return kept, eligible


@dataclass(frozen=True)
class ManifestEvaluator:
    """Evaluates native manifests, each of which is one object and one checkpoint."""

    decision: Decision
    rules: Rules
    manifests: ManifestIndex

    def evaluate(
        self, entries: Iterable[ObjectInfo], capped_keys: Container[str] = ()
    ) -> Iterator[Evaluation]:
        """Evaluate `entries`, whose keys are in `manifests`. `capped_keys` is as for plain objects."""
        for entry in entries:
            stored = self.rules.get_rule(entry.key).build_stored_object(entry)
            verdict = self.decision.get_verdict(stored, capped=entry.key in capped_keys)
            yield Evaluation(stored, verdict, (entry,), checkpoint=self.manifests.checkpoints[entry.key])


@dataclass(frozen=True)
class CheckpointEvaluator:
    """Evaluates the framework checkpoints of `tasks`. Each is kept or deleted with all its files."""

    decision: Decision
    rules: Rules
    tasks: CheckpointsByTask
    metadata: CheckpointMetadata
    stripped_ids: Container[str]

    @classmethod
    async def create(
        cls,
        snapshot: TargetSnapshot,
        tasks: CheckpointsByTask,
        reference_files: ReferenceFiles,
        *,
        partially_deleted_ids: Collection[str] = (),
        plain_objects: Mapping[str, StoredObject] | None = None,
    ) -> Self:
        """Read the state files of `tasks`, and decide on their checkpoints."""
        context = snapshot.context
        stripped_files = {}
        if snapshot.strip_records:
            checkpoints = (checkpoint for task in tasks.values() for checkpoint in task)
            stripped_files = await snapshot.strip_records.find_missing_files(checkpoints)
        metadata = await load_checkpoint_metadata(
            tasks,
            reference_files,
            context.state_reader,
            context.rules,
            context.policies,
            partially_deleted_ids,
            stripped_files,
            needs_metrics=snapshot.needs_metrics,
        )
        decision = await snapshot.decide(metadata, plain_objects)
        return cls(decision, context.rules, tasks, metadata, stripped_files.keys())

    def evaluate(
        self, checkpoint_ids: Container[str] | None = None, *, include_all_keys: bool
    ) -> Iterator[Evaluation]:
        """Evaluate the checkpoints in `checkpoint_ids`, or all of them for None.

        The evaluation of a kept checkpoint has entries only if `include_all_keys` is set or it is old
        enough to be stripped.
        """
        all_assembled = (assembled for task in self.tasks.values() for assembled in task)
        pairs = zip(all_assembled, self.metadata.checkpoints, strict=True)
        for assembled, checkpoint in iter_cooperatively(pairs):
            if checkpoint_ids is None or assembled.id in checkpoint_ids:
                yield self._evaluate_checkpoint(assembled, checkpoint, include_all_keys=include_all_keys)

    def evaluate_unrecognized(self, stored: StoredObject, entries: Entries, object_count: int) -> Evaluation:
        """Evaluate files that no layout reads as one checkpoint. `stored` has no class, so they are kept."""
        return Evaluation(stored, self.decision.get_verdict(stored), entries, object_count)

    def _evaluate_checkpoint(
        self, assembled: AssembledCheckpoint, checkpoint: Checkpoint, *, include_all_keys: bool
    ) -> Evaluation:
        decision = self.decision
        stored = self.metadata.objects[assembled.id]
        verdict = decision.get_verdict(stored)
        strip = StripSelection()
        if verdict.eligible:
            entries, leading_count, trailing_count = assembled.load_in_delete_order()
            # A manifest that names any one file keeps the whole checkpoint, and so does another rule.
            verdict = decision.get_checkpoint_verdict(stored, (entry.key for entry in entries))
            if verdict.eligible and len(self.rules.rules) > 1:
                verdict = self._find_file_protection(assembled.rule, entries) or verdict
        elif assembled.id in decision.ranking.strip_candidates:
            entries = assembled.load_entries()
            leading_count = trailing_count = 0
            strip = self._select_strip(assembled, stored, entries)
        elif include_all_keys:
            entries = assembled.load_entries()
            leading_count = trailing_count = 0
        else:
            return Evaluation(stored, verdict, (), assembled.object_count, checkpoint)
        return Evaluation(
            stored=stored,
            verdict=verdict,
            entries=entries,
            object_count=assembled.object_count,
            checkpoint=checkpoint,
            leading_count=leading_count,
            trailing_count=trailing_count,
            is_required_checkpoint=assembled.id in decision.ranking.required_ids,
            strip=strip,
        )

    def _select_strip(
        self, assembled: AssembledCheckpoint, stored: StoredObject, entries: Entries
    ) -> StripSelection:
        """Select the optimizer files of a kept checkpoint, or nothing if it must stay as it is."""
        strip = select_optimizer_files(assembled, entries)
        keys = (entry.key for entry in entries)
        may_strip = self.decision.may_strip(stored, keys, is_loaded_with_best=strip.is_loaded_with_best)
        if not may_strip or (strip.entries and self._find_file_protection(assembled.rule, strip.entries)):
            return StripSelection()
        return strip

    def _find_file_protection(self, checkpoint_rule: Rule, entries: Sequence[ObjectInfo]) -> Verdict | None:
        """Return the verdict on the first of `entries` that a rule other than `checkpoint_rule` keeps."""
        for rule, matched in self.rules.group_by_rule(sorted(entries, key=attrgetter("key"))):
            if rule is checkpoint_rule:
                continue
            for entry in matched:
                verdict = self.decision.get_verdict(rule.build_stored_object(entry))
                if not verdict.eligible:
                    return verdict
        return None


def index_by_id(evaluations: Iterable[Evaluation]) -> dict[str, Evaluation]:
    return {evaluation.stored.object_id: evaluation for evaluation in evaluations}
