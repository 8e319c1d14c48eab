"""`max_bytes`: the checkpoints that must expire for a corpus to fit."""

from collections import Counter
from collections.abc import Callable

from asyncret.core.model import Reason, StoredObject, Verdict
from asyncret.policy import verdicts
from asyncret.policy.expiry import is_subject_to_cap
from asyncret.policy.inputs import DecisionInputs

# The verdicts of an object that is deleted once nothing references it.
_UNPROTECTED_VERDICTS = (
    verdicts.EXPIRED,
    verdicts.CAPPED,
    verdicts.REFERENCED,
    verdicts.BEST_OF_KEPT_CHECKPOINT,
    verdicts.SPLIT_PART,
)


class SizeLimit:
    """Applies `max_bytes` to the objects that a decision without it keeps."""

    def __init__(self, inputs: DecisionInputs, get_verdict: Callable[..., Verdict]) -> None:
        """`get_verdict` is the `Decision.get_verdict` of that decision."""
        self._inputs = inputs
        self._get_verdict = get_verdict
        self._kept: dict[str, StoredObject] = {}
        is_archived = inputs.protections.is_archived
        for object_id, stored in inputs.iter_yielding(inputs.objects.items()):
            verdict = get_verdict(stored)
            is_unclaimed = verdict.reason is Reason.UNKNOWN_CLASS or (is_archived and is_archived(object_id))
            if is_unclaimed and stored.corpus:
                # What no rule recognises, such as a data set beside the runs, counts towards no corpus.
                self._kept[object_id] = StoredObject(object_id, "", "", stored.created_at)
            elif not verdict.eligible:
                self._kept[object_id] = stored

    def find_over_budget(self, corpus: str, max_bytes: int) -> set[str]:
        """The ids of the oldest checkpoints of `corpus`, as many as must expire for the rest to fit.

        A shared object frees its bytes only with the last checkpoint that references it.
        """
        iter_yielding = self._inputs.iter_yielding
        kept = self._kept
        total_bytes = sum(stored.size for stored in iter_yielding(kept.values()) if stored.corpus == corpus)
        reference_counts = Counter(
            target_id for object_id in iter_yielding(kept) for target_id in self._get_references(object_id)
        )
        expired_ids: set[str] = set()
        for candidate in iter_yielding(self._list_candidates(corpus)):
            if total_bytes <= max_bytes:
                break
            expired_ids.add(candidate.object_id)
            freed = [] if reference_counts[candidate.object_id] else [candidate]
            while freed:
                stored = freed.pop()
                if stored.corpus == corpus:
                    total_bytes -= stored.size
                for target_id in self._get_references(stored.object_id):
                    reference_counts[target_id] -= 1
                    if reference_counts[target_id] or target_id not in kept:
                        continue
                    if target_id in expired_ids or self._is_freed_with_referrer(kept[target_id], corpus):
                        freed.append(kept[target_id])
        return expired_ids

    def _list_candidates(self, corpus: str) -> list[StoredObject]:
        """The checkpoints of `corpus` that a cap can expire, by time and then by step."""
        candidates = []
        by_step = sorted(self._inputs.checkpoints_by_id.values(), key=lambda checkpoint: checkpoint.sequence)
        for checkpoint in self._inputs.iter_yielding(by_step):
            if checkpoint.is_native and not checkpoint.complete:
                continue
            stored = self._kept.get(checkpoint.checkpoint_id)
            if stored and stored.corpus == corpus and self._is_unprotected(stored, capped=True):
                candidates.append(stored)
        return sorted(candidates, key=lambda stored: stored.created_at)

    def _get_references(self, object_id: str) -> set[str]:
        checkpoint = self._inputs.checkpoints_by_id.get(object_id)
        if checkpoint is None:
            return set()
        target_ids = checkpoint.traits.referenced_ids if checkpoint.traits else checkpoint.objects
        return set(target_ids) - {object_id}

    def _is_freed_with_referrer(self, stored: StoredObject, corpus: str) -> bool:
        """Whether `stored` is deleted when a cap of `corpus` expires the last checkpoint to reference it."""
        is_checkpoint = stored.object_id in self._inputs.checkpoints_by_id
        capped = not is_checkpoint and is_subject_to_cap(stored, corpus, self._inputs.policies)
        return self._is_unprotected(stored, capped=capped)

    def _is_unprotected(self, stored: StoredObject, *, capped: bool) -> bool:
        return self._get_verdict(stored, capped=capped) in _UNPROTECTED_VERDICTS
