"""The evaluator of noncurrent items, for both planning and revalidation."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import msgspec

from asyncret.collector.model import Evaluation
from asyncret.core.details import DetailCode, NoncurrentKind
from asyncret.core.keys import CONTROL_PREFIX, get_parent_prefix
from asyncret.core.model import Reason, StoredObject, Verdict
from asyncret.layouts.framework import CompositeFramework
from asyncret.layouts.matcher import NameMatch, get_matcher
from asyncret.layouts.native import MANIFEST_KEY_PATTERN
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret.layouts.scope_keys import (
    FIRST_VERSION_PATH_PATTERN,
    RECORD_PATH_PATTERN,
    get_scope_corpus,
    get_scope_prefix,
    is_managed_scope_key,
    is_scope_key,
    parse_record_number,
)
from asyncret.policy.noncurrent import HiddenCheckpoint, NoncurrentDecision, get_noncurrent_max_age
from asyncret.sources.bucket.delete_markers import is_versioned
from asyncret.sources.bucket.manifests import ManifestIndex
from asyncret.sources.bucket.noncurrent_items import NoncurrentItem
from asyncret.sources.bucket.object_lock import ObjectLockChecker
from asyncret.sources.bucket.snapshot import TargetSnapshot
from asyncret.sources.bucket.version_evidence import VersionEvidence
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import NULL_VERSION_ID, ObjectInfo, Version

_HIDES_KEPT_VERSION = Verdict(
    Reason.REFERENCED, DetailCode.HIDES_KEPT_VERSION, noncurrent_kind=NoncurrentKind.MARKER
)
_NEEDED_BY_SCOPE = Verdict(
    Reason.REFERENCED, DetailCode.NEEDED_BY_SCOPE, noncurrent_kind=NoncurrentKind.VERSION
)
_REUSABLE_VERSION_ID = Verdict(
    Reason.NOT_EXPIRED, DetailCode.REUSABLE_VERSION_ID, noncurrent_kind=NoncurrentKind.VERSION
)
_UNDATED_UPLOAD = Verdict(
    Reason.NOT_EXPIRED, DetailCode.UNDATED_UPLOAD, noncurrent_kind=NoncurrentKind.UPLOAD
)


class NoncurrentEvaluator:
    """Evaluates noncurrent items by what the decision says of their keys. Build it with `create`."""

    def __init__(
        self, snapshot: TargetSnapshot, locks: ObjectLockChecker, decision: NoncurrentDecision
    ) -> None:
        self._context = snapshot.context
        self._protections = snapshot.protections
        self._locks = locks
        self._decision = decision
        self._is_versioned: bool | None = None  # None: not asked yet
        self._evidence: VersionEvidence | None = None  # None in a wave, whose plan has checked it

    @classmethod
    async def create(cls, snapshot: TargetSnapshot, locks: ObjectLockChecker) -> Self:
        # With no pending deletions, every manifest that exists keeps what it references.
        protections = replace(snapshot.protections, pending_deletions={}, over_budget=())
        snapshot = replace(snapshot, protections=protections)
        with_manifests = await snapshot.decide()
        without_manifests = await replace(snapshot, manifests=ManifestIndex()).decide()
        decision = NoncurrentDecision(with_manifests, without_manifests, snapshot.context.policies)
        return cls(snapshot, locks, decision)

    def require_evidence(self, sorted_keys: Sequence[str]) -> None:
        """Make `auto` check a bare number against `sorted_keys`, the keys of a whole version listing."""
        self._evidence = VersionEvidence(sorted_keys)

    def is_collected(self, key: str, kind: NoncurrentKind) -> bool:
        """Whether the policy of `key` expires its items of this `kind` at all."""
        if f"/{CONTROL_PREFIX}" in f"/{key}":
            return False
        if is_scope_key(key):
            corpus = self._get_scope_policy_corpus(key)
        else:
            corpus = self._context.rules.get_rule(key).build_stored_object(ObjectInfo(key, "", 0, 0)).corpus
        return get_noncurrent_max_age(self._context.policies, corpus, kind) is not None

    async def evaluate(
        self, items: Sequence[NoncurrentItem], planned_ids: Collection[str] | None = None
    ) -> list[Evaluation]:
        """Return an evaluation for each of `items`, in which those of one key are adjacent and oldest first.

        In a wave, an item that is not among `planned_ids` will remain, even if it is eligible.
        """
        evaluations = await self._evaluate_by_policy(items)
        eligible_versions = [
            (item.listed, evaluation)
            for item, evaluation in zip(items, evaluations, strict=True)
            if evaluation.verdict.eligible and isinstance(item.listed, Version)
        ]
        await self._keep_reusable_ids(
            [evaluation for version, evaluation in eligible_versions if version.version_id == NULL_VERSION_ID]
        )
        if self._locks.is_enabled:
            await map_concurrently(lambda pair: self._keep_if_locked(*pair), eligible_versions)
        _keep_covering_markers(items, evaluations, planned_ids)
        return evaluations

    async def _evaluate_by_policy(self, items: Sequence[NoncurrentItem]) -> list[Evaluation]:
        keys = (item.listed.key for item in items)
        scope_prefixes = sorted({get_scope_prefix(key) for key in keys if is_scope_key(key)})
        references = await map_concurrently(
            self._context.scope_evaluator.find_referenced_keys, scope_prefixes
        )
        references_by_scope = dict(zip(scope_prefixes, references, strict=True))
        return [
            self._evaluate_scope_item(item, references_by_scope[get_scope_prefix(item.listed.key)])
            if is_scope_key(item.listed.key)
            else self._evaluate_item(item)
            for item in items
        ]

    def _evaluate_item(self, item: NoncurrentItem) -> Evaluation:
        stored = self._build_stored_object(item)
        verdict = self._get_checkpoint_hold_verdict(item) or self._decision.get_verdict(
            item.kind, stored, self._find_hidden_checkpoints(stored), is_hidden=item.is_hidden
        )
        return _build_evaluation(item, stored, verdict)

    def _evaluate_scope_item(
        self, item: NoncurrentItem, referenced_keys: Collection[str] | None
    ) -> Evaluation:
        """For a file history or named data. `referenced_keys` is None if the run keeps its whole scope."""
        key = item.listed.key
        scope_prefix = get_scope_prefix(key)
        is_managed = referenced_keys is not None and is_managed_scope_key(key)
        stored = msgspec.structs.replace(
            self._build_stored_object(item),
            corpus=self._get_scope_policy_corpus(key),
            data_class="native_resume" if is_managed else "",
        )
        checkpoints = []
        if RECORD_PATH_PATTERN.fullmatch(key, len(scope_prefix)):
            checkpoints.append(HiddenCheckpoint(key, scope_prefix[:-1], parse_record_number(key)))
        verdict = self._decision.get_verdict(
            item.kind, stored, checkpoints, is_hidden=item.is_hidden, in_scope=True
        )
        is_needed = key in (referenced_keys or ()) or FIRST_VERSION_PATH_PATTERN.fullmatch(
            key, len(scope_prefix)
        )
        if verdict.eligible and item.is_hidden and is_needed:
            verdict = _NEEDED_BY_SCOPE
        return _build_evaluation(item, stored, verdict)

    def _get_scope_policy_corpus(self, key: str) -> str:
        return self._context.rules.get_rule(key).get_policy_corpus(get_scope_corpus(key))

    def _build_stored_object(self, item: NoncurrentItem) -> StoredObject:
        """Describe `item` by its object key, and with the age since it became inactive."""
        key = item.listed.key
        rule = self._context.rules.get_rule(key)
        stored = rule.build_stored_object(msgspec.structs.replace(item.entry, key=key, changed=0.0))
        return msgspec.structs.replace(
            stored,
            data_class=rule.data_class if self._is_checkpoint_file(key, rule) else stored.data_class,
            created_at=item.inactive_since or 0,
        )

    def _is_checkpoint_file(self, key: str, rule: Rule) -> bool:
        """Once a checkpoint is hidden, only names show what it was."""
        evidence = self._evidence if isinstance(rule.layout, CompositeFramework) else None
        return any(
            match.path and (evidence is None or evidence.supports(matcher, match))
            for matcher in map(get_matcher, self._context.rules.get_frameworks(key))
            for match in matcher.iter_enclosing_matches(key)
        )

    def _find_hidden_checkpoints(self, stored: StoredObject) -> list[HiddenCheckpoint]:
        """The checkpoints on which the `keep_if` of `stored` is evaluated."""
        if not stored.keep_if:
            return []
        key = stored.object_id
        if any(MANIFEST_KEY_PATTERN.fullmatch(key, len(root)) for root in self._context.rules.native_roots):
            task_prefix = get_parent_prefix(key)
            name = key[len(task_prefix) : -len(".json")]
            # A manifest with a non-numeric name has its step only in its body, and an unknown step keeps it.
            return [HiddenCheckpoint(key, task_prefix[:-1], int(name) if name.isdecimal() else None)]
        return [
            HiddenCheckpoint(match.id, get_parent_prefix(match.id)[:-1], match.step)
            for match in _iter_checkpoint_matches(self._context.rules, key)
        ]

    def _get_checkpoint_hold_verdict(self, item: NoncurrentItem) -> Verdict | None:
        """A hold on any part of a checkpoint keeps the noncurrent items of all its files."""
        holds = (
            (self._protections.restoring, Reason.ACTIVE_RESTORE),
            *((keys, Reason.EVIDENCE_HOLD) for keys in self._protections.evidence_sets),
        )
        for held_keys, reason in holds:
            matches = _iter_checkpoint_matches(self._context.rules, item.listed.key)
            if held_keys and any(held_keys.overlaps(match.path) for match in matches):
                return Verdict(reason, noncurrent_kind=item.kind)
        return None

    async def _keep_reusable_ids(self, null_versions: Sequence[Evaluation]) -> None:
        """Unless versioning is on, a new write takes the null version id, and would be deleted instead."""
        if null_versions and self._is_versioned is None:
            self._is_versioned = await is_versioned(self._context.target)
        if not self._is_versioned:
            for evaluation in null_versions:
                evaluation.verdict = _REUSABLE_VERSION_ID

    async def _keep_if_locked(self, version: Version, evaluation: Evaluation) -> None:
        if version.is_marker:
            return
        if verdict := await self._locks.get_verdict(version.key, version.version_id):
            evaluation.verdict = verdict._replace(noncurrent_kind=NoncurrentKind.VERSION)


def find_checkpoint_prefixes(rules: Rules, keys: Iterable[str]) -> set[str]:
    """Return the directories in which a keep file, at any depth, keeps the noncurrent items of `keys`."""
    return {
        f"{match.path}/"
        for key in keys
        for match in _iter_checkpoint_matches(rules, key)
        if match.path != key
    }


def _iter_checkpoint_matches(rules: Rules, key: str) -> Iterator[NameMatch]:
    """Yield each checkpoint that `key`, by its name, could be a part of."""
    for framework in rules.get_frameworks(key):
        yield from get_matcher(framework).iter_enclosing_matches(key)


def _build_evaluation(item: NoncurrentItem, stored: StoredObject, verdict: Verdict) -> Evaluation:
    if verdict.eligible and item.inactive_since is None:
        verdict = _UNDATED_UPLOAD
    return Evaluation(stored, verdict, (item.entry,), noncurrent_kind=item.kind)


def _keep_covering_markers(
    items: Sequence[NoncurrentItem], evaluations: Sequence[Evaluation], planned_ids: Collection[str] | None
) -> None:
    """Keep each delete marker above a version that remains, which could otherwise become current."""
    keys_with_remaining_version: set[str] = set()
    for item, evaluation in zip(items, evaluations, strict=True):
        key = item.listed.key
        is_covering = item.kind is NoncurrentKind.MARKER and key in keys_with_remaining_version
        if is_covering and evaluation.verdict.eligible:
            evaluation.verdict = _HIDES_KEPT_VERSION
        is_purged = evaluation.verdict.eligible and (planned_ids is None or item.entry.key in planned_ids)
        if not is_purged and item.kind is not NoncurrentKind.UPLOAD:
            keys_with_remaining_version.add(key)
