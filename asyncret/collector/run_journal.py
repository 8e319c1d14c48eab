"""One run's entries in a journal: its plan, then the outcome of each planned object."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import anyio
import msgspec

from asyncret.collector.actions.base import IMPLICIT_ACTIONS_FORMAT, NAMED_ACTIONS_FORMAT
from asyncret.collector.model import DeletionUnit, Outcome
from asyncret.collector.outcome_codec import encode_outcomes, get_applied_action
from asyncret.collector.plan import Plan
from asyncret.collector.plan_codec import decode_units, encode_units
from asyncret.core.errors import RunTakenOver
from asyncret.core.key_filter import find_covering_paths
from asyncret.core.offload import KEYS_PER_WORK_ITEM, iter_cooperatively, run_cpu_bound
from asyncret.core.process import get_process_identity
from asyncret.core.report import Report
from asyncret.core.single_flight import SingleFlight
from asyncret_journal.log import Journal, JournalConflict, JournalEntry, JournalError

# A plan's entries have no storage classes, so it stores these fields of `Totals`, for the whole target.
_STORAGE_CLASS_TOTALS = ("offline_bytes", "early_deletion_bytes")
SUPPORTED_FORMATS = (IMPLICIT_ACTIONS_FORMAT, NAMED_ACTIONS_FORMAT)
MAX_PLAN_PART_OBJECTS = 50_000  # encoding a part blocks the event loop
MAX_BATCH_ENTRIES = 20_000  # so does encoding an append
MAX_REPORTED_ERRORS = 20


@dataclass
class _OutcomeBatch:
    """The entries of one append, from any number of waves."""

    entries: list[JournalEntry] = field(default_factory=list)
    is_appended: bool = False


class RunJournal:
    """Reads and appends one run's entries, and keeps `report` consistent with them across attempts."""

    def __init__(self, journal: Journal, run_id: str, report: Report, *, key_prefix: str = "") -> None:
        """With `key_prefix`, `load` counts only the keys that start with it, and nothing may be appended."""
        self.run_id = run_id
        self.report = report
        self.plan: Plan | None = None  # once it is sealed
        self.header: JournalEntry = {}  # the entry that sealed it, without its columns
        # These describe the earlier attempts, as `load` found them.
        self.previously_settled_keys: set[str] = set()
        self.previously_failed_keys: set[str] = set()
        self.attempt_count = 0  # a dry run is not counted
        self.deletion_started_at = math.inf
        self.last_active_at = 0.0
        self.abandoned_at = math.inf

        self._journal = journal
        self._key_prefix = key_prefix
        self._process = ""  # the identity of the process whose entries are being counted
        self._position = 0
        self._append_lock = anyio.Lock()
        self._ownership_check = SingleFlight()
        self._open_batch = _OutcomeBatch()

    @property
    def is_dry_run(self) -> bool:
        """Whether the loaded run has a plan that was neither started nor abandoned."""
        return self.plan is not None and not (self.attempt_count or self.report.abandoned)

    def get_untouched_keys(self) -> set[str]:
        """The keys that the loaded run certainly did not delete. Its report must list the skipped keys."""
        return set(self.report.skipped or ()) if self.attempt_count == 1 else set()

    async def load(self) -> None:
        """Replay the run's entries. Raises `JournalError` if one is damaged or needs a newer release."""
        unsealed_plan = Plan()
        async for entries in self._journal.read(self.run_id):
            for entry in entries:
                self._position += 1
                try:
                    self._process = entry.get("by", self._process)
                    if entry["op"] == "planned":
                        load_part = partial(self._load_plan_part, entry, unsealed_plan)
                        unsealed_plan = await run_cpu_bound(load_part, len(entry["eligible"]))
                    else:
                        self._load_entry(entry)
                    self._update_timestamps(entry)
                except (KeyError, TypeError, ValueError) as error:
                    problem = f"entry {self._position} of run {self.run_id} is damaged ({error!r})"
                    raise JournalError(f"{problem}; start a new run") from error

    def _load_plan_part(self, entry: JournalEntry, unsealed_plan: Plan) -> Plan:
        if entry["format"] not in SUPPORTED_FORMATS:
            raise JournalError(f"run {self.run_id} has journal format {entry['format']}; upgrade asyncret")
        if self.plan:
            raise ValueError("a second plan")
        # Part 0 discards the parts of an attempt that died before it sealed its plan.
        plan = Plan() if entry["part"] == 0 else unsealed_plan
        prefix = self._key_prefix
        for unit in iter_cooperatively(decode_units(entry)):
            if not prefix:
                plan.add_unit(unit)
            elif unit_entries := tuple(info for info in unit.entries if info.key.startswith(prefix)):
                plan.add_unit(msgspec.structs.replace(unit, entries=unit_entries))
        if entry["sealed"]:
            plan.seal()
            self._set_plan(plan, entry)
        return plan

    def _set_plan(self, plan: Plan, sealing_entry: JournalEntry) -> None:
        self.plan = plan
        self.header = {name: value for name, value in sealing_entry.items() if not isinstance(value, list)}
        protected_counts = sealing_entry["protected"]
        report = self.report
        report.at = sealing_entry["at"]
        report.guard = sealing_entry["guard"]
        report.leftovers = sealing_entry.get("leftovers", 0)
        for name in _STORAGE_CLASS_TOTALS:
            setattr(report.totals, name, 0 if self._key_prefix else sealing_entry.get(name, 0))
        report.planned_leftovers = plan.noncurrent_count
        if sealing_entry["part"] == 0:  # a plan of several parts has too many keys for a useful filter
            report.planned_paths = find_covering_paths(sealing_entry["eligible"])
        report.retention_protected_objects = dict(protected_counts)
        if pending := sealing_entry.get("pending"):
            report.totals.pending = pending["objects"]
            report.totals.pending_bytes = pending["bytes"]
            report.pending_dates = dict(pending["dates"])
        report.totals.eligible = plan.object_count
        report.totals.eligible_bytes = plan.byte_count
        plan.savings.fill_totals(report.totals)
        report.totals.scanned = plan.object_count + sum(protected_counts.values())

    def _load_entry(self, entry: JournalEntry) -> None:
        operation = entry["op"]
        if operation not in ("deleted", "skipped", "absent", "failed"):
            self.report.abandoned |= operation == "abandoned"
            self.report.guard = entry.get("guard", self.report.guard)
            return
        key = entry["object_id"]
        if not key.startswith(self._key_prefix):
            return
        if operation == "failed":
            self.previously_failed_keys.add(key)
            return
        self.previously_settled_keys.add(key)
        if operation == "deleted":
            self._count_deleted([entry])
        else:
            self._count_not_deleted(entry)

    def _update_timestamps(self, entry: JournalEntry) -> None:
        if entry["op"] == "resumed" or (entry.get("destructive") and entry["sealed"]):
            self.attempt_count += 1
            self.deletion_started_at = min(self.deletion_started_at, entry["at"])
        if entry["op"] == "abandoned":
            self.abandoned_at = entry["at"]
        else:
            self.last_active_at = max(self.last_active_at, entry.get("at", 0))

    def _count_deleted(self, entries: Sequence[JournalEntry]) -> None:
        """Count `deleted` entries that differ only in their keys and sizes."""
        report = self.report
        first = entries[0]
        byte_count = sum([entry["size"] for entry in entries])
        report.totals.deleted += len(entries)
        report.credit_deletes(self._process, len(entries), byte_count, first.get("at", 0))
        if first.get("hidden"):
            report.hidden_bytes += byte_count
        elif not first.get("linked"):
            report.totals.freed_bytes += byte_count
        if report.deleted is not None:
            report.deleted += [entry["object_id"] for entry in entries]
        get_applied_action(first).count_in_report(report, len(entries), byte_count)
        self._count_stripped(entries)

    def _count_not_deleted(self, entry: JournalEntry) -> None:
        report = self.report
        if entry["op"] == "skipped":
            report.totals.skipped += 1
            if report.skipped is not None:
                report.skipped[entry["object_id"]] = entry["reason"]
        else:
            report.totals.absent += 1
            # A killed attempt does not journal the deletes of its open waves.
            self._count_stripped([entry])

    def _count_stripped(self, entries: Sequence[JournalEntry]) -> None:
        if self.plan and (keys := self.plan.last_strip_keys):
            self.report.totals.stripped_checkpoints += sum(entry["object_id"] in keys for entry in entries)

    async def write_plan(self, plan: Plan, **header: Any) -> None:
        """Append the sealed `plan` in parts, each with the fields `header`."""
        report = self.report
        parts = _iter_plan_parts(plan)
        for part_index in count():
            units, is_last = await run_cpu_bound(partial(next, parts), plan.object_count)
            entry = {
                **self._build_entry("planned"),
                "format": plan.journal_format,
                "part": part_index,
                "sealed": is_last,
                "at": report.at,
                "target": report.target,
                "protected": report.retention_protected_objects,
                **({"leftovers": report.leftovers} if report.leftovers else {}),
                **{name: size for name in _STORAGE_CLASS_TOTALS if (size := getattr(report.totals, name))},
                **({"pending": _summarize_pending(report)} if report.totals.pending else {}),
                **header,
                **await run_cpu_bound(partial(encode_units, units), plan.object_count),
            }
            await self._append([entry])
            if is_last:
                work_item_count = len(entry["eligible"]) // KEYS_PER_WORK_ITEM
                await run_cpu_bound(partial(self._set_plan, plan, entry), work_item_count)
                return

    async def record_pending(self, object_ids: list[str]) -> None:
        """Name the objects and checkpoints that the sealed plan leaves to a later run, under `grace`."""
        await self._append([self._build_entry("pending") | {"object_ids": object_ids}])

    async def claim(self, now: float) -> None:
        """Advance the journal's position, so that an earlier attempt's next append fails."""
        await self._append([self._build_entry("resumed") | {"at": now, "guard": self.report.guard}])

    async def abandon(self, now: float) -> None:
        await self._append([self._build_entry("abandoned") | {"at": now}])
        self.report.abandoned = True

    async def confirm_ownership(self) -> None:
        """Raise `RunTakenOver` if another attempt has claimed the run."""
        await self._ownership_check.run(lambda: self._append([]))

    async def record_outcomes(self, outcomes: Sequence[Outcome], *, now: float, keeps_versions: bool) -> None:
        """Append an entry for each outcome, and then count it in the report."""
        encode = partial(
            encode_outcomes, outcomes, run_id=self.run_id, now=now, keeps_versions=keeps_versions
        )
        entries = await run_cpu_bound(encode, len(outcomes) // KEYS_PER_WORK_ITEM)
        if entries:
            await self._append_outcomes(entries)
        self._process = get_process_identity()
        deleted_entries: defaultdict[tuple[str, bool], list[JournalEntry]] = defaultdict(list)
        for outcome, entry in zip(outcomes, entries, strict=True):
            if outcome.operation == "deleted":
                deleted_entries[outcome.action, outcome.is_still_linked].append(entry)
            elif outcome.operation == "failed":
                self._count_failure(outcome)
            else:
                self._count_not_deleted(entry)
        for similar_entries in deleted_entries.values():
            self._count_deleted(similar_entries)

    def _count_failure(self, outcome: Outcome) -> None:
        self.report.totals.failed += 1
        if len(self.report.errors) < MAX_REPORTED_ERRORS:
            self.report.errors[outcome.entry.key] = outcome.reason

    def _build_entry(self, operation: str) -> dict[str, Any]:
        return {"run_id": self.run_id, "op": operation, "by": get_process_identity()}

    async def _append_outcomes(self, entries: Sequence[JournalEntry]) -> None:
        """Appends must follow each other, so the waves that end during one share the next."""
        if self._open_batch.entries and len(self._open_batch.entries) + len(entries) > MAX_BATCH_ENTRIES:
            self._open_batch = _OutcomeBatch()
        batch = self._open_batch
        batch.entries += entries
        async with self._append_lock:
            if batch is self._open_batch:
                self._open_batch = _OutcomeBatch()
            if not batch.is_appended:
                await self._append_with_lock_held(batch.entries)
                batch.is_appended = True

    async def _append(self, entries: Sequence[JournalEntry]) -> None:
        async with self._append_lock:
            await self._append_with_lock_held(entries)

    async def _append_with_lock_held(self, entries: Sequence[JournalEntry]) -> None:
        try:
            await self._journal.append(self.run_id, entries, position=self._position)
        except JournalConflict as conflict:
            raise RunTakenOver(self.run_id) from conflict
        self._position += len(entries)


def _summarize_pending(report: Report) -> dict[str, object]:
    totals = report.totals
    return {"objects": totals.pending, "bytes": totals.pending_bytes, "dates": report.pending_dates}


def _iter_plan_parts(plan: Plan) -> Iterator[tuple[list[DeletionUnit], bool]]:
    """Yield the units of `plan` in parts, each with whether it is the last."""
    part: list[DeletionUnit] = []
    object_count = 0
    for unit in iter_cooperatively(plan.iter_units()):
        if object_count >= MAX_PLAN_PART_OBJECTS:
            yield part, False
            part = []
            object_count = 0
        part.append(unit)
        object_count += len(unit.entries)
    yield part, True
