"""Streams the plain objects of a scan to its sink, in bounded memory."""

from collections.abc import Iterable
from operator import attrgetter

import anyio.lowlevel

from asyncret.collector.model import Evaluation
from asyncret.collector.protocols import EvaluationSink
from asyncret.core.model import StoredObject
from asyncret.core.spool import Spool, SpoolSegment
from asyncret.layouts.layout import NATIVE
from asyncret.layouts.native import MANIFEST_KEY_PATTERN
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret.sources.bucket.evaluators import PlainObjectEvaluator
from asyncret_backends.types import ObjectInfo


class PlainObjectStream:
    """Reports a kept object at once, and spools an eligible one until the listing has ended.

    A link or a control directory on a later page can still protect an eligible object.
    """

    def __init__(self, rules: Rules, sink: EvaluationSink, *, has_size_limit: bool) -> None:
        # `max_bytes` needs the size of every object before any verdict, so all are deferred.
        self.sized_objects: dict[str, StoredObject] | None = {} if has_size_limit else None
        self._rules = rules
        self._sink = sink
        self._spool = Spool(list[ObjectInfo])
        self._segments: list[tuple[str, SpoolSegment]] = []  # each with its first key

    @property
    def has_deferred(self) -> bool:
        return bool(self._segments)

    async def add_entries(
        self, groups: Iterable[tuple[Rule, list[ObjectInfo]]], evaluator: PlainObjectEvaluator
    ) -> None:
        """Report or spool the plain objects of one page."""
        kept: list[Evaluation] = []
        deferred: list[ObjectInfo] = []
        for rule, matched in groups:
            entries = self._exclude_manifests(matched)
            if self.sized_objects is None:
                evaluations, eligible = evaluator.split_kept(rule, entries)
                kept += evaluations
                deferred += eligible
            else:
                self.sized_objects.update((entry.key, rule.build_stored_object(entry)) for entry in entries)
                deferred += entries
        if deferred:
            deferred.sort(key=attrgetter("key"))
            self._segments.append((deferred[0].key, self._spool.put(deferred)))
        if kept:
            await self._sink(kept)

    async def report_deferred(self, evaluator: PlainObjectEvaluator) -> set[str]:
        """Report the spooled objects in key order. Return the native roots with an eligible payload."""
        expiring_roots = set()
        for _, segment in sorted(self._segments):
            batch: list[Evaluation] = []
            for rule, entries in self._rules.group_by_rule(self._spool.get(segment)):
                evaluations = evaluator.evaluate(rule, entries)
                batch += evaluations
                if rule.layout is NATIVE and any(map(_is_eligible_payload, evaluations)):
                    expiring_roots.add(rule.native_root)
            await self._sink(batch)
            await anyio.lowlevel.checkpoint()
        return expiring_roots

    def _exclude_manifests(self, entries: list[ObjectInfo]) -> list[ObjectInfo]:
        """Indexed manifests have their own evaluator. One written since is left to the next run."""
        for root in self._rules.native_roots:
            entries = [
                entry
                for entry in entries
                if not (MANIFEST_KEY_PATTERN.fullmatch(entry.key, len(root)) and entry.key.startswith(root))
            ]
        return entries


def _is_eligible_payload(evaluation: Evaluation) -> bool:
    return evaluation.verdict.eligible and evaluation.stored.data_class == "native_resume"
