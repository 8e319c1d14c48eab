"""A run's plan: the units that its actions selected, in delete order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from asyncret.collector.actions.base import IMPLICIT_ACTIONS_FORMAT, Action, ActionContext
from asyncret.collector.actions.registry import ACTIONS, get_action, select_action
from asyncret.collector.manifest_order import order_manifests
from asyncret.collector.model import (
    NONCURRENT_LEVEL,
    PAYLOAD_LEVEL,
    REQUIRED_CHECKPOINT_LEVEL,
    STRIP_LEVEL,
    DeletionUnit,
    Entries,
    Evaluation,
    ObjectKind,
    Parameters,
)
from asyncret.collector.planned_savings import PlannedSavings
from asyncret.core.keys import get_parent_prefix
from asyncret.core.spool import Spool, SpoolSegment

PLAN_BATCH_SIZE = 1000  # keys
MAX_BATCH_GROWTH = 4  # the factor by which a batch may exceed that size, to keep a task in one wave
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples modulo 1 are evenly spread, whatever their number


class _Batch(NamedTuple):
    segment: SpoolSegment
    key_count: int


class _SelectedManifest(NamedTuple):
    action: Action
    evaluation: Evaluation
    parameters: Parameters


class Plan:
    """Units in batches of adjacent keys, spooled to a temporary file so that memory use stays bounded.

    Levels are executed one after the other.
    """

    def __init__(self) -> None:
        self.object_count = 0
        self.byte_count = 0
        self.noncurrent_count = 0  # the objects that are noncurrent versions, delete markers or uploads
        self.savings = PlannedSavings()
        self.last_strip_keys: set[str] = set()  # of each kept checkpoint, the optimizer file that goes last
        self.journal_format = IMPLICIT_ACTIONS_FORMAT  # the lowest that can store its actions
        self.action_keys: set[tuple[str, Parameters]] = set()  # of its units
        self._spool = Spool(list[DeletionUnit])
        self._batches: defaultdict[int, list[_Batch]] = defaultdict(list)  # by level
        self._open_batch: list[DeletionUnit] = []
        self._open_key_count = 0
        self._manifests: dict[str, _SelectedManifest] = {}  # their levels are known only after the last
        self._checkpoint_etags: defaultdict[int, dict[str, str]] = defaultdict(dict)  # by level

    def add_evaluations(self, evaluations: Iterable[Evaluation], context: ActionContext) -> None:
        """Add a unit for each evaluation that an action selects. Call `seal` after the last."""
        for evaluation in [item for item in evaluations if item.verdict.eligible or item.strip.entries]:
            if selection := select_action(evaluation, context):
                action, entries = selection
                self._add_selection(action, evaluation, entries, action.get_parameters(evaluation, context))

    def _add_selection(
        self, action: Action, evaluation: Evaluation, entries: Entries, parameters: Parameters
    ) -> None:
        kind = evaluation.kind
        if kind is ObjectKind.MANIFEST:
            self._manifests[evaluation.stored.object_id] = _SelectedManifest(action, evaluation, parameters)
            return
        unit = DeletionUnit(entries, action.name, kind, PAYLOAD_LEVEL, parameters=parameters)
        unit.leading_count = evaluation.leading_count
        unit.trailing_count = evaluation.trailing_count
        if kind is ObjectKind.OBJECT:
            unit.is_capped = evaluation.verdict.is_capped
        elif kind is ObjectKind.CHECKPOINT:
            unit.checkpoint_id = evaluation.stored.object_id
            if action.is_partial:
                unit.level = STRIP_LEVEL
                unit.leading_count = evaluation.strip.leading_count
            elif evaluation.is_required_checkpoint:
                unit.level = REQUIRED_CHECKPOINT_LEVEL
        else:
            unit.level = NONCURRENT_LEVEL
        self.add_unit(unit)

    def add_unit(self, unit: DeletionUnit) -> None:
        if self._open_batch and self._starts_new_batch(unit):
            self._flush_batch()
        key_count = len(unit.entries)
        self._open_batch.append(unit)
        self._open_key_count += key_count
        self.object_count += key_count
        byte_count = sum([entry.size for entry in unit.entries])
        self.byte_count += byte_count

        self.action_keys.add(unit.action_key)
        action = get_action(unit.action)
        self.journal_format = max(self.journal_format, action.journal_format)
        if action.is_partial:
            self.last_strip_keys.add(unit.entries[-1].key)
        if action.is_partial or unit.parameters:
            self.savings.add_unit(action, unit.parameters, byte_count)
        if unit.kind.is_noncurrent:
            self.noncurrent_count += key_count
        elif unit.kind is not ObjectKind.OBJECT:
            self._checkpoint_etags[unit.level].update(get_deleted_checkpoints(unit))

    def _starts_new_batch(self, unit: DeletionUnit) -> bool:
        previous = self._open_batch[-1]
        if unit.level != previous.level:
            return True
        if self._open_key_count < PLAN_BATCH_SIZE:
            return False
        if not (unit.checkpoint_id and previous.checkpoint_id):
            return True
        # A task that is split between waves is listed once for each of them.
        is_same_task = get_parent_prefix(unit.checkpoint_id) == get_parent_prefix(previous.checkpoint_id)
        return not is_same_task or self._open_key_count >= MAX_BATCH_GROWTH * PLAN_BATCH_SIZE

    def _flush_batch(self) -> None:
        if self._open_batch:
            batch = _Batch(self._spool.put(self._open_batch), self._open_key_count)
            self._batches[self._open_batch[0].level].append(batch)
            self._open_batch = []
            self._open_key_count = 0

    def seal(self) -> None:
        """Assign the manifests their levels, and flush the last batch. `Run.seal` then journals the plan.

        Raises:
            RetentionRefused: A chain of manifests is too long.
        """
        for unit in _iter_manifest_units(self._manifests):
            self.add_unit(unit)
        self._manifests = {}
        self._flush_batch()

    @property
    def levels(self) -> list[int]:
        return sorted(self._batches)

    @property
    def has_manifests(self) -> bool:
        return any(level < PAYLOAD_LEVEL for level in self._batches)

    def iter_units(self) -> Iterator[DeletionUnit]:
        for level in self.levels:
            yield from self.iter_level(level)

    def iter_level(self, level: int) -> Iterator[DeletionUnit]:
        for batch in self._batches[level]:
            yield from self._spool.get(batch.segment)

    def iter_stages(
        self, *, wave_size: int, max_levels: int, chains_payload: bool = False
    ) -> Iterator[list[int]]:
        """Yield the levels in order. Small levels of manifests, as in a chain, share a stage and a wave.

        With `chains_payload`, so do the objects that they reference.
        """
        stage: list[int] = []
        stage_size = 0
        for level in self.levels:
            can_share = level < PAYLOAD_LEVEL or (chains_payload and level == PAYLOAD_LEVEL)
            level_size = sum(batch.key_count for batch in self._batches[level]) if can_share else wave_size
            if stage and (stage_size + level_size > wave_size or len(stage) >= max_levels):
                yield stage
                stage = []
                stage_size = 0
            stage.append(level)
            stage_size += level_size
        if stage:
            yield stage

    def iter_waves(self, level: int, *, wave_size: int, concurrency: int) -> Iterator[list[DeletionUnit]]:
        """Yield the units of `level` in waves of about `wave_size` keys.

        S3 limits the request rate of each prefix, so if `concurrency` is above 1, consecutive waves are far
        apart in the key space.
        """
        waves: list[list[SpoolSegment]] = []
        key_count = wave_size
        for batch in self._batches[level]:
            if key_count >= wave_size:
                waves.append([])
                key_count = 0
            waves[-1].append(batch.segment)
            key_count += batch.key_count
        indexes = list(range(len(waves)))
        if concurrency > 1:
            indexes.sort(key=lambda index: index * GOLDEN_RATIO % 1)
        for index in indexes:
            yield [unit for segment in waves[index] for unit in self._spool.get(segment)]

    def get_checkpoints_from(self, min_level: int) -> dict[str, str]:
        """As `get_deleted_checkpoints`, for all units at `min_level` or above."""
        checkpoint_etags: dict[str, str] = {}
        for level, etags in self._checkpoint_etags.items():
            if level >= min_level:
                checkpoint_etags.update(etags)
        return checkpoint_etags


def get_deleted_checkpoints(unit: DeletionUnit) -> dict[str, str]:
    """The ETags, by id, of what a unit of manifests or of a checkpoint deletes. A checkpoint's is empty."""
    if get_action(unit.action).is_partial:
        return {}
    if unit.checkpoint_id:
        return {unit.checkpoint_id: ""}
    return {entry.key: entry.etag for entry in unit.entries}


def _iter_manifest_units(manifests: Mapping[str, _SelectedManifest]) -> Iterator[DeletionUnit]:
    references = {
        manifest_id: manifests.keys() & evaluation.checkpoint.objects
        for manifest_id, (_, evaluation, _) in manifests.items()
        if evaluation.checkpoint
    }
    for level, manifest_ids in order_manifests(references):
        members = [manifests[manifest_id] for manifest_id in manifest_ids]
        entries = tuple(entry for member in members for entry in member.evaluation.entries)
        # A cycle has one action. If it does not select every member, revalidation skips the unit.
        action, _, parameters = min(members, key=lambda member: ACTIONS.index(member.action))
        yield DeletionUnit(entries, action.name, ObjectKind.MANIFEST, level, parameters=parameters)
