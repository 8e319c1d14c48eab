"""The verdict on old versions, delete markers and unfinished uploads, which have their key's protections."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from asyncret.core.details import NoncurrentKind
from asyncret.core.model import Reason, StoredObject, Verdict
from asyncret.policy import verdicts
from asyncret.policy.decision import Decision
from asyncret.policy.keep_if import evaluate_keep_if
from asyncret.policy.model import Policies


class HiddenCheckpoint(NamedTuple):
    """A checkpoint behind delete markers, as far as its keys identify it."""

    checkpoint_id: str
    task_id: str
    sequence: int | None


def get_noncurrent_max_age(policies: Policies, corpus: str, kind: NoncurrentKind) -> float | None:
    """The seconds for which `corpus` keeps an item of `kind`. None if it does not collect that kind."""
    policy = policies.get(corpus)
    if policy is None:
        return None
    return policy.abort_uploads_after if kind is NoncurrentKind.UPLOAD else policy.purge_after


class NoncurrentDecision:
    """Gives the verdict on noncurrent items, from two decisions on their keys."""

    def __init__(self, with_manifests: Decision, without_manifests: Decision, policies: Policies) -> None:
        """`with_manifests` must treat every existing manifest as kept."""
        self._with_manifests = with_manifests
        self._without_manifests = without_manifests
        self._policies = policies
        self._now = with_manifests.now

    def get_verdict(
        self,
        kind: NoncurrentKind,
        stored: StoredObject,
        part_of: Sequence[HiddenCheckpoint],
        *,
        is_hidden: bool,
        in_scope: bool = False,
    ) -> Verdict:
        """The verdict on one noncurrent item.

        Args:
            kind: The kind of item.
            stored: Its key, with the time at which it became noncurrent or was last written to.
            part_of: The checkpoints that the key could belong to, for `keep_if`.
            is_hidden: The key has no current version, so a manifest that references it needs an old one.
            in_scope: The key's scope has its own policy, so the max age of its class does not apply.
        """
        verdict = self._get_key_verdict(kind, stored, is_hidden=is_hidden, in_scope=in_scope)
        if verdict.eligible and stored.keep_if and kind is not NoncurrentKind.UPLOAD:
            verdict = self._evaluate_keep_if(stored, part_of) or verdict
        if verdict.eligible:
            max_age = get_noncurrent_max_age(self._policies, stored.corpus, kind)
            is_expired = max_age is not None and self._now - stored.created_at >= max_age
            verdict = verdicts.EXPIRED if is_expired else verdicts.BELOW_MAX_AGE
        return verdict._replace(noncurrent_kind=kind)

    def _get_key_verdict(
        self, kind: NoncurrentKind, stored: StoredObject, *, is_hidden: bool, in_scope: bool
    ) -> Verdict:
        """The verdict that the key would have at any age, apart from its `keep_if`."""
        stored = replace(stored, keep_if="")
        is_upload = kind is NoncurrentKind.UPLOAD
        if is_upload:  # it is not an object yet, so it has no class that could keep it
            stored = replace(stored, data_class="native_resume")
        expiry = self._get_eventual_expiry(stored, ignores_class=in_scope or is_upload)
        verdict = self._with_manifests.apply_protections(stored, expiry)
        if is_hidden or verdict.eligible or verdict.reason is Reason.ACTIVE_RESTORE:
            return verdict
        # The current version satisfies the manifests that reference the key.
        return self._without_manifests.apply_protections(stored, expiry)

    def _get_eventual_expiry(self, stored: StoredObject, *, ignores_class: bool) -> Verdict:
        """Whether the policy can ever expire the key. If it cannot, the old versions are kept too."""
        policy = self._policies.get(stored.corpus)
        if policy is None:
            return verdicts.NO_POLICY
        can_be_capped = policy.has_cap and stored.data_class == "native_resume"
        has_max_age = self._policies.expires_at(stored) is not None
        return verdicts.EXPIRED if ignores_class or can_be_capped or has_max_age else verdicts.CLASS_KEPT

    def _evaluate_keep_if(
        self, stored: StoredObject, checkpoints: Sequence[HiddenCheckpoint]
    ) -> Verdict | None:
        if not checkpoints:
            return evaluate_keep_if(stored, None, self._now)
        for checkpoint in checkpoints:
            as_checkpoint = replace(stored, object_id=checkpoint.checkpoint_id)
            if verdict := evaluate_keep_if(as_checkpoint, checkpoint, self._now):
                return verdict
        return None
