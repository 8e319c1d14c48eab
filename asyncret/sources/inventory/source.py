"""The `Source` for a store that is described by the `Inventory` and `Holds` protocols."""

from collections.abc import AsyncIterator, Collection, Container, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import anyio.lowlevel
from msgspec.structs import replace

from asyncret.collector.model import DeletionUnit
from asyncret.collector.protocols import DeleteCapabilities, EvaluationSink, ScanOptions, ScanResult, Wave
from asyncret.core.errors import InvalidInput
from asyncret.core.keys import INVALID_TEXT_PATTERN
from asyncret.core.model import Checkpoint, StoredObject
from asyncret.core.offload import KEYS_PER_WORK_ITEM, iter_cooperatively, run_cpu_bound
from asyncret.core.run_warnings import RunWarning
from asyncret.policy.model import Policies
from asyncret.sources.inventory.evaluator import InventoryEvaluator
from asyncret.sources.inventory.near_matches import check_reference_ids
from asyncret.sources.inventory.protocols import AtomicInventory, ExclusiveInventory, Holds, Inventory
from asyncret.sources.inventory.wave import InventoryContext, InventoryWave
from asyncret_backends.types import Clock

EVALUATION_BATCH_SIZE = 5000
WAVE_SIZE = 50_000


class InventorySource:
    """Adapts an inventory and its holds to the collector."""

    def __init__(self, inventory: Inventory, holds: Holds, clock: Clock) -> None:
        self.target: str = getattr(inventory, "name", type(inventory).__qualname__)
        self._inventory = inventory
        self._holds = holds
        self._clock = clock

    @property
    def subdirectory(self) -> str:
        return ""

    def now(self) -> float:
        return self._clock()

    def describe(self) -> None:
        """An inventory has no rules."""

    async def scan(self, policies: Policies, sink: EvaluationSink, options: ScanOptions) -> list[RunWarning]:
        scan_result = await self._create_attempt(policies).scan(sink, options)
        return scan_result.warnings

    def open_attempt(self, run_id: str, policies: Policies) -> AbstractAsyncContextManager["_Attempt"]:
        return nullcontext(self._create_attempt(policies))

    def _create_attempt(self, policies: Policies) -> "_Attempt":
        if policies.has_grace or any(policy.notify for policy in policies):
            raise InvalidInput("grace and notify need a bucket or a directory as their target")
        return _Attempt(
            InventoryContext(
                inventory=self._inventory, holds=self._holds, policies=policies, clock=self._clock
            )
        )


@dataclass(frozen=True)
class _ScanResult(ScanResult):
    over_budget: Collection[str]


@dataclass(frozen=True)
class _Attempt:
    context: InventoryContext

    async def scan(self, sink: EvaluationSink, options: ScanOptions) -> _ScanResult:
        context = self.context
        hold_set = await context.holds.current()
        objects: dict[str, StoredObject] = {}
        async for page in context.inventory.objects():
            await run_cpu_bound(partial(_add_page, objects, list(page)), len(page) // KEYS_PER_WORK_ITEM)
        checkpoints = list(await context.inventory.checkpoints())
        item_count = len(checkpoints) + len(objects) // KEYS_PER_WORK_ITEM
        await run_cpu_bound(partial(check_reference_ids, objects, checkpoints, hold_set), item_count)
        checkpoints = await run_cpu_bound(
            partial(_mark_missing_objects, checkpoints, objects), len(checkpoints)
        )

        now = options.get_decision_time(context.clock())
        evaluator = await InventoryEvaluator.create(objects, checkpoints, hold_set, context.policies, now)
        all_objects = list(objects.values())
        for start in range(0, len(all_objects), EVALUATION_BATCH_SIZE):
            batch = all_objects[start : start + EVALUATION_BATCH_SIZE]
            await sink([evaluator.evaluate(stored) for stored in batch])
            await anyio.lowlevel.checkpoint()
        return _ScanResult(evaluator.decision.ranking.warnings, evaluator.decision.over_budget)

    async def prepare_deletion(self) -> "_Deleter":
        return _Deleter(self.context)

    async def fence_previous_attempts(self) -> None:
        """An inventory has no registrations: an earlier attempt stops at its next journal append."""


@dataclass(frozen=True)
class _Deleter:
    context: InventoryContext
    target_access = None

    @property
    def capabilities(self) -> DeleteCapabilities:
        inventory = self.context.inventory
        is_atomic = isinstance(inventory, AtomicInventory) and inventory.removes_atomically
        return DeleteCapabilities(
            guard_name="lock" if isinstance(inventory, ExclusiveInventory) else "inventory",
            wave_size=WAVE_SIZE,
            wave_concurrency=1,
            # Without batches, one `Wave.delete` is many calls of `remove`, of which any can fail alone.
            removes_atomically=is_atomic and self.context.removes_in_batches,
        )

    @asynccontextmanager
    async def open_wave(self, scan_result: _ScanResult, units: Sequence[DeletionUnit]) -> AsyncIterator[Wave]:
        inventory = self.context.inventory
        async with inventory.exclusive() if isinstance(inventory, ExclusiveInventory) else nullcontext():
            yield InventoryWave(self.context, units, scan_result.over_budget)


def _add_page(objects: dict[str, StoredObject], page: Sequence[StoredObject]) -> None:
    for stored in iter_cooperatively(page):
        object_id = stored.object_id
        if INVALID_TEXT_PATTERN.search(object_id):
            raise InvalidInput(f"the object id {object_id!r} is not UTF-8 text, so it cannot be journaled")
        objects[object_id] = stored


def _mark_missing_objects(checkpoints: Sequence[Checkpoint], object_ids: Container[str]) -> list[Checkpoint]:
    """Set `missing_object`, so that a checkpoint with a dangling reference supersedes no restorable one."""
    marked = []
    for checkpoint in iter_cooperatively(checkpoints):
        missing_id = next((object_id for object_id in checkpoint.objects if object_id not in object_ids), "")
        marked.append(replace(checkpoint, missing_object=missing_id) if missing_id else checkpoint)
    return marked
