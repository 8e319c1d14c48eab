"""Schedules the waves of a journaled plan. `wave_runner` runs each of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from asyncret.collector.limits import RateLimiter
from asyncret.collector.model import DeletionUnit
from asyncret.collector.plan import Plan, get_deleted_checkpoints
from asyncret.collector.plan_preparer import PlanPreparer
from asyncret.collector.protocols import DeleteCapabilities, PendingCheck, WaveOpener
from asyncret.collector.run_journal import RunJournal
from asyncret.collector.wave_runner import WaveRunner
from asyncret.core.offload import KEYS_PER_WORK_ITEM, yield_before_work
from asyncret.policy.model import Policies
from asyncret_backends.errors import StoreError
from asyncret_backends.tasks import open_task_group
from asyncret_backends.types import Clock

# A small first wave reveals a fault, such as a missing permission, before many waves are open.
FIRST_WAVE_SIZE = 200
# A slower first revalidation is waiting for a listing of the whole target, which later waves should share.
SLOW_REVALIDATION_SECONDS = 1.0
MAX_WAVES_WITHOUT_PROGRESS = 3
# Each level of a chain of manifests takes a request, and holders wait for the whole wave.
MAX_LEVELS_PER_WAVE = 50

Waves = Iterator[list[DeletionUnit]]


class PlanExecutor:
    """Executes a plan one level after the other, and each level in concurrent waves."""

    def __init__(
        self,
        open_wave: WaveOpener,
        capabilities: DeleteCapabilities,
        journal: RunJournal,
        preparer: PlanPreparer,
        *,
        policies: Policies,
        now: Clock,
        should_stop: Callable[[], bool],
        after_wave: Callable[[], None],
        max_rate: float | None = None,
        is_pending: PendingCheck | None = None,
        waves_list_target: bool = False,
    ) -> None:
        self._runner = WaveRunner(
            open_wave,
            capabilities,
            journal,
            policies=policies,
            now=now,
            should_continue=self._should_continue,
            is_pending=is_pending,
        )
        self._capabilities = capabilities
        self._preparer = preparer
        self._previously_settled_keys = journal.previously_settled_keys
        self._should_stop = should_stop
        self._after_wave = after_wave
        self._rate_limiter = RateLimiter(max_rate, self._should_continue) if max_rate else None
        # A small first wave is not worth another listing of the whole target.
        self._needs_first_wave = not waves_list_target
        self._is_revalidation_slow = waves_list_target
        self._first_error: Exception | None = None

    async def execute(self, plan: Plan) -> None:
        """Settle the units of `plan`, until `should_stop`. An exception is raised once all waves end."""
        wave_size = self._capabilities.wave_size
        max_levels = wave_size if self._capabilities.removes_atomically else MAX_LEVELS_PER_WAVE
        chains_payload = self._capabilities.chains_payload
        for levels in plan.iter_stages(
            wave_size=wave_size, max_levels=max_levels, chains_payload=chains_payload
        ):
            if not self._should_continue():
                break
            if len(levels) == 1:
                await self._execute_level(plan, levels[0])
            else:
                await self._execute_chain(plan, levels)
        if self._first_error:
            raise self._first_error

    def _should_continue(self) -> bool:
        return not (self._first_error or self._runner.has_fatal_error or self._should_stop())

    async def _execute_level(self, plan: Plan, level: int) -> None:
        wave_size = self._capabilities.wave_size
        concurrency = self._capabilities.wave_concurrency
        pending_deletions = self._drop_settled_ids(plan.get_checkpoints_from(level))
        planned_waves = plan.iter_waves(level, wave_size=wave_size, concurrency=concurrency)
        waves: Waves = filter(None, map(self._drop_settled_units, planned_waves))

        async def run_worker() -> None:
            await yield_before_work(min(plan.object_count, wave_size) // KEYS_PER_WORK_ITEM)
            while self._should_continue() and (units := next(waves, None)):
                await self._settle_units(units, pending_deletions)

        async with open_task_group() as group:
            if self._needs_first_wave:
                waves = await self._start_first_wave(group, waves, pending_deletions)
            if self._is_revalidation_slow:
                await self._run_in_rounds(waves, pending_deletions)
            else:
                for _ in range(concurrency):
                    group.start_soon(run_worker)

    async def _start_first_wave(
        self, group: TaskGroup, waves: Waves, pending_deletions: Mapping[str, str]
    ) -> Waves:
        """Start a small wave in `group`. Once it has deleted a key or has ended, return the remaining waves.

        Until then it runs alone: a wave that was revalidated meanwhile would wait while its verdicts aged.
        """
        units = next(waves, None)
        if units is None:
            return waves
        self._needs_first_wave = False
        first_units, other_units = _split_units(units, FIRST_WAVE_SIZE)
        may_continue = self._runner.delete_succeeded = anyio.Event()

        async def run_first_wave() -> None:
            await self._settle_units(first_units, pending_deletions)
            may_continue.set()

        group.start_soon(run_first_wave)
        await may_continue.wait()
        self._is_revalidation_slow = self._runner.last_revalidation_seconds > SLOW_REVALIDATION_SECONDS
        return chain([other_units], waves) if other_units else waves

    async def _run_in_rounds(self, waves: Waves, pending_deletions: Mapping[str, str]) -> None:
        """Start waves together, one round at a time, so that each round needs one listing of the target."""
        round_size = self._capabilities.wave_concurrency
        max_round_size = round_size + round_size // 2  # the last round includes a small remainder
        self._runner.revalidation_slots = anyio.Semaphore(max_round_size, fast_acquire=True)
        queued_waves: list[list[DeletionUnit]] = []
        while self._should_continue():
            for units in islice(waves, max_round_size + 1 - len(queued_waves)):
                queued_waves.append(units)
                await anyio.lowlevel.checkpoint()
            if not queued_waves:
                return
            wave_count = round_size if len(queued_waves) > max_round_size else len(queued_waves)
            async with open_task_group() as group:
                for units in queued_waves[:wave_count]:
                    group.start_soon(self._settle_units, units, pending_deletions)
            del queued_waves[:wave_count]

    async def _execute_chain(self, plan: Plan, levels: Sequence[int]) -> None:
        """Execute several levels of manifests, one wave at a time."""
        units = self._drop_settled_units(unit for level in levels for unit in plan.iter_level(level))
        later_deletions = self._drop_settled_ids(plan.get_checkpoints_from(levels[-1] + 1))
        await self._settle_units(units, later_deletions, is_chain=True)

    async def _settle_units(
        self, units: list[DeletionUnit], pending_deletions: Mapping[str, str], *, is_chain: bool = False
    ) -> None:
        """Run waves until none of `units` needs a retry, as after a wave that reached its deadline.

        If `is_chain`, each wave adds the remaining `units` to `pending_deletions`. A manifest that an
        earlier wave did not delete is then no longer pending, and so keeps what it references.
        """
        settled_keys: set[str] = set()
        waves_without_progress = 0
        try:
            while units and self._should_continue():
                wave_units, later_units = await self._wait_for_rate_limit(units)
                preparations = await self._preparer.prepare(wave_units, self._should_continue)
                if not self._should_continue():
                    return
                wave_deletions = (
                    self._add_deletions(pending_deletions, units) if is_chain else pending_deletions
                )
                outcomes, retry_units = await self._runner.run_wave(
                    wave_units, wave_deletions, settled_keys, preparations
                )
                self._after_wave()
                new_keys = [outcome.entry.key for outcome in outcomes if outcome.operation != "failed"]
                settled_keys.update(new_keys)
                units = retry_units + later_units
                has_progressed = new_keys or len(retry_units) < len(wave_units)
                waves_without_progress = 0 if has_progressed else waves_without_progress + 1
                if waves_without_progress >= MAX_WAVES_WITHOUT_PROGRESS:
                    raise StoreError(
                        f"{waves_without_progress} consecutive waves ended without a delete; try again later"
                    )
        except Exception as error:
            # The other waves finish: if they were cancelled, the journal would not show their deletes.
            self._first_error = self._first_error or error

    async def _wait_for_rate_limit(
        self, units: list[DeletionUnit]
    ) -> tuple[list[DeletionUnit], list[DeletionUnit]]:
        """Return the units of the next wave once the rate limit allows them, and the other units."""
        if self._rate_limiter is None:
            return units, []
        wave_units, later_units = _split_units(units, self._rate_limiter.wave_size)
        await self._rate_limiter.acquire(sum(len(unit.entries) for unit in wave_units))
        return wave_units, later_units

    def _add_deletions(self, etags: Mapping[str, str], units: Iterable[DeletionUnit]) -> dict[str, str]:
        combined_etags = dict(etags)
        for unit in units:
            combined_etags.update(self._drop_settled_ids(get_deleted_checkpoints(unit)))
        return combined_etags

    def _drop_settled_ids(self, etags: Mapping[str, str]) -> dict[str, str]:
        return {key: etag for key, etag in etags.items() if key not in self._previously_settled_keys}

    def _drop_settled_units(self, units: Iterable[DeletionUnit]) -> list[DeletionUnit]:
        settled_keys = self._previously_settled_keys
        if not settled_keys:
            return list(units)
        return [unit for unit in units if any(entry.key not in settled_keys for entry in unit.entries)]


def _split_units(units: list[DeletionUnit], key_count: int) -> tuple[list[DeletionUnit], list[DeletionUnit]]:
    """Split `units` after the first at which they reach `key_count` keys."""
    for index, unit in enumerate(units):
        key_count -= len(unit.entries)
        if key_count <= 0:
            return units[: index + 1], units[index + 1 :]
    return units, []
