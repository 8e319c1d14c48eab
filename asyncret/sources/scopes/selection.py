"""Selects the records that a scope's policy retains, and derives every verdict from them. It does no I/O."""

from collections.abc import Collection
from dataclasses import dataclass

from asyncret.collector.model import Evaluation
from asyncret.core.keys import get_parent_prefix
from asyncret.core.model import Checkpoint, StoredObject
from asyncret.core.offload import yield_to_event_loop
from asyncret.layouts.rules import Rules
from asyncret.layouts.scope_keys import (
    build_record_key,
    build_scope_prefix,
    is_managed_scope_key,
    parse_record_number,
)
from asyncret.policy.protections import Protections
from asyncret.policy.scope_retention import decide_scope, select_retained, select_retained_versions
from asyncret.sources.scopes.reader import ScopeSnapshot, get_write_time
from asyncret.sources.scopes.records import BoundaryRecord, VersionRecord
from asyncret_backends.types import ObjectInfo

SCOPE_CORPUS_LABEL = "(scope)"  # what reports show as the corpus, since no corpus's policy applies


@dataclass(frozen=True, kw_only=True)
class TrimRequest:
    """What a host asks of a trim in addition to, or instead of, the stored policies."""

    committed_key: str | None = None  # the record that triggered the trim, which is retained
    keep_ids: Collection[str] | None = None  # retain only these boundaries, and the newest
    owners: Collection[str] | None = None  # delete the items of all other owners
    item_id: str | None = None  # delete only this item
    version: int | None = None  # with `item_id`: delete only this version of it


def select_retained_boundaries(scope: ScopeSnapshot, request: TrimRequest) -> list[str]:
    """Return the keys of the records that a file history retains."""
    boundaries = scope.get_records(BoundaryRecord)
    if not boundaries:
        return []
    *older, newest = boundaries
    if request.keep_ids is not None:
        return [*(boundary.key for boundary in older if boundary.record.id in request.keep_ids), newest.key]
    keep_count = None if newest.record.keep == "unbounded" else newest.record.keep
    return select_retained([boundary.key for boundary in boundaries], keep_count, request.committed_key)


def select_retained_item_records(
    scope: ScopeSnapshot, request: TrimRequest, now: float, *, has_run_ended: bool
) -> list[str]:
    """Return the keys of the records that a named item retains.

    `has_run_ended` tells whether the job or workflow that bounds the item's lifetime has ended.
    """
    versions = scope.get_versions()
    if not versions:
        return []
    latest = versions[-1].record
    all_keys = [loaded.key for loaded in scope.records]
    if request.owners is not None:
        return all_keys if latest.owner in request.owners else []
    if request.item_id is not None:
        if request.item_id != latest.item or request.version == latest.version:
            return all_keys
        if request.version is None:
            return []
        return [version.key for version in versions if version.record.version != request.version]

    policy = latest.policy
    if isinstance(policy.lifetime, str):
        is_expired = has_run_ended
    else:
        is_expired = now - get_write_time(versions[-1]) >= policy.lifetime
    ages = [(version.key, now - get_write_time(version)) for version in versions]
    retained = [] if is_expired else select_retained_versions(ages, policy.versions, policy.version_seconds)
    return [key for key in all_keys if key in retained or key == request.committed_key]


def evaluate_scope_objects(
    scope: ScopeSnapshot, retained_keys: Collection[str], rules: Rules, protections: Protections, now: float
) -> list[Evaluation]:
    """Evaluate each object in `scope`, given the keys of the records that its policy retains."""
    records = _build_record_checkpoints(scope)
    first_versions = {
        loaded.key: Checkpoint(
            loaded.key, scope.prefix, sequence=0, complete=False, objects=loaded.object_keys
        )
        for loaded in scope.first_versions
    }
    objects = {
        entry.key: _build_stored_object(entry, rules, is_first_version=entry.key in first_versions)
        for entry in scope.entries
    }
    checkpoints = [*records.values(), *first_versions.values()]
    decision = decide_scope(
        objects, checkpoints, retained_keys, protections, now, yield_point=yield_to_event_loop
    )
    evaluations = []
    for entry in scope.entries:
        stored = objects[entry.key]
        verdict = decision.get_verdict(stored)
        evaluations.append(Evaluation(stored, verdict, (entry,), checkpoint=records.get(entry.key)))
    return evaluations


def _build_record_checkpoints(scope: ScopeSnapshot) -> dict[str, Checkpoint]:
    """Describe each record as a manifest, which protects what it refers to and is deleted before it."""
    head = scope.head
    checkpoints = {}
    for loaded in scope.records:
        referenced_keys = loaded.object_keys
        is_head = loaded is scope.records[-1]
        if not is_head and not isinstance(head, BoundaryRecord):
            # The head is deleted last, or a partially deleted item would revert to an older version.
            referenced_keys += (scope.records[-1].key,)
        elif isinstance(head, VersionRecord):
            scopes_root = get_parent_prefix(scope.prefix)
            referenced_keys += tuple(
                build_record_key(build_scope_prefix(scopes_root, "data", name), number)
                for name, number in head.forwards.items()
            )
        checkpoints[loaded.key] = Checkpoint(
            checkpoint_id=loaded.key,
            task_id=scope.prefix.removesuffix("/"),
            sequence=parse_record_number(loaded.key),
            complete=True,
            objects=referenced_keys,
        )
    return checkpoints


def _build_stored_object(entry: ObjectInfo, rules: Rules, *, is_first_version: bool) -> StoredObject:
    retention, keep_if = rules.get_rule(entry.key).get_protection(entry)
    return StoredObject(
        object_id=entry.key,
        corpus=SCOPE_CORPUS_LABEL,
        data_class="native_resume" if is_managed_scope_key(entry.key) else "",
        created_at=entry.modified,
        retention="retain-until-deleted" if is_first_version else retention,
        size=entry.size,
        etag=entry.etag,
        keep_if=keep_if,
    )
