"""Finds the evaluation of one key, checkpoint or directory in a scan, for `explain` and `delete`."""

from collections import Counter

from msgspec.structs import replace

from asyncret.collector.explanation import get_keep_condition
from asyncret.collector.model import Evaluation
from asyncret.collector.protocols import ScanOptions
from asyncret.core.details import DetailCode
from asyncret.core.errors import InvalidInput, RefusalReason, RetentionRefused
from asyncret.core.model import StoredObject, Verdict


class _DirectorySummary:
    """Sums the evaluations of the keys below `prefix`, in constant memory."""

    def __init__(self, prefix: str) -> None:
        self.object_counts: Counter[Verdict] = Counter()
        self._prefix = prefix
        self._size = 0
        self._newest: StoredObject | None = None
        self._enclosing_checkpoint: Evaluation | None = None

    def add_evaluation(self, evaluation: Evaluation) -> None:
        if evaluation.noncurrent_kind:
            return
        stored = evaluation.stored
        if stored.object_id.startswith(self._prefix):
            self.object_counts[evaluation.verdict] += evaluation.object_count
            self._size += stored.size
            if self._newest is None or stored.created_at > self._newest.created_at:
                self._newest = stored
        elif self._prefix.startswith(stored.object_id) and any(
            entry.key.startswith(self._prefix) for entry in evaluation.entries
        ):
            self._enclosing_checkpoint = evaluation

    def build_evaluation(self) -> Evaluation | None:
        """If no key is below `prefix` or their reasons differ, return the enclosing checkpoint's, if any."""
        verdicts = list(self.object_counts)
        if self._newest is None or len({verdict.reason for verdict in verdicts}) > 1:
            return self._enclosing_checkpoint
        verdict = verdicts[0] if len(verdicts) == 1 else Verdict(verdicts[0].reason)
        stored = replace(self._newest, object_id=self._prefix, size=self._size)
        return Evaluation(stored, verdict, entries=(), object_count=self.object_counts.total())


class KeySearch:
    """The sink of a scan with `scan_options`. `key` is an object's, or a checkpoint's or directory's name."""

    def __init__(self, key: str) -> None:
        self.scan_options = ScanOptions(key=key, include_all_keys=True)
        self._key = key
        self._match: Evaluation | None = None
        self._referencing_manifest_id: str | None = None
        self._directory = _DirectorySummary(f"{key}/")

    async def add_evaluations(self, evaluations: list[Evaluation]) -> None:
        for evaluation in evaluations:
            self._directory.add_evaluation(evaluation)
            has_key = any(entry.key == self._key for entry in evaluation.entries)
            if has_key or (self._match is None and self._is_named_by_key(evaluation)):
                self._match = evaluation
            elif evaluation.checkpoint and self._key in evaluation.checkpoint.objects:
                self._referencing_manifest_id = self._referencing_manifest_id or evaluation.stored.object_id

    def _is_named_by_key(self, evaluation: Evaluation) -> bool:
        """Whether `key` names all of `evaluation`, as opposed to one of its files."""
        return evaluation.stored.object_id in (self._key, f"{self._key}/")

    def get_evaluation(self, target: str) -> Evaluation:
        """Return the result. Raises `InvalidInput` if `key` is absent or a directory of mixed verdicts."""
        if evaluation := self._match or self._directory.build_evaluation():
            return evaluation
        if not self._directory.object_counts:
            raise InvalidInput(
                f"{target} has no object or checkpoint {self._key!r}; if it was deleted, `log --key` says why"
            )
        reason_counts = Counter[str]()
        for verdict, count in self._directory.object_counts.items():
            reason_counts[verdict.reason] += count
        summary = ", ".join(f"{count:,} {reason}" for reason, count in reason_counts.most_common())
        raise InvalidInput(
            f"{self._key!r} is a directory whose objects have different verdicts ({summary}); "
            "name one key or checkpoint in it, or use `plan --all`"
        )

    def get_deletable_evaluation(self, target: str) -> Evaluation:
        """Return the result. Raises `RetentionRefused` unless it is an eligible object or checkpoint."""
        key = self._key
        evaluation = self._match or self._directory.build_evaluation()
        if evaluation is None or (
            self._match is None and evaluation.verdict.eligible and not evaluation.checkpoint
        ):
            if self._directory.object_counts:
                raise RetentionRefused(
                    RefusalReason.DIRECTORY, f"{key} is a directory; name one object or checkpoint"
                )
            raise RetentionRefused(RefusalReason.ABSENT, f"{target} has no object or checkpoint {key!r}")
        verdict = evaluation.verdict
        if verdict.code is DetailCode.GRACE_PERIOD:
            raise RetentionRefused(
                RefusalReason(verdict.reason),
                f"{key} is pending: {verdict.detail}. Only `collect` starts a grace period",
            )
        if not verdict.eligible:
            cause = f"{verdict.reason} ({verdict.detail})" if verdict.detail else verdict.reason
            raise RetentionRefused(
                RefusalReason(verdict.reason),
                f"{key} is protected: {cause}. It is kept {get_keep_condition(verdict)}",
            )
        if (evaluation.object_count > 1 or self._match is None) and not self._is_named_by_key(evaluation):
            raise RetentionRefused(
                RefusalReason.PART_OF_CHECKPOINT,
                f"a checkpoint is deleted as a whole: delete {evaluation.stored.object_id}, not {key}",
            )
        if self._referencing_manifest_id:
            raise RetentionRefused(
                RefusalReason.REFERENCED,
                f"{key} is referenced by {self._referencing_manifest_id}; delete that first",
            )
        return evaluation
