"""Whether an object has expired, regardless of what protects it."""

from collections.abc import Callable, Iterable

from asyncret.core.model import StoredObject, Verdict
from asyncret.policy import verdicts
from asyncret.policy.inputs import DecisionInputs
from asyncret.policy.model import Policies

# Returns an eligible verdict for an expired object, and otherwise the reason that it has not expired.
ExpiryFunction = Callable[[StoredObject], Verdict]


class PolicyExpiry:
    """Expiry under a corpus's policy: at the max age, or with a checkpoint that is beyond a cap."""

    def __init__(self, inputs: DecisionInputs, capped_ids: Iterable[str]) -> None:
        """`capped_ids` are the checkpoints beyond `max_checkpoints` or `max_bytes`."""
        self._policies = inputs.policies
        self._now = inputs.now
        self._checkpoints = inputs.checkpoints_by_id
        self._archive_prefixes = inputs.protections.archive_prefixes
        # For each capped checkpoint and each object that one references, the corpus of that checkpoint.
        self._capping_corpora: dict[str, str] = {}
        for checkpoint_id in inputs.iter_yielding(capped_ids):
            if stored := inputs.objects.get(checkpoint_id):
                self._capping_corpora[checkpoint_id] = stored.corpus
                self._capping_corpora.update(
                    (object_id, stored.corpus)
                    for object_id in self._checkpoints[checkpoint_id].objects
                    if object_id not in self._checkpoints
                )

    def get_expiry(self, stored: StoredObject) -> Verdict:
        """The `ExpiryFunction` of the policies."""
        max_ages = self._policies.max_ages.get(stored.corpus)
        if max_ages is None:
            return verdicts.NO_POLICY
        max_age = max_ages.get(stored.data_class)
        verdict = verdicts.CLASS_KEPT if max_age is None else verdicts.BELOW_MAX_AGE
        if max_age is not None and self._now - stored.created_at >= max_age:
            # A local copy keeps the modification time of its source, so it enters the archive already old.
            is_copy = stored.changed_at and stored.object_id.startswith(self._archive_prefixes)
            if not is_copy or self._now - stored.changed_at >= max_age:
                return verdicts.EXPIRED
            verdict = verdicts.RECENTLY_ARCHIVED
        if stored.object_id in self._capping_corpora and self._is_capped(stored):
            return verdicts.CAPPED
        return verdict

    def _is_capped(self, stored: StoredObject) -> bool:
        corpus = self._capping_corpora[stored.object_id]
        return stored.object_id in self._checkpoints or is_subject_to_cap(stored, corpus, self._policies)


def is_subject_to_cap(stored: StoredObject, corpus: str, policies: Policies) -> bool:
    """Whether a cap of `corpus` expires `stored` with the checkpoint that references it.

    A cap affects neither another corpus, nor a class without a max age other than `native_resume`.
    """
    return stored.corpus == corpus and (
        stored.data_class == "native_resume" or policies.expires_at(stored) is not None
    )
