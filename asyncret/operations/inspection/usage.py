"""The operation `usage`: bytes and cost by prefix, from one listing. It reads only the runs' summaries."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter

from asyncret.collector.planner import retry_after_listing_order_error
from asyncret.coordination.target import Target
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import CONTROL_PREFIX, is_control_key, is_keep_file, iter_ancestor_prefixes
from asyncret.core.offload import iter_cooperatively, run_cpu_bound
from asyncret.core.quantities import DAY
from asyncret.core.run_warnings import WarningCode
from asyncret.events import Listener, Scanned
from asyncret.layouts.assembler import group_by_prefix
from asyncret.layouts.layout import FILES
from asyncret.layouts.native import MANIFESTS_SEGMENT, SECOND_LEVEL_SEGMENTS
from asyncret.layouts.rule import Rule
from asyncret.layouts.rules import Rules
from asyncret.operations.audit.run_archive import RunArchive, get_target_prefix
from asyncret.operations.context import TargetContext
from asyncret.operations.inspection.rules import build_inspection_rules
from asyncret.operations.inspection.usage_report import (
    HISTORY_DAYS,
    IDLE_DAYS,
    UsageGroup,
    UsageReport,
    UsageTotals,
)
from asyncret.operations.reports.cost import compute_monthly_cost, resolve_price
from asyncret.operations.reports.savings import sum_removed_bytes
from asyncret.sources.bucket.classification import Classification
from asyncret.sources.bucket.classifier import KeyClassifier
from asyncret_backends.errors import StoreError
from asyncret_backends.storage_classes import OFFLINE_CLASSES
from asyncret_backends.types import ObjectInfo

MAX_DEPTH = 1000
_NATIVE_DIRECTORY = re.compile(
    rf"(?P<root>(?:[^/]*/)*?)(?P<corpus>[^/]+/)(?P<data_class>{'|'.join(SECOND_LEVEL_SEGMENTS)})/"
)
_NATIVE_CHECKPOINT_CLASSES = ("native_resume", MANIFESTS_SEGMENT)
_REPORTED_WARNINGS = (WarningCode.UNLISTABLE_DIRECTORY, WarningCode.OTHER_LAYOUT_MATCHES)


async def measure_usage(context: TargetContext, *, depth: int, price: float | None) -> UsageReport:
    """See `Store.usage`."""
    if type(depth) is not int or not 0 <= depth <= MAX_DEPTH:
        raise InvalidInput(f"depth: {depth!r} is not a whole number from 0 to {MAX_DEPTH}")
    price = resolve_price(price)
    target = context.bucket_target
    rules = build_inspection_rules(context.settings)

    async def scan() -> UsageReport:
        scanner = _UsageScanner(target, rules, depth, context.options.listener)
        await target.store.scan([""], scanner.add_page)
        return await scanner.finish(price)

    report = await retry_after_listing_order_error(scan)
    with suppress(StoreError):  # permission to list the target must be enough
        report.bytes_by_action = await _sum_recent_runs(context)
    return report


async def _sum_recent_runs(context: TargetContext) -> dict[str, int]:
    archive = await RunArchive.open(context)
    runs, _ = await archive.list_runs(since=archive.now() - HISTORY_DAYS * DAY, includes_trims=False)
    prefix = get_target_prefix(archive.target)
    summaries = [
        run.report
        for run in runs
        if get_target_prefix(run.target).startswith(prefix) and not run.is_log_retention
    ]
    return sum_removed_bytes(summaries)._asdict() if summaries else {}


class _UsageScanner:
    """Sums a listing. Its memory grows with the checkpoints and directories, not with the objects."""

    def __init__(self, target: Target, rules: Rules, depth: int, listener: Listener | None) -> None:
        self._target = target
        self._rules = rules
        self._depth = depth
        self._listener = listener
        self._classifier = KeyClassifier(rules, owns_control=True, has_links=False, tracks_writes=False)
        self._idle_cutoff: float | None = None
        self._object_count = 0
        self._totals: defaultdict[str, UsageTotals] = defaultdict(UsageTotals)  # by group prefix
        self._active_prefixes: set[str] = set()  # those with a recent write at any depth below them
        # By group prefix, root, corpus and data class. Only the whole listing shows which roots are native.
        self._native_bytes: Counter[tuple[str, str, str, str]] = Counter()

    async def add_page(self, page: list[ObjectInfo]) -> None:
        if self._idle_cutoff is None:  # a store's clock is known only after its first response
            self._idle_cutoff = self._target.bucket.now() - IDLE_DAYS * DAY
        has_storage_classes = any(map(attrgetter("storage_class"), page))
        for directory, entries, _ in group_by_prefix(page):
            if CONTROL_PREFIX in directory and is_control_key(directory):
                continue
            size = sum([entry.size for entry in entries])
            totals = self._totals[self._get_group_prefix(directory)]
            totals.objects += len(entries)
            totals.bytes += size
            totals.unrecognised_bytes += size
            if has_storage_classes:
                totals.offline_bytes += sum(
                    [entry.size for entry in entries if entry.storage_class in OFFLINE_CLASSES]
                )
            is_active = directory in self._active_prefixes
            if not is_active and _has_write_after(entries, self._idle_cutoff):
                self._active_prefixes.update((directory, *iter_ancestor_prefixes(directory)))
        self._add_plain_objects(self._classifier.classify_page(page))
        self._object_count += len(page)
        if self._listener:
            self._listener(Scanned(self._object_count))

    async def finish(self, price: float) -> UsageReport:
        classification = await self._classifier.finish()
        item_count = len(self._totals) + sum(map(len, classification.tasks.values()))
        groups = await run_cpu_bound(lambda: self._build_groups(classification, price), item_count)
        totals = UsageTotals()
        for group in groups:
            totals.add(group)
        totals.monthly_cost = compute_monthly_cost(totals.bytes, price)
        return UsageReport(
            target=self._target.url,
            at=self._target.bucket.now(),
            depth=self._depth,
            price=price,
            totals=totals,
            groups=groups,
            typed_warnings=[item for item in classification.warnings if item.code in _REPORTED_WARNINGS],
        )

    def _get_group_prefix(self, key: str) -> str:
        """Return the first `depth` directories of a key or a prefix."""
        return key[: len(key) - len(key.split("/", self._depth)[-1])]

    def _add_plain_objects(self, entries_by_rule: Iterable[tuple[Rule, list[ObjectInfo]]]) -> None:
        for rule, rule_entries in entries_by_rule:
            for directory, entries, _ in group_by_prefix(rule_entries):
                if rule.layout is FILES:
                    self._add_recognized(directory, sum([entry.size for entry in entries]))
                elif native := _NATIVE_DIRECTORY.match(directory):
                    root, corpus, data_class = native.groups()
                    size = sum([entry.size for entry in entries])
                    self._native_bytes[self._get_group_prefix(directory), root, corpus, data_class] += size

    def _add_recognized(self, key: str, size: int) -> UsageTotals:
        """Subtract from the unrecognized bytes of the group of `key`, and return that group's totals."""
        totals = self._totals[self._get_group_prefix(key)]
        totals.unrecognised_bytes -= size
        return totals

    def _add_checkpoint_bytes(self, key: str, task_prefix: str, size: int, optimizer_size: int = 0) -> None:
        totals = self._add_recognized(key, size)
        totals.checkpoint_bytes += size
        totals.optimizer_bytes += optimizer_size
        if task_prefix not in self._active_prefixes:
            totals.idle_bytes += size

    def _build_groups(self, classification: Classification, price: float) -> list[UsageGroup]:
        for entries in iter_cooperatively(classification.unclaimed_entries):
            self._add_plain_objects(self._rules.group_by_rule(entries))
        for scope_entries in classification.scope_entries.values():
            for entry in iter_cooperatively(scope_entries):
                self._add_recognized(entry.key, entry.size)
        self._add_native_bytes({*self._rules.native_roots, *classification.unclaimed_native_roots})

        # A checkpoint is counted whole, so the groups inside its directories are merged into its own.
        owner_prefixes = {}
        for task_prefix, checkpoints in classification.tasks.items():
            for checkpoint in iter_cooperatively(checkpoints):
                self._add_checkpoint_bytes(
                    checkpoint.id, task_prefix, checkpoint.size, checkpoint.optimizer_size
                )
                if task_prefix.count("/") < self._depth:
                    group_prefix = self._get_group_prefix(checkpoint.id)
                    owner_prefixes.update({f"{path}/": group_prefix for path in checkpoint.paths})
        groups: dict[str, UsageGroup] = {}
        for prefix, totals in iter_cooperatively(self._totals.items()):
            enclosing = (path for path in (prefix, *iter_ancestor_prefixes(prefix)) if path in owner_prefixes)
            owner = owner_prefixes.get(next(enclosing, prefix), prefix)
            group = groups.setdefault(owner, UsageGroup(prefix=owner))
            group.add(totals)
            group.monthly_cost = compute_monthly_cost(group.bytes, price)
        return sorted(groups.values(), key=lambda group: (-group.bytes, group.prefix))

    def _add_native_bytes(self, native_roots: set[str]) -> None:
        """Only manifests say which task an object belongs to, so a corpus is idle or active as a whole."""
        for (group_prefix, root, corpus, data_class), size in self._native_bytes.items():
            if root not in native_roots:
                continue
            if data_class in _NATIVE_CHECKPOINT_CLASSES:
                self._add_checkpoint_bytes(group_prefix, root + corpus, size)
            else:
                self._add_recognized(group_prefix, size)


def _has_write_after(entries: Iterable[ObjectInfo], cutoff: float) -> bool:
    """A keep file is no sign of training."""
    return any(not is_keep_file(entry.key) for entry in entries if entry.modified > cutoff)
