"""The evaluator of scopes, for a scan and for the revalidation of a wave alike."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from asyncret.collector.model import Evaluation
from asyncret.collector.protocols import EvaluationSink
from asyncret.core.details import DetailCode
from asyncret.core.errors import InvalidInput, RetentionRefused
from asyncret.core.keys import get_parent_prefix
from asyncret.core.model import Reason, StoredObject, Verdict
from asyncret.core.offload import run_cpu_bound
from asyncret.core.run_warnings import RunWarning, WarningCode
from asyncret.layouts.rules import Rules
from asyncret.layouts.scope_keys import (
    FIRST_VERSIONS_PREFIX,
    RECORDS_PREFIX,
    build_scope_prefix,
    parse_scope_prefix,
)
from asyncret.policy.protections import Protections
from asyncret.sources.scopes.job_registry import (
    RUN_REGISTRY_PREFIX,
    RunRegistry,
    UnknownRunState,
    has_run_ended,
)
from asyncret.sources.scopes.reader import ScopeReader, ScopeSnapshot
from asyncret.sources.scopes.records import ForwardRecord, VersionRecord
from asyncret.sources.scopes.selection import (
    SCOPE_CORPUS_LABEL,
    TrimRequest,
    evaluate_scope_objects,
    select_retained_boundaries,
    select_retained_item_records,
)
from asyncret.sources.scopes.trim_scope import TrimScope
from asyncret_backends.store import ObjectStore
from asyncret_backends.tasks import map_concurrently
from asyncret_backends.types import ObjectInfo

SCOPE_CONCURRENCY = 8
REFERENCES_PER_WORK_ITEM = 20


class ScopeEvaluator:
    """Evaluates file histories and named items by their stored policies, and by the request of a `trim`."""

    def __init__(self, store: ObjectStore, rules: Rules, trim: TrimScope | None = None) -> None:
        self._store = store
        self._rules = rules
        self._trim = trim
        self._reader = trim.reader if trim else ScopeReader(store)
        self._request = trim.request if trim else TrimRequest()
        self._warnings_by_prefix: dict[str, RunWarning] = {}

    @property
    def warnings(self) -> list[RunWarning]:
        """One warning for each scope that was kept for lack of evidence."""
        return list(self._warnings_by_prefix.values())

    async def evaluate(
        self,
        scope_prefixes: Iterable[str],
        protections: Protections,
        now: float,
        sink: EvaluationSink,
        listings: dict[str, list[ObjectInfo]] | None = None,
    ) -> None:
        """Pass `sink` an evaluation of every object in the scopes at `scope_prefixes`.

        A scan passes its `listings` by scope prefix, which are removed as they are used, to release
        memory. Without them, each scope is listed again.
        """

        async def report_scope(scope_prefix: str) -> None:
            entries = None if listings is None else listings.pop(scope_prefix)
            await sink(await self._evaluate_scope(scope_prefix, protections, now, entries))

        await map_concurrently(report_scope, sorted(scope_prefixes), limit=SCOPE_CONCURRENCY)

    async def find_referenced_keys(self, scope_prefix: str) -> Collection[str] | None:
        """Return the keys that a scope's records refer to now, or None if this run keeps the whole scope."""
        with suppress(RetentionRefused, InvalidInput):
            if self._find_exclusion(scope_prefix) is None:
                keys: set[str] = set()
                for subprefix in RECORDS_PREFIX, FIRST_VERSIONS_PREFIX:
                    part = await self._reader.read_scope(scope_prefix, subprefix)
                    keys.update(*(loaded.object_keys for loaded in (*part.records, *part.first_versions)))
                return keys
        return None

    async def _evaluate_scope(
        self, scope_prefix: str, protections: Protections, now: float, scanned: list[ObjectInfo] | None
    ) -> list[Evaluation]:
        try:
            exclusion = self._find_exclusion(scope_prefix)
            if exclusion is None:
                return await self._read_and_evaluate(scope_prefix, protections, now, scanned)
        except (RetentionRefused, InvalidInput) as error:
            exclusion = DetailCode.UNREADABLE_SCOPE
            self._warnings_by_prefix[scope_prefix] = RunWarning(
                WarningCode.UNREADABLE_SCOPE, prefix=scope_prefix, error=error
            )
        verdict = Verdict(Reason.UNKNOWN_CLASS, exclusion)
        evaluations = []
        for entry in scanned or await self._store.list_prefix(scope_prefix):
            stored = StoredObject(entry.key, SCOPE_CORPUS_LABEL, "", entry.modified, size=entry.size)
            evaluations.append(Evaluation(stored, verdict, (entry,)))
        return evaluations

    def _find_exclusion(self, scope_prefix: str) -> DetailCode | None:
        """Return why no scope policy applies at `scope_prefix`, if none does, and record a warning."""
        if scope_prefix.endswith("/" + RUN_REGISTRY_PREFIX):
            return DetailCode.RUN_REGISTRY
        scope_kind, _ = parse_scope_prefix(scope_prefix)
        if scope_kind not in ("history", "data"):
            warning = RunWarning(WarningCode.UNKNOWN_SCOPE_KIND, prefix=scope_prefix)
            self._warnings_by_prefix[scope_prefix] = warning
            return DetailCode.UNKNOWN_SCOPE_KIND
        example_key = scope_prefix + "x"
        if not self._rules.get_rule(example_key).layout.can_have_native_root:
            scopes_root = get_parent_prefix(scope_prefix)
            warning = RunWarning(WarningCode.SCOPE_OUTSIDE_NATIVE_LAYOUT, prefix=scopes_root)
            self._warnings_by_prefix[scopes_root] = warning
            return DetailCode.NON_NATIVE_SCOPE
        return None

    async def _read_and_evaluate(
        self, scope_prefix: str, protections: Protections, now: float, scanned: list[ObjectInfo] | None
    ) -> list[Evaluation]:
        trim = self._trim
        entries = scanned
        if entries is None and trim and trim.lister:
            entries = await trim.lister.list_for_wave()
        scope = await self._reader.read_scope(scope_prefix, entries=entries)
        evaluations = await self._evaluate_snapshot(scope, protections, now)
        if trim and scanned and any(evaluation.verdict.eligible for evaluation in evaluations):
            trim.expiring_scopes[scope_prefix] = scope
        return evaluations

    async def _evaluate_snapshot(
        self, scope: ScopeSnapshot, protections: Protections, now: float
    ) -> list[Evaluation]:
        head = scope.head
        if isinstance(head, ForwardRecord):
            is_needed = await self._is_forwarded_item_kept(scope.prefix, head, protections, now)
            retained_keys = [scope.records[-1].key] if is_needed else []
        elif isinstance(head, VersionRecord):
            has_ended = await self._has_owning_run_ended(scope.prefix, head)
            retained_keys = select_retained_item_records(scope, self._request, now, has_run_ended=has_ended)
        else:
            retained_keys = select_retained_boundaries(scope, self._request)
        reference_count = sum(len(loaded.object_keys) + 1 for loaded in scope.records)
        return await run_cpu_bound(
            lambda: evaluate_scope_objects(scope, retained_keys, self._rules, protections, now),
            len(scope.entries) + reference_count // REFERENCES_PER_WORK_ITEM,
        )

    async def _is_forwarded_item_kept(
        self, scope_prefix: str, forward: ForwardRecord, protections: Protections, now: float
    ) -> bool:
        """Return whether any record of the item that `forward` points to will outlast this run."""
        home_prefix = build_scope_prefix(get_parent_prefix(scope_prefix), "data", forward.home)
        home = await self._reader.read_scope(home_prefix)
        if not (isinstance(home.head, VersionRecord) and home.head.item == forward.item):
            return False
        evaluations = await self._evaluate_snapshot(home, protections, now)
        deleted_keys = {
            evaluation.stored.object_id for evaluation in evaluations if evaluation.verdict.eligible
        }
        if protections.pending_deletions is not None:
            # A version written since the plan is kept, even if it has expired.
            deleted_keys.intersection_update(protections.pending_deletions)
        return any(loaded.key not in deleted_keys for loaded in home.records)

    async def _has_owning_run_ended(self, scope_prefix: str, latest: VersionRecord) -> bool:
        stored_registry = RunRegistry(self._store, get_parent_prefix(scope_prefix))
        host_registry = self._trim.host_registry if self._trim else None
        try:
            return await has_run_ended(latest, stored_registry, host_registry)
        except UnknownRunState as error:
            warning = RunWarning(WarningCode.OWNING_RUN_UNKNOWN, name=latest.name, cause=error)
            self._warnings_by_prefix[scope_prefix] = warning
            return False
