"""The state of a target from which a decision is made."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from asyncret.coordination.hold_records import Hold
from asyncret.coordination.records import Notice
from asyncret.coordination.state_flags import FinishedTasks
from asyncret.coordination.strip_records import StripRecordReader
from asyncret.core.details import DetailCode
from asyncret.core.keys import KeySet, relativize_keys
from asyncret.core.model import Reason, StoredObject, Verdict
from asyncret.core.offload import run_cpu_bound, yield_to_event_loop
from asyncret.layouts.checkpoint import AssembledCheckpoint
from asyncret.layouts.metadata import CheckpointMetadata
from asyncret.layouts.rule import Rule
from asyncret.policy.decision import Decision, decide
from asyncret.policy.model import Policies
from asyncret.policy.protected_keys import ProtectedKeys
from asyncret.policy.protections import Protections
from asyncret.sources.bucket.archive_tiers import ArchiveTierResolver
from asyncret.sources.bucket.classification import Classification
from asyncret.sources.bucket.classifier import KeyClassifier
from asyncret.sources.bucket.context import ScanContext
from asyncret.sources.bucket.manifests import ManifestIndex
from asyncret.sources.protection.source import ProtectionEntries

ROUNDING_MARGIN_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class TargetSnapshot:
    """Every input of a decision at `now`, except the framework checkpoints.

    It is immutable, so each concurrent wave derives its own from that of the scan.
    """

    context: ScanContext
    now: float
    holds: Sequence[Hold] = ()
    protection_entries: Sequence[ProtectionEntries] = ()
    protections: Protections = field(default_factory=Protections)
    finished_tasks: FinishedTasks = field(default_factory=FinishedTasks)
    manifests: ManifestIndex = field(default_factory=ManifestIndex)
    archive_tiers: ArchiveTierResolver = field(default_factory=ArchiveTierResolver)  # shared by its copies
    strip_records: StripRecordReader | None = None  # None if no checkpoint has been or can be stripped

    def with_holds(self, holds: Sequence[Hold], notices: Iterable[Notice] = ()) -> Self:
        """Return a copy that protects the `holds` in force, and the newer holds announced by `notices`."""
        context = self.context
        claims = [(hold.kind, (*hold.keys, *hold.covers)) for hold in holds if hold.in_force]
        claims += ((notice.kind, tuple(notice.keys)) for notice in notices)

        def get_held_keys(hold_kind: str) -> Iterable[str]:
            held_keys = (key for kind, keys in claims if kind == hold_kind for key in keys)
            return relativize_keys(context.prefix, held_keys)

        protections = replace(
            self.protections,
            restoring=KeySet(get_held_keys("restore")),
            evidence=KeySet([*get_held_keys("evidence"), *context.reserved_keys, *context.mount_points]),
            pinned=KeySet(get_held_keys("pin")),
            restore_holds=_name_holds(holds, "restore", Reason.ACTIVE_RESTORE, context.prefix),
            evidence_holds=_name_holds(holds, "evidence", Reason.EVIDENCE_HOLD, context.prefix),
        )
        return replace(self, holds=holds, protections=protections)

    def with_protection_entries(self, sources: Sequence[ProtectionEntries]) -> Self:
        """Return a copy that also protects what `sources` name. An earlier read of a source still counts."""
        sources = tuple(dict.fromkeys((*self.protection_entries, *sources)))
        listed = tuple(keys for source in sources for keys in (source.keys, source.unrooted_keys))
        return replace(self, protection_entries=sources, protections=replace(self.protections, listed=listed))

    def with_keep_files(self) -> Self:
        """Return a copy that protects the directories of all keep files that have been found so far."""
        return replace(self, protections=replace(self.protections, keep_files=self.context.keep_files.keys))

    async def with_listed_keep_files(self, *listings: Classification) -> Self:
        """As `with_keep_files`, after reading those in `listings`."""
        for listing in listings:
            await self.context.keep_files.add_listed(listing.keep_files.values(), self.now)
        return self.with_keep_files()

    def with_listings(self, *listings: Classification) -> Self:
        """Return a copy with the links, excluded paths and write times of `listings`, the newest last."""
        link_targets = (key for listing in listings for key in listing.link_targets)
        marked_prefixes = {prefix for listing in listings for prefix in listing.archive_prefixes}
        # An archive that is the target itself is named by it.
        archives = self.context.archives.with_prefixes(marked_prefixes - {""})
        protections = replace(
            self.protections,
            linked=KeySet(select_linked_keys(self.context.target.prefix, link_targets)),
            foreign=KeySet(path for listing in listings for path in listing.excluded_paths),
            is_archived=archives.keeps if archives else None,
            archive_prefixes=tuple(marked_prefixes.union(archives.prefixes)),
            recognised=KeySet(path for listing in listings for path in listing.recognized_paths),
            last_writes=listings[-1].last_writes,
        )
        return replace(self, protections=protections)

    def create_classifier(
        self, *, expired_by: float, include_all_keys: bool = False, known_ids: Collection[str] = ()
    ) -> KeyClassifier:
        """Create a classifier that retains the keys of checkpoints that can have expired by `expired_by`."""
        context = self.context
        policies = context.policies
        retains_all_keys = include_all_keys or policies.may_strip or self.strip_records is not None

        def get_key_retention_cutoff(rule: Rule) -> float:
            return math.inf if retains_all_keys else _get_expiry_cutoff(policies, rule, expired_by)

        tasks_can_end = bool(self.finished_tasks) or any(policy.idle_after for policy in policies)
        return KeyClassifier(
            context.rules,
            get_key_retention_cutoff,
            owns_control=context.control is not None and not context.prefix,
            has_links=context.store.has_links,
            tracks_writes=tasks_can_end and bool(context.rules.frameworks),
            known_ids=known_ids,
            archives=context.archives,
        )

    def needs_metrics(self, checkpoint: AssembledCheckpoint) -> bool:
        """Whether `keep_best` ranks `checkpoint`, or it may be removed, which warns if it is the best."""
        policies = self.context.policies
        policy = policies.get(checkpoint.rule.corpus)
        if policy and (policy.keep_best or policy.drop_optimizer_after):
            return True
        return checkpoint.last_modified <= _get_expiry_cutoff(policies, checkpoint.rule, self.now)

    async def decide(
        self,
        metadata: CheckpointMetadata | None = None,
        plain_objects: Mapping[str, StoredObject] | None = None,
    ) -> Decision:
        """Decide on the manifests and on the framework checkpoints in `metadata`.

        Only `max_bytes` needs `plain_objects`. The result gives a verdict on any other object too.
        """
        metadata = metadata or CheckpointMetadata()
        objects = {**(plain_objects or {}), **self.manifests.objects, **metadata.objects}
        checkpoints = [*self.manifests.checkpoints.values(), *metadata.checkpoints]

        def compute_decision() -> Decision:
            task_ids = (checkpoint.task_id for checkpoint in checkpoints)
            protections = replace(
                self.protections,
                pointers=metadata.pointers,
                finished_tasks=self.finished_tasks.get_finish_times(task_ids),
            )
            return decide(
                objects,
                checkpoints,
                protections,
                self.context.policies,
                self.now,
                yield_point=yield_to_event_loop,
            )

        decision = await run_cpu_bound(compute_decision, len(checkpoints))
        if assumed_ids := decision.ranking.assumed_online_ids:
            store = self.context.store
            manifests = self.manifests.checkpoints
            if resolved := await self.archive_tiers.resolve_tiers(store, checkpoints, assumed_ids, manifests):
                checkpoints = resolved
                return await run_cpu_bound(compute_decision, len(checkpoints))
        return decision


def _get_expiry_cutoff(policies: Policies, rule: Rule, now: float) -> float:
    """Return the latest time at which a checkpoint of `rule` can have been written and expire by `now`."""
    policy = policies.get(rule.corpus)
    if policy and policy.has_cap:
        return math.inf
    max_age = policies.max_ages.get(rule.corpus, {}).get(rule.data_class)
    return -math.inf if max_age is None else now - max_age + ROUNDING_MARGIN_SECONDS


def _name_holds(holds: Iterable[Hold], kind: str, reason: Reason, prefix: str) -> ProtectedKeys:
    """Index the `holds` of `kind` that are in force by their keys below `prefix`."""
    verdicts: dict[str, Verdict] = {}
    for hold in holds:
        if hold.in_force and hold.kind == kind:
            verdict = Verdict(reason, DetailCode.HOLD, hold.describe())
            verdicts.update(dict.fromkeys(relativize_keys(prefix, (*hold.keys, *hold.covers)), verdict))
    return ProtectedKeys(verdicts, verdicts.__getitem__)


def select_linked_keys(target_prefix: str, link_targets: Iterable[str]) -> Iterable[str]:
    """Return the `link_targets` that are inside the target, relative to it.

    A link to the target itself, or to an ancestor, is an alternative path to it and protects nothing.
    """
    return filter(None, relativize_keys(target_prefix, link_targets))
